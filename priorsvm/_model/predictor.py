"""A fitted function of raw rows."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from priorsvm._data.encoder import Encoder
from priorsvm._data.matrices import Matrix
from priorsvm._data.table import Table
from priorsvm._parallel import batch_slices, single_threaded_blas_for
from priorsvm.exceptions import InputError
from priorsvm.kernels._expansion import Expansion, row_batch_size
from priorsvm.kernels._standard import Linear
from priorsvm.schemes._clamp import Clamp


@dataclass(frozen=True, eq=False)
class Predictor:
    """F = offset + the sum of the expansions, within any bounds. Larger for the positive class."""

    encoder: Encoder
    expansions: list[Expansion]
    intercept: float
    precomputed_norm: float | None = None  # ‖f‖², if rows are kernel values and cannot tell it
    clamp: Clamp = field(default_factory=Clamp)

    def __call__(self, table: Table) -> np.ndarray:
        """F at rows that the encoder has read."""
        return self.clamp(table, self.unclamped(table))

    def unclamped(self, table: Table) -> np.ndarray:
        """F as it was fitted, before the bounds on the risk."""
        return self._values(table)

    @property
    def intercepts(self) -> np.ndarray:
        """The offset b of each fit."""
        return np.array([self.intercept])

    def _values(self, table: Table) -> np.ndarray:
        """What `_at` gives for the encoded rows, which are made a block at a time."""
        size = row_batch_size(len(self.encoder.scale), self.encoder.is_sparse)
        with single_threaded_blas_for(len(table)), np.errstate(over="ignore", invalid="ignore"):
            blocks = [self._at(self.encoder(table[at])) for at in batch_slices(len(table), size)]
        values = np.concatenate(blocks or [np.empty(0)], axis=-1)
        is_finite = np.atleast_2d(np.isfinite(values)).all(axis=0)
        if not is_finite.all():
            raise InputError(
                f"The kernel overflows in row {np.argmin(is_finite)} (counting from 0), "
                "which lies far outside the training data. Check its values."
            )
        return values

    def _at(self, X: Matrix) -> np.ndarray:
        return sum((f(X) for f in self.expansions), start=np.full(X.shape[0], self.intercept))

    def raw_weights(self) -> np.ndarray:
        """The slope of a linear F along each encoded column, per raw unit."""
        parts = [(f, *part) for f in self.expansions for part in f.kernel._parts()]
        is_linear = all(isinstance(kernel, Linear) for _, _, kernel in parts)
        if not is_linear or self.precomputed_norm is not None:
            raise AttributeError("coef_ exists only for a linear kernel. See expansion_.")
        weights = [factor * (f.functionals.linear_features().T @ f.coef) for f, factor, _ in parts]
        return np.sum(weights, axis=0) / self.encoder.scale
