"""The canonical convex problem that every scheme reduces to: rows, a loss and constraints."""
