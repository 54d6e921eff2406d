"""The functions that a problem chooses among, as matrices. All kernel work for them is done here.

f = Σ_j c_j·K(centre_j, ·). The centres are the landmarks if there are any. Otherwise they are the
problem's sites, since by the representer theorem the optimum lies in the span of those.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from priorsvm._data.table import Matrix
from priorsvm._problem.definition import Problem
from priorsvm.exceptions import InputError
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._boxes import SoftBoxes
from priorsvm.kernels._families import Linear
from priorsvm.kernels._sites import Sites, gram
from priorsvm.kernels._span import Expansion, independent_part, require_mercer, require_semidefinite

MOST_ENTRIES = 25_000_000  # in the matrix that maps the coefficients to f at every site
_LEAST_ROW_ENTRIES = 50  # a row costs cvxpy this much even if it is short


@dataclass(frozen=True, eq=False)
class Span:
    """Coefficients c that are their own coordinates θ, under the penalty ½‖c‖².

    In this base class f is linear in the columns or in soft boxes, and c is its weight vector.
    In every span, f at the problem's sites is `(features @ θ)[index]`.
    """

    kernel: Kernel
    largest: float  # K(x, x) at any site
    sections: Matrix  # K at each distinct site, for each centre
    index: np.ndarray  # the row of `sections` for each of the problem's sites

    @property
    def features(self) -> Matrix:
        return self.sections

    @property
    def is_of_high_rank(self) -> bool:
        """Whether the features are so many that the square kernel matrix is the quicker form."""
        return False

    def coefficients(self, theta: np.ndarray) -> np.ndarray:
        return theta

    def function(self, coef: np.ndarray) -> Expansion:
        if isinstance(self.kernel, SoftBoxes):
            return Expansion.of_boxes(self.kernel, coef)
        return Expansion(self.kernel, coef[None], np.ones(1))

    def values(self, coef: np.ndarray) -> np.ndarray:
        """What `function(coef)` gives at each of the problem's sites."""
        return (self.sections @ coef)[self.index]

    def penalty(self, coef: np.ndarray) -> float:
        """Ω(f)."""
        return float(coef @ coef) / 2

    def gathered(self, signed: np.ndarray) -> np.ndarray:
        """Multipliers of the problem's sites, summed on the distinct ones."""
        return np.bincount(self.index, signed, self.sections.shape[0])

    def dual_penalty(self, signed: np.ndarray) -> float:
        """½‖Σ signed_s·K(site_s, ·)‖², after projecting on the span."""
        theta = self.features.T @ self.gathered(signed)
        return float(theta @ theta) / 2

    def dual_excess(self, signed: np.ndarray) -> float:
        """What the multipliers must be divided by to be feasible in the dual."""
        return 1.0

    def rounding(self, coef: np.ndarray, signed: np.ndarray) -> float:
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
        return max(1.0, np.abs(self.sections.T @ self.gathered(signed)).max())


@dataclass(frozen=True, eq=False)
class LandmarkSpan(Span):
    """Functions on some centres, in orthonormal coordinates, so that ‖f‖² = θ·θ."""

    centres: Sites
    gram: np.ndarray  # of the centres

    @cached_property
    def _basis(self) -> tuple[np.ndarray, np.ndarray]:
        return independent_part(self.gram)

    @cached_property
    def features(self) -> np.ndarray:
        chosen, factor = self._basis
        sections = self.sections[:, chosen]
        return solve_triangular(factor, sections.T, lower=True, check_finite=False).T

    def coefficients(self, theta: np.ndarray) -> np.ndarray:
        chosen, factor = self._basis
        coef = np.zeros(len(self.centres))
        coef[chosen] = solve_triangular(factor, theta, lower=True, trans="T", check_finite=False)
        return coef

    def function(self, coef: np.ndarray) -> Expansion:
        return Expansion.on_sites(self.kernel, self.centres, coef)

    def penalty(self, coef: np.ndarray) -> float:
        return float(coef @ self.gram @ coef) / 2

    def rounding(self, coef: np.ndarray, signed: np.ndarray) -> float:
        return float(np.finfo(float).eps * coef**2 @ self.gram.diagonal())


class FullSpan(LandmarkSpan):
    """The centres are the distinct sites themselves."""

    @property
    def is_of_high_rank(self) -> bool:
        return 3 * self.features.shape[1] > len(self.centres)

    def dual_penalty(self, signed: np.ndarray) -> float:
        return self.penalty(self.gathered(signed))

    def rounding(self, coef: np.ndarray, signed: np.ndarray) -> float:
        of_dual = super().rounding(self.gathered(signed), signed)
        return max(super().rounding(coef, signed), of_dual)


def span_of(problem: Problem) -> Span:
    """The span in which the problem's optimum lies."""
    kernel = problem.kernel
    problem.require_computable()
    largest = problem.largest_kernel_value
    sites, index = problem.sites.distinct()
    if problem.landmarks is not None:
        _require_small_enough(problem, len(sites), problem.landmarks.shape[0])
        centres = Sites.at(problem.landmarks)
        sections = gram(kernel, sites, centres)
        if problem.one_norm:
            require_mercer(kernel, problem.landmarks)
            return OneNormSpan(kernel, largest, sections, index, problem.landmarks)
        return LandmarkSpan(
            kernel, largest, sections, index, centres, _checked_gram(kernel, centres)
        )
    if isinstance(kernel, SoftBoxes):
        _require_small_enough(problem, len(sites), len(kernel.signed))
        return Span(kernel, largest, sites.for_boxes(kernel), index)
    if isinstance(kernel, Linear) and sites.X.shape[1] <= len(sites):
        _require_small_enough(problem, *sites.X.shape)
        return Span(kernel, largest, sites.for_linear_kernel(), index)
    _require_small_enough(problem, len(sites), len(sites))
    square = _checked_gram(kernel, sites)
    return FullSpan(kernel, largest, square, index, sites, square)


class SpanCache:
    """`span_of` for problems with one kernel. It repeats no work while the sites stay the same."""

    _last: tuple[Sites, Span] | None = None

    def __call__(self, problem: Problem) -> Span:
        sites = problem.sites
        if self._last is None or not self._last[0].same_as(sites):
            self._last = sites, span_of(problem)
        return self._last[1]


def _checked_gram(kernel: Kernel, sites: Sites) -> np.ndarray:
    matrix = gram(kernel, sites, sites)
    if not kernel._is_mercer():
        require_semidefinite(matrix)
    return matrix


def is_small_enough(problem: Problem) -> bool:
    """Whether the span is sure to be within the limit on size."""
    sites = len(problem.sites)
    centres = sites if problem.landmarks is None else problem.landmarks.shape[0]
    return sites * max(centres, _LEAST_ROW_ENTRIES) <= MOST_ENTRIES


def _require_small_enough(problem: Problem, points: int, columns: int) -> None:
    columns = max(columns, _LEAST_ROW_ENTRIES)
    if points * columns > MOST_ENTRIES:
        has_other_routes = not problem.has_knowledge and not problem.one_norm
        advice = "Set"
        if has_other_routes and problem.loss.has_derivatives:
            advice = 'Fit with solver="auto", or set'
        raise InputError(
            f"This problem is too large for cvxpy and the interior-point solver: {points:,} points "
            f"at {columns:,} entries each, where the limit is {MOST_ENTRIES:,} entries. {advice} "
            "landmarks= to a few hundred or fewer. The points are the rows, and those at which "
            "directions and constraints are imposed."
        )
