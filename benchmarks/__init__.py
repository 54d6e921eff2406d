"""Measurements of time and memory. Run each with `python -m benchmarks.NAME`."""
