"""Nested cross-validation of schemes and other classifiers, under one statement of costs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import delayed
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from priorsvm._data.checks import (
    check_choice,
    check_count,
    check_per_row,
    check_sample_weight,
    is_count,
)
from priorsvm._data.encoder import Encoder
from priorsvm._data.gaps import require_complete
from priorsvm._data.intake import as_table
from priorsvm._data.labels import Labels, as_column, distinct_labels
from priorsvm._data.oddities import WILD_VALUE, refuse_stray_words
from priorsvm._data.ranges import FAR_ROWS
from priorsvm._data.repeats import dealt_shares, observations, read_groups
from priorsvm._data.summary import Summary
from priorsvm._data.table import Table
from priorsvm._decisions.policy import Policy
from priorsvm._decisions.two_classes import LeastCost
from priorsvm._estimators.classifier import Classifier
from priorsvm._evaluation import entrants
from priorsvm._evaluation.audit import audit
from priorsvm._evaluation.baselines import (
    FLAG_ALL,
    FLAG_REGION,
    PLATT,
    Fold,
    flag_the_region,
    log_odds_baselines,
)
from priorsvm._evaluation.comparison import Comparison
from priorsvm._evaluation.entrants import Entrants
from priorsvm._evaluation.held_out import HeldOut
from priorsvm._evaluation.metrics import labels_for, mistakes_of
from priorsvm._model.doubts import warn
from priorsvm._objections.warning import CONTRADICTED
from priorsvm._runtime.jobs import run_jobs
from priorsvm._runtime.notices import ignoring_warnings
from priorsvm._statement.statement import Statement
from priorsvm._tuning.splits import Split, caller_splits
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_statement

_HANDS_IN_A_FOLD = 4  # more than one, so that another shuffle gives other folds


def compare(
    models: Entrants,
    X: Any,
    y: ArrayLike,
    *,
    costs: Scheme | None = None,
    pos_label: object = None,
    sample_weight: ArrayLike | None = None,
    confidence: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    cv: Any = 5,
    repeats: int = 2,
    missing: str = "error",
    random_state: int = 0,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Comparison:
    """Compare held-out decision costs, beside four baselines.

    The baselines flag everything; flag the region; and put the per-row cost threshold on logistic
    regression, or on a tuned SVM with Platt scaling.

    Parameters
    ----------
    models : scheme, classifier, or a list or dict of them
        A scheme stands for `PriorSVCCV(scheme)`, which tunes itself inside each fold. Any other
        classifier is judged by its `predict`; unless it is a pipeline, it gets text and missing
        values encoded.
    X, y : as for `fit`
    costs : Scheme, optional
        The statement that judges all. By default that of the only scheme among the models.
    pos_label : optional
    sample_weight : array, optional
        In a table of counts, each row's weight is shared among the folds, as in `PriorSVCCV`.
    confidence : array, optional
        Goes to the schemes that use it.
    groups : array, optional
        Rows of one group stay in one fold, in the inner folds too.
    cv : int, splitter or list of splits
    repeats : int
        How often to reshuffle, if `cv` is a number.
    missing : {"error", "impute"}
    random_state : int
    n_jobs : int, optional
        Workers for joblib.
    verbose : bool
        Show progress.
    """
    named = entrants.by_name(models)
    scheme = entrants.judging_scheme(named, costs)
    statement = as_statement(scheme)

    estimators, data = _read_entries(
        named, statement, X, y, pos_label, sample_weight, confidence, groups, missing
    )
    audited = audit(scheme, data.judged, data.y, pos_label=data.labels.positive_label)

    data, splits = _outer_splits(cv, X, data, repeats, random_state)
    jobs = [delayed(_run_fold)(estimators, statement, data, split) for split in splits]
    answers = list(run_jobs(jobs, n_jobs, "Folds" if verbose else None))

    class_names = _class_names(data.labels, getattr(y, "name", None))
    held_out = _held_out(statement, data, splits, answers, class_names)
    folds, mistakes = _judge(held_out, splits, answers)
    overlap = float(np.mean([len(test) / len(train) for train, test in splits]))
    return Comparison(folds, mistakes, audited, overlap, held_out)


@dataclass(frozen=True, eq=False)
class _Data:
    """The caller's rows, checked."""

    table: Table
    y: np.ndarray
    labels: Labels
    positive: np.ndarray
    weight: np.ndarray
    is_weighted: bool  # if not, models that take no weights may enter
    confidence: np.ndarray | None
    groups: np.ndarray | None
    judged: Table  # one imputation decides every row's region, so all models are charged alike
    portion: np.ndarray  # of one of the caller's rows

    def pieces(self, rows: np.ndarray, portion: np.ndarray) -> _Data:
        """These portions of these rows, which have no groups."""
        return replace(
            self,
            table=self.table[rows],
            y=self.y[rows],
            positive=self.positive[rows],
            weight=self.weight[rows] * portion,
            confidence=None if self.confidence is None else self.confidence[rows],
            judged=self.judged[rows],
            portion=portion,
        )


@dataclass(frozen=True, eq=False)
class _Answers:
    """What the models and the baselines say of one fold's test rows, by name."""

    flagged: dict[str, np.ndarray]
    log_odds: dict[str, np.ndarray]  # of the models that give risks, and then of Platt's
    policies: dict[str, Policy]  # that go with those


def _read_entries(
    named: dict[str, entrants.Entrant],
    statement: Statement,
    X: Any,
    y: ArrayLike,
    pos_label: object,
    sample_weight: ArrayLike | None,
    confidence: ArrayLike | None,
    groups: ArrayLike | None,
    missing: str,
) -> tuple[dict[str, BaseEstimator], _Data]:
    """The models as unfitted estimators, and the checked rows."""
    table = _read_table(X, missing)
    y = as_column(y, len(table))
    classes = Labels.of(distinct_labels(y), pos_label).classes
    oriented = labels_for(statement, [classes], entrants.common_positive(named, pos_label))
    labels = Labels.of(classes, oriented.positive_label)
    weight = check_sample_weight(sample_weight, len(table))
    estimators = {
        name: entrants.as_estimator(name, model, labels, missing) for name, model in named.items()
    }
    data = _Data(
        table=table,
        y=y,
        labels=labels,
        positive=labels.signs(y) > 0,
        weight=weight,
        is_weighted=sample_weight is not None,
        confidence=_read_confidence(confidence, len(table), estimators),
        groups=read_groups(groups, len(table)),
        judged=_imputed(table, weight),
        portion=np.ones(len(table)),
    )
    return estimators, data


def _read_table(X: Any, missing: str) -> Table:
    table = as_table(X)
    refuse_stray_words(X, table)
    if check_choice("missing", missing, ["error", "impute"]) == "error":
        require_complete(table)
    return table


def _read_confidence(
    confidence: ArrayLike | None, rows: int, estimators: dict[str, BaseEstimator]
) -> np.ndarray | None:
    if confidence is None:
        return None
    checked = check_per_row("confidence", confidence, rows)
    if not any(map(entrants.uses_confidence, estimators.values())):
        warn('confidence is ignored by every model. Add make_scheme("wu_srihari") to a scheme.')
    return checked


def _imputed(table: Table, weight: np.ndarray) -> Table:
    encoder = Encoder.of(table, Summary.of(table, weight), standardize=False, impute=True)
    return encoder.filled(table)


def _outer_splits(
    cv: Any, X: Any, data: _Data, repeats: int, random_state: int
) -> tuple[_Data, list[Split]]:
    """The rows, and the folds of every shuffle. Only a number of folds can be reshuffled."""
    first_seed = check_count("random_state", random_state, at_least=0)
    shuffles = check_count("repeats", repeats) if is_count(cv) else 1
    seeds = range(first_seed, first_seed + shuffles)
    if is_count(cv) and data.is_weighted and data.groups is None:
        counts = _observations(data)
        if counts.max() > 1:
            return _splits_of_counts(check_count("cv", cv, at_least=2), data, counts, seeds)
    splits = [s for seed in seeds for s in caller_splits(cv, X, data.positive, data.groups, seed)]
    if len(splits) < 2:
        raise InputError("cv must give at least two splits, or there is no standard error.")
    return data, splits


def _observations(data: _Data) -> np.ndarray:
    """How many separate observations each row's weight stands for."""
    rows = np.flatnonzero(data.weight)
    signs = np.where(data.positive[rows], 1.0, -1.0)
    counts = np.ones(len(data.y), np.int64)
    counts[rows] = observations(data.judged[rows], signs, data.weight[rows])
    return counts


def _splits_of_counts(
    folds: int, data: _Data, counts: np.ndarray, seeds: range
) -> tuple[_Data, list[Split]]:
    """Cut each row of counts into hands of observations, and make each fold of several hands."""
    rarest = min(counts[data.positive].sum(), counts[~data.positive].sum())
    if rarest < folds:
        raise InputError(f"cv={folds} needs as many of each class, but one class has {rarest}.")
    hands = folds * min(_HANDS_IN_A_FOLD, rarest // folds)
    shares = dealt_shares(counts, data.positive, hands, seeds[0])
    hand, rows = np.nonzero(shares)
    splits = []
    for seed in seeds:
        fold = np.random.default_rng(seed).permutation(hands)[hand] % folds
        splits += [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(folds)]
    return data.pieces(rows, shares[hand, rows]), splits


def _ask_models(
    estimators: dict[str, BaseEstimator], data: _Data, split: Split
) -> tuple[Fold, _Answers]:
    """Fit every model on the training rows, and ask it about the test rows."""
    train, test = split
    groups = None if data.groups is None else data.groups[train]
    confidence = None if data.confidence is None else data.confidence[train]
    fold = Fold.of(
        data.table[train], data.table[test], data.positive[train], data.weight[train], groups
    )
    weight = fold.weight if data.is_weighted else None

    flagged = {}
    log_odds = {}
    policies = {}
    for name, estimator in estimators.items():
        model = clone(estimator)
        per_row = entrants.fit_arguments(name, model, weight, confidence, groups)
        seen, unseen = entrants.rows_for(model, fold)
        # Folds split rare categories, and hold out extreme values.
        with (
            ignoring_warnings(".*not seen in training"),
            ignoring_warnings(FAR_ROWS),
            ignoring_warnings(CONTRADICTED),
        ):
            predicted = model.fit(seen, data.y[train], **per_row).predict(unseen)
            if isinstance(model, Classifier) and model._policy.gives_risks:
                log_odds[name] = model._predictor(model._read(unseen))
                policies[name] = model._policy
        flagged[name] = data.labels.signs(np.asarray(predicted), f"The prediction of {name!r}") > 0
    return fold, _Answers(flagged, log_odds, policies)


def _run_fold(
    estimators: dict[str, BaseEstimator], costs: Statement, data: _Data, split: Split
) -> _Answers:
    """What the models and the baselines say of one fold's test rows."""
    fold, answers = _ask_models(estimators, data, split)
    flagged = dict(answers.flagged)
    log_odds = dict(answers.log_odds)
    _, test = split
    judged = data.judged[test]
    with ignoring_warnings(FAR_ROWS), ignoring_warnings(WILD_VALUE):
        baselines = log_odds_baselines(costs, fold)
    flagged[FLAG_ALL] = np.ones(len(test), bool)
    flagged[FLAG_REGION] = flag_the_region(costs, judged)
    for name, values in baselines.items():
        flagged[name] = LeastCost(costs).flags(judged, values)
    log_odds[PLATT] = baselines[PLATT]
    return _Answers(flagged, log_odds, answers.policies | {PLATT: LeastCost(costs)})


def _class_names(labels: Labels, target_name: object) -> tuple[str, str]:
    """Words for the positive and the negative class. A bare number gets its column's name."""

    def name_of(label: object) -> str:
        if isinstance(target_name, str) and target_name and not isinstance(label, str):
            return f"{target_name} = {label}"
        return str(label)

    positive, negative = labels.from_flags(np.array([True, False]))
    return name_of(positive), name_of(negative)


def _held_out(
    costs: Statement,
    data: _Data,
    splits: list[Split],
    answers: list[_Answers],
    class_names: tuple[str, str],
) -> HeldOut:
    """All test rows, with the log-odds of the first model that gives any."""
    rows = np.concatenate([test for _, test in splits])
    model = next(iter(answers[0].log_odds))
    return HeldOut(
        costs=costs,
        names=class_names,
        table=data.judged,
        positive=data.positive,
        weight=data.weight,
        portion=data.portion,
        model=model,
        rows=rows,
        log_odds=np.concatenate([answer.log_odds[model] for answer in answers]),
        passes=len(rows) / len(np.unique(rows)),
        policies=[answer.policies[model] for answer in answers],
        fold=np.repeat(np.arange(len(splits)), [len(test) for _, test in splits]),
        actions=np.concatenate([answer.flagged[model] for answer in answers]).astype(np.intp),
    )


def _judge(
    held_out: HeldOut, splits: list[Split], answers: list[_Answers]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each model's cost per row in each fold, and its mistakes over one pass through the data."""
    costs = held_out.costs
    rows = held_out.rows
    table = held_out.table[rows]
    positive = held_out.positive[rows]
    weight_in_a_pass = held_out.weight[rows] / held_out.passes
    share = costs.population_shares(held_out.positive, held_out.weight)[rows]
    fold_of_row = held_out.fold

    by_fold = {}
    mistakes = {}
    for name in answers[0].flagged:
        flagged = np.concatenate([answer.flagged[name] for answer in answers])
        paid = costs.costs(table).paid(positive, flagged)
        by_fold[name] = np.bincount(fold_of_row, share * paid) / np.bincount(fold_of_row, share)
        mistakes[name] = mistakes_of(costs.regions, table, positive, flagged, weight_in_a_pass)
    return pd.DataFrame(by_fold).rename_axis("fold"), pd.concat(mistakes, names=["model"])
