"""Estimated Shapley values, for any function.

A walk starts at a row drawn from the background, and gives its columns the explained row's values
one by one. Each column is credited with the change at its step, so every walk sums exactly. All
rows take the same walks, and each order of the columns is also walked backwards.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from priorsvm._data.table import Table, concat_tables, select_columns, take_cells
from priorsvm._inspection.exact import Split
from priorsvm._inspection.reference import Reference
from priorsvm._parallel import batch_slices

_STARTS = 32  # of two walks each
_SEED = 0
_CELLS_AT_A_TIME = 2**20


def split_by_sampling(
    f: Callable[[Table], np.ndarray], table: Table, reference: Reference
) -> Split:
    # Unlike a Generator's, the draws of a RandomState are the same in every release of numpy.
    random = np.random.RandomState(_SEED)
    width = len(table.columns)
    pool = select_columns(concat_tables([reference.table, table]), table.columns)  # makes it dense
    rows = len(reference.table) + np.arange(len(table))  # their places in the pool
    starts = _stratified_draws(reference.shares, random)
    at_starts = f(take_cells(pool, starts))
    at_rows = f(table)

    terms = np.zeros((len(table), width))
    for start, at_start in zip(starts, at_starts, strict=True):
        forwards = random.permutation(width)
        for turn in (forwards, width - 1 - forwards):  # the step at which each column changes
            has_changed = turn <= np.arange(width - 1)[:, None]
            heights = np.empty((len(table), width + 1))
            heights[:, 0] = at_start
            heights[:, -1] = at_rows
            for at in batch_slices(len(table), _CELLS_AT_A_TIME // width**2) if width > 1 else ():
                sources = np.where(has_changed, rows[at, None, None], start).reshape(-1, width)
                heights[at, 1:-1] = f(take_cells(pool, sources)).reshape(-1, width - 1)
            terms += np.diff(heights)[:, turn]
    return Split(float(at_starts.mean()), terms / (2 * _STARTS))


def _stratified_draws(shares: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """For each start and column, a row of the background. Each column's draws span its range."""
    ranks = (np.arange(_STARTS) + 0.5) / _STARTS
    draws = [random.permutation(np.searchsorted(np.cumsum(own), ranks)) for own in shares.T]
    return np.column_stack(draws)
