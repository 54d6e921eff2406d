"""Judge decisions by a scheme's own costs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from priorsvm._data.checks import check_sample_weight, listing
from priorsvm._data.conversion import as_table
from priorsvm._data.labels import as_column, distinct_labels
from priorsvm._evaluation.judge import Judge, as_judged, labels_for
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_compiled


@dataclass(frozen=True)
class Evaluation:
    """The outcome of `evaluate`: means per row, for the population if a prevalence is stated.

    Attributes
    ----------
    error : float
        The share of mistakes, equation (4). With more than two classes, an action that is right
        for none of them, such as abstaining, is no mistake.
    cost : float
        The mean of the stated costs, with each region's `region_cost`. This is the `cost` of
        `compare`.
    class_cost : float
        The mean cost without the regions' factors, equation (6).
    utility : float
        Equation (12): minus `cost`, in units of one false alarm.
    mistakes : DataFrame
        Rows, positives, misses and false alarms, counted by sample weight. It is indexed by
        (region, where), with "inside" and "outside" for each region, after ("all", "all"). With
        more than two classes it has a line (label, "class") for each, taken as the positive one.
    """

    error: float
    cost: float
    class_cost: float
    utility: float
    mistakes: pd.DataFrame


def evaluate(
    scheme: str | Scheme,
    X: Any,
    y: ArrayLike,
    predicted: ArrayLike,
    *,
    pos_label: object = None,
    sample_weight: ArrayLike | None = None,
    missing: str = "error",
) -> Evaluation:
    """Score predicted labels against true ones, under the scheme's costs and regions.

    If the scheme has a table of actions, `predicted` holds actions, as from `decide`. With
    `missing="impute"`, rules and costs take a column's mean or most frequent text for a missing
    value.

    Examples
    --------
    >>> from priorsvm import make_scheme
    >>> scheme = make_scheme("utility", region="x0 > 3.5", region_cost=10, fn_cost=3)
    >>> result = evaluate(scheme, [[0], [3], [4], [5]], [0, 1, 1, 1], [1, 0, 0, 1])
    >>> result.error, result.cost, result.class_cost, result.utility
    (0.75, 8.5, 1.75, -8.5)
    """
    compiled = as_compiled(scheme)
    table = as_table(X)
    y = as_column(y, len(table))
    predicted = as_column(predicted, len(table), "predicted")
    weight = check_sample_weight(sample_weight, len(table))
    table = as_judged(table, weight, missing)
    if (
        predicted.dtype.kind == "f"
        and (predicted != np.rint(predicted)).any()
        and y.dtype.kind != "f"
    ):
        raise InputError("predicted holds fractions. Give decisions, as from predict, not risks.")
    seen = [y] if compiled.actions else [y, predicted]
    labels = labels_for(compiled, [distinct_labels(each) for each in seen], pos_label)
    judge = Judge.of(compiled, labels, table)
    outcome = labels.codes(y)
    actions = _actions(judge, predicted) if compiled.actions else labels.codes(predicted)

    share = compiled.population_shares(outcome == 1, weight)
    cost = float(share @ judge.paid(table, outcome, actions))
    class_cost = cost
    if judge.policy.action_costs is None:
        class_cost = float(share @ compiled.costs_outside_regions(table).paid(outcome, actions))
    return Evaluation(
        error=float(share @ judge.is_wrong(outcome, actions)),
        cost=cost,
        class_cost=class_cost,
        utility=-cost / compiled.unit,
        mistakes=judge.mistakes(table, outcome, actions, weight),
    )


def _actions(judge: Judge, predicted: np.ndarray) -> np.ndarray:
    codes, names = pd.factorize(predicted)
    positions = judge.positions_of(names.tolist())
    if (positions < 0).any():
        raise InputError(
            f"predicted has {listing(names[positions < 0], 6)}, but the scheme's actions are "
            f"{listing(judge.policy.action_names)}. Give model.decide(X, costs=scheme).action."
        )
    return positions[codes]
