"""Metrics, the audit of rules, and cross-validated comparisons under the costs of one scheme."""
