"""Regression, as the classifier's problem with two rows for each point."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from priorsvm._data.checks import check_per_row
from priorsvm._data.distinct import Distinct
from priorsvm._data.labels import as_column
from priorsvm._data.oddities import warn_of_odd_categories
from priorsvm._data.table import Matrix, stack_rows
from priorsvm._model import doubts
from priorsvm._model.assembly import Assembly, Part, at_C
from priorsvm._model.fit import Certificate
from priorsvm._model.landmarks import strata_of
from priorsvm._model.predictor import Predictor
from priorsvm._model.settings import Settings
from priorsvm._model.training import encoder_for, read_features, read_weights
from priorsvm._problem.definition import Rows
from priorsvm._solvers.dispatch import solve


@dataclass(frozen=True, eq=False)
class Regression:
    """A fitted regression. `support` lists the caller's rows that shape it."""

    predictor: Predictor
    certificate: Certificate
    support: np.ndarray


def fit_regression(
    settings: Settings, epsilon: float, X: Any, y: ArrayLike, sample_weight: ArrayLike | None
) -> Regression:
    """Fit F to the numbers y, with no loss within `epsilon` of them."""
    table = read_features(settings, X)
    target = check_per_row("y", as_column(y, len(table)), len(table))
    distinct = Distinct.of(table, read_weights(sample_weight, len(table)), target)
    doubts.warn_of_light_weights(distinct.weight.mean(), settings.C)
    points = table[distinct.first]
    target = target[distinct.first]
    encoder = encoder_for(settings, points, distinct.weight)
    warn_of_odd_categories(table)

    # The offset absorbs a shift of y, and the solvers measure accuracy against its spread.
    level = (target.min() + target.max()) / 2 if settings.offset else 0.0
    part = _two_sided(encoder(encoder.filled(points)), target - level, distinct.weight, epsilon)
    problem = at_C(Assembly(settings, encoder).problem(part), settings.C)
    with settings.controls() as controls:
        solution = solve(problem, settings.solver, controls)

    from_below, from_above = np.split(solution.multipliers, 2)
    return Regression(
        settings.for_new_rows(Predictor(encoder, [solution.f], solution.b + level)),
        Certificate.of(solution),
        np.flatnonzero(distinct.spread(from_below - from_above)),
    )


def _two_sided(X: Matrix, target: np.ndarray, weight: np.ndarray, epsilon: float) -> Part:
    """Rows that ask for F ≥ target − epsilon, then rows that ask for F ≤ target + epsilon."""
    side = np.repeat([1.0, -1.0], len(target))
    cost = np.tile(weight, 2)
    margin = side * np.tile(target, 2) - epsilon
    rows = Rows(stack_rows([X, X]), side, cost, margin, np.empty((len(side), 0)))
    alike = np.ones(len(side))
    return Part(rows, strata_of(alike, alike, cost))
