"""Bounds on the probability or the target, and the clamp that keeps them at any row."""
