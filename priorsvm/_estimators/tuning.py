"""The estimators that tune themselves: a search, and a refit of its best setting."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from priorsvm._data.checks import check_choice
from priorsvm._data.column_formats import attached_formats
from priorsvm._data.columns import is_dask
from priorsvm._data.ignored import Ignore
from priorsvm._data.splits import CV
from priorsvm._data.table import TableLike
from priorsvm._estimators.base import BaseKernelEstimator
from priorsvm._estimators.classifier import BaseKernelClassifier
from priorsvm._estimators.svc import PriorSVC
from priorsvm._estimators.svr import (
    SMOOTH_PINBALL,
    SQUARED,
    BaseKernelRegressor,
    PriorSVR,
    with_modelled_targets,
)
from priorsvm._model.fit_input import FitInput
from priorsvm._model.formulation import Formulation
from priorsvm._model.model import extended
from priorsvm._model.prior import prior_beliefs
from priorsvm._model.settings import Settings
from priorsvm._model.training_set import TrainingSet
from priorsvm._problem.losses import Softplus
from priorsvm._tuning.candidates import Grid
from priorsvm._tuning.folds import make_folds
from priorsvm._tuning.search import Search
from priorsvm._warnings import ignore_warnings
from priorsvm.exceptions import DataWarning, InputError, KnowledgeWarning
from priorsvm.kernels._base import NoDerivativeError
from priorsvm.kernels._learned import Boxes
from priorsvm.kernels._standard import KernelLike
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._knowledge import ScoredSample

SVM: TypeAlias = PriorSVC | PriorSVR

_SEARCH_PARAMETERS = ("scheme", "Cs", "kernels", "rule_weights", "cv", "n_jobs", "verbose")


class BaseTunedEstimator(BaseKernelEstimator):
    """An estimator whose fit is that of its `best_estimator_`."""

    Cs: Sequence[float] | None
    rule_weights: Sequence[float]
    cv: CV
    n_jobs: int | None

    def _search_settings(self, X: TableLike, **overrides: Any) -> Settings:
        if is_dask(X):
            raise InputError(
                f"{type(self).__name__} needs the rows in memory. Call X.compute(), or for two "
                "classes use PriorSVC(landmarks=...)."
            )
        return Settings.of(self, rule_weights=None, **overrides)

    @property
    def _shared_params(self) -> dict[str, Any]:
        """Those that `best_estimator_` has too."""
        params = self.get_params(deep=False)
        return {name: params[name] for name in params if name not in _SEARCH_PARAMETERS}

    def _tune(
        self, best: SVM, settings: Settings, X: TableLike, data: FitInput, kernels: object
    ) -> None:
        """Choose one of these kernels and the other parameters of `best`, and fit it."""
        grid = Grid(kernels, self.rule_weights, self.Cs)
        settings = replace(settings, region_indicators=grid.needs_region_indicators)
        learns_kernel = grid.learns_kernel(settings, data.table.features)
        training = TrainingSet.of(settings, data, tuning=True, learns_kernel=learns_kernel)
        folds = make_folds(self.cv, X, training)
        try:
            search = Search(grid, training, folds, self.n_jobs)
            held_out = _refit(best.set_params(**search.best_params()), X, data, search)
        except NoDerivativeError:
            if kernels is not None:
                raise
            self._tune(best, settings, X, data, ["rbf"])  # the scheme uses slopes
            return
        self._set_best(best)
        policy = getattr(self, "_policy", None)
        self.cv_results_ = search.cv_results(policy)
        self.best_params_ = search.best_setting
        self.best_score_ = search.validation.utility(held_out.F, policy)
        self.n_splits_ = len(folds)

    def _set_best(self, best: SVM) -> None:
        if background := best._predictor.encoder.background:
            background.discard_rows()
        self._share_fit(best)
        self.best_estimator_ = best


def _refit(best: SVM, X: TableLike, data: FitInput, search: Search) -> ScoredSample:
    """Fit as `best.fit` does, but meet any rate limits on the held-out rows too. Return those."""
    settings = best._settings(X)
    best._column_formats = attached_formats(X)
    with ignore_warnings(DataWarning, KnowledgeWarning):  # the search has given them
        training = TrainingSet.of(settings, data)
        if data.labels.is_nominal:
            best._fit_multiclass(training)
            return search.held_out(None)
        formulation = Formulation.of(training)
    formulation, solution = extended(formulation).solve(settings.C)
    held_out = search.held_out(formulation)
    best._set_solution(formulation, solution, held_out)
    return held_out


class PriorSVCCV(BaseKernelClassifier, BaseTunedEstimator):
    """A classifier that tunes its kernel, C and the weight of rules by the scheme's own costs.

    Start with this estimator: it needs no settings. It chooses one problem of `PriorSVC` [1], and
    solves it on all rows. By default the kernel is learned, together with the trust in any beliefs:
    its main effects by marginal likelihood, and its interactions on the folds. That model holds no
    training row, and `monotone` holds everywhere in it.

    Every candidate is fitted with any constraints and penalties of a scheme of your own, built from
    its fold's rows.

    Parameters
    ----------
    scheme : str or Scheme, default="original"
        What you know; see `make_scheme`. "original" is the plain SVM.
    loss : {"logistic", "hinge"}, default="logistic"
        The logistic loss learns probabilities, and applies the costs in `predict`.
    Cs : sequence of float, default=None
        The values of C to try. The default ones do not depend on the unit of the weights or costs.
    kernels : sequence of Kernel or str, default=None
        The kernels to try, in place of the learned one.
    rule_weights : sequence of float, default=(0, 0.1, 1)
        How far to trust rules, bounds and invariances: factors to try on their stated weight, where
        0 learns nothing from them. Two to four rules are also tried one by one.
    cv : int, cross-validation splitter or list of splits, default=4
        A number gives stratified folds. A row, its copies and its group are never on both sides of
        a split: copies that a splitter parts are moved to one side.
    fit_intercept : bool, default=True
        Whether to fit the intercept b.
    standardize : bool, default=True
        Scale numeric columns to mean 0 and variance 1. Mostly-zero sparse columns are not centred.
    missing : {"error", "impute"}, default="error"
        "impute" replaces a missing value by the training mean, or the most frequent category.
    pos_label : int, float, bool or str, default=None
        The class that costs and rules call positive. They need it, unless the labels are 0 and 1,
        −1 and 1, false and true, or no and yes.
    tol : float, default=1e-4
        The largest `duality_gap_` accepted without a `ConvergenceWarning`.
    n_jobs : int, default=None
        Workers for joblib, a fold or a kernel each. By default they share this process's threads.
    verbose : bool, default=None
        Whether to show progress. By default it shows on a terminal, after two seconds.
    ignore : list of str or int, default=None
        Columns that costs and rate limits may read, but that the model does not learn from.

    Attributes
    ----------
    best_estimator_ : PriorSVC
        The chosen problem, fitted on all rows. It makes this model's predictions, and a clone of it
        can be refitted, or formulated and extended.
    cv_results_ : DataFrame
        For each setting that was tried: `kernel`, `C`, `rule_weights`, the held-out `utility` and
        `loss`, and `share`, which is 1 for the chosen one. `loss` leaves out rate limits, and
        constraints that need a refit.
    best_params_ : dict
        The `kernel`, `C` and `rule_weights` of the chosen setting.
    best_score_ : float
        The held-out utility of the model's decisions, with its rate limits and constraints: minus
        their mean cost, in false positives. The same folds chose the model, so it is optimistic.
    duality_gap_ : float
        That of `best_estimator_`.
    n_splits_ : int
        The number of folds.
    classes_, pos_label_, thresholds_, scheme_, knowledge_, n_features_in_, feature_names_in_
        As in `PriorSVC`.

    References
    ----------
    .. [1] S. Chen and C. Gao, "Knowledge Integrated Classifier Design Based on Utility
       Optimization".

    Examples
    --------
    >>> from priorsvm import make_scheme
    >>> X, y = [[x] for x in range(40)], [0] * 20 + [1] * 20
    >>> PriorSVCCV(make_scheme("lin", fn_cost=3)).fit(X, y).predict([[5], [35]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        scheme: str | Scheme = "original",
        *,
        loss: str = "logistic",
        Cs: Sequence[float] | None = None,
        kernels: Sequence[KernelLike] | None = None,
        rule_weights: Sequence[float] = (0, 0.1, 1),
        cv: CV = 4,
        fit_intercept: bool = True,
        standardize: bool = True,
        missing: str = "error",
        pos_label: object = None,
        tol: float = 1e-4,
        n_jobs: int | None = None,
        verbose: bool | None = None,
        ignore: Ignore = None,
    ) -> None:
        self.scheme = scheme
        self.loss = loss
        self.Cs = Cs
        self.kernels = kernels
        self.rule_weights = rule_weights
        self.cv = cv
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.missing = missing
        self.pos_label = pos_label
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.ignore = ignore

    def _fit(self, X: TableLike, y: ArrayLike | None, **per_row: Any) -> None:
        settings = self._search_settings(X)
        best = PriorSVC(settings.given_scheme, **self._shared_params)
        if y is None and prior_beliefs(settings):
            self._set_best(best.set_params(kernel=Boxes()).fit(X, None, **per_row))
        else:
            self._tune(best, settings, X, settings.read_input(X, y, **per_row), self.kernels)


class PriorSVRCV(BaseKernelRegressor, BaseTunedEstimator):
    """A regressor that tunes its kernel, C and the trust in what you know.

    Start with this estimator for a number: it needs no settings, and the unit of y changes nothing.
    It chooses one problem of `PriorSVR`, as `PriorSVCCV` does for classes, and solves it on all
    rows. By default the kernel is learned. That model holds no training row, and `monotone` holds
    everywhere in it.

    Parameters
    ----------
    scheme : str or Scheme, default="original"
        What you know, as in `PriorSVR`.
    loss : {"auto", "squared", "smooth_pinball"}, default="auto"
        The squared error gives the mean of y, or with costs an expectile. The smooth pinball loss
        [1] gives the cheapest prediction if errors cost in proportion to their size: the quantile
        at fn_cost / (fp_cost + fn_cost). "auto" is that if the scheme states costs.
    Cs : sequence of float, default=None
        The values of C to try. The default ones do not depend on the unit of y, weights or costs.
    kernels : sequence of Kernel or str, default=None
        The kernels to try, in place of the learned one.
    rule_weights : sequence of float, default=(0, 0.1, 1)
        How far to learn from bounds and invariances: factors to try on their stated weight. A bound
        holds at any of them.
    cv : int, cross-validation splitter or list of splits, default=4
        A number gives folds that are stratified by the rank of y. A row, its copies and its group
        are never on both sides of a split.
    fit_intercept : bool, default=True
        Whether to fit the intercept b.
    standardize : bool, default=True
        Scale numeric columns to mean 0 and variance 1. Mostly-zero sparse columns are not centred.
    missing : {"error", "impute"}, default="error"
        "impute" replaces a missing value by the training mean, or the most frequent category.
    tol : float, default=1e-4
        The largest `duality_gap_` accepted without a `ConvergenceWarning`.
    n_jobs : int, default=None
        Workers for joblib, a fold or a kernel each. By default they share this process's threads.
    verbose : bool, default=None
        Whether to show progress. By default it shows on a terminal, after two seconds.
    ignore : list of str or int, default=None
        Columns that costs may read, but that the model does not learn from.
    log_target : bool, default=False
        Model log y, as in `PriorSVR`.

    Attributes
    ----------
    best_estimator_ : PriorSVR
        The chosen problem, fitted on all rows. It makes this model's predictions, and a clone of it
        can be refitted, or formulated and extended.
    cv_results_ : DataFrame
        For each setting that was tried: `kernel`, `C`, `rule_weights`, any `epsilon`, the held-out
        `utility` and `loss`, and `share`, which is 1 for the chosen one.
    best_params_ : dict
        The `kernel`, `C`, `rule_weights` and any `epsilon` of the chosen setting.
    best_score_ : float
        Minus the held-out mean squared error or, under the pinball loss, mean cost in units of
        `fp_cost`. With `log_target` it is of log y. The same folds chose the model, so it is
        optimistic.
    duality_gap_, n_splits_, scheme_, knowledge_, n_features_in_, feature_names_in_
        As in `PriorSVCCV`.

    References
    ----------
    .. [1] S. Zheng, "Gradient descent algorithms for quantile regression with smooth
       approximation", International Journal of Machine Learning and Cybernetics 2, 2011.

    Examples
    --------
    >>> X, y = [[x] for x in range(40)], [3 * x for x in range(40)]
    >>> PriorSVRCV().fit(X, y).predict([[10], [30]]).round().tolist()
    [30.0, 90.0]
    """

    def __init__(
        self,
        scheme: str | Scheme = "original",
        *,
        loss: str = "auto",
        Cs: Sequence[float] | None = None,
        kernels: Sequence[KernelLike] | None = None,
        rule_weights: Sequence[float] = (0, 0.1, 1),
        cv: CV = 4,
        fit_intercept: bool = True,
        standardize: bool = True,
        missing: str = "error",
        tol: float = 1e-4,
        n_jobs: int | None = None,
        verbose: bool | None = None,
        ignore: Ignore = None,
        log_target: bool = False,
    ) -> None:
        self.scheme = scheme
        self.loss = loss
        self.Cs = Cs
        self.kernels = kernels
        self.rule_weights = rule_weights
        self.cv = cv
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.missing = missing
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.ignore = ignore
        self.log_target = log_target

    def _fit(self, X: TableLike, y: ArrayLike | None, **per_row: Any) -> None:
        loss = check_choice("loss", self.loss, ["auto", SQUARED, SMOOTH_PINBALL])
        settings = self._search_settings(X, epsilon=0.0, loss="hinge", slack_power=2)
        if loss == "auto":
            loss = SMOOTH_PINBALL if settings.scheme.cost_terms else SQUARED
        if loss == SMOOTH_PINBALL:  # each candidate has its own scale
            settings = replace(settings, loss=Softplus())
        data = with_modelled_targets(settings.read_input(X, y, **per_row), settings.log_target)
        best = PriorSVR(settings.given_scheme, **self._shared_params).set_params(loss=loss)
        self._tune(best, settings, X, data, self.kernels)
