"""Regression, as the classifier's problem with two rows for each point."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from priorsvm._data.checks import check_per_row
from priorsvm._data.diagnostics import outliers_are_clustered, warn_of_suspect_categories
from priorsvm._data.labels import Labels, as_column
from priorsvm._data.matrices import stack_rows
from priorsvm._data.outliers import MAX_OUTLIER_SHARE, MAX_SENTINELS, Histogram, format_values
from priorsvm._data.sampling import read_counts
from priorsvm._data.table import Table, TableLike
from priorsvm._decision.policy import Policy
from priorsvm._model import doubts
from priorsvm._model.assembly import Assembly, Part
from priorsvm._model.bounding import for_drawn_points, review_bounds
from priorsvm._model.fit_input import FitInput
from priorsvm._model.landmarks import strata_of
from priorsvm._model.plan import Plan, warn_of_opposed_directions
from priorsvm._model.predictor import Predictor
from priorsvm._model.review import KnowledgeRecord, review_copies, review_knowledge
from priorsvm._model.settings import Settings
from priorsvm._model.training import (
    Training,
    encoder_for,
    read_confidence,
    read_features,
    read_weights,
    warn_of_regions,
)
from priorsvm._problem.constraints import ConvexTerm
from priorsvm._problem.definition import Problem, ProblemRows, Solution
from priorsvm._solvers.target_scaling import TargetScaling
from priorsvm._warnings import UnderfittingWarning, warn
from priorsvm.exceptions import DataWarning, InputError
from priorsvm.schemes._clamp import checked_clamp
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._invariance import VirtualSamples
from priorsvm.schemes._knowledge import Sample

_SIDES = Labels(np.array([-1, 1]), 1)  # of the tube, which stand in for the classes
_EPSILON = 0.1  # in standard deviations of y
_ROUNDING = 1e-9
_LEAST_OBJECTIVE = 1e-2  # by which the gap is divided where a constant fits all of y
_LEAST_REACH = 0.1  # of the range of y


@dataclass(frozen=True, eq=False)
class _TwoSided(Assembly):
    """Builds the rows of a regression, whose sample has the targets as its y."""

    epsilon: float

    def rows(self, sample: Sample) -> Part:
        """Rows that ask for F ≥ y − epsilon, then rows that ask for F ≤ y + epsilon."""
        X = self.encoder.for_training(sample.X)
        side = np.repeat([1.0, -1.0], len(sample.y))
        cost = np.tile(sample.weight * self.settings.scheme.frequency_weights(sample), 2)
        margin = side * np.tile(sample.y, 2) - self.epsilon
        rows = ProblemRows(stack_rows([X, X]), side, cost, margin, np.empty((len(side), 0)))
        alike = np.ones(len(side))
        return Part(rows, strata_of(alike, alike, cost))


@dataclass(frozen=True, eq=False)
class RegressionPlan(Plan):
    """The two rows of a point share its place in `origin`."""

    epsilon: float

    @classmethod
    def for_targets(
        cls,
        settings: Settings,
        scales_C: bool,
        epsilon: float | None,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        confidence: ArrayLike | None,
        counts: ArrayLike | None,
    ) -> RegressionPlan:
        """The problem of fitting F to the numbers y, with no loss within `epsilon` of them.

        With `scales_C`, C is what 1 would be for a standardised y. An epsilon of None is 0.1 there.
        """
        sets_scale = scales_C or epsilon is None
        training = _read_training(settings, X, y, sample_weight, confidence, counts, sets_scale)
        scheme = settings.scheme
        sample = training.sample
        if not scales_C:
            doubts.warn_of_light_weights(sample.weight.mean(), settings.C)
            doubts.warn_of_heavy_weights(training.given.weight, training.counts, settings.C)
        level = np.average(sample.y, weights=sample.weight) if settings.fit_intercept else 0.0
        unit = float(np.average((sample.y - level) ** 2, weights=sample.weight) ** 0.5)
        if not unit or (settings.fit_intercept and not np.ptp(sample.y)):
            unit = 1.0
        if scales_C:
            settings = replace(
                settings, C=unit ** (2 - settings.loss.power) / _weight_of_a_case(training)
            )
        if epsilon is None:
            epsilon = _EPSILON * unit
        assembly = _TwoSided(settings, training.encoder, epsilon)
        meshes = assembly.meshes(sample)
        part, kept = Part.joined([assembly.rows(sample), *meshes]).costly()
        points = len(sample.y)
        origin = np.where(kept < points, kept, kept - points)
        if not (origin < points).any():
            raise InputError(
                "The scheme's weight is zero in every row, so there is nothing to fit."
            )
        bare = assembly.problem(part)
        warn_of_opposed_directions(scheme, bare.kernel)
        clamp = checked_clamp(scheme, training.encoder, sample.X)
        knowledge = scheme.knowledge(sample)
        return cls(assembly, training, bare, origin, part.strata, meshes, knowledge, clamp, epsilon)

    @cached_property
    def policy(self) -> Policy:
        """One that leaves F as it is."""
        return Policy(CompiledScheme())

    def solve(
        self, C: float, solver: Callable[[Problem], Solution], added: Sequence[ConvexTerm] = ()
    ) -> tuple[Self, Solution]:
        """As for a classifier, but the solver sees targets of a size near 1."""
        targets = self.training.sample.y
        level = (targets.min() + targets.max()) / 2 if self.bare.fit_intercept else 0.0
        spread = np.sqrt(np.average((targets - level) ** 2, weights=self.training.sample.weight))

        def in_units(problem: Problem) -> Solution:
            units = TargetScaling(spread or 1.0, level, self.bare.loss.power)
            solution = solver(units.transform(problem))
            if np.ptp(targets) <= 2 * self.epsilon:  # a relative gap fails at an optimum of 0
                share = min(abs(solution.objective) / _LEAST_OBJECTIVE, 1)
                solution = replace(solution, gap=share * solution.gap)
            return units.inverse_transform(solution)

        return super().solve(C, in_units, added)

    def warn_if_idle(self, C: float) -> None:
        """Warn if epsilon or C does not suit the unit of y, and leaves F nearly constant."""
        sample = self.training.sample
        spread = float(np.ptp(sample.y))
        if 0 < spread <= 2 * self.epsilon:
            warn(
                f"All of y lies within epsilon={self.epsilon:g} of one value, so the rows teach "
                f"nothing. y spans {spread:.3g}; choose epsilon in its units, or leave it at "
                "'scale'.",
                DataWarning,
            )
        reach = C * self.bare.rows.cost.sum() / 2 * self.bare.largest_kernel_value
        if self.bare.loss.is_piecewise_linear and reach < _LEAST_REACH * spread:
            warn(
                f"With C={C:g}, all rows together can move the prediction by {reach:.3g} at most, "
                f"while y spans {spread:.3g}, so the model is constant or nearly so. Raise C, or "
                "leave it at 'scale'.",
                UnderfittingWarning,
            )

    def regression(self, solution: Solution) -> tuple[Predictor, list[KnowledgeRecord]]:
        """The fitted function within its bounds, and a record of each piece of knowledge."""
        predictor = replace(self.predictor(solution), clamp=self.clamp)
        reviewed = for_drawn_points(predictor)
        reviews = [review_copies(p.mesh) for p in self.meshes if isinstance(p.mesh, VirtualSamples)]
        reviews += [review_knowledge(item, reviewed, self.policy, None) for item in self.knowledge]
        reviews += review_bounds(self.training.sample, predictor)
        return self.settings.for_new_rows(predictor), reviews

    def multipliers(self, of_problem: np.ndarray) -> np.ndarray:
        """Above 0 where a row pulls F up, and below 0 where it pulls F down."""
        return super().multipliers(self.bare.rows.y * of_problem)


def _without_outlying_targets(
    table: Table, targets: np.ndarray, weight: np.ndarray, sets_scale: bool
) -> np.ndarray:
    """The weights, with 0 for outlying targets that are rare and unrelated to the columns.

    Others may be real. If they may as well be sentinels, they are refused where y `sets_scale`.
    """
    sides = Histogram.of(targets, weight).thresholds("y")
    if not sides:
        return weight
    is_outlier = np.any([side.is_outlier(targets) for side in sides], axis=0) & (weight > 0)
    usual = targets[~is_outlier & (weight > 0)]
    outliers = format_values(targets[is_outlier])
    found = f"y runs from {usual.min():g} to {usual.max():g}, but also has {outliers}"
    is_rare = weight @ is_outlier <= MAX_OUTLIER_SHARE * weight.sum() * (1 + _ROUNDING)
    if is_rare and not outliers_are_clustered(table, is_outlier, weight):
        warn(
            f"{found}. Such outliers are treated as sentinel values, and their rows are left out. "
            "If they are real, take the logarithm of y.",
            DataWarning,
        )
        return np.where(is_outlier, 0.0, weight)
    if sets_scale and len(np.unique(targets[is_outlier])) <= MAX_SENTINELS:
        raise InputError(
            f"{found}. If such outliers stand for unknown, drop their rows. If they are "
            "real, give C and epsilon as numbers, in the units of y."
        )
    return weight


def _weight_of_a_case(training: Training) -> float:
    """As for a classifier, except that rows with different targets are never copies."""
    weight = training.sample.weight
    if (training.given.weight == 1).all() and (weight == 1).all():
        return 1.0
    return min(training.units.weight_of_a_case, float(np.average(weight, weights=weight)))


def _read_training(
    settings: Settings,
    X: TableLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    confidence: ArrayLike | None,
    counts: ArrayLike | None,
    sets_scale: bool,
) -> Training:
    scheme = settings.scheme
    table = read_features(settings, X)
    rows = len(table)
    targets = check_per_row("y", as_column(y, rows), rows)
    counts = read_counts(counts, rows)
    weight = read_weights(sample_weight, rows, counts)
    weight = _without_outlying_targets(table, targets, weight, sets_scale)
    given = FitInput(table, targets, weight, read_confidence(scheme, confidence, rows))
    merged, distinct = given.unique()
    encoder = encoder_for(settings, merged)
    warn_of_suspect_categories(table)
    sample = merged.as_sample(encoder.filled(merged.table), positive_share=np.nan)
    warn_of_regions(scheme, encoder, table, weight, sample)
    doubts.warn_of_imputed_values(scheme, table)
    return Training(given, sample, distinct, encoder, _SIDES, False, [], counts)
