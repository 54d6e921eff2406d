"""Tuning for three or more classes. All contests share the folds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from joblib import delayed

from priorsvm._data.labels import outcomes_of
from priorsvm._model.panel import REST, contest_plan, coupled, fit_pairs, panel_fit
from priorsvm._model.plan import Plan
from priorsvm._model.settings import Settings
from priorsvm._model.training import Training
from priorsvm._parallel import run_jobs
from priorsvm._tuning.candidates import Candidates, Point
from priorsvm._tuning.folds import Fold
from priorsvm._tuning.search import Tuned, cheapest, tune


def tune_panel(
    settings: Settings,
    training: Training,
    candidates_for: Callable[[Plan], Candidates],
    folds: list[Fold],
    n_jobs: int | None,
) -> Tuned:
    """Risks come from a tuned model for each class; votes from one setting for all pairs."""
    if settings.loss.has_proba:
        return _each_against_the_rest(settings, training, candidates_for, folds, n_jobs)
    candidates = candidates_for(contest_plan(settings, training, (0, REST))[0])
    return _one_setting(settings, training, candidates, folds, n_jobs)


def _each_against_the_rest(
    settings: Settings,
    training: Training,
    candidates_for: Callable[[Plan], Candidates],
    folds: list[Fold],
    n_jobs: int | None,
) -> Tuned:
    classes = training.labels.classes.tolist()
    plans = (contest_plan(settings, training, (at, REST))[0] for at in range(len(classes)))
    tuned = [tune(plan, candidates_for(plan), folds, n_jobs) for plan in plans]
    members = {(at, REST): each.fit.predictor for at, each in enumerate(tuned)}
    certificates = [each.fit.certificate for each in tuned if each.fit.certificate]
    fit = panel_fit(settings, training, members, certificates)

    rows = np.concatenate([np.flatnonzero(fold.test) for fold in folds])
    weight = np.concatenate([fold.test[fold.test > 0] for fold in folds])
    F = coupled(np.column_stack([each.held_out for each in tuned])[..., None])
    sample = training.sample
    utility = fit.policy.utility(sample.X[rows], F, outcomes_of(sample.y[rows]), weight)
    results = pd.concat([each.results for each in tuned], keys=classes, names=["class", None])
    best = max(tuned, key=lambda each: each.results.share.max()).best
    return Tuned(fit, results.reset_index("class").reset_index(drop=True), best, float(utility), F)


def _one_setting(
    settings: Settings,
    training: Training,
    candidates: Candidates,
    folds: list[Fold],
    n_jobs: int | None,
) -> Tuned:
    def at(point: Point) -> Settings:
        return replace(settings, kernel=candidates.kernels[point.kernel], C=point.C, verbose=False)

    as_stated = (1.0,) * len(candidates.rule_weights[0])
    points = replace(candidates, rule_weights=[as_stated]).points
    jobs = [delayed(_held_out)(at(point), training, folds) for point in points]
    F = np.array(list(run_jobs(jobs, n_jobs, "Settings" if settings.verbose else None, True)))
    sample = training.sample
    outcome = np.concatenate([outcomes_of(sample.y)[fold.test > 0] for fold in folds])
    weight = np.concatenate([fold.test[fold.test > 0] for fold in folds])
    utilities = -((np.rint(F).argmax(axis=-1) != outcome) @ weight) / weight.sum()
    # Among equal error rates, the setting whose right classes get the most votes.
    losses = (F.shape[-1] - F[:, np.arange(len(outcome)), outcome]) @ weight
    best = cheapest(utilities, losses)
    results = pd.DataFrame(points).assign(
        rule_weights="", utility=utilities, loss=losses, share=np.eye(len(points))[best]
    )
    fit, _ = fit_pairs(at(points[best]), training)
    return Tuned(fit, results, points[best], float(utilities[best]), F[best])


def _held_out(settings: Settings, training: Training, folds: list[Fold]) -> np.ndarray:
    """The votes on each fold's held-out rows, one fold after another."""
    sample = training.sample
    votes = []
    for fold in folds:
        rows = np.flatnonzero(fold.train)
        fit, _ = fit_pairs(settings, replace(training, sample=sample._take(rows, fold.train[rows])))
        votes.append(fit.predictor(sample.X[fold.test > 0]))
    return np.concatenate(votes)
