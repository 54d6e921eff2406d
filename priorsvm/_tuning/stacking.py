"""The default search under the logistic loss: try each family, then average them by merit.

The first fold scouts. It stops raising C once that has clearly stopped helping, and drops a family
that is clearly worse than the best. The other folds try only what is left.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress, islice
from typing import Any

import numpy as np
from joblib import delayed
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax

from priorsvm._model.fit import Certificate
from priorsvm._model.kernel_learning.lesson import Course
from priorsvm._model.plan import Plan
from priorsvm._parallel import Job, run_jobs
from priorsvm._tuning.combination import TEMPERATURE, Combination
from priorsvm._tuning.families import Family, Member, Shares
from priorsvm._tuning.grid import Grid
from priorsvm._tuning.scoring import HeldOut

_CLEARLY_WORSE_C = 2.0  # in held-out loss on the first fold
_HOPELESS = 4.0  # standard errors behind the best family on the first fold
_ROWS_TO_JUDGE_THE_AVERAGE = 500
_WORTH_MORE_FOLDS = 0.2  # a family's weight in the first fold's average
_PULL_TO_EQUAL = 2.0  # the held-out loss that is worth one nat of departure from equal weights
_WORTH_A_FIT = 0.25  # of the largest share within a family
_WORTH_A_FAMILY = 0.03
_MOST_ROWS_ON_THREADS = 70_000  # each fit holds up to 8 kB a row, so larger ones take turns


@dataclass(frozen=True, eq=False)
class Walk:
    """One family on one fold."""

    learned: Any
    held_out: np.ndarray  # by rule weights, C and row


def stack(
    plan: Plan, grid: Grid, held_out: HeldOut, families: list[Family], n_jobs: int | None
) -> tuple[Combination, np.ndarray]:
    """The averaged model, and the held-out F by family, rule weights and C: NaN where not tried."""
    course = plan.course

    def run(jobs: list[Job], label: str) -> list[Any]:
        shown = label if plan.settings.verbose else None
        on_threads = len(grid.problem.rows) <= _MOST_ROWS_ON_THREADS
        return list(run_jobs(jobs, n_jobs, shown, threads=on_threads))

    first = held_out.take(slice(len(grid.folds[0].held)))
    (scouted,) = run([delayed(_scout)(grid, course, families, first)], "Scouting")
    reach = {at: walk.held_out.shape[1] for at, walk in scouted.items()}
    jobs = [delayed(_follow)(grid, course, families, reach, k) for k in range(1, len(grid.folds))]
    by_fold = [scouted, *run(jobs, "Folds")]

    F = np.full((len(families), len(grid.rule_factors), len(grid.Cs), len(held_out.rows)), np.nan)
    for at in reach:
        Cs = min(walks[at].held_out.shape[1] for walks in by_fold)
        F[at, :, :Cs] = np.concatenate([walks[at].held_out[:, :Cs] for walks in by_fold], axis=2)

    def fitted(shares: np.ndarray) -> list[tuple[int, Member]]:
        owners = []
        jobs = []
        for at in np.flatnonzero(shares.any(axis=(1, 2))).tolist():
            finalists = families[at].finalists([walks[at].learned for walks in by_fold])
            own = _by_place(shares[at] / len(finalists))
            jobs += [delayed(families[at].fit)(grid, course, kernel, own) for kernel in finalists]
            owners += [at] * len(finalists)
        return list(zip(owners, run(jobs, "Final fits"), strict=True))

    shares = _shares(F, held_out)
    members = fitted(shares)
    if uncertified := [at for at, member in members if at and not member.gap <= grid.tol]:
        F[uncertified] = np.nan
        shares = _shares(F, held_out)
        members = fitted(shares)
    held_out_F = np.tensordot(shares, np.nan_to_num(F), 3)
    return _averaged(plan, [member for _, member in members], shares, held_out_F), F


def _scout(grid: Grid, course: Course, families: list[Family], held: HeldOut) -> dict[int, Walk]:
    """The first fold's walks, by the family's place, without those that are hopeless."""
    fold = grid.folds[0]
    lesson = course.lesson(fold.factor)
    walks = {}
    for at, family in enumerate(families):
        learned = family.learn(lesson)
        walk = family.walker(grid, course, learned, fold)
        values: list[np.ndarray] = []
        for F in walk(grid.rule_factors[0]):
            values.append(F)
            losses = held.losses(np.array(values))
            if losses[-1] > losses.min() + _CLEARLY_WORSE_C:
                break
        others = [list(islice(walk(factor), len(values))) for factor in grid.rule_factors[1:]]
        if (walked := _rectangle([values, *others], len(fold.held))).shape[1]:
            walks[at] = Walk(learned, walked)

    best = np.array([_best_values(walk, held) for walk in walks.values()])
    row_losses = held.row_losses(best)
    behind = row_losses - row_losses[np.argmin(row_losses.sum(axis=1))]
    is_hopeless = behind.sum(axis=1) > _HOPELESS * behind.std(axis=1) * np.sqrt(len(held.rows))
    if len(held.rows) >= _ROWS_TO_JUDGE_THE_AVERAGE:
        is_hopeless |= _stacked(best, held) < _WORTH_MORE_FOLDS
    is_hopeless[0] = False  # the first family always has an answer, so it is kept to fall back on
    return dict(compress(walks.items(), ~is_hopeless))


def _follow(
    grid: Grid, course: Course, families: list[Family], reach: dict[int, int], number: int
) -> dict[int, Walk]:
    """Another fold's walks, each as far as the first fold went."""
    fold = grid.folds[number]
    lesson = course.lesson(fold.factor, seed=number)
    walks = {}
    for at, Cs in reach.items():
        learned = families[at].learn(lesson)
        walk = families[at].walker(grid, course, learned, fold)
        values = [list(islice(walk(factor), Cs)) for factor in grid.rule_factors]
        walks[at] = Walk(learned, _rectangle(values, len(fold.held)))
    return walks


def _rectangle(values: list[list[np.ndarray]], rows: int) -> np.ndarray:
    """The walks for each rule weight, as far as all of them came."""
    Cs = min(map(len, values))
    return np.reshape([along_C[:Cs] for along_C in values], (len(values), Cs, rows))


def _best_values(walk: Walk, held: HeldOut) -> np.ndarray:
    values = np.vstack(list(walk.held_out))
    return values[np.argmin(held.losses(values))]


def _shares(F: np.ndarray, held_out: HeldOut) -> np.ndarray:
    """Within a family, good values of C share by their loss. Families are then stacked."""
    losses = np.nan_to_num(held_out.losses(F), nan=np.inf)
    tried = np.flatnonzero(np.isfinite(losses).any(axis=(1, 2)))
    within = softmax(-losses[tried] / TEMPERATURE, axis=(1, 2))
    within[within < _WORTH_A_FIT * within.max(axis=(1, 2), keepdims=True)] = 0
    within /= within.sum(axis=(1, 2), keepdims=True)
    between = _stacked(np.einsum("frc,frci->fi", within, np.nan_to_num(F[tried])), held_out)
    between[between < _WORTH_A_FAMILY] = 0
    shares = np.zeros(losses.shape)
    shares[tried] = within * between[:, None, None] / between.sum()
    return shares


def _stacked(F: np.ndarray, held_out: HeldOut) -> np.ndarray:
    """The weights whose average has the least held-out loss, pulled a little towards equal ones."""
    rows = held_out.rows
    unit = max(rows.cost.sum(), 1.0)

    def objective(logits: np.ndarray) -> tuple[float, np.ndarray]:
        log_weights = log_softmax(logits)
        weights = np.exp(log_weights)
        average = weights @ F
        pull = rows.y * rows.cost * expit(rows.margin - rows.y * average)
        gradient = _PULL_TO_EQUAL * log_weights - F @ pull
        value = held_out.losses(average) + _PULL_TO_EQUAL * weights @ log_weights
        return value / unit, weights * (gradient - weights @ gradient) / unit

    options = {"ftol": 1e-13, "gtol": 1e-8}
    found = minimize(objective, np.zeros(len(F)), jac=True, method="L-BFGS-B", options=options)
    return softmax(found.x)


def _by_place(shares: np.ndarray) -> Shares:
    return {(rule, C): float(shares[rule, C]) for rule, C in np.argwhere(shares).tolist()}


def _averaged(
    plan: Plan, members: list[Member], shares: np.ndarray, held_out: np.ndarray
) -> Combination:
    predictor = plan.predictor_of([m.f for m in members], sum(m.b for m in members))
    worst = max(members, key=lambda member: member.gap)
    certificate = Certificate(None, worst.gap, worst.solver, max(m.steps for m in members))
    slopes = np.sum([member.v for member in members], axis=0)
    return Combination(plan, predictor, slopes, certificate, shares, held_out)
