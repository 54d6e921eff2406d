"""Monotonic constraints: the scheme, the ways in which a fit keeps one, and its test."""
