"""Fits on the folds. Each gives F at the held-out rows, with one fold's rows after another's."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorsvm._model.formulation import Formulation
from priorsvm._model.multiclass import fit_multiclass
from priorsvm._model.rows import choose_landmarks, drop_zero_costs, with_C
from priorsvm._model.settings import Settings
from priorsvm._model.training_set import TrainingSet
from priorsvm._problem.definition import Problem, ProblemRows, Solution
from priorsvm._problem.losses import Softplus
from priorsvm._solvers.dispatch import solve
from priorsvm._solvers.options import SolverOptions
from priorsvm._tuning.folds import Fold
from priorsvm.exceptions import InputError

_HELD_OUT_TOL = 1e-3  # scores on held-out rows are far noisier than this


def regularisation_path(
    problem: Problem, fold: Fold, path: list[tuple[float, float | None]], tol: float
) -> np.ndarray:
    """One fold's F at each C and epsilon, warm-started. The problem is on all rows, at C = 1."""
    rows, _ = drop_zero_costs(problem.rows, fold.train_share)
    test = problem.rows.take(fold.test_rows)
    solution, values = None, []
    for C, epsilon in path:
        loss = problem.loss if epsilon is None else Softplus(epsilon)
        options = SolverOptions(max(tol, _HELD_OUT_TOL), start=solution, polish=False)
        solution = solve(replace(problem, rows=with_C(rows, C), loss=loss), "auto", options)
        values.append(_values_at(test, solution))
    return np.array(values)


def constrained_values(
    formulation: Formulation, fold: Fold, fitted: Formulation, landmarks: int | None
) -> np.ndarray:
    """One fold's F with all of the scheme's knowledge, at the C of the fit on all rows.

    The constraints that this fit generated hold of any rows, so they need not be sought again.
    """
    settings, sample, base = formulation.settings, formulation.training.sample, formulation.base
    rows, kept = drop_zero_costs(base.rows, fold.train_share)
    points = None if landmarks is None else choose_landmarks(base.rows, landmarks)
    found = {item.name: replace(item, refine=None) for item in fitted.knowledge if item.refine}
    try:
        stated = settings.scheme.knowledge(fold.on_sample_rows(formulation).training_sample(sample))
        _, solution = replace(
            formulation,
            settings=replace(settings, verbose=False),
            base=replace(base, rows=rows, landmarks=points, loss=fitted.base.loss),
            origin=formulation.origin[kept],
            knowledge=[found.get(item.name, item) for item in stated],
        ).solve(fitted.settings.C * formulation.training.weight_unit)
    except InputError as error:
        raise InputError(
            f"The model cannot be tuned, since its constraints fail on a fold: {error} "
            "PriorSVC and PriorSVR fit it without folds."
        ) from error
    return _values_at(base.rows.take(fold.test_rows), solution)


def multiclass_values(settings: Settings, training: TrainingSet, folds: list[Fold]) -> np.ndarray:
    """All folds' F under these settings, with a column for each class."""
    values = []
    for fold in folds:
        on_fold = replace(training, sample=fold.training_sample(training.sample))
        result, _ = fit_multiclass(settings, on_fold)
        values.append(result.predictor(training.sample.X[fold.test_rows]))
    return np.concatenate(values)


def _values_at(rows: ProblemRows, solution: Solution) -> np.ndarray:
    return rows.with_slopes(solution(rows.X_of_points)[rows.points.inverse], solution.v)
