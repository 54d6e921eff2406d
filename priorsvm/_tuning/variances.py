"""The default kernel: soft boxes, with the variance of each group of features tuned on the folds.

Each fold is fitted with the boxes of its own trees. Implicit differentiation of those fits gives
the gradient of the held-out loss, so a few Gauss–Newton steps replace a grid. The final kernel has
the boxes of all folds, and of two more ensembles of trees on all rows, which bags them.

The log-variances have Cauchy priors around their defaults. So on a small table, whose folds are
mostly noise, they stay where the marginal likelihood left them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorsvm._model.kernel_learning import (
    BOXES,
    FeatureDictionary,
    TreeKernelLearner,
    subsample_rows,
)
from priorsvm._model.rows import drop_zero_costs
from priorsvm._parallel import single_threaded_blas, thread_map
from priorsvm._problem.definition import ProblemRows
from priorsvm._problem.losses import Loss
from priorsvm._solvers.projected_newton import ProjectedNewton
from priorsvm._tuning.folds import Fold
from priorsvm.kernels._learned import SoftBoxKernel

_PRIOR_SCALES = np.array([0.5, 1.5, 2.0])  # of the log-variances of main effects, boxes and bumps
_TEMPERATURE = 2.4  # the folds share their training rows, so their losses are not independent
_FEW_ROWS = 100  # at which the folds' say is halved again
_DAMPING = 0.4  # of each entry of the gradient, added to the curvature
_MAX_LOG_STEP = 2.5
_MAX_CHANGE_IN_REGRESSION = 4.0  # near-copies across the folds would reward any variance
_MAX_ITERATIONS = 12
_MIN_GAIN = 5e-4  # of the held-out loss
_FIT_TOL = 3e-4
_FINAL_ENSEMBLES = 2  # of trees on all rows
_BAGGING = 1.7  # an average over ensembles overfits less, and can have a larger variance
_MAX_ROWS = 10_000  # of each class
_CONTROLS_PER_CASE = 4  # which have 80% of the information in any number
_MIN_CONTROLS = 800
_MAX_FEATURE_VALUES = 2e8  # in the final fit, which stores them in single precision
_MAX_SIGNED = 1000  # boxes with a bound, since each change of the active set needs a new factor
_MAX_SIGNED_IF_QUADRATIC = 2000  # such a loss takes fewer steps
_MAX_IN_DOUBLE = 2**18  # values of features


@dataclass(frozen=True, eq=False)
class TunedBoxes:
    """The kernel for all rows, that of each fold, and the held-out F of the folds' fits."""

    kernel: SoftBoxKernel
    by_fold: list[SoftBoxKernel]
    F: np.ndarray
    noise: float  # in a regression, the root mean square of their errors


@single_threaded_blas()
def tune_boxes(
    learner: TreeKernelLearner, folds: list[Fold], fit_intercept: bool, loss: Loss, is_ovr: bool
) -> TunedBoxes:
    """The folds are on the learner's rows. `loss` is that of the final fit.

    For one class against the rest, the folds are fitted on a case–control sample.
    """
    folds = [fold.take(np.flatnonzero(learner.rows.cost)) for fold in folds]
    learner = learner.weighted(1.0)
    on_all_rows = [np.ones(len(learner.rows))] * _FINAL_ENSEMBLES
    dictionary = learner.dictionary([fold.train_share for fold in folds] + on_all_rows)
    kernel = dictionary.kernel
    n_controls = max(_CONTROLS_PER_CASE * np.bincount(learner.rows.y > 0).min(), _MIN_CONTROLS)
    rows, kept = subsample_rows(learner.rows, min(n_controls, _MAX_ROWS) if is_ovr else _MAX_ROWS)
    is_small = rows.points.size * len(kernel.signed) <= _MAX_IN_DOUBLE
    features = kernel.features(rows.X_of_points, np.float64 if is_small else np.float32)
    fits = [
        _FoldFit(dictionary, number, features, rows, fold.take(kept), learner.loss, fit_intercept)
        for number, fold in enumerate(folds)
    ]
    del features
    variances, noise = _minimise_held_out_loss(fits, dictionary.default_variances, learner)

    variance = variances[dictionary.group]
    by_fold = [
        kernel.scaled(np.sqrt(variance * dictionary.of_ensemble(at))) for at in range(len(folds))
    ]
    if len(kept) == len(learner.rows):
        F = [fit.held_out for fit in fits]
    else:
        pairs = zip(fits, folds, strict=True)
        F = [fit.at(learner.rows.take(fold.test_rows)) for fit, fold in pairs]
    max_signed = _MAX_SIGNED_IF_QUADRATIC if loss.dual_ridge else _MAX_SIGNED
    n_ensembles, n_points = len(folds) + _FINAL_ENSEMBLES, learner.rows.points.size
    variance *= _bagging_factors(dictionary, n_ensembles, n_points, max_signed)
    return TunedBoxes(kernel.scaled(np.sqrt(variance)), by_fold, np.concatenate(F), noise)


def _bagging_factors(
    dictionary: FeatureDictionary, n_ensembles: int, n_rows: int, max_signed: int
) -> np.ndarray:
    """On each feature's variance, to average the last ensembles: as many as can be afforded."""
    is_box = dictionary.group == BOXES
    n_boxes = np.bincount(dictionary.ensemble[is_box], minlength=n_ensembles)[::-1].cumsum()
    n_signed = np.bincount(
        dictionary.ensemble[is_box], dictionary.kernel.signed[is_box], n_ensembles
    )
    is_affordable = (n_boxes + np.sum(~is_box)) * n_rows <= _MAX_FEATURE_VALUES
    is_affordable &= n_signed[::-1].cumsum() <= max_signed
    n_kept = max(int(is_affordable.sum()), 1)
    factor = min(_BAGGING / n_kept, 1)
    return np.where(is_box, factor * (dictionary.ensemble >= n_ensembles - n_kept), 1)


def _minimise_held_out_loss(
    fits: list[_FoldFit], defaults: np.ndarray, learner: TreeKernelLearner
) -> tuple[np.ndarray, float]:
    """The groups' variances, and the noise. The fits are left a short step away."""
    rows, loss = ProblemRows.stacked([fit.test for fit in fits]), learner.loss
    y, weight = rows.y, rows.cost / learner.design_effect
    temperature = _TEMPERATURE * (1 + _FEW_ROWS / weight[rows.points.first].sum())
    max_change = np.inf if loss.has_proba else _MAX_CHANGE_IN_REGRESSION
    change = np.zeros(len(defaults))  # of the log-variances
    for _ in range(_MAX_ITERATIONS):
        variances = defaults * np.exp(change)
        jacobian = np.vstack(thread_map(lambda fit: fit.refit(variances), fits))  # noqa: B023
        shortfall = rows.margin - y * np.concatenate([fit.held_out for fit in fits])
        dispersion = learner.dispersion(rows, shortfall)
        cost = weight / dispersion / learner.unit**2
        derivative, second_derivative = loss.derivatives(shortfall, 0.0)
        precision = 1 / (_PRIOR_SCALES**2 + change**2)
        descent = (y * cost * derivative) @ jacobian / temperature - precision * change
        curvature = jacobian.T * (cost * second_derivative) @ jacobian / temperature
        step = np.linalg.solve(curvature + np.diag(precision + _DAMPING * abs(descent)), descent)
        step /= max(1, np.abs(step).max() / _MAX_LOG_STEP)
        step = np.minimum(step, max_change - change)
        change += step
        if descent @ step < _MIN_GAIN * cost @ loss.value(shortfall):
            break
    return defaults * np.exp(change), learner.noise(dispersion)


class _FoldFit:
    """One fold's features, and its fit at the latest variances."""

    held_out: np.ndarray  # F at the rows of `test`

    def __init__(
        self,
        dictionary: FeatureDictionary,
        number: int,
        features: np.ndarray,
        rows: ProblemRows,
        fold: Fold,
        loss: Loss,
        fit_intercept: bool,
    ) -> None:
        self._kernel = kernel = dictionary.kernel
        self._used = np.flatnonzero(dictionary.of_ensemble(number))
        self._group = dictionary.group[self._used]
        self._groups = np.eye(len(dictionary.default_variances))[self._group]
        self._mean = dictionary.prior_mean[self._used]

        own, point = features[self._used], rows.points.numbers
        self.test = replace(rows, cost=rows.cost * fold.test_share).take(fold.test_rows)
        self._test_features = own.take(point[fold.test_rows][self.test.points.first], axis=1)
        margin = rows.margin - rows.y * (self._mean.astype(own.dtype) @ own)[point]
        training, train = drop_zero_costs(replace(rows, margin=margin), fold.train_share)
        own = own.take(point[train][training.points.first], axis=1)
        self._solver = ProjectedNewton(own, training, loss, fit_intercept)
        self._solver.bound(np.where(kernel.signed[self._used], -self._mean, -np.inf))

    def refit(self, variances: np.ndarray) -> np.ndarray:
        """Fit at these variances, and return the derivatives of `held_out` by their logarithms."""
        solver, features, test = self._solver, self._test_features, self.test
        solver.minimise(variances[self._group], _FIT_TOL)
        f = (self._mean + solver.theta).astype(features.dtype) @ features
        self.held_out = self._with_offsets(test, f)
        of_theta, of_others = solver.sensitivities(self._groups)
        of_f = (features.T @ of_theta.astype(features.dtype))[test.points.inverse]
        return of_f + of_others[0] + test.y[:, None] * test.G @ of_others[1:]

    def at(self, rows: ProblemRows) -> np.ndarray:
        """F at any rows."""
        theta = np.zeros(len(self._kernel.signed))
        theta[self._used] = self._mean + self._solver.theta
        return self._with_offsets(rows, self._kernel.times(rows.X_of_points, theta))

    def _with_offsets(self, rows: ProblemRows, f: np.ndarray) -> np.ndarray:
        """F at the rows, from f at their points."""
        F = f[rows.points.inverse].astype(float) + self._solver.intercept
        return rows.with_slopes(F, self._solver.slopes)
