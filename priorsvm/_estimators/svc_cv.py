"""The classifier that tunes itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from priorsvm._data.column_formats import attached_formats
from priorsvm._data.columns import is_dask
from priorsvm._data.ignored import Ignore
from priorsvm._estimators.classifier import BaseKernelClassifier
from priorsvm._model.data_checks import warn_if_contradicted
from priorsvm._model.plan import Plan
from priorsvm._model.settings import Settings, read_loss
from priorsvm._model.training import read_training
from priorsvm._tuning.candidates import (
    C_for_given_weights,
    Candidates,
    learns_kernels,
    sees_regions,
)
from priorsvm._tuning.folds import make_folds
from priorsvm._tuning.many_classes import tune_panel
from priorsvm._tuning.search import tune
from priorsvm.exceptions import InputError
from priorsvm.kernels._standard import KernelLike
from priorsvm.schemes._base import Scheme


class PriorSVCCV(BaseKernelClassifier):
    """A classifier that tunes its kernel, C and the weight of rules by the scheme's own costs.

    Start with this estimator: it needs no settings. Under the logistic loss, the default, it learns
    several kernels inside each fold, and fits each on all rows. It then averages their log-odds,
    favouring those with a low held-out loss. Under the hinge loss it refits the setting with the
    lowest held-out cost.

    With the default kernels, `monotone` holds everywhere. Constraints and penalties from a scheme
    of your own are left out of the search, and the best setting is refitted with them. Parameters
    not listed are those of `PriorSVC`.

    Parameters
    ----------
    loss : {"logistic", "hinge"}
    Cs : sequence of float, optional
        The values of C to try. The default ones do not depend on the unit of the weights or costs.
    kernels : sequence of Kernel or str, optional
        The kernels to try, in place of the default ones.
    rule_weights : sequence of float
        How far to trust rules, bounds and invariances: factors to try on their stated weight, where
        0 learns nothing from them. Two to four rules are also tried one by one.
    cv : int, splitter or list of splits
        A number gives stratified folds. A row, its copies and its group are never on both sides of
        a split: copies that a splitter parts are moved to one side.
    n_jobs : int, optional
        Workers for joblib, a fold or a kernel each. By default they share this process's threads.

    Attributes
    ----------
    cv_results_ : DataFrame
        For each setting that was tried: `kernel`, `C`, `rule_weights`, the held-out `utility` and
        `loss`, and its `share` in the average. `loss` leaves out caps, and constraints that need a
        refit.
    best_params_ : dict
        The `kernel`, `C` and `rule_weights` of the setting with the largest share.
    best_score_ : float
        The held-out utility of the model's decisions, with its caps and constraints: minus their
        mean cost, in false alarms. The same folds chose the model, so it is optimistic.
    duality_gap_ : float
        The largest among the fits that make up the model, each in its own feature space.
    n_splits_ : int
    knowledge_ : list of dict

    Examples
    --------
    >>> from priorsvm import make_scheme
    >>> X, y = [[x] for x in range(40)], [0] * 20 + [1] * 20
    >>> PriorSVCCV(make_scheme("lin", fn_cost=3)).fit(X, y).predict([[5], [35]]).tolist()
    [0, 1]
    """

    __metadata_request__fit: ClassVar = {"groups": True, "counts": True}

    def __init__(
        self,
        scheme: str | Scheme = "original",
        *,
        loss: str = "logistic",
        Cs: Sequence[float] | None = None,
        kernels: Sequence[KernelLike] | None = None,
        rule_weights: Sequence[float] = (0, 0.1, 1),
        cv: Any = 4,
        fit_intercept: bool = True,
        standardize: bool = True,
        missing: str = "error",
        pos_label: object = None,
        tol: float = 1e-4,
        n_jobs: int | None = None,
        verbose: bool = False,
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

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        confidence: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        counts: ArrayLike | None = None,
    ) -> PriorSVCCV:
        """Tune and fit. The arguments are those of `PriorSVC.fit`."""
        if is_dask(X):
            raise InputError(
                "PriorSVCCV needs the rows in memory. Call X.compute(), "
                "or use PriorSVC(landmarks=...)."
            )
        settings = self._settings()
        training = read_training(
            settings,
            X,
            y,
            sample_weight,
            confidence,
            groups,
            counts,
            learns=lambda table: learns_kernels(settings, table, self.kernels),
            many=True,
            tunes=True,
        )
        folds = make_folds(self.cv, X, training)
        if training.labels.is_multiclass:
            tuned = tune_panel(settings, training, self._candidates, folds, self.n_jobs)
        else:
            plan = Plan.of(settings, training)
            candidates = self._candidates(plan)
            warn_if_contradicted(settings.scheme, training)
            tuned = tune(plan, candidates, folds, self.n_jobs)

        self._adopt_fit(tuned.fit)
        as_given = partial(C_for_given_weights, training=training)
        self.cv_results_ = tuned.results.assign(C=tuned.results.C.map(as_given))
        self.best_params_ = tuned.best._asdict() | {"C": as_given(tuned.best.C)}
        self.best_score_ = tuned.utility
        self.n_splits_ = len(folds)
        self._column_formats = attached_formats(X)
        return self

    def _candidates(self, plan: Plan) -> Candidates:
        return Candidates.of(plan, self.kernels, self.rule_weights, self.Cs)

    def _settings(self) -> Settings:
        settings = Settings.of(
            scheme=self.scheme,
            loss=read_loss(self.loss),
            fit_intercept=self.fit_intercept,
            standardize=self.standardize,
            missing=self.missing,
            ignore=self.ignore,
            pos_label=self.pos_label,
            tol=self.tol,
            verbose=bool(self.verbose),
        )
        return replace(settings, sees_regions=sees_regions(settings, self.kernels))
