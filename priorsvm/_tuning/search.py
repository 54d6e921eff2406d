"""The whole search: fit every candidate on every fold, score them, and combine the best."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from joblib import delayed

from priorsvm._model.fit import Fit
from priorsvm._model.plan import Plan
from priorsvm._parallel import Job, run_jobs
from priorsvm._tuning.candidates import Candidates, Point
from priorsvm._tuning.combination import Combination, Refit, average
from priorsvm._tuning.folds import Fold
from priorsvm._tuning.grid import Grid
from priorsvm._tuning.paths import Path, exact_path, logistic_path
from priorsvm._tuning.scoring import HeldOut
from priorsvm._tuning.stacking import stack
from priorsvm.schemes._knowledge import ScoredSample

_UTILITY_DIGITS = 12  # utilities that agree this far are equal


@dataclass(frozen=True, eq=False)
class Tuned:
    """The outcome of a search."""

    fit: Fit
    results: pd.DataFrame  # a row for each grid point
    best: Point
    utility: float  # of the model's decisions on held-out rows
    held_out: np.ndarray  # F there, one fold after another


def tune(plan: Plan, candidates: Candidates, folds: list[Fold], n_jobs: int | None) -> Tuned:
    """Search the grid in the way that suits the candidates, and make one model of it."""
    grid = Grid.of(plan, candidates.Cs, candidates.rule_weights, folds)
    held_out = HeldOut.of(plan, grid)

    def walk(jobs: list[Job]) -> list[Any]:
        label = "Kernels" if plan.settings.verbose else None
        return list(run_jobs(jobs, n_jobs, label, threads=True))

    def clamped(paths: list[Path]) -> np.ndarray:
        return plan.clamp(held_out.sample.X, np.array([path.held_out for path in paths]))

    kernels = list(candidates.kernels.values())
    is_learned = any(kernel._needs_learning() for kernel in kernels)
    if candidates.families:
        made, F = stack(plan, grid, held_out, candidates.families, n_jobs)
    elif plan.bare.loss.has_proba and not is_learned:
        paths = walk([delayed(logistic_path)(grid, kernel) for kernel in kernels])
        F = clamped(paths)
        if plan.imposed:
            made = _best_refitted(plan, candidates, grid, held_out, F)
        else:
            made = average(plan, paths, held_out.losses(F), grid.Cs)
    else:
        course = plan.course if is_learned else None
        paths = walk([delayed(exact_path)(grid, kernel, course) for kernel in kernels])
        F = clamped(paths)
        made = _best_refitted(plan, candidates, grid, held_out, F)

    evidence = ScoredSample(held_out.sample, plan.clamp(held_out.sample.X, made.held_out))
    fit = made.plan.fit(made.predictor, made.slopes, made.certificate, evidence)
    policy = fit.policy
    return Tuned(
        fit,
        _results(candidates, held_out.utilities(F, policy), held_out.losses(F), made.shares),
        candidates.points[int(np.argmax(made.shares))],
        float(held_out.utilities(evidence.F, policy)),
        evidence.F,
    )


def _best_refitted(
    plan: Plan, candidates: Candidates, grid: Grid, held_out: HeldOut, F: np.ndarray
) -> Combination:
    """The best point alone: margins do not average, and constraints need a fit of their own."""
    losses = held_out.losses(F)
    if plan.bare.loss.has_proba:
        best = int(np.argmin(losses))
    else:
        best = cheapest(held_out.utilities(F, plan.policy), losses)
    point = candidates.points[best]
    place = np.unravel_index(best, losses.shape)
    shares = np.zeros(losses.shape)
    shares[place] = 1
    rule_factor = grid.rule_factors[candidates.rule_weights.index(point.rule_weights)]
    refit = Refit(plan, grid, candidates.kernels[point.kernel], rule_factor, point.C)
    return refit.combination(shares, F[place])


def cheapest(utilities: np.ndarray, losses: np.ndarray) -> int:
    """Among equal costs, as on separable data, the loss still tells the better fit."""
    return int(np.lexsort((losses.ravel(), -utilities.ravel().round(_UTILITY_DIGITS)))[0])


def _results(
    candidates: Candidates, utilities: np.ndarray, losses: np.ndarray, shares: np.ndarray
) -> pd.DataFrame:
    points = candidates.points
    results = pd.DataFrame(points).assign(
        rule_weights=[", ".join(f"{f:g}" for f in point.rule_weights) for point in points],
        utility=utilities.ravel(),
        loss=losses.ravel(),
        share=shares.ravel(),
    )
    return results[results.loss.notna()].reset_index(drop=True)  # the points that were tried
