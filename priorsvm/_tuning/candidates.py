"""What tuning tries. The defaults are the same for every data set, up to the data's scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from priorsvm._data.checks import check_numbers
from priorsvm._data.table import Table
from priorsvm._model.axes import MAX_AXES, has_many_rare_categories
from priorsvm._model.formulation import Formulation
from priorsvm._model.settings import Settings
from priorsvm._problem.losses import Softplus
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._standard import Linear, Regional, as_kernel
from priorsvm.schemes._rules import WholeRegionRule

RegularisationPath = list[tuple[float, float | None]]  # of C and epsilon

BOXES = "boxes"  # the name of the default kernel

# At a mean row weight of 1.
_LOGISTIC_CS = (0.03, 0.15, 0.7, 3, 20, 150, 1000)
_HINGE_CS = (0.1, 0.5, 3, 20)
_HINGE_CS_ON_BOXES = (0.03, 0.08, 0.2, 0.5)  # the kernel is tuned for the logistic loss at C = 1
_CS_FOR_RARE_CATEGORIES = (0.1, 0.5, 3)
_SQUARED_CS = (0.03, 0.15, 0.7, 3, 20, 150)
# For the smooth pinball loss, in standard deviations of the noise, or with a given kernel of y.
_PINBALL_CS = (0.1, 0.5, 3, 20)
_PINBALL_CS_ON_BOXES = (2,)
_EPSILONS = (0.3, 0.1, 0.03)
_EPSILONS_ON_BOXES = (0.4, 0.25, 0.12, 0.03)

_MAX_COLUMNS_FOR_TREES = 1000
_MAX_RULES_TRIED_ALONE = 4


class Candidate(NamedTuple):
    """One problem that the search tries."""

    kernel: str
    rule_weights: tuple[float, ...]  # a factor for each mesh
    C: float
    epsilon: float | None  # the scale of a smooth pinball loss


class Grid:
    """The caller's choices, checked. None leaves one to the defaults."""

    def __init__(self, kernels: object, rule_weights: object, Cs: object) -> None:
        self.kernels = None if kernels is None else [*map(as_kernel, _as_list("kernels", kernels))]
        self.rule_weights = sorted(check_numbers("rule_weights", rule_weights, at_least=0))
        self.Cs = None if Cs is None else sorted(check_numbers("Cs", Cs, above=0))

    def learns_kernel(self, settings: Settings, features: Table) -> bool:
        """Whether the search will learn kernels from y. Trees do not suit very wide tables."""
        if self.kernels is not None:
            return any(kernel._needs_learning() for kernel in self.kernels)
        limit = MAX_AXES if features.is_sparse else _MAX_COLUMNS_FOR_TREES
        return len(features.columns) <= limit and not settings.scheme.all(WholeRegionRule)

    @property
    def needs_region_indicators(self) -> bool:
        """Whether the search will try a `Regional` kernel."""
        kernels = self.kernels or []
        is_learned = any(kernel._needs_learning() for kernel in kernels)
        return not is_learned and any(isinstance(kernel, Regional) for kernel in kernels)


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """The kernels by name, the values of C and epsilon for each, and the weights of the rules."""

    kernels: dict[str, Kernel | None]  # None for the default, which is tuned on the folds
    paths: dict[str, RegularisationPath]
    rule_weights: list[tuple[float, ...]]

    @classmethod
    def of(cls, formulation: Formulation, grid: Grid, noise: float | None) -> SearchSpace:
        """`noise` is a regression's held-out root mean square error under the default kernel."""
        training, problem = formulation.training, formulation.base
        named: dict[str, Kernel | None] = {}
        if grid.kernels is not None:
            named = {f"{at}: {kernel!r}": kernel for at, kernel in enumerate(grid.kernels)}
        elif training.learns_kernel:
            named = {BOXES: None}
        # Rare categories have no axis, and so only the linear kernel can learn from them.
        if not named or (
            grid.kernels is None and has_many_rare_categories(training.encoder, training.sample)
        ):
            named["linear"] = Linear()

        def path(is_default: bool) -> RegularisationPath:
            Cs: Sequence[float]
            unit, epsilons = 1.0, [None]
            if problem.loss.has_proba:
                Cs = (1,) if is_default else _LOGISTIC_CS
            elif not formulation.settings.is_regression:
                Cs = _HINGE_CS_ON_BOXES if is_default else _HINGE_CS
            elif not isinstance(problem.loss, Softplus):
                Cs = (1,) if is_default else _SQUARED_CS
            else:
                Cs = _PINBALL_CS_ON_BOXES if is_default else _PINBALL_CS
                unit = noise if noise and is_default else problem.y_scale
                shares = _EPSILONS_ON_BOXES if is_default else _EPSILONS
                epsilons = np.multiply(shares, unit).tolist()
            if not is_default and BOXES in named:
                Cs = _CS_FOR_RARE_CATEGORIES
            Cs = [C * unit / formulation.mean_cost for C in Cs]
            if grid.Cs is not None:
                Cs = [C * training.weight_scale for C in grid.Cs]
            return [(C, epsilon) for epsilon in epsilons for C in Cs]

        paths = {name: path(kernel is None) for name, kernel in named.items()}
        return cls(named, paths, _rule_weights(grid.rule_weights, len(formulation.meshes)))

    @property
    def candidates(self) -> list[Candidate]:
        """Every combination, by kernel, then rule weights, then place on the path."""
        return [
            Candidate(name, weights, C, epsilon)
            for name, path in self.paths.items()
            for weights in self.rule_weights
            for C, epsilon in path
        ]


def _as_list(name: str, values: object) -> list[Any]:
    if not isinstance(values, list | tuple | np.ndarray) or not len(values):
        raise InputError(f"{name} must be a list with at least one entry; got {values!r}.")
    return list(values)


def _rule_weights(factors: list[float], n_rules: int) -> list[tuple[float, ...]]:
    """Each factor on all rules together, and for a few rules also each rule by itself."""
    weights = [(factor,) * n_rules for factor in factors]
    if 2 <= n_rules <= _MAX_RULES_TRIED_ALONE:
        rules = range(n_rules)
        weights += [tuple(factors[-1 if at == alone else 0] for at in rules) for alone in rules]
    return list(dict.fromkeys(weights))
