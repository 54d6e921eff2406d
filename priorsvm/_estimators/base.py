"""What the estimators share: their fitted state, and the methods that read it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import InputTags, Tags
from sklearn.utils.validation import check_is_fitted

from priorsvm._data.checks import listing
from priorsvm._data.column_formats import ColumnFormat, attached_formats
from priorsvm._data.columns import as_pandas, is_dask
from priorsvm._data.encoder import Encoder
from priorsvm._data.ignored import ColumnRoles
from priorsvm._data.table import Table, TableLike
from priorsvm._decision.policy import Policy
from priorsvm._expressions.formula import formula_features
from priorsvm._inspection.explanation import ExplainedFormula, Explanation, explained_formulas
from priorsvm._model.diagnostics import warn_of_imputed_formula
from priorsvm._model.formulation import Formulation
from priorsvm._model.model import Model
from priorsvm._model.predictor import FitResult, KernelExpansion, MulticlassPredictor, Predictor
from priorsvm._problem.definition import Solution
from priorsvm._progress import progress
from priorsvm._solvers.dispatch import check_convergence
from priorsvm.exceptions import InputError
from priorsvm.kernels._standard import is_precomputed
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._knowledge import ScoredSample
from priorsvm.schemes._registry import make_scheme

BELIEF_FIELDS = ("name", "size", "low", "high", "verdict")

_SHARED_ATTRIBUTES = {"scheme_", "knowledge_", "objective_", "duality_gap_", "solver_", "n_iter_"}
_SHARED_ATTRIBUTES |= {"classes_", "pos_label_", "_labels", "_policy", "_is_log"}


class BasePriorEstimator(BaseEstimator):
    """An estimator whose fit is a function F of raw rows, by a predictor that is `Explainable`."""

    missing: str
    _predictor: Any
    _is_log = False  # `log_target`, as it was at the fit
    _column_formats: Mapping[str, ColumnFormat] = MappingProxyType({})  # of a training file

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor")

    def _set_predictor(self, predictor: object, columns: Encoder | ColumnRoles) -> None:
        """Replace all of an earlier fit. Nothing is touched before a fit has succeeded."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._predictor = predictor
        self.n_features_in_ = len(columns.given)
        if columns.named:
            self.feature_names_in_ = np.array(columns.given, dtype=object)

    def explain(self, X: TableLike) -> pd.DataFrame:
        """Split each row's score among the columns, as Shapley values.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The rows, in raw units.

        Returns
        -------
        DataFrame
            With the index of X. `base` is the mean score over the training columns, each drawn
            independently. Each column's contribution follows, then that of each effect and score
            that is more than a column, such as `(debt / income)`, and then `(bounds)` if the scheme
            has bounds and `(costs)` if costs or rate limits differ between rows. Each row sums to
            `decision_function`, or for a regression to `predict`. `attrs["method"]` is "exact" or
            "sampled". `attrs["beliefs"]` has a dict for each belief, with its `name`, `size`,
            `low`, `high` and `verdict` from `knowledge_`.

            With `log_target` the sum is the logarithm of `predict`. With ordered classes it is the
            F that they share, to set against `thresholds_`.

            With three or more unordered classes, `explain(X)[label]` is such a frame for each, and
            sums to that class's `decision_function`. Its `(coupling)` is what is added when the
            binary fits are combined.
        """
        X = as_pandas(X)
        explanation = self._explanation(self._read(X))
        frame = explanation.to_frame(getattr(self, "_policy", None), getattr(self, "_labels", None))
        frame.attrs["beliefs"] = self._belief_records
        if isinstance(X, pd.DataFrame):
            frame.index = X.index
        return frame

    def importances(self, X: TableLike) -> pd.Series:
        """Compute the mean absolute value of each contribution in `explain(X)`.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The rows to average over, in raw units. Unordered classes are averaged over too.

        Returns
        -------
        Series
            For each column, effect and score, under its name in `explain`, with the largest first.
        """
        explained = self.explain(X)
        sizes = explained.abs().mean().groupby(level=-1).mean().rename("importance")
        sizes = sizes[[*self._predictor.encoder.columns, *self._terms]]
        sizes.attrs = explained.attrs
        return sizes.sort_values(ascending=False, kind="stable")

    def _read(self, X: TableLike, needed: Collection[str] | None = ()) -> Table:
        """New rows. `needed` are further columns that a rule or a cost reads; None is all."""
        raise NotImplementedError

    def _raw_predict(
        self, X: TableLike, needed: Collection[str] | None = ()
    ) -> tuple[Table, np.ndarray]:
        """New rows, and F at them."""
        table = self._read(X, needed)
        return table, self._predictor(table)

    def _explanation(self, table: Table) -> Explanation:
        return Explanation.of(self._predictor, self._terms, table)

    @property
    def _terms(self) -> dict[str, ExplainedFormula]:
        """The formulas to which `explain` gives a column of their own."""
        return explained_formulas(self._predictor.encoder, self._fitted_scheme, self._is_log)

    @property
    def _fitted_scheme(self) -> Scheme | None:
        return getattr(self, "scheme_", None)

    @property
    def _belief_records(self) -> list[dict[str, Any]]:
        """Copies of the beliefs' entries in `knowledge_`, in the stated order."""
        records = [record for record in getattr(self, "knowledge_", []) if "verdict" in record]
        return [{key: record[key] for key in BELIEF_FIELDS} for record in records]


class BaseKernelEstimator(BasePriorEstimator):
    """An estimator whose F is a kernel expansion."""

    tol: float  # of those that report a duality gap
    _predictor: Predictor
    _file_columns: int | None = None  # of a training file that had no header

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = True
        tags.input_tags.allow_nan = self.missing == "impute"
        if is_precomputed(getattr(self, "kernel", "")):
            tags.input_tags = InputTags(pairwise=True, string=True)
        return tags

    @property
    def expansion_(self) -> KernelExpansion | list[KernelExpansion]:
        """The kernel terms that make up the score; with many classes, those of each binary fit."""
        check_is_fitted(self)

        def view(F: Predictor) -> KernelExpansion:
            return KernelExpansion(F.encoder, F.expansions, self._sign, self._sign * F.intercept)

        if isinstance(self._predictor, MulticlassPredictor):
            return list(map(view, self._predictor.members.values()))
        return view(self._predictor)

    @property
    def coef_(self) -> np.ndarray:
        """For a linear kernel, the change in score per raw unit of each of `expansion_.columns`.

        The indicators of outliers have no entry. Each effect and score has one, after the columns.
        """
        check_is_fitted(self)
        encoder = self._predictor.encoder
        weights = self._sign * np.atleast_2d(self._predictor.raw_weights())
        indicators = encoder.computed_features_by_position.items()
        of_outliers = [at for at, each in indicators if each in encoder.outliers.indicated]
        return np.delete(weights, of_outliers, axis=1)

    @property
    def intercept_(self) -> np.ndarray:
        """With a linear kernel, the constant that goes with `coef_`; with any other, b.

        So `X @ coef_.T + intercept_` is `decision_function`, or for a regression `predict`, unless
        effects, scores, bounds, or costs that differ between rows or favour both errors, change it.
        """
        check_is_fitted(self)
        predictor = self._predictor
        if not hasattr(self, "coef_"):
            return self._sign * predictor.intercepts
        at_zero = predictor.intercepts - predictor.raw_weights() @ predictor.encoder.centre
        policy: Policy | None = getattr(self, "_policy", None)
        row = predictor.encoder.typical_row()
        if policy is not None and policy.for_classes.has_constant_shift(row):
            at_zero += policy.for_classes.shifts(row)
        return self._sign * at_zero

    @property
    def _sign(self) -> int:
        """What F is multiplied by, to point as scikit-learn's scores do."""
        return 1

    def _set_function(self, predictor: Predictor, solutions: Sequence[Solution]) -> None:
        """Of several solutions, the worst gap counts."""
        worst = max(solutions, key=lambda each: each.gap, default=None)
        if worst:
            check_convergence(worst.gap, worst.solver, self.tol, getattr(self, "max_iter", None))
        self._set_predictor(predictor, predictor.encoder)
        if worst:
            self.objective_ = float(sum(each.objective for each in solutions))
            self.duality_gap_ = float(worst.gap)
            self.solver_ = worst.solver
            self.n_iter_ = max(1, *(int(each.iterations) for each in solutions))

    def _set_support(self, dual_coef: np.ndarray) -> None:
        """From each solution's signed dual variables, at every row of X."""
        self.support_ = np.flatnonzero(dual_coef.any(axis=0))
        self.dual_coef_ = dual_coef[:, self.support_]

    def _set_result(self, result: FitResult) -> None:
        self._set_function(result.predictor, result.solutions)
        self.scheme_ = result.scheme
        if result.records is not None:
            self.knowledge_ = result.records

    def _share_fit(self, other: BaseKernelEstimator) -> None:
        """Take on the other's fitted function and records, in place of any earlier fit."""
        self._set_predictor(other._predictor, other._predictor.encoder)
        self._column_formats = other._column_formats
        for name in vars(other).keys() & _SHARED_ATTRIBUTES:
            setattr(self, name, getattr(other, name))

    def _read(self, X: TableLike, needed: Collection[str] | None = ()) -> Table:
        check_is_fitted(self)
        encoder = self._predictor.encoder.with_ignored(needed)
        table = encoder.read_new(encoder.apply_formats(X, self._column_formats))
        encoder.warn_if_out_of_range(table.features)
        for feature in formula_features(encoder).values():
            feature.check(table)
            warn_of_imputed_formula(feature.formula, table.features)
        return table


class BaseSupervisedEstimator(BasePriorEstimator):
    """A classifier or a regressor."""

    __metadata_request__fit: ClassVar = dict.fromkeys(
        ["sample_weight", "confidence", "groups", "counts"], True
    )
    __metadata_request__score: ClassVar = {"sample_weight": True}

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `scheme__fn_cost` and the like also work on a scheme given by name.

        Parameters
        ----------
        **params : dict
            The estimator's parameters.

        Returns
        -------
        self : estimator
            This estimator.
        """
        scheme = params.get("scheme", self.scheme)
        nested = [name for name in params if name.startswith("scheme__")]
        if isinstance(scheme, str) and nested:
            own = {name.removeprefix("scheme__"): params.pop(name) for name in nested}
            params["scheme"] = make_scheme(scheme, **own)
        return super().set_params(**params)

    def fit(
        self,
        X: TableLike,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None = None,
        *,
        confidence: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        counts: ArrayLike | None = None,
    ) -> Self:
        """Fit the model afresh. `PriorSVCCV` and `PriorSVRCV` tune it first.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The training rows, in raw units. Columns may be categorical. For `PriorSVC` with
            `landmarks`, also a Dask array or data frame.
        y : array-like of shape (n_samples,)
            The class labels, or for a regression the numbers to predict. `PriorSVC` fits three or
            more classes one-vs-one, as `SVC` does. In it and in `PriorSVCCV`, those of an ordered
            categorical share one F, with a threshold each, and with beliefs and a prevalence y may
            be None. The model is then the prior alone, with no `cv_results_`, `best_params_` or
            `best_score_`.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters, as do survey or class weights. In one fit a weight of 2 is
            the same as a repeat, and in tuning only the ratios count. It is never more evidence
            than a weight of 1.
        confidence : array-like of shape (n_samples,), default=None
            The certainty of each y, in (0, 1], for schemes that use it.
        groups : array-like of shape (n_samples,), default=None
            Rows with the same value are not independent, and are held out together.
        counts : array-like of shape (n_samples,), default=None
            How many separate cases each row stands for, as in a frequency table.

        Returns
        -------
        self : estimator
            The fitted estimator.
        """
        per_row = {"confidence": confidence, "groups": groups, "counts": counts}
        with progress(getattr(self, "verbose", None), "Fitting"):
            self._fit(X, y, sample_weight=sample_weight, **per_row)
        self._column_formats = attached_formats(X)
        return self

    def _fit(self, X: TableLike, y: ArrayLike | None, **per_row: Any) -> None:
        raise NotImplementedError


class BaseSVM(BaseKernelEstimator):
    """An estimator that solves one convex problem. A fit with additions is never redone without."""

    C: Any
    additions_: list[str]

    def __sklearn_clone__(self) -> Self:
        self._require_no_additions()
        return super().__sklearn_clone__()

    def formulate(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        confidence: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        counts: ArrayLike | None = None,
    ) -> Model:
        """Build the problem that `fit` would solve. This estimator stays as it is.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The training rows, in raw units.
        y : array-like of shape (n_samples,)
            Labels of two classes or of ordered ones, or for a regression numbers.
        sample_weight, confidence, groups, counts : array-like of shape (n_samples,), default=None
            As in `fit`.

        Returns
        -------
        Model
            The problem, to read, extend and solve.
        """
        if is_dask(X):
            raise InputError("formulate needs the rows in memory. Call X.compute().")
        per_row = {"confidence": confidence, "groups": groups, "counts": counts}
        formulation = self._formulate(X, y, sample_weight=sample_weight, **per_row)
        return Model._of(formulation, partial(clone(self)._fitted_copy, attached_formats(X)))

    def _formulate(self, X: TableLike, y: ArrayLike, **per_row: Any) -> Formulation:
        raise NotImplementedError

    def _set_solution(
        self, formulation: Formulation, solution: Solution, held_out: ScoredSample | None = None
    ) -> None:
        """A search, which has chosen C, gives its held-out rows."""
        self._set_result(formulation.result(solution, held_out))

    def _fitted_copy(
        self,
        formats: dict[str, ColumnFormat],
        formulation: Formulation,
        solution: Solution,
        C: float,
    ) -> Self:
        fitted = clone(self).set_params(C=self.C if C == formulation.settings.C else C)
        training = formulation.training.with_settings(C=C)
        fitted._set_solution(replace(formulation, training=training), solution)
        fitted._column_formats = formats
        return fitted

    def _require_no_additions(self) -> None:
        if additions := getattr(self, "additions_", None):
            raise InputError(
                f"This model was solved with {listing(additions)}, which cloning or refitting "
                "would drop. To cross-validate, compare or tune with that knowledge, state it in "
                "the method `extend` of a Scheme subclass. To fit without it, make a new "
                f"{type(self).__name__}."
            )
