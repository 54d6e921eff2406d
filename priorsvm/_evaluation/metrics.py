"""Score decisions, or predicted numbers, by the costs of a scheme."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from priorsvm._data.checks import (
    check_choice,
    check_per_row,
    check_sample_weight,
    listing,
    require_rows,
)
from priorsvm._data.columns import as_pandas
from priorsvm._data.conversion import as_table
from priorsvm._data.encoder import impute
from priorsvm._data.labels import (
    MAX_CLASSES,
    Labels,
    as_column,
    as_number,
    distinct_labels,
    matches_label,
    stated_order,
)
from priorsvm._data.table import Table, TableLike
from priorsvm._decision.policy import policy_for
from priorsvm._model.fit_input import SIGNS, FitInput
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._cost_matrix import NEGATIVE, POSITIVE, CostMatrix
from priorsvm.schemes._registry import as_canonical

OVERALL = ("all", "all")  # the index of the line for all rows in `Evaluation.mistakes`

_FEW_CLASSES = 5  # so many whole numbers may be classes on any number of rows


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`: means per row, for the population if a prevalence is stated.

    Attributes
    ----------
    error : float
        The error rate, equation (4). With more than two classes, an action that is right for none
        of them, such as abstaining, is not an error. For a number, the mean squared error.
    cost : float
        The mean of the stated costs, with each region's `region_cost`. This is the `cost` of
        `compare`. For a number they are per unit of error; without any, it equals `error`.
    class_cost : float
        The mean cost without the regions' factors, equation (6).
    utility : float
        Equation (12): minus `cost`, in units of one false positive.
    mistakes : DataFrame
        The `rows`, `positives`, `misses` (false negatives) and `false_alarms` (false positives),
        counted by sample weight. It is indexed by (region, where), with "inside" and "outside" for
        each region, after ("all", "all"). With more than two classes it has a line
        (label, "class") for each, counted one-vs-rest. For a number, its columns are `rows`,
        `underestimates` and `overestimates`.
    """

    error: float
    cost: float
    class_cost: float
    utility: float
    mistakes: pd.DataFrame


def evaluate(
    scheme: str | Scheme,
    X: TableLike,
    y: ArrayLike,
    predicted: ArrayLike,
    *,
    pos_label: object = None,
    sample_weight: ArrayLike | None = None,
    missing: str = "error",
) -> Evaluation:
    """Score predictions against the true targets, under the scheme's costs and regions.

    Parameters
    ----------
    scheme : str or Scheme
        The costs and regions.
    X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
        The rows, which rules and cost formulas read.
    y : array-like of shape (n_samples,)
        The true labels. It is a number if it or `predicted` has fractions, or over 100 values,
        or if the scheme has a "bound".
    predicted : array-like of shape (n_samples,)
        The predictions. If the scheme has a table of actions, the actions, as from `decide`.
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
    canonical = as_canonical(scheme)
    table = as_table(X)
    order, y = stated_order(y), as_column(y, len(table))
    predicted = as_column(predicted, len(table), "predicted")
    weight = check_sample_weight(sample_weight, len(table))
    table = impute_on_request(table, weight, missing)
    targets = [y] if canonical.actions else [y, predicted]  # actions may have any names
    if _has_fractions(targets[-1]) and not (_has_fractions(y) or is_continuous(y, 2)):
        raise InputError(
            "predicted holds fractions. Give decisions, as from predict, not probabilities."
        )
    if is_continuous(np.concatenate(targets), MAX_CLASSES, canonical):
        return evaluate_regression(canonical, table, y, predicted, weight)
    labels = infer_labels(canonical, targets, pos_label, order)
    scorer = DecisionScorer(canonical, labels, table)
    actions = _read_actions(scorer, predicted) if canonical.actions else labels.codes(predicted)
    return scorer.evaluate(table, labels.codes(y), actions, weight)


def evaluate_regression(
    scheme: CanonicalScheme, X: Any, y: ArrayLike, predicted: ArrayLike, weight: ArrayLike | None
) -> Evaluation:
    """As `evaluate`, for a target that is known to be a number."""
    table = as_table(X)
    y = check_per_row("y", np.ravel(y), len(table))
    weight = check_sample_weight(weight, len(table))
    return RegressionScorer(scheme, table).evaluate(table, y, np.ravel(predicted), weight)


def is_continuous(y: np.ndarray, max_classes: float, *schemes: str | Scheme) -> bool:
    """Whether y holds more than two numbers, and fractions or too many to be classes.

    Any y counts if a term suits no other target, as a bound on the prediction does.
    """
    if any(t.target_types == ("continuous",) for each in schemes for t in as_canonical(each).terms):
        return True
    n_values = len(np.unique(y)) if y.dtype.kind in "iuf" else 0
    return n_values > max_classes or (n_values > 2 and _has_fractions(y))


def is_regression_target(y: ArrayLike, *schemes: str | Scheme, limit: int = MAX_CLASSES) -> bool:
    """As `is_continuous`, for a training table, whose classes would have two rows on average."""
    y = as_pandas(y, "y")
    is_categorical = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    values = pd.Series([] if is_categorical else np.ravel(y)).dropna().infer_objects().to_numpy()
    return is_continuous(values, np.clip(len(values) / 2, _FEW_CLASSES, limit), *schemes)


def _has_fractions(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool((values != values.round()).any())


class DecisionScorer:
    """The costs and errors of actions under a scheme.

    Outcomes and actions are indices into the `outcomes` and `action_names` of its `policy`.
    `best_action` is, for each outcome, the right action if that outcome were certain.
    """

    counted: tuple[str, ...] = ("rows", "positives", "misses", "false_alarms")

    def __init__(self, scheme: CanonicalScheme, labels: Labels, table: Table) -> None:
        scheme = scheme.for_ordinal() if labels.is_ordinal else scheme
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

    def evaluate(
        self, table: Table, outcome: np.ndarray, actions: np.ndarray, weight: np.ndarray
    ) -> Evaluation:
        policy, scheme = self.policy, self.policy.scheme
        share = scheme.population_shares(outcome == POSITIVE, weight)
        cost = class_cost = float(share @ self.incurred(policy.costs(table), outcome, actions))
        if policy.action_costs is None:
            usual = scheme.costs_outside_regions(table)
            class_cost = float(share @ self.incurred(usual, outcome, actions))
        return Evaluation(
            error=float(share @ self.errors(outcome, actions)),
            cost=cost,
            class_cost=class_cost,
            utility=-cost / scheme.utility_unit,
            mistakes=self.error_counts(table, outcome, actions, weight),
        )

    def incurred(self, costs: CostMatrix, outcome: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """What each row's action costs."""
        return costs.incurred(outcome, actions)

    def action_indices(self, names: Sequence[Hashable]) -> np.ndarray:
        """The index of each name among the actions, or −1."""
        actions = self.policy.action_names
        matches = [[matches_label(a, n) or matches_label(n, a) for a in actions] for n in names]
        return np.array([row.index(True) if any(row) else -1 for row in matches])

    def errors(self, outcome: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Whether each action is that of another class. One that is no class's abstains."""
        if self.is_multiclass:
            return (actions != self.best_action[outcome]) & np.isin(actions, self.best_action)
        is_alarm = np.isin(actions, self.policy.positive_actions)
        return np.where(outcome == POSITIVE, actions == self.policy.negative_action, is_alarm)

    def error_counts(
        self, table: Table, outcome: np.ndarray, actions: np.ndarray, weight: np.ndarray
    ) -> pd.DataFrame:
        """The table that `Evaluation.mistakes` describes."""
        masks = self._masks(outcome, actions)
        counts = {OVERALL: masks @ weight}
        for k, label in enumerate(self.policy.outcomes if self.is_multiclass else ()):
            every, _, is_error, _ = masks
            actual, predicted = outcome == k, actions == self.best_action[k]
            own = np.array([every, actual, is_error & actual, is_error & predicted])
            counts[str(label), "class"] = own @ weight
        for region in () if self.is_multiclass else self.policy.scheme.regions():
            inside = region.contains(table)
            counts[str(region), "inside"] = (masks & inside) @ weight
            counts[str(region), "outside"] = (masks & ~inside) @ weight
        index = pd.MultiIndex.from_tuples(counts, names=["region", "where"])
        return pd.DataFrame(list(counts.values()), index, self.counted)

    def _masks(self, outcome: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """For each of `counted`, the rows that count."""
        is_error, every = self.errors(outcome, actions), np.ones(len(outcome), bool)
        if self.is_multiclass:
            return np.array([every, every, is_error, is_error])
        positive = outcome == POSITIVE
        return np.array([every, positive, is_error & positive, is_error & ~positive])


class RegressionScorer(DecisionScorer):
    """Outcomes and actions are numbers. A unit of an underestimate costs as a false negative."""

    counted = ("rows", "underestimates", "overestimates")

    def __init__(self, scheme: CanonicalScheme, table: Table) -> None:
        super().__init__(scheme.for_regression(), SIGNS, table)
        costs = self.policy.costs(table)
        for name, cost in (("fp_cost", costs.fp), ("fn_cost", costs.fn)):
            require_rows(name, cost, cost >= 0, "0 or more")

    def incurred(self, costs: CostMatrix, outcome: np.ndarray, actions: np.ndarray) -> np.ndarray:
        if not self.policy.scheme.cost_terms:
            return self.errors(outcome, actions)
        return costs.error_costs(outcome > actions) * np.abs(outcome - actions)

    def errors(self, outcome: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return (outcome - actions) ** 2

    def _masks(self, outcome: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.array([np.ones(len(outcome), bool), outcome > actions, outcome < actions])


def scorer_for(scheme: CanonicalScheme, data: FitInput, table: Table) -> DecisionScorer:
    """The scorer of this target. It refuses a scheme that does not suit that."""
    if data.is_continuous:
        return RegressionScorer(scheme, table)
    return DecisionScorer(scheme, data.labels, table)


def impute_on_request(table: Table, weight: np.ndarray, missing: str) -> Table:
    """The rows as rules and costs see them."""
    is_requested = check_choice("missing", missing, ["error", "impute"]) == "impute"
    return impute(table, weight) if is_requested else table


def infer_labels(
    scheme: CanonicalScheme,
    columns: list[np.ndarray],
    pos_label: object,
    order: list[Hashable] | None,
) -> Labels:
    """The classes in these columns of labels. Unlike a training set, a test set may lack some."""
    if order and len(order) > 2 and not (scheme.actions or scheme.cost_terms) and pos_label is None:
        columns = [*columns, np.array(order, object)]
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
    return labels.in_order(order and [*order, *classes.tolist()])


def _with_absent_classes(classes: np.ndarray, stated: list[Hashable]) -> np.ndarray:
    """Add the classes that only the table of actions names."""
    seen = classes.tolist()
    absent = [key for key in stated if not any(matches_label(key, label) for label in seen)]
    if not absent or len(seen) + len(absent) != len(stated):
        return classes
    if not isinstance(seen[0], str):
        absent = list(map(as_number, absent))
        if pd.isna(absent).any():
            raise InputError(
                f"The actions have costs for {listing(stated)}, but y has {listing(seen)}."
            )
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
