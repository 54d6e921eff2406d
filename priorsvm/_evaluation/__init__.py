"""Metrics, the rule audit, and comparisons under one statement of costs."""
