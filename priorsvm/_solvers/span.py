"""The finite-dimensional space of functions in which a problem's optimum lies, as matrices.

f = Σ_j c_j·K(centre_j, ·). The centres are the landmarks if there are any. Otherwise they are the
problem's functionals, since by the representer theorem the optimum lies in the span of those.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from priorsvm._data.matrices import Matrix
from priorsvm._problem.definition import Problem, Solution
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel, PrecomputedKernel, require_mercer, require_semidefinite
from priorsvm.kernels._expansion import Expansion, Functionals, gram, gram_times, pivoted_cholesky
from priorsvm.kernels._learned import SoftBoxKernel
from priorsvm.kernels._standard import Linear

SpanType = TypeVar("SpanType", bound="Span")

_MAX_ENTRIES = 25_000_000  # in the matrix that maps the coefficients to f at every functional
_MAX_NATIVE_ENTRIES = 50_000_000
_MAX_SHRINKAGE = 100  # of the coefficients, beyond which the last values' rounding would show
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
        return Expansion.from_linear_weights(self.kernel, coef)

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

    def dual_scaling(self, signed: np.ndarray) -> float:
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

    def dual_scaling(self, signed: np.ndarray) -> float:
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

    @cached_property
    def precomputed(self) -> PrecomputedKernel:
        """The kernel on the centres' numbers."""
        return PrecomputedKernel(self.gram, is_checked=True)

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


@dataclass(frozen=True, eq=False)
class ImplicitSpan(Span):
    """The functions of `FullSpan` without its matrix, which is empty here.

    It keeps the last function that it evaluated, and sums only over the coefficients that differ.
    """

    centres: Functionals
    cache: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, problem: Problem) -> ImplicitSpan:
        problem.require_computable()
        centres, index = problem.functionals.distinct()
        require_mercer(problem.kernel, centres.X)
        empty = np.empty((len(centres), 0))
        return cls(problem.kernel, problem.largest_kernel_value, empty, index, centres)

    def function(self, coef: np.ndarray) -> Expansion:
        return Expansion.from_functionals(self.kernel, self.centres, coef)

    def values(self, coef: np.ndarray) -> np.ndarray:
        return self._at_centres(coef)[self.index]

    def penalty(self, coef: np.ndarray) -> float:
        return float(coef @ self._at_centres(coef)) / 2

    def dual_penalty(self, signed: np.ndarray) -> float:
        coef, (last, values) = self.aggregate(signed), self.cache["function"]
        return float((coef - last / 2) @ values + self.function(coef - last).squared_norm() / 2)

    def rounding_error(self, coef: np.ndarray, signed: np.ndarray) -> float:
        return float(np.finfo(float).eps * self.largest * coef @ coef)

    def representers(self, matrix: sparse.csr_array) -> np.ndarray:
        """At every functional, the representers of these combinations of the last functionals."""
        if len(self.index) * matrix.shape[0] > _MAX_NATIVE_ENTRIES:
            raise InputError(
                f"{matrix.shape[0]:,} constrained or penalised values are too many on "
                f"{len(self.index):,} points, where the limit on their product is "
                f"{_MAX_NATIVE_ENTRIES:,}. Impose the knowledge at fewer points."
            )
        known = self.cache.get("matrix")
        if known is None or known.shape != matrix.shape or (known != matrix).count_nonzero():
            last = self.index[len(self.index) - matrix.shape[1] :]
            used, inverse = np.unique(last, return_inverse=True)
            coef = matrix @ sparse.eye_array(len(used), format="csr")[inverse]
            values = gram_times(self.kernel, self.centres, self.centres.take(used), coef.T)
            self.cache.update(matrix=matrix, representers=values[self.index])
        return self.cache["representers"]

    def _at_centres(self, coef: np.ndarray) -> np.ndarray:
        last, values = self.cache.get("function", (0.0, 0.0))
        has_large_error = np.abs(last).sum() > _MAX_SHRINKAGE * np.abs(coef).sum()
        if has_large_error or np.count_nonzero(coef) <= np.count_nonzero(coef - last):
            last, values = 0.0, 0.0
        values = values + self.function(coef - last).at(self.centres)
        self.cache["function"] = coef, values
        return values


def native_span_of(problem: Problem) -> Span:
    """`span_of` for the interior-point solver, which needs less memory than cvxpy for features."""
    has_features = isinstance(problem.kernel, SoftBoxKernel) or problem.landmarks is not None
    return span_of(problem, _MAX_NATIVE_ENTRIES if has_features else _MAX_ENTRIES)


def span_of(problem: Problem, max_entries: int = _MAX_ENTRIES) -> Span:
    """The span in which the problem's optimum lies."""
    kernel = problem.kernel
    problem.require_computable()
    largest = problem.largest_kernel_value
    functionals, index = problem.functionals.distinct()
    _require_small_enough(problem, len(functionals), max_entries)
    if problem.landmarks is not None:
        centres = Functionals.at(problem.landmarks)
        kernel_values = gram(kernel, functionals, centres)
        if problem.one_norm:
            require_mercer(kernel, problem.landmarks)
            return OneNormSpan(kernel, largest, kernel_values, index, problem.landmarks)
        square = _checked_gram(kernel, centres)
        return LandmarkSpan(kernel, largest, kernel_values, index, centres, square)
    if isinstance(kernel, SoftBoxKernel):
        return Span(kernel, largest, functionals.box_features(kernel), index)
    if isinstance(kernel, Linear) and functionals.X.shape[1] <= len(functionals):
        return Span(kernel, largest, functionals.linear_features(), index)
    square = _checked_gram(kernel, functionals)
    return FullSpan(kernel, largest, square, index, functionals, square)


class SolverCache:
    """What `solve` reuses between problems on the same rows and kernel."""

    def __init__(self) -> None:
        self.solution: Solution | None = None  # the last one, for a warm start
        self.columns: tuple[Any, list[Any]] | None = None  # of `hinge_terms`, with their key
        self._spans: dict[Callable[[Problem], Any], tuple[Problem, Any]] = {}

    @cached_property
    def on_values(self) -> SolverCache:
        """For the same problem with the kernel's values, or features, in place of the rows."""
        return SolverCache()

    def span(self, make: Callable[[Problem], SpanType], problem: Problem) -> SpanType:
        """`make(problem)`, computed again only when the functionals or the kernel change."""
        known = self._spans[make][0] if make in self._spans else None
        is_same = known and known.kernel is problem.kernel and known.landmarks is problem.landmarks
        if not (known and is_same and known.functionals.same_as(problem.functionals)):
            self._spans[make] = problem, make(problem)
        return self._spans[make][1]


def _checked_gram(kernel: Kernel, functionals: Functionals) -> np.ndarray:
    matrix = gram(kernel, functionals, functionals)
    if not kernel._is_mercer():
        require_semidefinite(matrix)
    return matrix


def is_small_enough(problem: Problem, max_entries: int = _MAX_ENTRIES) -> bool:
    """Whether the span is sure to be within the limit on size."""
    n_points = len(problem.functionals)
    return n_points * _n_columns(problem, n_points) <= max_entries


def _n_columns(problem: Problem, n_points: int) -> int:
    kernel, n_columns = problem.kernel, n_points
    if problem.landmarks is not None:
        n_columns = problem.landmarks.shape[0]
    elif isinstance(kernel, SoftBoxKernel):
        n_columns = len(kernel.signed)
    elif isinstance(kernel, Linear):
        n_columns = min(problem.rows.X.shape[1], n_points)
    return max(n_columns, _MIN_ROW_ENTRIES)


def _require_small_enough(problem: Problem, n_points: int, max_entries: int) -> None:
    n_columns = _n_columns(problem, n_points)
    if n_points * n_columns > max_entries:
        needs_span = problem.has_knowledge or problem.one_norm or not problem.loss.has_derivatives
        advice = "Set" if needs_span else 'Fit with solver="auto", or set'
        raise InputError(
            "This problem is too large for cvxpy and the interior-point solver: "
            f"{n_points:,} points at {n_columns:,} entries each, where the limit is "
            f"{max_entries:,} entries. {advice} landmarks= to a few hundred or fewer. The points "
            "are the rows, and those at which monotonic and other constraints are imposed."
        )
