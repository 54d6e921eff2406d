"""Fit and predict on Dask data, whose rows stay on the workers."""
