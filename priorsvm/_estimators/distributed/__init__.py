"""Fit and predict on Dask arrays and data frames.

Rows stay in their partitions. Every task is a function of its inputs, so Dask rebuilds the work of
a lost worker, and sums are taken in a fixed order, so it does not matter who does.
"""
