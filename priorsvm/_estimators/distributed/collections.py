"""Dask collections as aligned partitions, and sums over those."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from priorsvm._data.columns import as_times, holds_categories, is_dask, time_type_of
from priorsvm._data.conversion import as_frame, as_table
from priorsvm._data.table import Table
from priorsvm.exceptions import InputError

Collection = Any  # a Dask array, data frame or series; they have no common type

_ADDED_AT_A_TIME = 8


def total(answers: Sequence[Delayed]) -> Any:
    """The sum of the tasks' results, taken on the workers in a fixed order."""
    while len(answers) > 1:
        starts = range(0, len(answers), _ADDED_AT_A_TIME)
        answers = [dask.delayed(_add)(*answers[at : at + _ADDED_AT_A_TIME]) for at in starts]
    return answers[0].compute()


def _add(*answers: Any) -> Any:
    return reduce(operator.add, answers)


def by_rows(X: Collection) -> Collection:
    """X with whole rows in each partition."""
    if X.ndim != 2:
        raise InputError(f"X must have two dimensions; it has {X.ndim}.")
    return X.rechunk({1: -1}) if isinstance(X, da.Array) and X.numblocks[1] > 1 else X


def pieces(collection: Collection) -> list[Delayed]:
    """A task for each partition."""
    if isinstance(collection, da.Array):
        return list(collection.to_delayed().ravel())
    # Optimising merges a file's partitions by the size of the chosen columns, so X and y part ways.
    return collection.to_delayed(optimize_graph=False)


def aligned(name: str, values: Collection | None, X: Collection) -> list[Delayed | None]:
    """The pieces of a column, one for each partition of X."""
    if values is None:
        return [None] * X.npartitions
    knows_sizes = isinstance(X, da.Array) and np.isfinite(X.chunks[0]).all()
    if knows_sizes and not is_dask(values):
        values = da.from_array(np.asarray(values))
    if knows_sizes and isinstance(values, da.Array) and values.shape == X.shape[:1]:
        values = values.rechunk(X.chunks[:1])
    if not is_dask(values) or values.ndim != 1 or values.npartitions != X.npartitions:
        raise InputError(f"{name} must be one Dask column with the same rows and partitions as X.")
    return list(pieces(values))


def layout_of(X: Collection) -> Table:
    """One made-up row with X's columns. One that is text in any partition is text in all."""
    if isinstance(X, da.Array):
        dtypes = [X.dtype] * X.shape[1]
        names = range(X.shape[1])
    else:
        dtypes = list(X.dtypes)
        names = X.columns
    # Objects, and an array's strings, may be numbers, text or times: only their values tell.
    if any(isinstance(dtype, np.dtype) and dtype.kind in "OU" for dtype in dtypes):
        found = total([dask.delayed(_examples_in)(piece) for piece in pieces(by_rows(X))])
    else:
        found = _examples_for(
            pd.Series(dtype=dtype, name=name) for name, dtype in zip(names, dtypes, strict=True)
        )
    examples = dict(found)
    row = [examples.get(position, 0.0) for position in range(len(dtypes))]
    return as_table(pd.DataFrame([row], columns=names))


def _examples_in(piece: np.ndarray | pd.DataFrame) -> list[tuple[int, object]]:
    if not len(piece):
        return []
    return _examples_for(values for _, values in as_frame(piece).items())


def _examples_for(columns: Iterable[pd.Series]) -> list[tuple[int, object]]:
    """The position of each column of text or times, with a made-up value of its kind."""
    examples: list[tuple[int, object]] = []
    for position, values in enumerate(columns):
        if clock := time_type_of(values):
            examples.append((position, as_times(np.zeros(1), clock)[0]))
        elif holds_categories(values, values.name, "X"):
            examples.append((position, ""))
    return examples
