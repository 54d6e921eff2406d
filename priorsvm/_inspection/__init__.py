"""Reasons: each row's score, split among the caller's columns."""
