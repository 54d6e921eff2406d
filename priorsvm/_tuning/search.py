"""The whole search: fit every candidate on every fold, score them, and combine the best."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pandas as pd
from joblib import delayed

from priorsvm._decisions.tolls import Evidence
from priorsvm._model.fit import Fit
from priorsvm._model.plan import Plan
from priorsvm._runtime.jobs import run_jobs
from priorsvm._tuning.candidates import Candidates, Point
from priorsvm._tuning.combination import Refit, average
from priorsvm._tuning.folds import Fold
from priorsvm._tuning.grid import Grid
from priorsvm._tuning.paths import Path, hinge_path, logistic_path
from priorsvm._tuning.scoring import HeldOut
from priorsvm.kernels._algebra import Kernel

SomePath = TypeVar("SomePath", bound=Path)

_UTILITY_DIGITS = 12  # utilities that agree this far are equal


@dataclass(frozen=True, eq=False)
class Tuned:
    """The outcome of a search."""

    fit: Fit
    results: pd.DataFrame  # a row for each grid point
    best: Point
    utility: float  # of the model's decisions on held-out rows


def is_averaged(plan: Plan) -> bool:
    """Whether the grid is averaged. Margins do not average, and knowledge needs its own fit."""
    return plan.bare.loss.gives_risks and not plan.imposed


def tune(plan: Plan, candidates: Candidates, folds: list[Fold], n_jobs: int | None) -> Tuned:
    """Search the grid without the convex knowledge, which only the chosen point then gets."""
    grid = Grid.of(plan, candidates, folds)
    held_out = HeldOut.of(plan, grid)
    gives_risks = plan.bare.loss.gives_risks

    def walk(path: Callable[[Grid, Kernel], SomePath]) -> list[SomePath]:
        jobs = [delayed(path)(grid, kernel) for kernel in candidates.kernels.values()]
        label = "Kernels" if plan.settings.verbose else None
        return list(run_jobs(jobs, n_jobs, label, threads=True))

    logistic_paths = walk(logistic_path) if gives_risks else []
    paths = [*logistic_paths] if gives_risks else walk(hinge_path)
    F = plan.clamp(held_out.sample.X, np.array([path.held_out for path in paths]))
    losses = held_out.losses(F)
    if gives_risks:
        best = int(np.argmin(losses))
    else:
        best = _cheapest(held_out.utilities(F, plan.policy), losses)
    point = candidates.points[best]

    if is_averaged(plan):
        made = average(plan, logistic_paths, losses)
    else:
        place = np.unravel_index(best, losses.shape)
        shares = np.zeros(losses.shape)
        shares[place] = 1
        rule_factor = grid.rule_factors[candidates.rule_weights.index(point.rule_weights)]
        refit = Refit(plan, grid, candidates.kernels[point.kernel], rule_factor, point.C)
        made = refit.combination(shares, F[place])

    evidence = Evidence(held_out.sample, plan.clamp(held_out.sample.X, made.held_out))
    fit = made.plan.fit(made.predictor, made.slopes, made.certificate, evidence)
    policy = fit.policy
    return Tuned(
        fit,
        _results(candidates, held_out.utilities(F, policy), losses, made.shares),
        point,
        float(held_out.utilities(evidence.F, policy)),
    )


def _cheapest(utilities: np.ndarray, losses: np.ndarray) -> int:
    """Among equal costs, as on separable data, the loss still tells the better fit."""
    return int(np.lexsort((losses.ravel(), -utilities.ravel().round(_UTILITY_DIGITS)))[0])


def _results(
    candidates: Candidates, utilities: np.ndarray, losses: np.ndarray, shares: np.ndarray
) -> pd.DataFrame:
    points = candidates.points
    return pd.DataFrame(points).assign(
        rule_weights=[", ".join(f"{f:g}" for f in point.rule_weights) for point in points],
        utility=utilities.ravel(),
        loss=losses.ravel(),
        share=shares.ravel(),
    )
