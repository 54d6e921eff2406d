"""What tuning tries. The defaults are the same for every data set, up to the data's scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from priorsvm._data.checks import check_number
from priorsvm._data.table import Table
from priorsvm._model.axes import MAX_AXES, has_many_rare_categories
from priorsvm._model.formulation import Formulation
from priorsvm._model.settings import Settings
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._standard import KernelLike, Linear, Regional, as_kernel
from priorsvm.schemes._rules import WholeRegionRule

BOXES = "boxes"  # the name of the default kernel

# At a mean row weight of 1.
_LOGISTIC_CS = (0.03, 0.15, 0.7, 3, 20, 150, 1000)
_HINGE_CS = (0.1, 0.5, 3, 20)
_HINGE_CS_ON_BOXES = (0.03, 0.08, 0.2, 0.5)  # the kernel is tuned for the logistic loss at C = 1
_CS_FOR_RARE_CATEGORIES = (0.1, 0.5, 3)

_MAX_COLUMNS_FOR_TREES = 1000
_MAX_RULES_TRIED_ALONE = 4


class Candidate(NamedTuple):
    """One problem that the search tries."""

    kernel: str
    rule_weights: tuple[float, ...]  # a factor for each mesh
    C: float


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """The kernels by name, the values of C for each, and the weights of the rules."""

    kernels: dict[str, Kernel | None]  # None for the default, which is tuned on the folds
    Cs: dict[str, list[float]]
    rule_weights: list[tuple[float, ...]]

    @classmethod
    def of(
        cls,
        formulation: Formulation,
        kernels: list[Kernel] | None,
        rule_weights: Sequence[float],
        Cs: Sequence[float] | None,
    ) -> SearchSpace:
        """The caller's choices, and the defaults for those that are None."""
        training = formulation.training
        named: dict[str, Kernel | None] = {}
        if kernels is not None:
            named = {f"{at}: {kernel!r}": kernel for at, kernel in enumerate(kernels)}
        elif training.learns_kernel:
            named = {BOXES: None}
        # Rare categories have no axis, and so only the linear kernel can learn from them.
        if not named or (
            kernels is None and has_many_rare_categories(training.encoder, training.sample)
        ):
            named["linear"] = Linear()

        def Cs_for(kernel: Kernel | None) -> list[float]:
            if Cs is not None:
                checked = (check_number("Each of Cs", C, above=0) for C in _as_list("Cs", Cs))
                return sorted(C * training.weight_unit for C in checked)
            usual: Sequence[float]
            if formulation.base.loss.has_proba:
                usual = (1,) if kernel is None else _LOGISTIC_CS
            else:
                usual = _HINGE_CS_ON_BOXES if kernel is None else _HINGE_CS
            if kernel is not None and BOXES in named:
                usual = _CS_FOR_RARE_CATEGORIES
            return [C / formulation.mean_cost for C in usual]

        by_kernel = {name: Cs_for(kernel) for name, kernel in named.items()}
        return cls(named, by_kernel, _rule_weights(rule_weights, len(formulation.meshes)))

    @property
    def candidates(self) -> list[Candidate]:
        """Every combination, by kernel, then rule weights, then C."""
        return [
            Candidate(name, weights, C)
            for name, Cs in self.Cs.items()
            for weights in self.rule_weights
            for C in Cs
        ]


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
    limit = MAX_AXES if features.is_sparse else _MAX_COLUMNS_FOR_TREES
    return len(features.columns) <= limit and not settings.scheme.all(WholeRegionRule)


def needs_region_indicators(kernels: list[Kernel] | None) -> bool:
    """Whether the search will try a `Regional` kernel."""
    is_learned = any(kernel._needs_learning() for kernel in kernels or ())
    return not is_learned and any(isinstance(kernel, Regional) for kernel in kernels or ())
