"""What tuning tries. The defaults are the same for every data set, up to the data's scale."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import ndtri

from priorsvm._data.checks import check_number
from priorsvm._data.encoder import Encoder
from priorsvm._data.table import Matrix
from priorsvm._model.plan import Plan
from priorsvm.exceptions import InputError
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._families import Gaussian, Laplacian, Linear
from priorsvm.kernels._names import KernelLike, as_kernel
from priorsvm.kernels._warped import Additive, Warped

Item = TypeVar("Item")

_LOGISTIC_CS = (0.5, 3, 20, 150, 1000)  # at a mean row weight of 1
_HINGE_CS = (0.1, 0.5, 3, 20)
_WIDTHS = (0.03, 0.2, 1, 4)  # multiples of gamma="scale"
_NARROW_WIDTHS = _WIDTHS[2:]
_TREND = 0.25  # the linear part's size, beside a radial part of size 1
_KNOTS = 200
_MOST_WARPED = 300  # numeric columns
_MOST_RULES_TRIED_ALONE = 4
_EXTREME_RANK = 1e-9


class Point(NamedTuple):
    """One point of the grid."""

    kernel: str
    rule_weights: tuple[float, ...]  # a factor for each mesh
    C: float


@dataclass(frozen=True, eq=False)
class Candidates:
    """The grid's three axes."""

    kernels: dict[str, Kernel]
    rule_weights: list[tuple[float, ...]]
    Cs: list[float]

    @classmethod
    def of(
        cls,
        plan: Plan,
        kernels: Sequence[KernelLike] | None,
        rule_weights: Sequence[float],
        Cs: Sequence[float] | None,
        averaged: bool,
    ) -> Candidates:
        """The caller's choices, and the defaults for those that are None."""
        return cls(
            _kernels(plan, kernels, averaged),
            _rule_weights(rule_weights, len(plan.meshes)),
            _Cs(plan, Cs),
        )

    @property
    def points(self) -> list[Point]:
        """Every combination, in the order of an array indexed by kernel, rule weights and C."""
        return [Point(*point) for point in product(self.kernels, self.rule_weights, self.Cs)]


def _listed(name: str, values: Sequence[Item]) -> list[Item]:
    if not isinstance(values, list | tuple | np.ndarray) or not len(values):
        raise InputError(f"{name} must be a list with at least one entry; got {values!r}.")
    return list(values)


def _Cs(plan: Plan, given: Sequence[float] | None) -> list[float]:
    if given is not None:
        return sorted(check_number("Each of Cs", C, above=0) for C in _listed("Cs", given))
    mean_weight = plan.bare.rows.cost @ plan.is_training_row / plan.training.sample.weight.sum()
    return [C / mean_weight for C in (_LOGISTIC_CS if plan.bare.loss.gives_risks else _HINGE_CS)]


def _rule_weights(given: Sequence[float], rules: int) -> list[tuple[float, ...]]:
    """Each factor on all rules together, and for a few rules also each rule by itself."""
    listed = _listed("rule_weights", given)
    factors = sorted(check_number("Each of rule_weights", f, at_least=0) for f in listed)
    settings = [(factor,) * rules for factor in factors]
    if 2 <= rules <= _MOST_RULES_TRIED_ALONE:
        for alone in range(rules):
            setting = [factors[0]] * rules
            setting[alone] = factors[-1]
            settings.append(tuple(setting))
    return list(dict.fromkeys(settings))


def _kernels(plan: Plan, given: Sequence[KernelLike] | None, averaged: bool) -> dict[str, Kernel]:
    encoder = plan.training.encoder
    if given is not None:
        kernels = [as_kernel(kernel) for kernel in _listed("kernels", given)]
        return {
            f"{at}: {kernel!r}": kernel._resolved(encoder.gamma, len(encoder.scale))
            for at, kernel in enumerate(kernels)
        }
    if averaged:
        sample = plan.training.sample
        return _varied_kernels(encoder, encoder(sample.X), sample.weight)
    return {f"gaussian {width:g}": Gaussian(width * encoder.gamma) for width in _WIDTHS}


def _varied_kernels(encoder: Encoder, X: Matrix, weight: np.ndarray) -> dict[str, Kernel]:
    """Kernels that err in different ways, so that their average is better than any one.

    Normal scores tame skewed columns, ranks suit steps and single-column effects, and the columns
    as they are suit geometric boundaries. A linear part carries trends beyond the data.
    """
    numeric = len(encoder.fill)
    if encoder.is_sparse or not 0 < numeric <= _MOST_WARPED:
        return {f"gaussian {width:g}": _smooth(width, encoder.gamma) for width in _WIDTHS}

    scores = [_knots(column, weight, ndtri) for column in X[:, :numeric].T]
    ranks = [_knots(column, weight, np.positive) for column in X[:, :numeric].T]
    # Once warped, each numeric column has variance 1, and the indicators keep theirs.
    indicators = X[:, numeric:]
    means = np.average(indicators, axis=0, weights=weight)
    variances = np.average(indicators**2, axis=0, weights=weight) - means**2
    gamma = 1 / (numeric + variances.sum())
    spread = numeric + np.sqrt(np.abs(variances)).sum()
    trend = Linear() * (_TREND * gamma)

    kernels: dict[str, Kernel] = {
        f"gaussian {width:g} on normal scores": Warped(_smooth(width, gamma), scores)
        for width in _WIDTHS
    }
    kernels["laplacian on ranks"] = Warped(Laplacian(0.5 / spread) + trend, ranks)
    kernels["additive on ranks"] = Warped(Additive(numeric) * gamma + trend, ranks)
    for width in _NARROW_WIDTHS:
        kernels[f"gaussian {width:g}"] = _smooth(width, encoder.gamma)
    return kernels


def _smooth(width: float, gamma: float) -> Kernel:
    return Gaussian(width * gamma) + Linear() * (_TREND * gamma)


def _knots(
    column: np.ndarray, weight: np.ndarray, shape: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """A map from values to `shape` of their mid-ranks, scaled to mean 0 and variance 1."""
    values, position = np.unique(column, return_inverse=True)
    mass = np.bincount(position, weight) / weight.sum()
    mid_ranks = np.cumsum(mass) - mass / 2
    outputs = shape(np.clip(mid_ranks, _EXTREME_RANK, 1 - _EXTREME_RANK))
    outputs -= mass @ outputs
    outputs /= np.sqrt(mass @ outputs**2) or 1.0
    evenly_spaced = np.linspace(outputs[0], outputs[-1], _KNOTS)
    kept = np.unique(np.searchsorted(outputs, evenly_spaced).clip(max=len(values) - 1))
    return np.array([values[kept], outputs[kept]])
