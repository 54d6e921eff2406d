"""Score decisions by the costs of a scheme."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from priorsvm._data.checks import check_choice, check_sample_weight, listing
from priorsvm._data.conversion import as_table
from priorsvm._data.encoder import Encoder
from priorsvm._data.labels import Labels, as_column, distinct_labels, matches_label
from priorsvm._data.table import Table
from priorsvm._decision import policy_for
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._cost_matrix import NEGATIVE, POSITIVE
from priorsvm.schemes._registry import as_compiled

OVERALL = ("all", "all")  # the index of the line for all rows in `Evaluation.mistakes`


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`: means per row, for the population if a prevalence is stated.

    Attributes
    ----------
    error : float
        The error rate, equation (4). With more than two classes, an action that is right for none
        of them, such as abstaining, is not an error.
    cost : float
        The mean of the stated costs, with each region's `region_cost`. This is the `cost` of
        `compare`.
    class_cost : float
        The mean cost without the regions' factors, equation (6).
    utility : float
        Equation (12): minus `cost`, in units of one false positive.
    mistakes : DataFrame
        The `rows`, `positives`, `misses` (false negatives) and `false_alarms` (false positives),
        counted by sample weight. It is indexed by (region, where), with "inside" and "outside" for
        each region, after ("all", "all"). With more than two classes it has a line
        (label, "class") for each, counted one-vs-rest.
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

    Parameters
    ----------
    scheme : str or Scheme
        The costs and regions.
    X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
        The rows, which rules and cost formulas read.
    y : array-like of shape (n_samples,)
        The true labels.
    predicted : array-like of shape (n_samples,)
        The predicted labels. If the scheme has a table of actions, the actions, as from `decide`.
    pos_label : int, str or bool, default=None
        The positive class. By default the label that sorts last.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.
    missing : {"error", "impute"}, default="error"
        With "impute", rules and costs take a column's mean or most frequent category for a missing
        value.

    Returns
    -------
    Evaluation
        The error rate, the mean costs and the error counts.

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
    table = impute(table, weight, missing)
    if (
        predicted.dtype.kind == "f"
        and y.dtype.kind != "f"
        and (predicted != predicted.round()).any()
    ):
        raise InputError(
            "predicted holds fractions. Give decisions, as from predict, not probabilities."
        )
    labels = infer_labels(compiled, [y] if compiled.actions else [y, predicted], pos_label)
    scorer = DecisionScorer(compiled, labels, table)
    outcome = labels.codes(y)
    actions = _read_actions(scorer, predicted) if compiled.actions else labels.codes(predicted)

    share = compiled.population_shares(outcome == POSITIVE, weight)
    cost = class_cost = float(share @ scorer.policy.costs(table).incurred(outcome, actions))
    if scorer.policy.action_costs is None:
        class_cost = float(share @ compiled.costs_outside_regions(table).incurred(outcome, actions))
    return Evaluation(
        error=float(share @ scorer.is_error(outcome, actions)),
        cost=cost,
        class_cost=class_cost,
        utility=-cost / compiled.unit,
        mistakes=scorer.error_counts(table, outcome, actions, weight),
    )


class DecisionScorer:
    """The costs and errors of actions under a scheme.

    Outcomes and actions are indices into the `outcomes` and `action_names` of its `policy`.
    `best_action` is, for each outcome, the right action if that outcome were certain.
    """

    def __init__(self, scheme: CompiledScheme, labels: Labels, table: Table) -> None:
        self.policy = policy_for(scheme, True, labels, table)
        self.is_multiclass = labels.is_multiclass
        costs = self.policy.action_costs
        if costs is None:
            self.best_action = np.arange(2)
        elif costs.class_actions is not None:
            self.best_action = np.array(costs.class_actions)
        else:
            self.best_action = costs.costs(table).values.mean(axis=0).argmin(axis=1)
            if not self.is_multiclass:
                self.best_action[NEGATIVE] = costs.negative_action

    def action_indices(self, names: Sequence[Hashable]) -> np.ndarray:
        """The index of each name among the actions, or −1."""
        actions = self.policy.action_names
        matches = [[matches_label(a, n) or matches_label(n, a) for a in actions] for n in names]
        return np.array([row.index(True) if any(row) else -1 for row in matches])

    def is_error(self, outcome: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Whether each action is that of another class. One that is no class's abstains."""
        if self.is_multiclass:
            return (actions != self.best_action[outcome]) & np.isin(actions, self.best_action)
        is_alarm = np.isin(actions, self.policy.alarm_actions)
        return np.where(outcome == POSITIVE, actions == self.policy.negative_action, is_alarm)

    def error_counts(
        self, table: Table, outcome: np.ndarray, actions: np.ndarray, weight: np.ndarray
    ) -> pd.DataFrame:
        """The table that `Evaluation.mistakes` describes."""
        is_error = self.is_error(outcome, actions)
        every = np.ones(len(table), bool)
        if self.is_multiclass:
            counts = {OVERALL: np.array([every, every, is_error, is_error]) @ weight}
            for k, label in enumerate(self.policy.outcomes):
                actual, predicted = outcome == k, actions == self.best_action[k]
                masks = np.array([every, actual, is_error & actual, is_error & predicted])
                counts[str(label), "class"] = masks @ weight
        else:
            positive = outcome == POSITIVE
            masks = np.array([every, positive, is_error & positive, is_error & ~positive])
            counts = {OVERALL: masks @ weight}
            for region in self.policy.scheme.regions():
                inside = region.contains(table)
                counts[str(region), "inside"] = (masks & inside) @ weight
                counts[str(region), "outside"] = (masks & ~inside) @ weight
        index = pd.MultiIndex.from_tuples(counts, names=["region", "where"])
        columns = ["rows", "positives", "misses", "false_alarms"]
        return pd.DataFrame(list(counts.values()), index, columns)


def impute(table: Table, weight: np.ndarray, missing: str = "impute") -> Table:
    """The rows as rules and costs see them: on request, with means and modes for missing values."""
    if check_choice("missing", missing, ["error", "impute"]) == "error":
        return table
    return Encoder.imputing(table.features, weight).imputed(table)


def infer_labels(scheme: CompiledScheme, columns: list[np.ndarray], pos_label: object) -> Labels:
    """The classes in these columns of labels. Unlike a training set, a test set may lack some."""
    classes = distinct_labels(np.concatenate([distinct_labels(y).astype(object) for y in columns]))
    if scheme.actions is not None:
        classes = _with_absent_classes(classes, list(next(iter(scheme.actions.table.values()))))
    if len(classes) == 1:
        only = classes.tolist()[0]
        positive = 1 if pos_label is None and only in (-1, 0, 1) else pos_label
        if positive is None:
            raise InputError(
                f"Every label is {only!r}. Set pos_label to say which class is positive."
            )
        return Labels(np.array([None if only == positive else only, positive], dtype=object), 1)
    labels = Labels.of_any(classes, pos_label)
    if scheme.needs_pos_label:
        labels.require_positive(pos_label)
    return labels


def _with_absent_classes(classes: np.ndarray, stated: list[Hashable]) -> np.ndarray:
    """Add the classes that only the table of actions names."""
    seen = classes.tolist()
    absent = [key for key in stated if not any(matches_label(key, label) for label in seen)]
    if not absent or len(seen) + len(absent) != len(stated):
        return classes
    if not isinstance(seen[0], str):
        try:
            absent = pd.to_numeric(absent).tolist()
        except ValueError:
            raise InputError(
                f"The actions have costs for {listing(stated)}, but y has {listing(seen)}."
            ) from None
    return distinct_labels(np.array([*seen, *absent], dtype=object))


def _read_actions(scorer: DecisionScorer, predicted: np.ndarray) -> np.ndarray:
    codes, names = pd.factorize(predicted)
    indices = scorer.action_indices(names.tolist())
    if (indices < 0).any():
        raise InputError(
            f"predicted has {listing(names[indices < 0], 6)}, but the scheme's actions are "
            f"{listing(scorer.policy.action_names)}. Give model.decide(X, costs=scheme).action."
        )
    return indices[codes]
