"""Solvers of the canonical problem. They know no scheme; `dispatch.solve` is the way in."""
