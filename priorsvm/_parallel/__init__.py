"""Threads and jobs."""
