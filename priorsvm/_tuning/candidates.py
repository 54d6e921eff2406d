"""What tuning tries. The defaults are the same for every data set, up to the data's scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from priorsvm._data.checks import check_number
from priorsvm._data.table import Table
from priorsvm._expressions.region import RegionIndicator
from priorsvm._model.axes import has_many_rare_categories
from priorsvm._model.formulation import Formulation
from priorsvm._model.rows import resolve_kernel
from priorsvm._model.settings import Settings
from priorsvm._tuning.stacking import (
    BoxFamily,
    ColumnScaleFamily,
    GaussianFamily,
    KernelFamily,
    LinearFamily,
    OneHotFamily,
)
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._learned import Boxes
from priorsvm.kernels._standard import Gaussian, KernelLike, Linear, Regional, as_kernel
from priorsvm.schemes._monotone import MonotonicConstraint, monotonic_constraints
from priorsvm.schemes._rules import WholeRegionRule

_LOGISTIC_CS = (0.5, 3, 20, 150, 1000)  # at a mean row weight of 1
_LEARNED_CS = (0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
_HINGE_CS = (0.1, 0.5, 3, 20)
_GAMMAS = (0.03, 0.2, 1, 4)  # multiples of gamma="scale"
_TREND = 0.25  # the linear part's size, beside a radial part of size 1
_MAX_COLUMNS_FOR_TREES = 1000
_MAX_ROWS_FOR_GAUSSIAN = 1500
_MAX_RULES_TRIED_ALONE = 4


class Candidate(NamedTuple):
    """One point of the grid."""

    kernel: str
    rule_weights: tuple[float, ...]  # a factor for each mesh
    C: float


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """The grid's three axes. The first is either fixed kernels or families of learned ones."""

    families: list[KernelFamily]
    kernels: dict[str, Kernel]
    rule_weights: list[tuple[float, ...]]
    Cs: list[float]

    @classmethod
    def of(
        cls,
        formulation: Formulation,
        kernels: list[Kernel] | None,
        rule_weights: Sequence[float],
        Cs: Sequence[float] | None,
    ) -> SearchSpace:
        """The caller's choices, and the defaults for those that are None."""
        training, problem = formulation.training, formulation.base
        families = _default_families(formulation) if kernels is None else []
        if kernels is None:
            named = {} if families else _default_kernels(formulation)
        else:
            resolved = (resolve_kernel(kernel, training.encoder) for kernel in kernels)
            names = (f"{at}: {kernel!r}" for at, kernel in enumerate(kernels))
            named = dict(zip(names, resolved, strict=True))
        if Cs is None:
            total_cost = problem.rows.cost @ formulation.is_training_row
            usual = _LOGISTIC_CS if problem.loss.has_proba else _HINGE_CS
            mean_cost = total_cost / training.sample.weight.sum()
            scaled = [C / mean_cost for C in (_LEARNED_CS if families else usual)]
        else:
            checked = (check_number("Each of Cs", C, above=0) for C in _as_list("Cs", Cs))
            scaled = sorted(C * training.weight_unit for C in checked)
        return cls(families, named, _rule_weights(rule_weights, len(formulation.meshes)), scaled)

    @property
    def candidates(self) -> list[Candidate]:
        """Every combination, in the order of an array indexed by kernel, rule weights and C."""
        names = [*self.kernels, *(family.name for family in self.families)]
        return [Candidate(*each) for each in product(names, self.rule_weights, self.Cs)]


def _as_list(name: str, values: Sequence[Any]) -> list[Any]:
    if not isinstance(values, list | tuple | np.ndarray) or not len(values):
        raise InputError(f"{name} must be a list with at least one entry; got {values!r}.")
    return list(values)


def check_kernels(kernels: Sequence[KernelLike] | None) -> list[Kernel] | None:
    return None if kernels is None else [as_kernel(each) for each in _as_list("kernels", kernels)]


def _rule_weights(given: Sequence[float], n_rules: int) -> list[tuple[float, ...]]:
    """Each factor on all rules together, and for a few rules also each rule by itself."""
    listed = _as_list("rule_weights", given)
    factors = sorted(check_number("Each of rule_weights", f, at_least=0) for f in listed)
    weights = [(factor,) * n_rules for factor in factors]
    if 2 <= n_rules <= _MAX_RULES_TRIED_ALONE:
        rules = range(n_rules)
        weights += [tuple(factors[-1 if at == alone else 0] for at in rules) for alone in rules]
    return list(dict.fromkeys(weights))


def learns_kernels(settings: Settings, features: Table, kernels: list[Kernel] | None) -> bool:
    """Whether the search will learn kernels from labels. Trees do not suit very wide tables."""
    if kernels is not None:
        return any(kernel._needs_learning() for kernel in kernels)
    if settings.scheme.all(WholeRegionRule):
        return False
    is_narrow = not features.is_sparse and len(features.columns) <= _MAX_COLUMNS_FOR_TREES
    return bool(settings.scheme.all(MonotonicConstraint)) or (settings.loss.has_proba and is_narrow)


def needs_region_indicators(settings: Settings, kernels: list[Kernel] | None) -> bool:
    """Whether the search will try a `Regional` kernel, as the hinge loss's default one does."""
    if kernels is not None:
        is_learned = any(kernel._needs_learning() for kernel in kernels)
        return not is_learned and any(isinstance(kernel, Regional) for kernel in kernels)
    scheme = settings.scheme
    needs_another_kernel = scheme.all(MonotonicConstraint) or scheme.all(WholeRegionRule)
    return bool(scheme.cost_regions) and not (settings.loss.has_proba or needs_another_kernel)


def _default_families(formulation: Formulation) -> list[KernelFamily]:
    """The learned candidates, unless the loss or some knowledge needs one general fit."""
    training, problem, imposed = formulation.training, formulation.base, formulation.imposed
    is_only_monotonic = len(monotonic_constraints(imposed)) == len(imposed)
    if not (training.learns_kernel and problem.loss.has_proba and is_only_monotonic):
        return []
    families: list[KernelFamily] = [BoxFamily(), LinearFamily()]
    # The Laplacian kernel cannot be kept monotonic, and its solver takes no slopes.
    if problem.fit_intercept and not imposed and not problem.rows.G.size:
        families.append(ColumnScaleFamily())
        if len(problem.rows) <= _MAX_ROWS_FOR_GAUSSIAN:
            families.append(GaussianFamily())
        if has_many_rare_categories(training.encoder, training.sample):
            families.append(OneHotFamily(training.encoder.gamma))
    return families


def _default_kernels(formulation: Formulation) -> dict[str, Kernel]:
    scheme, encoder = formulation.settings.scheme, formulation.training.encoder
    if scheme.all(WholeRegionRule):
        return {"linear": Linear()}
    if scheme.all(MonotonicConstraint):
        return {"boxes": Boxes()}
    kernels: dict[str, Kernel] = {f"gaussian {g:g}": Gaussian(g * encoder.gamma) for g in _GAMMAS}
    if any(isinstance(indicator, RegionIndicator) for indicator in encoder.indicators):
        kernels |= {f"region {g:g}": Regional(g * encoder.gamma) for g in _GAMMAS}
        return {name: resolve_kernel(kernel, encoder) for name, kernel in kernels.items()}
    if not formulation.base.loss.has_proba or formulation.imposed:
        return kernels
    trend = Linear() * (_TREND * encoder.gamma)
    return {name: gaussian + trend for name, gaussian in kernels.items()}
