"""The finite-dimensional space of functions in which a problem's optimum lies, as matrices.

f = Σ_j c_j·K(centre_j, ·). The centres are the landmarks if there are any. Otherwise they are the
problem's functionals, since by the representer theorem the optimum lies in the span of those.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from priorsvm._data.matrices import Matrix
from priorsvm._problem.definition import Problem, Solution
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel, require_mercer, require_semidefinite
from priorsvm.kernels._expansion import Expansion, Functionals, gram, pivoted_cholesky
from priorsvm.kernels._learned import SoftBoxKernel
from priorsvm.kernels._standard import Linear

_MAX_ENTRIES = 25_000_000  # in the matrix that maps the coefficients to f at every functional
_RIDGE = 1e-9  # of the largest kernel value
_MIN_ROW_ENTRIES = 50  # a row costs cvxpy this much even if it is short


@dataclass(frozen=True, eq=False)
class Span:
    """A space of functions f, with coefficients c and with coordinates θ in which Ω is simple.

    In every span, the problem's functionals applied to f give `(features @ θ)[index]`. In this
    base class f is linear in the columns or in soft boxes, θ = c is its weight vector, and the
    penalty is ½‖c‖².
    """

    kernel: Kernel
    largest: float  # the largest K(x, x), kept so that a cached span needs no kernel call
    kernel_values: Matrix  # K at each distinct functional, for each centre
    index: np.ndarray  # the row of `kernel_values` for each of the problem's functionals

    @property
    def features(self) -> Matrix:
        return self.kernel_values

    def coefficients(self, theta: np.ndarray) -> np.ndarray:
        return theta

    def function(self, coef: np.ndarray) -> Expansion:
        if isinstance(self.kernel, SoftBoxKernel):
            return Expansion.from_box_weights(self.kernel, coef)
        return Expansion(self.kernel, coef[None], np.ones(1))

    def values(self, coef: np.ndarray) -> np.ndarray:
        """Each of the problem's functionals applied to `function(coef)`."""
        return (self.kernel_values @ coef)[self.index]

    def penalty(self, coef: np.ndarray) -> float:
        """Ω(f)."""
        return float(coef @ coef) / 2

    def aggregate(self, signed: np.ndarray) -> np.ndarray:
        """Multipliers of the problem's functionals, summed on the distinct ones."""
        return np.bincount(self.index, signed, self.kernel_values.shape[0])

    def dual_penalty(self, signed: np.ndarray) -> float:
        """½‖Σ signed_s·k_s‖² over the functionals' representers k_s, projected on the span."""
        theta = self.features.T @ self.aggregate(signed)
        return float(theta @ theta) / 2

    def dual_excess(self, signed: np.ndarray) -> float:
        """What the multipliers must be divided by to be feasible in the dual."""
        return 1.0

    def rounding_error(self, coef: np.ndarray, signed: np.ndarray) -> float:
        """The usual rounding error of the two penalties."""
        return 0.0


@dataclass(frozen=True, eq=False)
class OneNormSpan(Span):
    """The LP-SVM's functions, under the penalty ‖c‖₁."""

    centres: Matrix

    def function(self, coef: np.ndarray) -> Expansion:
        return Expansion(self.kernel, self.centres, coef)

    def penalty(self, coef: np.ndarray) -> float:
        return float(np.abs(coef).sum())

    def dual_penalty(self, signed: np.ndarray) -> float:
        return 0.0

    def dual_excess(self, signed: np.ndarray) -> float:
        # No centre's correlation with the multipliers may exceed 1.
        return max(1.0, np.abs(self.kernel_values.T @ self.aggregate(signed)).max())


@dataclass(frozen=True, eq=False)
class LandmarkSpan(Span):
    """Functions on some centres, in orthonormal coordinates, so that ‖f‖² = θ·θ."""

    centres: Functionals
    gram: np.ndarray  # of the centres

    @cached_property
    def _basis(self) -> tuple[np.ndarray, np.ndarray]:
        return pivoted_cholesky(self.gram)

    @cached_property
    def features(self) -> Matrix:
        chosen, factor = self._basis
        kernel_values = self.kernel_values[:, chosen]
        return solve_triangular(factor, kernel_values.T, lower=True, check_finite=False).T

    def coefficients(self, theta: np.ndarray) -> np.ndarray:
        chosen, factor = self._basis
        coef = np.zeros(len(self.centres))
        coef[chosen] = solve_triangular(factor, theta, lower=True, trans="T", check_finite=False)
        return coef

    def function(self, coef: np.ndarray) -> Expansion:
        return Expansion.from_functionals(self.kernel, self.centres, coef)

    def penalty(self, coef: np.ndarray) -> float:
        return float(coef @ self.gram @ coef) / 2

    def rounding_error(self, coef: np.ndarray, signed: np.ndarray) -> float:
        return float(np.finfo(float).eps * coef**2 @ self.gram.diagonal())


class FullSpan(LandmarkSpan):
    """The centres are the distinct functionals themselves."""

    def dual_penalty(self, signed: np.ndarray) -> float:
        return self.penalty(self.aggregate(signed))

    def rounding_error(self, coef: np.ndarray, signed: np.ndarray) -> float:
        of_dual = super().rounding_error(self.aggregate(signed), signed)
        return max(super().rounding_error(coef, signed), of_dual)


class ValueSpan(FullSpan):
    """The same functions, with θ the values of f at the functionals, so that ‖f‖² = θᵀK⁻¹θ.

    That leaves one dense block for a solver to factor, which at high rank is ten times quicker.
    The ridge that makes K invertible costs a little accuracy, as the certificate will show.
    """

    @cached_property
    def inverse(self) -> np.ndarray:
        values, vectors = np.linalg.eigh(self.gram)
        root = vectors / np.sqrt(np.maximum(values, 0) + _RIDGE * self.gram.diagonal().max())
        return root @ root.T

    @cached_property
    def features(self) -> Matrix:
        return sparse.eye_array(len(self.gram), format="csr")

    def coefficients(self, theta: np.ndarray) -> np.ndarray:
        return self.inverse @ theta


def span_of(problem: Problem) -> Span:
    """The span in which the problem's optimum lies."""
    kernel = problem.kernel
    problem.require_computable()
    largest = problem.largest_kernel_value
    functionals, index = problem.functionals.distinct()
    if problem.landmarks is not None:
        _require_small_enough(problem, len(functionals), problem.landmarks.shape[0])
        centres = Functionals.at(problem.landmarks)
        kernel_values = gram(kernel, functionals, centres)
        if problem.one_norm:
            require_mercer(kernel, problem.landmarks)
            return OneNormSpan(kernel, largest, kernel_values, index, problem.landmarks)
        square = _checked_gram(kernel, centres)
        return LandmarkSpan(kernel, largest, kernel_values, index, centres, square)
    if isinstance(kernel, SoftBoxKernel):
        _require_small_enough(problem, len(functionals), len(kernel.signed))
        return Span(kernel, largest, functionals.box_features(kernel), index)
    if isinstance(kernel, Linear) and functionals.X.shape[1] <= len(functionals):
        _require_small_enough(problem, *functionals.X.shape)
        return Span(kernel, largest, functionals.linear_features(), index)
    _require_small_enough(problem, len(functionals), len(functionals))
    square = _checked_gram(kernel, functionals)
    return FullSpan(kernel, largest, square, index, functionals, square)


class SolverCache:
    """What `solve` reuses between problems on the same rows and kernel."""

    def __init__(self) -> None:
        self.solution: Solution | None = None  # the last one, for a warm start
        self._last: tuple[Functionals, Span] | None = None

    def span_of(self, problem: Problem) -> Span:
        """`span_of`, computed again only when the functionals change."""
        functionals = problem.functionals
        if self._last is None or not self._last[0].same_as(functionals):
            self._last = functionals, span_of(problem)
        return self._last[1]


def _checked_gram(kernel: Kernel, functionals: Functionals) -> np.ndarray:
    matrix = gram(kernel, functionals, functionals)
    if not kernel._is_mercer():
        require_semidefinite(matrix)
    return matrix


def is_small_enough(problem: Problem) -> bool:
    """Whether the span is sure to be within the limit on size."""
    functionals = len(problem.functionals)
    centres = functionals if problem.landmarks is None else problem.landmarks.shape[0]
    return functionals * max(centres, _MIN_ROW_ENTRIES) <= _MAX_ENTRIES


def _require_small_enough(problem: Problem, n_points: int, n_columns: int) -> None:
    n_columns = max(n_columns, _MIN_ROW_ENTRIES)
    if n_points * n_columns > _MAX_ENTRIES:
        needs_span = problem.has_knowledge or problem.one_norm or not problem.loss.has_derivatives
        advice = "Set" if needs_span else 'Fit with solver="auto", or set'
        raise InputError(
            "This problem is too large for cvxpy and the interior-point solver: "
            f"{n_points:,} points at {n_columns:,} entries each, where the limit is "
            f"{_MAX_ENTRIES:,} entries. {advice} landmarks= to a few hundred or fewer. The points "
            "are the rows, and those at which monotonic and other constraints are imposed."
        )
