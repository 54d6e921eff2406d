"""Judge decisions by a scheme's own costs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from priorsvm._data.checks import check_sample_weight
from priorsvm._data.intake import as_table
from priorsvm._data.labels import Labels, as_column, distinct_labels
from priorsvm._data.table import Table
from priorsvm._estimators.classifier import Classifier
from priorsvm._language.region import Region
from priorsvm._model.doubts import warn
from priorsvm._statement.costs import CostTable
from priorsvm._statement.statement import Statement
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_scheme, as_statement


@dataclass(frozen=True)
class Evaluation:
    """Means per row, reweighted to the population if the scheme states a prevalence.

    Attributes
    ----------
    error : float
        The share of mistakes, equation (4).
    cost : float
        The expected cost under the two class costs alone, equation (6).
    decision_cost : float
        The expected cost with the regions' factors, in the units of the stated costs.
    utility : float
        Equation (12): minus `decision_cost`, in units of one false alarm.
    mistakes : DataFrame
        Rows, positives, misses and false alarms, counted by sample weight. It is indexed by
        (region, where), with "inside" and "outside" for each region, after ("all", "all").
    """

    error: float
    cost: float
    decision_cost: float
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
) -> Evaluation:
    """Score predicted labels against true ones, under the scheme's costs and regions.

    Examples
    --------
    >>> from priorsvm import make_scheme
    >>> scheme = make_scheme("utility", region="x0 > 3.5", region_cost=10, fn_cost=3)
    >>> result = evaluate(scheme, [[0], [3], [4], [5]], [0, 1, 1, 1], [1, 0, 0, 1])
    >>> result.error, result.cost, result.utility
    (0.75, 1.75, -8.5)
    """
    statement = as_statement(scheme)
    table = as_table(X)
    y = as_column(y, len(table))
    predicted = as_column(predicted, len(table), "predicted")
    labels = labels_for(statement, [distinct_labels(y), distinct_labels(predicted)], pos_label)
    weight = check_sample_weight(sample_weight, len(table))
    positive = labels.signs(y) > 0
    flagged = labels.signs(predicted, "predicted") > 0

    share = statement.population_shares(positive, weight)
    class_costs = CostTable.of_mistakes(len(table), *statement.class_costs)
    if not statement.has_plain_costs:
        class_costs = statement.only(lambda record: not record.regions).costs(table)
    decision_cost = float(share @ statement.costs(table).paid(positive, flagged))
    return Evaluation(
        error=float(share @ (positive != flagged)),
        cost=float(share @ class_costs.paid(positive, flagged)),
        decision_cost=decision_cost,
        utility=-decision_cost / statement.unit,
        mistakes=mistakes_of(statement.regions, table, positive, flagged, weight),
    )


def labels_for(statement: Statement, seen: list[np.ndarray], pos_label: object) -> Labels:
    """The two classes among the labels seen, with a warning if the positive one is a guess."""
    classes = distinct_labels(np.concatenate([labels.astype(object) for labels in seen]))
    if len(classes) == 1:  # a small test set may hold one class
        only = classes.tolist()[0]
        positive = 1 if pos_label is None and only in (-1, 0, 1) else pos_label
        if positive is None:
            raise InputError(
                f"Every label is {only!r}. Set pos_label to say which class is positive."
            )
        return Labels(np.array([None if only == positive else only, positive], dtype=object), 1)
    labels = Labels.of(classes, pos_label)
    are_equal = statement.has_plain_costs and len(set(statement.class_costs)) == 1
    one_sided = statement.regions or statement.prevalence or not are_equal
    if pos_label is None and one_sided and not labels.are_conventional:
        warn(
            f"The costs take {labels.positive_label!r} as the positive class. "
            "Set pos_label to say which you mean."
        )
    return labels


def mistakes_of(
    regions: list[Region],
    table: Table,
    positive: np.ndarray,
    flagged: np.ndarray,
    weight: np.ndarray,
) -> pd.DataFrame:
    """The table that `Evaluation.mistakes` describes."""
    places = {("all", "all"): np.ones(len(table), bool)}
    for region in regions:
        inside = region.contains(table)
        places |= {(str(region), "inside"): inside, (str(region), "outside"): ~inside}
    kinds = np.column_stack(
        [np.ones(len(table)), positive, positive & ~flagged, flagged & ~positive]
    )
    return pd.DataFrame(
        [(weight * place) @ kinds for place in places.values()],
        pd.MultiIndex.from_tuples(places, names=["region", "where"]),
        ["rows", "positives", "misses", "false_alarms"],
    )


def utility_scorer(scheme: str | Scheme | None = None, *, pos_label: object = None) -> Any:
    """A `scoring=` for scikit-learn's searches: the utility (12), where higher is better.

    Parameters
    ----------
    scheme : str or Scheme, optional
        Whose costs to use; by default the fitted model's own. Give one when the search varies the
        costs or the scheme, or its scores would be in different currencies. It sees the rows as
        the scorer gets them, while a model's own scheme sees what a pipeline hands to the model.
    pos_label : optional
        By default the model's.
    """
    return _UtilityScorer(None if scheme is None else as_scheme(scheme), pos_label)


@dataclass(frozen=True)
class _UtilityScorer:
    scheme: Scheme | None
    pos_label: object

    def __call__(
        self, estimator: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        predicted = estimator.predict(X)
        model, rows = _innermost(estimator, X)
        scheme, pos_label = self.scheme, self.pos_label
        if isinstance(model, Classifier):
            pos_label = model.pos_label_ if pos_label is None else pos_label
            if scheme is None or rows is X:
                scheme, X = scheme or model.scheme_, model._predictor.encoder.read(rows)
        if scheme is None:
            raise InputError(
                f"{type(model).__name__} has no scheme of its own. Use utility_scorer(scheme)."
            )
        return evaluate(
            scheme, X, y, predicted, pos_label=pos_label, sample_weight=sample_weight
        ).utility

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner="utility_scorer")
        request.score.add_request(param="sample_weight", alias=True)
        return request

    # scikit-learn asks every scorer for these two, though only its own are sure to have them.

    def _accept_sample_weight(self) -> bool:
        return True

    @property
    def _score_func(self) -> NoReturn:
        raise _NeedsRows(
            "utility_scorer needs the rows X to find their costs, and a threshold tuner gives its "
            'scorer only labels. None is needed: with loss="logistic", predict already takes the '
            "cheapest threshold for each row."
        )


class _NeedsRows(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr` and `inspect` still work on the scorer."""


def _innermost(estimator: Any, X: Any) -> tuple[Any, Any]:
    if isinstance(estimator, Pipeline):
        return _innermost(estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X)
    if hasattr(estimator, "best_estimator_"):
        return _innermost(estimator.best_estimator_, X)
    return estimator, X
