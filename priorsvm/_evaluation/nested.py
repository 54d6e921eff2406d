"""Nested cross-validation of schemes and other classifiers, under one statement of costs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from joblib import delayed
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from priorsvm._data.checks import (
    check_choice,
    check_count,
    check_per_row,
    check_sample_weight,
    is_count,
    listing,
)
from priorsvm._data.encoder import (
    Encoder,
    Summary,
    first_missing,
    refuse_stray_words,
    require_complete,
)
from priorsvm._data.labels import Labels, as_column, distinct_labels
from priorsvm._data.table import Table, as_given, as_table
from priorsvm._decisions.policy import LeastCost
from priorsvm._estimators.classifier import Classifier
from priorsvm._estimators.svc_cv import PriorSVCCV
from priorsvm._evaluation.audit import audit
from priorsvm._evaluation.baselines import (
    FLAG_ALL,
    FLAG_REGION,
    LOGISTIC,
    PLATT,
    Fold,
    flag_the_region,
    log_odds_baselines,
)
from priorsvm._evaluation.comparison import Comparison, HeldOut
from priorsvm._evaluation.metrics import labels_for, mistakes_of
from priorsvm._model.doubts import warn
from priorsvm._runtime.jobs import run_jobs
from priorsvm._runtime.notices import ignoring_warnings
from priorsvm._statement.statement import Statement
from priorsvm._tuning.splits import Split, caller_splits, read_groups
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_scheme, as_statement, title_of


def compare(
    models: Any,
    X: Any,
    y: Any,
    *,
    costs: Scheme | None = None,
    pos_label: Any = None,
    sample_weight: Any = None,
    confidence: Any = None,
    groups: Any = None,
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
    named = _named(models)
    scheme = _judging_scheme(named, costs)
    statement = as_statement(scheme)
    table = as_table(X)
    refuse_stray_words(X, table)
    if check_choice("missing", missing, ["error", "impute"]) == "error":
        require_complete(table)
    target, y = getattr(y, "name", None), as_column(y, len(table))
    classes = Labels.of(distinct_labels(y), pos_label).classes
    labels = Labels.of(
        classes, labels_for(statement, [classes], _common_positive(named, pos_label)).positive_label
    )
    weight = check_sample_weight(sample_weight, len(table))
    estimators = {name: _estimator(name, model, labels, missing) for name, model in named.items()}
    if confidence is not None:
        confidence = check_per_row("confidence", confidence, len(table))
        if not any(map(_uses_confidence, estimators.values())):
            warn('confidence is ignored by every model. Add make_scheme("wu_srihari") to a scheme.')
    data = _Data(
        table,
        y,
        labels,
        weight,
        confidence,
        read_groups(groups, len(table)),
        sample_weight is not None,
    )
    # One imputation decides every row's region, so that all models are charged alike.
    judged = Encoder.of(table, Summary.of(table, weight), False, True).filled(table)
    found = audit(scheme, judged, y, pos_label=labels.positive_label)
    positive, seed = labels.signs(y) > 0, check_count("random_state", random_state, at_least=0)
    shuffles = range(seed, seed + (check_count("repeats", repeats) if is_count(cv) else 1))
    splits = [
        split
        for shuffle in shuffles
        for split in caller_splits(cv, X, positive, data.groups, shuffle)
    ]
    if len(splits) < 2:
        raise InputError("cv must give at least two splits, or there is no standard error.")

    jobs = [delayed(_run_fold)(estimators, statement, data, judged, split) for split in splits]
    decisions, log_odds = zip(*run_jobs(jobs, n_jobs, "Folds" if verbose else None), strict=True)

    rows = np.concatenate([test for _, test in splits])
    fold_of = np.repeat(np.arange(len(splits)), [len(test) for _, test in splits])
    share = statement.population_shares(positive, weight)[rows]
    passes = len(rows) / len(np.unique(rows))
    folds, mistakes = {}, {}
    for name in decisions[0]:
        flagged = np.concatenate([fold[name] for fold in decisions])
        paid = statement.costs(judged[rows]).paid(positive[rows], flagged)
        folds[name] = np.bincount(fold_of, share * paid) / np.bincount(fold_of, share)
        mistakes[name] = mistakes_of(
            statement.regions, judged[rows], positive[rows], flagged, weight[rows] / passes
        )
    shown = next(iter(log_odds[0]))
    names = [
        f"{target} = {label}"
        if isinstance(target, str) and target and not isinstance(label, str)
        else str(label)
        for label in labels.from_flags(np.array([True, False]))
    ]
    held_out = HeldOut(
        statement,
        (names[0], names[1]),
        judged,
        positive,
        weight,
        shown,
        rows,
        np.concatenate([fold[shown] for fold in log_odds]),
        passes,
    )
    overlap = float(np.mean([len(test) / len(train) for train, test in splits]))
    return Comparison(
        pd.DataFrame(folds).rename_axis("fold"),
        pd.concat(mistakes, names=["model"]),
        found,
        overlap,
        held_out,
    )


@dataclass(frozen=True, eq=False)
class _Data:
    table: Table
    y: np.ndarray
    labels: Labels
    weight: np.ndarray
    confidence: np.ndarray | None
    groups: np.ndarray | None
    weighted: bool


def _named(models: Any) -> dict[str, Any]:
    if isinstance(models, Mapping):
        named = {str(name): model for name, model in models.items()}
    else:
        named = {}
        for model in models if isinstance(models, list | tuple) else [models]:
            name = type(model).__name__
            if isinstance(model, str | Scheme):
                name = title_of(as_scheme(model))
            named[f"{name} ({len(named) + 1})" if name in named else name] = model
    if taken := set(named) & {FLAG_ALL, FLAG_REGION, LOGISTIC, PLATT}:
        raise InputError(
            f"{listing(sorted(taken))} is the name of a baseline. Call your model something else."
        )
    return named


def _judging_scheme(named: dict[str, Any], costs: Scheme | None) -> Scheme:
    if costs is not None:
        return as_scheme(costs)
    stated = [model.scheme if isinstance(model, Classifier) else model for model in named.values()]
    schemes = [as_scheme(scheme) for scheme in stated if isinstance(scheme, str | Scheme)]
    if len(schemes) != 1:
        raise InputError(
            f"There are {len(schemes)} schemes among the models. "
            "Say with costs= which statement judges them."
        )
    return schemes[0]


def _common_positive(named: dict[str, Any], pos_label: Any) -> Any:
    stated = {
        pos_label,
        *(model.pos_label for model in named.values() if isinstance(model, Classifier)),
    } - {None}
    if len(stated) > 1:
        raise InputError(f"pos_label is given as both {listing(stated)}. Use one for all models.")
    return next(iter(stated), None)


def _estimator(name: str, model: Any, labels: Labels, missing: str) -> Any:
    if isinstance(model, str | Scheme):
        model = PriorSVCCV(as_scheme(model))
    if isinstance(model, Classifier):
        return clone(model).set_params(pos_label=labels.positive_label, missing=missing)
    if not (hasattr(model, "fit") and is_classifier(model)):
        raise InputError(
            f"The model {name!r} must be a scheme or a scikit-learn classifier; got {model!r}."
        )
    return model


def _uses_confidence(model: Any) -> bool:
    return isinstance(model, Classifier) and as_scheme(model.scheme).uses_confidence


def _run_fold(
    estimators: dict[str, Any], costs: Statement, data: _Data, judged: Table, split: Split
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Each model's flags on the test rows, and the log-odds of those that give risks."""
    train, test = split
    groups = None if data.groups is None else data.groups[train]
    fold = Fold.of(
        data.table[train],
        data.table[test],
        data.labels.signs(data.y[train]) > 0,
        data.weight[train],
        groups,
    )
    flagged, log_odds = {}, {}
    for name, estimator in estimators.items():
        model, per_row = clone(estimator), {"sample_weight": fold.weight} if data.weighted else {}
        if data.confidence is not None and _uses_confidence(model):
            per_row["confidence"] = data.confidence[train]
        is_search = hasattr(model, "refit")  # GridSearchCV and its kin take any keyword
        if groups is not None and (is_search or has_fit_parameter(model, "groups")):
            per_row["groups"] = groups
        if data.weighted and not (is_search or has_fit_parameter(model, "sample_weight")):
            raise InputError(
                f"The model {name!r} takes no sample_weight. Leave out one or the other."
            )
        seen, unseen = _rows_for(model, fold)
        with ignoring_warnings(".*not seen in training"):  # folds split rare categories
            predicted = model.fit(seen, data.y[train], **per_row).predict(unseen)
            if isinstance(model, Classifier) and model._policy.gives_risks:
                log_odds[name] = model._predictor(model._read(unseen))
        flagged[name] = data.labels.signs(np.asarray(predicted), f"The prediction of {name!r}") > 0
    baselines = log_odds_baselines(costs, fold)
    flagged |= {
        FLAG_ALL: np.ones(len(test), bool),
        FLAG_REGION: flag_the_region(costs, judged[test]),
    }
    policy = LeastCost(costs)
    flagged |= {name: policy.flags(judged[test], values) for name, values in baselines.items()}
    return flagged, log_odds | {PLATT: baselines[PLATT]}


def _rows_for(model: Any, fold: Fold) -> tuple[Any, Any]:
    inner = getattr(model, "estimator", None)
    takes_raw = any(isinstance(step, Classifier | Pipeline) for step in (model, inner))
    if takes_raw or not (
        fold.train._texts or first_missing(fold.train) or first_missing(fold.test)
    ):
        return as_given(fold.train), as_given(fold.test)
    return fold.encoded()
