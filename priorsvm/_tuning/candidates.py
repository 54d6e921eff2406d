"""What tuning tries. The defaults are the same for every data set, up to the data's scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np

from priorsvm._data.checks import check_number
from priorsvm._data.table import Table
from priorsvm._model.kernel_learning.layout import has_many_rare_categories
from priorsvm._model.plan import Plan
from priorsvm._model.settings import Settings
from priorsvm._model.training import Training
from priorsvm._tuning.families import (
    BoxFamily,
    EncodedFamily,
    Family,
    LineFamily,
    ScaleFamily,
    SmoothFamily,
)
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._learned import Boxes
from priorsvm.kernels._standard import Gaussian, KernelLike, Linear, Regional, as_kernel
from priorsvm.schemes._monotone import MonotonicConstraint, MonotonicKnowledge
from priorsvm.schemes._rules import WholeRegionRule

Item = TypeVar("Item")

_LOGISTIC_CS = (0.5, 3, 20, 150, 1000)  # at a mean row weight of 1
_LEARNED_CS = (0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
_HINGE_CS = (0.1, 0.5, 3, 20)
_WIDTHS = (0.03, 0.2, 1, 4)  # multiples of gamma="scale"
_TREND = 0.25  # the linear part's size, beside a radial part of size 1
_MOST_COLUMNS_FOR_TREES = 1000
_MOST_ROWS_FOR_SMOOTH = 1500
_MOST_RULES_TRIED_ALONE = 4


class Point(NamedTuple):
    """One point of the grid."""

    kernel: str
    rule_weights: tuple[float, ...]  # a factor for each mesh
    C: float


@dataclass(frozen=True, eq=False)
class Candidates:
    """The grid's three axes. The first is either fixed kernels or families of learned ones."""

    families: list[Family]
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
    ) -> Candidates:
        """The caller's choices, and the defaults for those that are None."""
        families = _families(plan) if kernels is None else []
        return cls(
            families,
            {} if families else _kernels(plan, kernels),
            _rule_weights(rule_weights, len(plan.meshes)),
            _Cs(plan, Cs, bool(families)),
        )

    @property
    def points(self) -> list[Point]:
        """Every combination, in the order of an array indexed by kernel, rule weights and C."""
        names = [*self.kernels, *(family.name for family in self.families)]
        return [Point(*point) for point in product(names, self.rule_weights, self.Cs)]


def _listed(name: str, values: Sequence[Item]) -> list[Item]:
    if not isinstance(values, list | tuple | np.ndarray) or not len(values):
        raise InputError(f"{name} must be a list with at least one entry; got {values!r}.")
    return list(values)


def C_for_given_weights(C: float, training: Training) -> float:
    """The C that goes with the caller's weights as this one does with the rescaled ones."""
    return float(f"{C / training.weight_of_a_case:.12g}")


def _Cs(plan: Plan, given: Sequence[float] | None, is_learned: bool) -> list[float]:
    if given is not None:
        Cs = (check_number("Each of Cs", C, above=0) for C in _listed("Cs", given))
        return sorted(C * plan.training.weight_of_a_case for C in Cs)
    mean_weight = plan.bare.rows.cost @ plan.is_training_row / plan.training.sample.weight.sum()
    usual = _LOGISTIC_CS if plan.bare.loss.has_proba else _HINGE_CS
    return [C / mean_weight for C in (_LEARNED_CS if is_learned else usual)]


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


def learns_kernels(settings: Settings, table: Table, given: Sequence[KernelLike] | None) -> bool:
    """Whether the search will learn kernels from labels. Trees do not suit very wide tables."""
    if given is not None:
        return any(as_kernel(kernel)._needs_learning() for kernel in _listed("kernels", given))
    if settings.scheme.all(WholeRegionRule):
        return False
    if settings.scheme.all(MonotonicConstraint):
        return True
    is_narrow = not table.is_sparse and len(table.columns) <= _MOST_COLUMNS_FOR_TREES
    return settings.loss.has_proba and is_narrow


def sees_regions(settings: Settings, given: Sequence[KernelLike] | None) -> bool:
    """Whether the search will try a kernel that sees the regions, as a hinge model's does."""
    if given is not None:
        kernels = [as_kernel(kernel) for kernel in _listed("kernels", given)]
        is_learned = any(kernel._needs_learning() for kernel in kernels)
        return not is_learned and any(isinstance(kernel, Regional) for kernel in kernels)
    scheme = settings.scheme
    has_edges = bool(scheme.cost_regions)
    needs_another_kernel = any(
        isinstance(r, MonotonicConstraint | WholeRegionRule) for r in scheme.terms
    )
    return has_edges and not (settings.loss.has_proba or needs_another_kernel)


def _families(plan: Plan) -> list[Family]:
    """The learned candidates, unless the loss or some knowledge needs one general fit."""
    only_directions = all(isinstance(item, MonotonicKnowledge) for item in plan.imposed)
    if not (plan.training.is_for_learning and plan.bare.loss.has_proba and only_directions):
        return []
    families: list[Family] = [BoxFamily(), LineFamily()]
    # The Laplacian kernel cannot keep a direction, and its solver takes no slopes.
    if plan.bare.fit_intercept and not plan.imposed and not plan.bare.rows.G.size:
        families.append(ScaleFamily())
        if len(plan.bare.rows) <= _MOST_ROWS_FOR_SMOOTH:
            families.append(SmoothFamily())
        encoder = plan.training.encoder
        if has_many_rare_categories(encoder, plan.training.sample):
            families.append(EncodedFamily(encoder.gamma))
    return families


def _kernels(plan: Plan, given: Sequence[KernelLike] | None) -> dict[str, Kernel]:
    assembly = plan.assembly
    encoder = plan.training.encoder
    if given is not None:
        kernels = [as_kernel(kernel) for kernel in _listed("kernels", given)]
        return {f"{at}: {kernel!r}": assembly.resolved(kernel) for at, kernel in enumerate(kernels)}
    if plan.settings.scheme.all(WholeRegionRule):
        return {"linear": Linear()}
    if plan.settings.scheme.all(MonotonicConstraint):
        return {"boxes": Boxes()}
    gaussians = {f"gaussian {width:g}": Gaussian(width * encoder.gamma) for width in _WIDTHS}
    if assembly.regions_seen:
        regional = {f"region {width:g}": Regional(width * encoder.gamma) for width in _WIDTHS}
        return {name: assembly.resolved(kernel) for name, kernel in (gaussians | regional).items()}
    if not plan.bare.loss.has_proba or plan.imposed:
        return dict(gaussians)
    trend = Linear() * (_TREND * encoder.gamma)
    return {name: gaussian + trend for name, gaussian in gaussians.items()}
