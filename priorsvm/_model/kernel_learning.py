"""Learn kernels from labelled rows: soft boxes with their prior mean, or a scale for each axis.

The boxes' kernel is a prior on the log-odds, in three groups of features:

- Main effects. Their variances, and the trust in the beliefs, maximise the marginal likelihood.
- Boxes from boosted trees. They depend on the labels, so only held-out rows can judge them.
- Gaussian bumps, for smooth interactions.

Here each group has a default variance. `_tuning.variances` tunes those on folds.

A regression has the same prior in a unit of y, with a Gaussian likelihood whose noise is estimated.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from priorsvm._model.axes import FREE, AxisLayout
from priorsvm._model.box_features import (
    LINEAR,
    MIN_STD,
    BoxKernelBuilder,
    MainEffects,
    RBFFeatures,
    TreeSplits,
)
from priorsvm._model.prior import prior_coefficients
from priorsvm._model.rows import drop_zero_costs, rank_within
from priorsvm._parallel import single_threaded_blas, thread_map
from priorsvm._problem.definition import ProblemRows
from priorsvm._problem.losses import Loss
from priorsvm._solvers.projected_newton import ProjectedNewton
from priorsvm.kernels._learned import SoftBoxKernel, WarpedKernel
from priorsvm.kernels._standard import Laplacian

MAIN_EFFECTS, BOXES, BUMPS = range(3)
SHARED = -1

# The prior variances of the log-odds, before the marginal likelihood has seen the rows.
_LINEAR_VARIANCE = 0.3  # of all linear terms together
_STEP_VARIANCE = 1.0  # of a step on every axis
_TRUST_VARIANCE = 0.06  # of the factor on a part of the prior mean, which is 1
_FINE_STEPS = 64  # along an axis, unless y has two classes and says too little to place a jump
_ROWS_PER_FINE_STEP = 10
_UNNAMED = 0.25  # the relevance of a column that no belief names, where the others have 1
# How far each may move, as the standard deviation of its logarithm.
_GROUP_STD = 1.0
_TRUST_STD = 1.5
_RELEVANCE_STD = 0.55
_MAX_LOG_STEP = 2.0
_EVIDENCE_ITERATIONS = 3
_EVIDENCE_TOL = 1e-2
_EVIDENCE_ROWS = 600  # of each class; a prior does not depend on the number of rows
_FIRST_DISPERSION = 2.0
_MIN_DISPERSION = 1e-4  # of a regression, whose fit may be exact

# More rows support more boxes, and sharper ones. These are the values at the reference number.
_REFERENCE_ROWS = 375
_BOX_VARIANCE = 2.5
_BOX_VARIANCE_POWER = 1.0
_BUMP_VARIANCE = 0.1
_WIDTH = 0.2  # of a ramp
_WIDTH_LIMITS = (0.03, 0.3)
_WIDTH_POWER = -0.45
_SPLITS = 150  # that become features
_SPLIT_LIMITS = (30, 250)
_MAX_CENTRES = 300
_MIN_SAMPLES_LEAF = 4
_INIT_SHRINKAGE = 0.5  # the share of the main effects that the trees start from
_REGRESSION_INIT_SHRINKAGE = 0.8
_RELEVANCE_POWER = 0.5  # of a column's variance, in its scale for the bumps

_SCALE_POWER = 1 / 4  # of the Laplacian kernel's scales together, which are 1 at the reference
_MAX_ROWS_FOR_SCALES = 8000
_BASE_RELEVANCE = 0.1  # of the mean relevance, which every axis gets
_MAX_SCALED_AXES = 48


@dataclass(frozen=True, eq=False)
class FeatureDictionary:
    """The features that some ensembles of trees propose, and those that all of them share."""

    kernel: SoftBoxKernel  # with every group at a variance of 1
    prior_mean: np.ndarray  # of the log-odds; the kernel's own may also hold a shift by the costs
    group: np.ndarray  # of each feature
    ensemble: np.ndarray
    default_variances: np.ndarray  # of the groups

    def of_ensemble(self, ensemble: int) -> np.ndarray:
        """Which features are this ensemble's boxes, or are shared."""
        return np.isin(self.ensemble, (ensemble, SHARED))


@dataclass(frozen=True, eq=False)
class TreeKernelLearner:
    """Labelled rows, with costs that count observations, and their axes."""

    layout: AxisLayout
    rows: ProblemRows
    loss: Loss  # the logistic loss, or in a regression the squared hinge
    unit: float  # the change in F that stands for 1 in log-odds
    axes: np.ndarray  # a row for each axis, in single precision
    weight: np.ndarray  # of each row, without what the costs of errors add
    cost_shift: np.ndarray  # what the costs add to F, in log-odds or standard deviations of noise
    design_effect: float  # by how much groups inflate the rows' evidence

    def weighted(self, factor: np.ndarray | float) -> TreeKernelLearner:
        """The learner with the costs multiplied by this. Rows at 0 are dropped."""
        rows, kept = drop_zero_costs(self.rows, factor)
        weight, shift = (self.weight * factor)[kept], self.cost_shift[kept]
        return replace(self, rows=rows, axes=self.axes[:, kept], weight=weight, cost_shift=shift)

    def boxes(self) -> SoftBoxKernel:
        """The same for any unit of the weights, which is for C to match."""
        rows = replace(self.rows, cost=self.rows.cost / self.rows.cost.mean())
        dictionary = replace(self, rows=rows).dictionary([np.ones(len(rows))])
        return dictionary.kernel.scaled(np.sqrt(dictionary.default_variances)[dictionary.group])

    def prior_only(self) -> SoftBoxKernel:
        """The main effects and their prior mean, as they are before any label is read."""
        builder = BoxKernelBuilder(self.layout)
        effects = builder.add_main_effects(self.axes)
        return builder.kernel().with_prior_mean(self._prior_parts(effects).sum(axis=0))

    def column_scales(self) -> WarpedKernel:
        """The Laplacian kernel, with a scale for each axis from the trees' split gains."""
        spread = self.axes.std(axis=1, dtype=float)
        splits = self._splits(np.ones(len(self.rows)), np.zeros(len(self.rows)), seed=0)
        gain = np.bincount(splits.axis, splits.gain, len(spread))
        relevance = np.divide(gain, spread**2, np.zeros(len(spread)), where=spread > 0)
        scales = np.sqrt(relevance + _BASE_RELEVANCE * relevance.mean()) * (spread > 0)
        scales[np.argsort(-scales * spread, kind="stable")[_MAX_SCALED_AXES:]] = 0
        n_rows = min(self.rows.points.size, _MAX_ROWS_FOR_SCALES)
        scales *= (n_rows / _REFERENCE_ROWS) ** _SCALE_POWER / (scales @ spread or 1.0)
        kept = np.flatnonzero(scales) if scales.any() else [0]  # a kernel needs an input
        knots = [self.layout.knots[axis] * [[1], [scales[axis]]] for axis in kept]
        return WarpedKernel(Laplacian(1.0), self.layout.mix[kept], knots)

    @single_threaded_blas()
    def dictionary(self, train_shares: list[np.ndarray]) -> FeatureDictionary:
        """With boxes from an ensemble of trees on each of these shares of the rows."""
        layout, builder = self.layout, BoxKernelBuilder(self.layout)
        n_fine = min(self.rows.points.size // _ROWS_PER_FINE_STEP, _FINE_STEPS)
        effects = builder.add_main_effects(self.axes, 0 if self.rows.point is None else n_fine)
        additive = builder.kernel()
        variance, mean, theta, dispersion = self._maximise_evidence(additive, effects)
        init_shrinkage = _INIT_SHRINKAGE if self.loss.has_proba else _REGRESSION_INIT_SHRINKAGE
        start = init_shrinkage * additive.times(self.rows.X, mean + theta)

        n_rows = np.count_nonzero(np.array(train_shares)[:, self.rows.points.first], axis=1).mean()
        size = n_rows / self.design_effect / _REFERENCE_ROWS
        width = float(np.clip(_WIDTH * size**_WIDTH_POWER, *_WIDTH_LIMITS))
        max_splits = int(np.clip(_SPLITS * size, *_SPLIT_LIMITS))
        ensembles = range(len(train_shares))
        ends = [len(builder)]
        for splits in thread_map(lambda at: self._splits(train_shares[at], start, at), ensembles):
            builder.add_splits(splits, max_splits, width)
            ends.append(len(builder))

        relevance = np.round(variance[effects.linear] ** _RELEVANCE_POWER, 3)
        scales = relevance / np.maximum(self.axes.std(axis=1, dtype=float), MIN_STD)
        is_seen = (layout.patterns[0].signs == FREE) & layout.is_column
        kernel = builder.kernel(RBFFeatures.of(self.axes, scales * is_seen, _MAX_CENTRES))
        counts = np.diff([0, *ends, len(kernel.signed)])
        others = (0, counts[1:].sum())
        std = np.sqrt(np.pad(variance, others, constant_values=1))
        shifted = mean + self.noise(dispersion) * self._fitted_cost_shift(effects)
        kernel = kernel.with_prior_mean(np.pad(shifted, others))
        defaults = np.array([1.0, _BOX_VARIANCE * size**_BOX_VARIANCE_POWER, _BUMP_VARIANCE])
        return FeatureDictionary(
            kernel.scaled(std),
            np.pad(mean, others) / std,
            np.repeat([MAIN_EFFECTS, *[BOXES] * len(ensembles), BUMPS], counts),
            np.repeat([SHARED, *ensembles, SHARED], counts),
            defaults / dispersion / self.design_effect,  # the fit counts every row in full
        )

    def _splits(self, share: np.ndarray, start: np.ndarray, seed: int) -> TreeSplits:
        """Of trees that boost from this F, up to a constant."""
        from priorsvm._model.trees import boosted_splits

        rows, kept = drop_zero_costs(self.rows, share)
        y, cost = rows.y, rows.cost
        shortfall = rows.margin - y * start[kept]
        if rows.point is None:
            intercept = np.log(cost @ (y > 0) / (cost @ (y < 0)))
            shortfall -= y * (intercept + np.average(y * shortfall, weights=cost))
        else:
            no_features = np.empty((0, rows.points.size))
            offsets = ProjectedNewton(no_features, replace(rows, margin=shortfall), self.loss, True)
            offsets.minimise(np.empty(0), _EVIDENCE_TOL**2)
            shortfall = offsets.shortfall / self.unit
        leaf = int(np.clip(round(_MIN_SAMPLES_LEAF / self.weight.mean()), 1, _MIN_SAMPLES_LEAF))
        axes = self.axes[:, kept[rows.points.first]] * self.layout.is_splittable[:, None]
        rows = replace(rows, margin=shortfall)
        return boosted_splits(axes, rows, self.loss.has_proba, leaf, seed)

    def _prior_parts(self, effects: MainEffects) -> np.ndarray:
        """The parts of the prior mean, as coefficients of the main effects."""
        layout = self.layout
        if not layout.beliefs:
            return np.empty((0, len(effects.axis)))
        on_axes = layout.belief_axes * (effects.linear >= 0)
        terms, units = on_axes @ self.axes, layout.belief_units / self.unit
        parts = prior_coefficients(layout.beliefs, terms, self.weight, units)
        used = np.flatnonzero(on_axes.any(axis=0))
        coefficients = np.zeros((len(parts), len(effects.axis)))
        coefficients[:, effects.linear[used]] = (parts @ on_axes)[:, used] / effects.slope[used]
        return coefficients

    def _fitted_cost_shift(self, effects: MainEffects) -> np.ndarray:
        """The shift, as nearly as the indicators of the cost regions give it."""
        coefficients = np.zeros(len(effects.axis))
        if len(regions := self.layout.cost_regions):
            indicators = self.axes[regions].T * effects.slope[regions]
            indicators -= indicators.mean(axis=0)
            coefficients[effects.linear[regions]] = np.linalg.lstsq(indicators, self.cost_shift)[0]
        return coefficients

    def _maximise_evidence(
        self, kernel: SoftBoxKernel, effects: MainEffects
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """The main effects' prior variances and means, their fitted departures, and the dispersion.

        Each log-variance is a sum of hyperparameters with normal priors: one for its kind and one
        for its column. Newton's method maximises their posterior under Laplace's approximation.
        """
        column = self.layout.columns[effects.axis]
        relevance = np.ones(self.layout.columns.max() + 1)
        if self.layout.beliefs:
            relevance[:] = _UNNAMED
            relevance[self.layout.columns[self.layout.belief_axes.any(axis=0)]] = 1
        usual = np.where(effects.kind == LINEAR, _LINEAR_VARIANCE, _STEP_VARIANCE) * effects.share
        parts = self._prior_parts(effects)
        n_parts = len(parts)
        initial = np.append(
            usual * relevance[column] / relevance.sum(), [_TRUST_VARIANCE] * n_parts
        )
        own = np.hstack([np.eye(3)[effects.kind], np.eye(len(relevance))[column]])
        design = block_diag(own, np.eye(n_parts))
        stds = [_GROUP_STD, _RELEVANCE_STD, _TRUST_STD]
        precision = np.repeat(stds, [3, len(relevance), n_parts]) ** -2.0

        rows = subsample_rows(self.rows, _EVIDENCE_ROWS)[0]
        features = kernel.features(rows.X_of_points)
        trusted = parts @ features
        margin = rows.margin - rows.y * self.unit * trusted.sum(axis=0)[rows.points.inverse]
        rows = replace(rows, margin=margin, cost=rows.cost / self.design_effect)
        if not self.loss.has_proba:
            initial[len(features) :] += self._variance_for_wrong_units(rows, trusted)
        solver = ProjectedNewton(np.vstack([features, trusted]), rows, self.loss, True)
        hyperparameters, variance = np.zeros(len(precision)), initial
        dispersion = 1.0 if self.loss.has_proba else _FIRST_DISPERSION
        for _ in range(_EVIDENCE_ITERATIONS):
            solver.minimise(variance / dispersion, _EVIDENCE_TOL)
            fitted, expected = (solver.theta / self.unit) ** 2 / variance, solver.leverages()
            dispersion = self.dispersion(rows, solver.shortfall, expected.sum())
            gradient = (fitted - expected) / 2 @ design - precision * hyperparameters
            information = design.T * ((fitted + expected) / 4) @ design + np.diag(precision)
            step = np.linalg.solve(information, gradient)
            hyperparameters += step / max(1, np.abs(design @ step).max() / _MAX_LOG_STEP)
            variance = initial * np.exp(design @ hyperparameters)
        solver.minimise(variance / dispersion, _EVIDENCE_TOL)
        theta, trust = np.split(solver.theta, [len(features)])
        return variance[: len(features)], (self.unit + trust) @ parts, theta, dispersion

    def _variance_for_wrong_units(self, rows: ProblemRows, trusted: np.ndarray) -> np.ndarray:
        """For each part of m: if it is a formula for y, the square of what its slope is off by.

        Otherwise boxes would make up for a formula that is far too small, and not extrapolate it.
        """
        is_formula = [each.is_score for each in self.layout.beliefs if each.size is not None]
        values = trusted[:, rows.points.inverse]
        values = values - np.average(values, axis=1, weights=rows.cost, keepdims=True)
        spread = self.unit * values**2 @ rows.cost
        error = values @ (rows.cost * rows.y * rows.margin) / np.where(spread > 0, spread, np.inf)
        return error**2 * np.pad(is_formula, (0, len(trusted) - len(is_formula)))

    def dispersion(self, rows: ProblemRows, shortfall: np.ndarray, n_fitted: float = 0) -> float:
        """Pearson's estimate of what the loss must be divided by, to be a log-likelihood.

        In a regression it is twice the variance of the noise, over `unit` squared. For ordered
        classes it is above 1, since the rows of one point are not independent.
        """
        if rows.point is None:
            return 1.0
        slope, curvature = self.loss.derivatives(shortfall / self.unit, 0.0)
        scores = rows.points.sums(rows.y * slope * np.sqrt(rows.cost))
        free_share = max(1 - n_fitted / rows.points.size, 1 / rows.points.size)
        estimate = scores @ scores / (rows.cost @ curvature or 1.0) / free_share
        return max(float(estimate), 1.0 if self.loss.has_proba else _MIN_DISPERSION)

    def noise(self, dispersion: float) -> float:
        """In a regression, the standard deviation of the noise."""
        return 1.0 if self.loss.has_proba else self.unit * float(np.sqrt(dispersion / 2))


def subsample_rows(rows: ProblemRows, limit: int) -> tuple[ProblemRows, np.ndarray]:
    """At most so many rows of each class, and their positions. The margins undo the bias of that.

    If points have several rows, it is twice so many points. The rows are in hash order, so the
    first are a random sample.
    """
    if rows.point is not None:
        kept = np.flatnonzero(rows.points.numbers < 2 * limit)
        return rows.take(kept), kept
    kept = np.flatnonzero(rank_within(rows.y) < limit)
    if len(kept) == len(rows):
        return rows, kept
    sample = rows.take(kept)
    negative, positive = np.bincount(sample.y > 0, sample.cost) / np.bincount(rows.y > 0, rows.cost)
    return replace(sample, margin=sample.margin - sample.y * np.log(positive / negative)), kept
