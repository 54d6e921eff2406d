"""Lazy predictions on a Dask collection."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import dask.array as da
import numpy as np
import pandas as pd

from priorsvm._estimators.distributed.collections import Collection, by_rows


@dataclass(frozen=True, eq=False)
class LazyMethod:
    """One of a fitted classifier's methods, to be applied to each partition."""

    name: str
    method: Callable[[np.ndarray | pd.DataFrame], np.ndarray]
    classes: np.ndarray

    def over(self, X: Collection) -> Collection:
        """A lazy collection with X's partitions."""
        X = by_rows(X)
        if not isinstance(X, da.Array):
            return X.map_partitions(self._apply, meta=self._apply(pd.DataFrame()))
        empty = self._on_no_rows
        if empty.ndim == 1:
            return X.map_blocks(self._apply, drop_axis=1, dtype=empty.dtype, meta=empty)
        chunks = (X.chunks[0], empty.shape[1:])
        return X.map_blocks(self._apply, chunks=chunks, dtype=empty.dtype, meta=empty)

    @property
    def _on_no_rows(self) -> np.ndarray:
        for_each_class = np.empty((0, len(self.classes)))
        return {
            "predict": self.classes[:0],
            "decision_function": for_each_class if len(self.classes) > 2 else np.empty(0),
            "predict_proba": for_each_class,
        }[self.name]

    def _apply(self, X: np.ndarray | pd.DataFrame) -> np.ndarray | pd.Series | pd.DataFrame:
        values = self.method(X) if len(X) else self._on_no_rows
        if not isinstance(X, pd.DataFrame):
            return values
        if values.ndim == 1:
            return pd.Series(values, X.index, name=self.name)
        return pd.DataFrame(values, X.index, self.classes)
