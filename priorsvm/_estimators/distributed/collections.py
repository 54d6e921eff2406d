"""Dask collections as aligned partitions, and sums and predictions over those."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from sklearn.base import BaseEstimator

from priorsvm._data.columns import as_times, holds_categories, is_dask, time_type_of
from priorsvm._data.conversion import as_frame, as_table
from priorsvm._data.table import Table
from priorsvm.exceptions import InputError

DaskCollection = Any  # a Dask array, data frame or series; they have no common type

_SPLIT_EVERY = 8


def total(answers: Sequence[Delayed]) -> Any:
    """The sum of the tasks' results, taken on the workers in a fixed order."""
    while len(answers) > 1:
        starts = range(0, len(answers), _SPLIT_EVERY)
        answers = [dask.delayed(_add)(*answers[at : at + _SPLIT_EVERY]) for at in starts]
    return answers[0].compute()


def _add(*answers: Any) -> Any:
    return reduce(operator.add, answers)


def by_rows(X: DaskCollection) -> DaskCollection:
    """X with whole rows in each partition."""
    if X.ndim != 2:
        raise InputError(f"X must have two dimensions; it has {X.ndim}.")
    return X.rechunk({1: -1}) if isinstance(X, da.Array) and X.numblocks[1] > 1 else X


def partitions_of(collection: DaskCollection) -> list[Delayed]:
    """A task for each partition."""
    if isinstance(collection, da.Array):
        return list(collection.to_delayed().ravel())
    # Optimising merges a file's partitions by the size of the chosen columns, so X and y part ways.
    return collection.to_delayed(optimize_graph=False)


def aligned(name: str, values: DaskCollection | None, X: DaskCollection) -> list[Delayed | None]:
    """A task for the part of a column that goes with each partition of X."""
    if values is None:
        return [None] * X.npartitions
    knows_sizes = isinstance(X, da.Array) and np.isfinite(X.chunks[0]).all()
    if knows_sizes and not is_dask(values):
        values = da.from_array(np.asarray(values))
    if knows_sizes and isinstance(values, da.Array) and values.shape == X.shape[:1]:
        values = values.rechunk(X.chunks[:1])
    if not is_dask(values) or values.ndim != 1 or values.npartitions != X.npartitions:
        raise InputError(f"{name} must be one Dask column with the same rows and partitions as X.")
    return list(partitions_of(values))


def template_of(X: DaskCollection) -> Table:
    """One made-up row with X's columns. One that is categorical in any partition is so in all."""
    if isinstance(X, da.Array):
        dtypes = [X.dtype] * X.shape[1]
        names = range(X.shape[1])
    else:
        dtypes = list(X.dtypes)
        names = X.columns
    # Objects, and an array's strings, may be numbers, text or times: only their values tell.
    if any(isinstance(dtype, np.dtype) and dtype.kind in "OU" for dtype in dtypes):
        found = total(
            [dask.delayed(_examples_in)(partition) for partition in partitions_of(by_rows(X))]
        )
    else:
        found = _examples_for(
            pd.Series(dtype=dtype, name=name) for name, dtype in zip(names, dtypes, strict=True)
        )
    examples = dict(found)
    row = [examples.get(position, 0.0) for position in range(len(dtypes))]
    return as_table(pd.DataFrame([row], columns=names))


def _examples_in(partition: np.ndarray | pd.DataFrame) -> list[tuple[int, object]]:
    if not len(partition):
        return []
    return _examples_for(values for _, values in as_frame(partition).items())


def _examples_for(columns: Iterable[pd.Series]) -> list[tuple[int, object]]:
    """The position of each categorical or datetime column, with a made-up value of its kind."""
    examples: list[tuple[int, object]] = []
    for position, values in enumerate(columns):
        if time_type := time_type_of(values):
            examples.append((position, as_times(np.zeros(1), time_type)[0]))
        elif holds_categories(values, values.name, "X"):
            examples.append((position, ""))
    return examples


def map_method(
    model: BaseEstimator, name: str, X: DaskCollection, arguments: dict[str, Any]
) -> DaskCollection:
    """A fitted classifier's method on each partition, as a lazy collection."""
    X, classes = by_rows(X), model.classes_
    is_by_class = name == "predict_proba" or len(classes) > 2
    empty = classes[:0] if name == "predict" else np.empty((0, len(classes)) if is_by_class else 0)
    apply = partial(_apply, partial(getattr(model, name), **arguments), name, classes, empty)
    if not isinstance(X, da.Array):
        return X.map_partitions(apply, meta=apply(pd.DataFrame()))
    if empty.ndim == 1:
        return X.map_blocks(apply, drop_axis=1, dtype=empty.dtype, meta=empty)
    return X.map_blocks(apply, chunks=(X.chunks[0], empty.shape[1:]), dtype=empty.dtype, meta=empty)


def _apply(
    method: Callable[[Any], np.ndarray], name: str, classes: np.ndarray, empty: np.ndarray, X: Any
) -> np.ndarray | pd.Series | pd.DataFrame:
    values = method(X) if len(X) else empty
    if not isinstance(X, pd.DataFrame):
        return values
    if values.ndim == 1:
        return pd.Series(values, X.index, name=name)
    return pd.DataFrame(values, X.index, classes)
