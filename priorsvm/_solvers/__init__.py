"""Solvers of the canonical problem. They know no scheme, and `dispatch` is their entry point."""
