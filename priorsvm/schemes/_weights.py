"""How the costs of a scheme's parts multiply, and the rows' weights that follow.

A weight is the cost of an error on the row, times factors that are no costs, such as a confidence.
Each `scheme` here is a `Scheme`, whose default methods are written in these functions. They are no
methods themselves, so that a subclass is free to use such names as `_cost_matrix`.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from priorsvm._data.checks import check_number, check_per_row, require_rows
from priorsvm._data.table import Table
from priorsvm.exceptions import InputError
from priorsvm.schemes._cost_matrix import CostMatrix, OutcomeCosts
from priorsvm.schemes._knowledge import Sample

COST_METHODS = ("class_costs", "costs", "outcome_costs")


def require_two_actions(scheme: Any, caller: str) -> None:
    """Refuse a table of actions, for something that supports only the two errors."""
    for each in scheme._walk():
        if each._has_actions:
            name = each.get_name()
            raise InputError(f"{caller} supports only the costs of the two errors, not {name}.")


def class_costs_of(parts: list[Any]) -> tuple[float, float]:
    """The product of their class costs."""
    pairs = [part.class_costs() for part in parts]
    return float(math.prod(fp for fp, _ in pairs)), float(math.prod(fn for _, fn in pairs))


def inherited_costs(scheme: Any, table: Table) -> OutcomeCosts:
    """The parts' costs together, at the scheme's own class costs."""
    tn, fp, fn, tp = 0.0, 1.0, 1.0, 0.0
    parts = scheme.get_parts()
    for own in (part.outcome_costs(table) for part in parts):
        tn, fp, fn, tp = tn + own[0], fp * own[1], fn * own[2], tp + own[3]
    if scheme._defines("class_costs"):
        name = f"Each of {type(scheme).__name__}.class_costs"
        own_fp, own_fn = (check_number(name, cost, above=0) for cost in scheme.class_costs())
        parts_fp, parts_fn = class_costs_of(parts)
        fp, fn = fp * own_fp / (parts_fp or 1), fn * own_fn / (parts_fn or 1)
    return tn, fp, fn, tp


def cost_matrix(scheme: Any, table: Table) -> CostMatrix:
    """What each of the two decisions costs in each row. With a table of actions, ask the policy."""
    return CostMatrix.binary(len(table), *scheme.outcome_costs(table))


def cost_unit(scheme: Any, sample: Sample) -> float:
    """The cost that a weight of 1 stands for."""
    return math.prod(each._cost_unit(sample) for each in scheme._outermost(*COST_METHODS))


def error_costs(scheme: Any, sample: Sample) -> np.ndarray:
    """The cost of an error on each row, in that unit."""
    costs = cost_matrix(scheme, sample.X).error_costs(sample.y > 0)
    return np.maximum(costs, 0) / cost_unit(scheme, sample)


def row_weights(scheme: Any, costs: Any, sample: Sample) -> np.ndarray:
    """The weights of a scheme under the costs of a second, which may be the same."""
    return error_costs(costs, sample) * weight_factors(scheme, sample)


def weight_factors(scheme: Any, sample: Sample, has_proba: bool = False) -> np.ndarray:
    """The factor in each row's weight that does not stand for a cost."""
    factors = np.ones(len(sample.y))
    for each in scheme._outermost("weights"):
        if each._outermost(*COST_METHODS):
            factors *= _factors_beside_costs(each, sample, has_proba)
        else:
            factors *= checked_weights(each, sample)
    return factors


def _factors_beside_costs(scheme: Any, sample: Sample, has_proba: bool) -> np.ndarray:
    """The same, for a scheme whose own weights are meant to include its costs."""

    def reweighting(rows: Sample) -> np.ndarray | float:
        return math.prod(each.weights(rows) for each in scheme._walk() if each._prevalence)

    def remainder(rows: Sample) -> np.ndarray:
        implied = error_costs(scheme, rows) * reweighting(rows)
        stated = checked_weights(scheme, rows)
        return np.divide(stated, implied, np.ones(len(implied)), where=implied > 0)

    own = remainder(sample)
    rarer = replace(sample, positive_share=sample.positive_share / 2)
    # Beside costs, what favours one label is a preference, and must not bias the probabilities.
    # Weights that follow the classes' shares correct the sampling instead, and a row that only
    # one label leaves out was dropped on purpose.
    if has_proba and np.allclose(own, remainder(rarer)):
        other = remainder(replace(sample, y=-sample.y))
        own = np.where(other > 0, np.sqrt(own * other), own)
    return own * reweighting(sample)


def checked_weights(scheme: Any, sample: Sample) -> np.ndarray:
    """What its `weights` returns, as a number of at least 0 for each row."""
    name = f"{type(scheme).__name__}.weights"
    weights = check_per_row(name, scheme.weights(sample), len(sample.y))
    require_rows(name, weights, weights >= 0, "0 or more")
    return weights


def mesh_density(scheme: Any, table: Table) -> np.ndarray:
    """The signed weight of mesh points per training row near each row, with unlimited data."""
    return np.zeros(len(table)) + sum(each._mesh_density(table) for each in scheme._walk())


def mean_by_label(
    scheme: Any,
    function: Callable[[Sample], np.ndarray],
    table: Table,
    confidence: Any,
    positive_share: float,
) -> tuple[np.ndarray, np.ndarray]:
    """A function's mean over the confidences, if the rows were negative and if they were positive.

    `confidence` is as in `Scheme.threshold`.
    """
    if confidence is None or not any(part.uses_confidence for part in scheme._walk()):
        confidence = [1.0], [1.0]
    ones = np.ones(len(table))

    def mean(label: int, values: ArrayLike) -> np.ndarray:
        samples = (
            Sample(table, label * ones, ones, ones * u, positive_share) for u in np.array(values)
        )
        return np.mean([function(sample) for sample in samples], axis=0)

    return mean(-1, confidence[0]), mean(+1, confidence[1])
