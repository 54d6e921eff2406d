"""The one convex problem that every scheme reduces to, and the certificate of its solutions."""
