"""The search: fit every candidate on every fold, score them, and make one model of the best."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from joblib import delayed
from scipy.special import softmax

from priorsvm._data.labels import outcomes_of
from priorsvm._data.matrices import take_rows
from priorsvm._model.formulation import Formulation
from priorsvm._model.multiclass import binary_subproblem, fit_one_vs_one, multiclass_result
from priorsvm._model.predictor import REST, FitResult, Predictor, SolverStats, couple_log_odds
from priorsvm._model.rows import choose_landmarks
from priorsvm._model.settings import Settings
from priorsvm._model.training_set import TrainingSet
from priorsvm._parallel import run_jobs
from priorsvm._problem.definition import Solution
from priorsvm._tuning.candidates import Candidate, SearchSpace
from priorsvm._tuning.folds import TEMPERATURE, EnsembleMember, Fold, ProblemGrid, ValidationSet
from priorsvm._tuning.paths import LogisticPath, exact_path
from priorsvm._tuning.stacking import stack
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._learned import SoftBoxKernel
from priorsvm.kernels._standard import Linear
from priorsvm.schemes._knowledge import ScoredSample

_UTILITY_DIGITS = 12  # utilities that agree this far are equal
_NEGLIGIBLE_SHARE = 1e-3  # of the largest
_MAX_EXACT_CONSTRAINED_ROWS = 1000  # beyond this, a fit with convex knowledge is made on landmarks
_CONSTRAINED_LANDMARKS = 300


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The tuned model, and how it was chosen."""

    result: FitResult
    cv_results: pd.DataFrame  # a row for each candidate that was tried
    best: Candidate
    utility: float  # of the model's decisions on held-out rows
    out_of_fold: np.ndarray  # F there, one fold after another


def tune(
    formulation: Formulation, space: SearchSpace, folds: list[Fold], n_jobs: int | None
) -> SearchResult:
    """Search a binary problem's grid in the way that suits the candidates.

    F holds the held-out values by kernel, rule weights, C and row, and `shares` is indexed alike.
    """
    grid = ProblemGrid.of(formulation, space.Cs, space.rule_weights, folds)
    validation = ValidationSet.of(formulation, grid)
    has_proba, clamp = formulation.base.loss.has_proba, formulation.clamp
    if space.families:
        F, shares, fits = stack(formulation, grid, validation, space.families, n_jobs)
        out_of_fold = np.tensordot(shares, np.nan_to_num(F), 3)
    else:
        unclamped, paths = _kernel_paths(formulation, grid, list(space.kernels.values()), n_jobs)
        F = clamp(validation.sample.X, unclamped)
        losses = validation.losses(F)
        if paths and not formulation.imposed:
            shares = _softmax_shares(losses, grid.Cs)
            fits = [p.weighted_sum(own) for p, own in zip(paths, shares, strict=True) if own.any()]
            out_of_fold = np.tensordot(shares, unclamped, 3)
        else:  # hinge scores do not average, and constraints need a fit of their own
            merit = np.zeros(1) if has_proba else validation.utilities(F, formulation.policy)
            best = _best(np.broadcast_to(merit, losses.shape), losses)
            shares = np.eye(1, losses.size, best).reshape(losses.shape)
            at = np.unravel_index(best, losses.shape)
            kernel, C = list(space.kernels.values())[at[0]], grid.Cs[at[2]]
            formulation, fit, refitted = _refit(
                formulation, grid, folds, kernel, grid.rule_factors[at[1]], C
            )
            fits, out_of_fold = [fit], F[at] if refitted is None else refitted

    encoder = formulation.training.encoder
    held_out = ScoredSample(validation.sample, clamp(validation.sample.X, out_of_fold))
    result = formulation.result_of(
        Predictor(encoder, [fit.f for fit in fits], sum(fit.b for fit in fits)),
        np.sum([fit.v for fit in fits], axis=0),
        SolverStats.combined([fit.stats for fit in fits]),
        held_out,
    )
    candidates = space.candidates
    table = pd.DataFrame(candidates).assign(
        rule_weights=[", ".join(f"{f:g}" for f in each.rule_weights) for each in candidates],
        utility=validation.utilities(F, result.policy).ravel(),
        loss=validation.losses(F).ravel(),
        share=shares.ravel(),
    )
    tried = table[table.loss.notna()].reset_index(drop=True)
    utility = float(validation.utilities(held_out.F, result.policy))
    return SearchResult(result, tried, candidates[int(np.argmax(shares))], utility, held_out.F)


def _kernel_paths(
    formulation: Formulation, grid: ProblemGrid, kernels: list[Kernel], n_jobs: int | None
) -> tuple[np.ndarray, list[LogisticPath]]:
    """The held-out F, and the paths themselves if their fits can be averaged."""
    label = "Kernels" if formulation.settings.verbose else None
    is_learned = any(kernel._needs_learning() for kernel in kernels)
    if grid.problem.loss.has_proba and not is_learned:
        jobs = [delayed(LogisticPath.of)(grid, kernel) for kernel in kernels]
        paths = list(run_jobs(jobs, n_jobs, label, threads=True))
        return np.array([path.F for path in paths]), paths
    learner = formulation.kernel_learner if is_learned else None
    jobs = [delayed(exact_path)(grid, kernel, learner) for kernel in kernels]
    return np.array(list(run_jobs(jobs, n_jobs, label, threads=True))), []


def _softmax_shares(losses: np.ndarray, Cs: list[float]) -> np.ndarray:
    """The prior is in proportion to 1/√C, as a few rows of a class cannot expose too large a C."""
    shares = softmax(-losses / TEMPERATURE - np.log(Cs) / 2)
    shares[shares < _NEGLIGIBLE_SHARE * shares.max()] = 0
    return shares / shares.sum()


def _best(utilities: np.ndarray, losses: np.ndarray) -> int:
    """Among equal utilities, as on separable data, the loss still tells the better fit."""
    return int(np.lexsort((losses.ravel(), -utilities.ravel().round(_UTILITY_DIGITS)))[0])


def _refit(
    formulation: Formulation,
    grid: ProblemGrid,
    folds: list[Fold],
    kernel: Kernel,
    rule_factor: np.ndarray,
    C: float,
) -> tuple[Formulation, EnsembleMember, np.ndarray | None]:
    """Fit one candidate exactly. If it has convex knowledge, also refit the folds with that."""
    settings = replace(formulation.settings, verbose=False)
    is_large = np.count_nonzero(rule_factor) > _MAX_EXACT_CONSTRAINED_ROWS

    def solve(unsolved: Formulation, factor: np.ndarray) -> tuple[Formulation, Solution]:
        rows, kept = grid.rows(factor)
        own, landmarks = formulation.learn(kernel, factor), None
        if unsolved.imposed and is_large and not isinstance(own, SoftBoxKernel | Linear):
            landmarks = choose_landmarks(grid.problem.rows, _CONSTRAINED_LANDMARKS)
        base = replace(grid.problem, rows=rows, kernel=own, landmarks=landmarks)
        return replace(unsolved, settings=settings, base=base, origin=unsolved.origin[kept]).solve(
            C
        )

    fitted, solution = solve(formulation, rule_factor)
    (f,) = fitted.predictor(solution).expansions
    fit = EnsembleMember(f, solution.b, solution.v, SolverStats.of(solution))
    if not fitted.imposed:
        return fitted, fit, None
    # The constraints that were generated hold of any rows, so they need not be sought again.
    found = {item.name: replace(item, refine=None) for item in fitted.knowledge if item.refine}
    values = []
    try:
        for on_sample, fold in zip(folds, grid.folds, strict=True):
            stated = settings.scheme.knowledge(on_sample.training_sample(fitted.training.sample))
            on_fold = replace(formulation, knowledge=[found.get(k.name, k) for k in stated])
            _, solution = solve(on_fold, rule_factor * fold.train_share)
            values.append(solution.f(take_rows(grid.problem.rows.X, fold.test_rows)) + solution.b)
    except InputError as error:
        raise InputError(
            f"The model cannot be tuned, since its constraints fail on a fold: {error} "
            "PriorSVC fits it without folds."
        ) from error
    return fitted, fit, np.concatenate(values)


def tune_multiclass(
    settings: Settings,
    training: TrainingSet,
    space_for: Callable[[Formulation], SearchSpace],
    folds: list[Fold],
    n_jobs: int | None,
) -> SearchResult:
    """Probabilities come from tuned one-vs-rest fits, and votes from one-vs-one at one setting."""
    classes = training.labels.classes.tolist()
    binary = (binary_subproblem(settings, training, (at, REST))[0] for at in range(len(classes)))
    rows = np.concatenate([fold.test_rows for fold in folds])
    weight = np.concatenate([fold.test_weight[fold.test_rows] for fold in folds])
    outcome = outcomes_of(training.sample.y[rows])

    if settings.loss.has_proba:
        tuned = [tune(each, space_for(each), folds, n_jobs) for each in binary]
        members = {(at, REST): each.result.predictor for at, each in enumerate(tuned)}
        stats = [each.result.stats for each in tuned if each.result.stats]
        result = multiclass_result(settings, training, members, stats)
        F = couple_log_odds(np.column_stack([each.out_of_fold for each in tuned])[..., None])
        utility = float(result.policy.utility(training.sample.X[rows], F, outcome, weight))
        table = pd.concat([each.cv_results for each in tuned], keys=classes, names=["class", None])
        best = max(tuned, key=lambda each: each.cv_results.share.max()).best
        return SearchResult(result, table.reset_index(0).reset_index(drop=True), best, utility, F)

    space = space_for(next(binary))
    candidates = replace(space, rule_weights=[(1.0,) * len(space.rule_weights[0])]).candidates
    grid = [
        replace(settings, kernel=space.kernels[c.kernel], C=c.C, verbose=False) for c in candidates
    ]
    jobs = [delayed(_held_out_votes)(each, training, folds) for each in grid]
    F = np.array(list(run_jobs(jobs, n_jobs, "Settings" if settings.verbose else None, True)))
    utilities = -((np.rint(F).argmax(axis=-1) != outcome) @ weight) / weight.sum()
    # Among equal error rates, the setting whose right classes get the most votes.
    losses = (len(classes) - F[:, np.arange(len(outcome)), outcome]) @ weight
    at = _best(utilities, losses)
    table = pd.DataFrame(candidates).assign(
        rule_weights="", utility=utilities, loss=losses, share=np.eye(len(grid))[at]
    )
    result, _ = fit_one_vs_one(grid[at], training)
    return SearchResult(result, table, candidates[at], float(utilities[at]), F[at])


def _held_out_votes(settings: Settings, training: TrainingSet, folds: list[Fold]) -> np.ndarray:
    votes = []
    for fold in folds:
        on_fold = replace(training, sample=fold.training_sample(training.sample))
        result, _ = fit_one_vs_one(settings, on_fold)
        votes.append(result.predictor(training.sample.X[fold.test_rows]))
    return np.concatenate(votes)
