"""Estimated Shapley values, for any function.

A walk starts at a row drawn from the background, and gives its columns the explained row's values
one by one. Each column is credited with the change at its step, so every walk sums exactly. All
rows take the same walks, and each order of the columns is also walked backwards.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from priorsvm._data.table import Table, concat_tables, dense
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
    pool = concat_tables([reference.table, table])
    pool = replace(pool, _numbers=dense(pool._numbers), _filled=dense(pool._filled_cells))
    rows = len(reference.table) + np.arange(len(table))  # their places in the pool
    starts = _stratified_draws(reference.shares, random)
    at_starts = f(_assembled(pool, starts))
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
                heights[at, 1:-1] = f(_assembled(pool, sources)).reshape(-1, width - 1)
            terms += np.diff(heights)[:, turn]
    return Split(float(at_starts.mean()), terms / (2 * _STARTS))


def _stratified_draws(shares: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """For each start and column, a row of the background. Each column's draws span its range."""
    ranks = (np.arange(_STARTS) + 0.5) / _STARTS
    draws = [random.permutation(np.searchsorted(np.cumsum(own), ranks)) for own in shares.T]
    return np.column_stack(draws)


def _assembled(pool: Table, sources: np.ndarray) -> Table:
    """Rows whose cell (i, j) comes from the pool's row sources[i, j]."""
    is_text = np.array([name in pool._texts for name in pool.columns])
    numbers = np.take_along_axis(pool._numbers, sources[:, ~is_text], axis=0)
    texts = {
        name: values[sources[:, pool.columns.index(name)]] for name, values in pool._texts.items()
    }
    filled = np.take_along_axis(pool._filled_cells, sources, axis=0)
    return replace(pool, _numbers=numbers, _texts=texts, _filled=filled)
