"""Nested cross-validation of schemes and other classifiers, under one statement of costs."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from joblib import delayed
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from priorsvm._data.checks import check_bool, check_choice, is_count, listing
from priorsvm._data.ignored import Ignore
from priorsvm._data.labels import Labels
from priorsvm._decision.policy import capacity_in_rows
from priorsvm._evaluation import entrants
from priorsvm._evaluation.answers import WITH_THRESHOLD, Answer, Round
from priorsvm._evaluation.audit import audit_of
from priorsvm._evaluation.baselines import PLATT, names_of_baselines
from priorsvm._evaluation.comparison import Comparison
from priorsvm._evaluation.entrants import Entrants
from priorsvm._evaluation.entries import Entries, read_entries
from priorsvm._evaluation.held_out import HeldOut
from priorsvm._evaluation.holding import Rounds, make_rounds
from priorsvm._evaluation.inquiry import Inquiry
from priorsvm._evaluation.noise import Losses
from priorsvm._parallel import run_jobs
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._cost_matrix import POSITIVE
from priorsvm.schemes._registry import as_compiled

_UNLIKELY = 0.01  # the level at which a model is said to break a promise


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
    ignore: Ignore = None,
    holdout: float | None = None,
    time: str | ArrayLike | None = None,
    capacity: float | None = None,
    loss: str = "logistic",
    baselines: bool = True,
    reference: str | None = None,
    counts: ArrayLike | None = None,
) -> Comparison:
    """Find out which model makes the cheapest decisions on held-out rows.

    It adds five baselines. Two need no model: call every row positive ("flag all"), or those in the
    scheme's regions ("flag the region"). Three apply your costs, caps and promises to the
    probabilities of logistic regression, of a tuned SVM with Platt scaling, and of boosted trees.
    Print the result, a `metrics.Comparison`, to see the table.

    Parameters
    ----------
    models : scheme, classifier, or a list or dict of them
        A scheme stands for `PriorSVCCV(scheme)`, which tunes itself inside each fold. Any other
        classifier is judged by its `predict`, and as "NAME + threshold" by its risks under the
        costs. Unless it is a pipeline, it gets text and missing values encoded.
    X, y : as for `fit`
    costs : Scheme, optional
        The costs by which all models are judged. By default those of the only scheme among them.
    pos_label : optional
    sample_weight : array, optional
        How much each row matters, in the fits and in the costs. A row stays whole in one fold.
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
    ignore : list of str or int, optional
        Columns that rules and costs may read, but that no model or baseline learns from. Those
        that all of this library's models ignore are added.
    holdout : float, optional
        Test once, on this share of the rows, in place of folds.
    time : str or array, optional
        A column, which is then ignored, or a number or date for each row. Models are tested only
        on later rows: the last `holdout` share, or each of the last `cv` of `cv` + 1 stretches.
    capacity : int or float, optional
        Act on at most this many of the held-out rows, or with a float this share of them.
    loss : {"logistic", "hinge"}
        For the models that are given as schemes.
    baselines : bool
        Whether to add the baselines.
    reference : str, optional
        The model or baseline from which differences are taken. By default "Platt + threshold".
    counts : array, optional
        How many separate cases each row stands for. These are shared among the folds.
    """
    named = entrants.by_name(models)
    scheme = entrants.judging_scheme(named, costs)
    estimators, entries = read_entries(
        named,
        as_compiled(scheme),
        X,
        y,
        pos_label=pos_label,
        sample_weight=sample_weight,
        confidence=confidence,
        groups=groups,
        counts=counts,
        missing=missing,
        ignore=ignore,
        time=time,
        loss=check_choice("loss", loss, ["logistic", "hinge"]),
        has_capacity=capacity is not None,
    )
    names = _names(estimators, entries, check_bool("baselines", baselines))
    if reference is not None:
        check_choice("reference", reference, names)
    audited = audit_of(entries.costs, entries.judged, entries.units)

    rounds = make_rounds(entries, X, cv, repeats, random_state, holdout, time)
    share = _as_share(capacity, rounds)
    jobs = [
        delayed(Round(rounds.entries, split, share).answers)(estimators, baselines)
        for split in rounds.splits
    ]
    by_round = list(run_jobs(jobs, n_jobs, "Folds" if verbose else None))
    complete = {
        name: [answers[name] for answers in by_round]
        for name in names
        if all(name in answers for answers in by_round)
    }
    joined = {name: Answer.joined(answers) for name, answers in complete.items()}

    notes = rounds.notes + entries.notes() + _on_limits(share, names, list(complete))
    reported = _reported(estimators, joined)
    main_model = estimators.get(reported or "", next(iter(estimators.values()), None))
    held_out = None
    if reported is not None and not entries.labels.is_multiclass:
        class_names = _class_names(entries.labels, getattr(y, "name", None))
        held_out = HeldOut.of(rounds, class_names, reported, complete[reported], share, notes)
    paid, mistakes, breakers = _judged(rounds, joined)
    return Comparison(
        folds=paid.folds,
        mistakes=mistakes,
        audit=audited,
        _costs=paid,
        _reference=next(name for name in (reference, PLATT, *names) if name in joined),
        _breakers=breakers,
        _risks=_risks(rounds, joined),
        _notes=notes,
        _held_out=held_out,
        _inquiry=Inquiry(main_model, reported in estimators, rounds, share, n_jobs, verbose),
    )


def _names(estimators: dict[str, BaseEstimator], entries: Entries, baselines: bool) -> list[str]:
    """Of all the lines that the comparison will have."""
    names = []
    for name, model in estimators.items():
        names.append(name)
        if entrants.our_own(model) is None and hasattr(model, "predict_proba"):
            names.append(WITH_THRESHOLD.format(name))
    if baselines:
        names += names_of_baselines(entries.table, entries.judge.policy)
    if taken := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(
            f"{listing(taken)} is the name of a baseline. Call your model something else."
        )
    if not names:
        raise InputError("There is nothing to compare. Give a model, or keep the baselines.")
    return names


def _as_share(capacity: float | None, rounds: Rounds) -> float | None:
    """The capacity as a share of the held-out rows, which each round can apply to its own."""
    if capacity is None:
        return None
    if (rounds.entries.weight_of(rounds.tested) != 1).any():
        raise InputError("A capacity counts rows, so it does not go with sample_weight or counts.")
    tested = len(np.unique(rounds.rows))
    places = capacity_in_rows(capacity, tested)
    return min(places / tested, 1.0) if is_count(capacity) else float(capacity)


def _on_limits(share: float | None, entered: list[str], finished: list[str]) -> list[str]:
    notes = [
        f"{name!r} is left out, since in some fold it could not keep all caps and promises."
        for name in entered
        if name not in finished
    ]
    if share is not None:
        notes.append(
            f"Each method acted on at most {100 * share:.3g}% of the held-out rows. One without "
            "risks chose them by its score, or else by lot."
        )
    return notes


def _reported(estimators: dict[str, BaseEstimator], joined: dict[str, Answer]) -> str | None:
    """The first of our own models that gives risks, or else of any other, or else Platt's."""
    thresholded = map(WITH_THRESHOLD.format, estimators)
    candidates = (*estimators, *thresholded, PLATT, *joined)
    return next((name for name in candidates if name in joined and joined[name].policy), None)


def _class_names(labels: Labels, target_name: object) -> tuple[str, str]:
    """Words for the positive and the negative class. A bare number gets its column's name."""

    def name_of(label: object) -> str:
        if isinstance(target_name, str) and target_name and not isinstance(label, str):
            return f"{target_name} = {label}"
        return str(label)

    positive, negative = labels.from_binary(np.array([True, False]))
    return name_of(positive), name_of(negative)


def _judged(rounds: Rounds, joined: dict[str, Answer]) -> tuple[Losses, pd.DataFrame, list[str]]:
    """What each model paid, its mistakes over one pass, and the models that break a promise."""
    entries = rounds.entries
    table = entries.judged[rounds.rows]
    outcome = entries.outcome[rounds.rows]
    paid = {}
    mistakes = {}
    breakers = []
    for name, answer in joined.items():
        decided = table, outcome, answer.actions
        paid[name] = entries.judge.paid(*decided)
        mistakes[name] = entries.judge.mistakes(*decided, rounds.weight)
        for promise, *marks in entries.judge.promised_mistakes(*decided):
            at_risk, mistaken = (rounds.by_row(rounds.weight * marked) for marked in marks)
            if rounds.units.binomial_test(at_risk, mistaken, promise.cap) < _UNLIKELY:
                breakers.append(name)
    return Losses.of(paid, rounds), pd.concat(mistakes, names=["model"]), breakers


def _risks(rounds: Rounds, joined: dict[str, Answer]) -> pd.DataFrame:
    """The frame that `Comparison.risks` describes."""
    labels = rounds.entries.labels
    order = np.lexsort((rounds.rows, rounds.fold))
    rows = rounds.entries.index[rounds.rows[order]]
    index = pd.MultiIndex.from_arrays([rounds.fold, rows], names=["fold", "row"])
    risks = {
        name: pd.DataFrame(answer.policy.risks(answer.F[order]), index, labels.outcomes)
        for name, answer in joined.items()
        if answer.policy is not None and answer.F is not None
    }
    if labels.is_multiclass and risks:
        return pd.concat(risks, axis=1, names=["model", "class"])
    return pd.DataFrame({name: frame.iloc[:, POSITIVE] for name, frame in risks.items()}, index)
