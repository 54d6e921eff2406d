"""A subspace of functions that grows towards the solution, for the low-rank solver.

The multipliers of a solution in the subspace give a dual function, Σ_i y_i·a_i·K(x_i, ·). Its
*remainder* is the part outside the subspace, and the full problem's gap is larger than the
subspace's by half its squared norm. So the remainder is the best function to add.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from priorsvm._data.table import Matrix, stack_rows, take_rows
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._families import squared_norms
from priorsvm.kernels._points import prepare
from priorsvm.kernels._span import Basis, Expansion

_SAMPLE = 1500  # rows, at least, from which the first basis is drawn
_BASIS_ATTEMPTS = 3
_NOTHING_LEFT_OUT = 1e-12  # of the largest K(x, x)


@dataclass(frozen=True, eq=False)
class Remainder:
    """The part of a dual function outside the subspace."""

    coef: np.ndarray  # on the span's `centres`
    values: np.ndarray  # at the rows
    squared_norm: float


class GrowingSpan:
    """A basis on at most `most` of the rows, followed by the remainders added since.

    `features` holds the values of these orthonormal functions at the rows.
    """

    def __init__(self, kernel: Kernel, X: Matrix, most: int) -> None:
        self.kernel = kernel
        self.basis, self.features, self._left_out = _first_basis(kernel, X, most)
        self.centres = stack_rows([self.basis.centres, X])
        self._points = prepare(kernel, X)
        self._added = np.empty((self.centres.shape[0], 0))  # coefficients on `centres`

    @property
    def n_added(self) -> int:
        return self._added.shape[1]

    def expansion(self, theta: np.ndarray) -> Expansion:
        """The function with these coordinates."""
        return Expansion.of(self.kernel, self.centres, self._coefficients(theta))

    def remainder_bound(self, signed: np.ndarray) -> float:
        """At least the remainder's squared norm, by the triangle inequality, in linear time."""
        return float(np.abs(signed) @ np.sqrt(self._left_out)) ** 2

    def remainder(self, signed: np.ndarray) -> Remainder:
        """Σ_i signed_i·K(x_i, ·) less its projection. This takes a pass over all pairs of rows."""
        rank = len(self.basis)
        coef = -self._coefficients(signed @ self.features)
        coef[rank:] += signed
        function = Expansion.of(self.kernel, self.centres, coef)
        at_rows = self._points.times(self._points.like(function.centres), function.coef)
        at_basis = function(self.basis.centres)
        squared_norm = abs(float(coef[:rank] @ at_basis + coef[rank:] @ at_rows))
        return Remainder(coef, at_rows, squared_norm)

    def add(self, remainder: Remainder) -> None:
        """Make the remainder, scaled to length 1, the last feature."""
        norm = np.sqrt(remainder.squared_norm)
        self.features = np.column_stack([self.features, remainder.values / norm])
        self._added = np.column_stack([self._added, remainder.coef / norm])

    def _coefficients(self, theta: np.ndarray) -> np.ndarray:
        rank = len(self.basis)
        coef = self._added @ theta[rank:]
        coef[:rank] += self.basis.coefficients(theta[:rank])
        return coef


def evenly_spaced(X: Matrix, most: int) -> Matrix:
    """At most this many rows, at equal steps through X."""
    return X[:: math.ceil(X.shape[0] / most)]


def _first_basis(kernel: Kernel, X: Matrix, most: int) -> tuple[Basis, np.ndarray, np.ndarray]:
    """A basis, its features, and how much of each row's K(x, x) it leaves out."""
    diagonal = kernel._diagonal(X)
    candidates = evenly_spaced(X, max(_SAMPLE, most))
    # A sample misses outlying rows, so those that the basis serves worst join the next attempt.
    for _ in range(_BASIS_ATTEMPTS):
        basis = Basis.spanning(kernel, candidates, most=most)
        features = basis.features(X)
        left_out = np.maximum(diagonal - squared_norms(features), 0)
        if len(basis) == most or left_out.max() <= _NOTHING_LEFT_OUT * diagonal.max():
            break
        worst = np.argsort(left_out)[-_SAMPLE // 2 :]
        candidates = stack_rows([basis.centres, take_rows(X, worst)])
    return basis, features, left_out
