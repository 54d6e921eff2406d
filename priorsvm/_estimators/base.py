"""What the estimators share: their fitted state, and the methods that read it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import InputTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from priorsvm._data.checks import listing
from priorsvm._data.column_formats import ColumnFormat
from priorsvm._data.columns import as_pandas, is_dask
from priorsvm._data.encoder import Encoder
from priorsvm._data.ignored import ColumnRoles
from priorsvm._data.labels import Labels
from priorsvm._data.table import Table, TableLike, has_imputed_values
from priorsvm._decision.policy import Policy
from priorsvm._expressions.formula import formula_features
from priorsvm._inspection.explanation import explain_scores
from priorsvm._inspection.terms import Term, terms_of
from priorsvm._model.diagnostics import (
    warn_of_imputed_formula,
    warn_of_imputed_values,
    warn_of_new_costs,
)
from priorsvm._model.expansion import KernelExpansion
from priorsvm._model.formulation import Formulation
from priorsvm._model.model import Model
from priorsvm._model.predictor import FitResult, MulticlassPredictor, Predictor, SolverStats
from priorsvm._problem.definition import Solution
from priorsvm._solvers.dispatch import check_convergence
from priorsvm.exceptions import InputError
from priorsvm.kernels._standard import is_precomputed
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_compiled, make_scheme

BELIEF_FIELDS = ("name", "size", "low", "high", "verdict")


class BasePriorEstimator(BaseEstimator):
    """An estimator whose fit is a function F of raw rows."""

    missing: str
    _predictor: Any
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
        indicators = enumerate(encoder.indicators, start=-len(encoder.indicators))
        of_outliers = [at for at, each in indicators if each in encoder.outliers.indicated]
        return np.delete(weights, of_outliers, axis=1)

    @property
    def intercept_(self) -> np.ndarray:
        """With a linear kernel, the constant that goes with `coef_`; with any other, b.

        So `X @ coef_.T + intercept_` is `decision_function`, or for a regression `predict`, unless
        effects, scores, bounds, or costs that differ between rows, change it.
        """
        check_is_fitted(self)
        predictor = self._predictor
        if not hasattr(self, "coef_"):
            return self._sign * predictor.intercepts
        at_zero = predictor.intercepts - predictor.raw_weights() @ predictor.encoder.centre
        policy: Policy | None = getattr(self, "_policy", None)
        if policy is not None and not isinstance(predictor, MulticlassPredictor):
            at_zero += policy.common_shift(predictor.encoder.typical_row())
        return self._sign * at_zero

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
        """
        X = as_pandas(X)
        table = self._read(X)
        policy = getattr(self, "_policy", None)
        frame = explain_scores(self._predictor, policy, self._terms, table, self._sign)
        frame.attrs["beliefs"] = self._belief_records
        if isinstance(X, pd.DataFrame):
            frame.index = X.index
        return frame

    def importances(self, X: TableLike) -> pd.Series:
        """Compute the mean absolute value of each contribution in `explain(X)`.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The rows to average over, in raw units.

        Returns
        -------
        Series
            For each column, effect and score, under its name in `explain`, with the largest first.
        """
        explained = self.explain(X)[[*self._predictor.encoder.columns, *self._terms]]
        sizes = explained.abs().mean().rename("importance")
        sizes.attrs = explained.attrs
        return sizes.sort_values(ascending=False, kind="stable")

    @property
    def _terms(self) -> dict[str, Term]:
        """The formulas to which `explain` gives a column of their own."""
        return terms_of(self._predictor.encoder, getattr(self, "scheme_", None))

    @property
    def _belief_records(self) -> list[dict[str, Any]]:
        """Copies of the beliefs' entries in `knowledge_`, in the stated order."""
        records = [record for record in getattr(self, "knowledge_", []) if "verdict" in record]
        return [{key: record[key] for key in BELIEF_FIELDS} for record in records]

    @property
    def _sign(self) -> int:
        """What F is multiplied by, to point as scikit-learn's scores do."""
        return 1

    def _set_function(self, predictor: Predictor, stats: SolverStats | None) -> None:
        if stats is not None:
            check_convergence(stats.gap, stats.solver, self.tol, getattr(self, "max_iter", None))
        self._set_predictor(predictor, predictor.encoder)
        if stats is not None:
            self.objective_ = stats.objective
            self.duality_gap_ = stats.gap
            self.solver_ = stats.solver
            self.n_iter_ = max(int(stats.iterations), 1)

    def _set_result(self, result: FitResult) -> None:
        self._set_function(result.predictor, result.stats)
        self.scheme_ = result.scheme
        if result.records is not None:
            self.knowledge_ = result.records

    def _read(self, X: TableLike, needed: Collection[str] | None = ()) -> Table:
        """New rows. `needed` are further columns that a rule or a cost reads; None is all."""
        check_is_fitted(self)
        encoder = self._predictor.encoder.with_ignored(needed)
        table = encoder.read_new(encoder.apply_formats(X, self._column_formats))
        encoder.warn_if_out_of_range(table.features)
        for feature in formula_features(encoder).values():
            feature.check(table)
            warn_of_imputed_formula(feature.formula, table.features)
        return table

    def _raw_predict(
        self, X: TableLike, needed: Collection[str] | None = ()
    ) -> tuple[Table, np.ndarray]:
        """New rows, and F at them."""
        table = self._read(X, needed)
        return table, self._predictor(table)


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
    ) -> Model:
        """Build the problem that `fit` would solve. This estimator stays as it is.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The training rows, in raw units.
        y : array-like of shape (n_samples,)
            Labels of two classes, or for a regression numbers.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters.
        confidence : array-like of shape (n_samples,), default=None
            The certainty of each y, in (0, 1], for schemes that use it.

        Returns
        -------
        Model
            The problem, to read, extend and solve.
        """
        formulation = self._formulate(X, y, sample_weight, confidence=confidence)
        return Model._of(formulation, clone(self)._fitted_copy)

    def _formulate(
        self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None, **metadata: Any
    ) -> Formulation:
        raise NotImplementedError

    def _set_solution(self, formulation: Formulation, solution: Solution, C: float) -> None:
        raise NotImplementedError

    def _fitted_copy(self, formulation: Formulation, solution: Solution, C: float) -> Self:
        fitted = clone(self).set_params(C=self.C if C == formulation.settings.C else C)
        fitted._set_solution(formulation, solution, C)
        return fitted

    def _require_no_additions(self) -> None:
        if additions := getattr(self, "additions_", None):
            raise InputError(
                f"This model was solved with {listing(additions)}, which cloning or refitting "
                "would drop. To cross-validate, compare or tune with that knowledge, state it in "
                "the method `knowledge` of a Scheme subclass. To fit without it, make a new "
                f"{type(self).__name__}."
            )


def _has_proba(model: BasePolicyClassifier) -> bool:
    is_logistic = getattr(model, "loss", "logistic") == "logistic"
    if not (model._policy.has_proba if model.__sklearn_is_fitted__() else is_logistic):
        raise AttributeError('The hinge loss gives no probabilities. Fit with loss="logistic".')
    return True


class BasePolicyClassifier(ClassifierMixin, BasePriorEstimator):
    """A classifier whose F is larger for the positive class, and which decides by a policy."""

    __metadata_request__score: ClassVar = {"sample_weight": True}

    scheme: str | Scheme
    pos_label: object
    _labels: Labels
    _policy: Policy

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._supports_multiclass()
        return tags

    def _supports_multiclass(self) -> bool:
        try:
            return self.pos_label is None and not as_compiled(self.scheme).binary_terms
        except InputError:  # tags are read before any parameter is checked
            return False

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

    def decision_function(self, X: TableLike, *, costs: Scheme | None = None) -> np.ndarray:
        """Compute a score that is above 0 where `predict` gives `classes_[1]`.

        Under the logistic loss it is the log-odds plus the log of the row's cost ratio, which is
        the cost of a false negative over that of a false positive. A rate limit on an error adds to
        its cost.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The rows, in raw units. A Dask collection gives a lazy result.
        costs : Scheme, default=None
            Score under this scheme's costs, with no refit; see `predict`.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With more than two classes, there is a column for each.
        """
        if is_dask(X):
            return self._map_partitions("decision_function", X, costs=costs)
        policy, table, F = self._policy_inputs(X, costs)
        return policy.scores(table, F) * self._labels.orientation

    def predict(self, X: TableLike, *, costs: Scheme | None = None) -> np.ndarray:
        """Predict the class to act on. A tie goes to the positive class.

        Under the logistic loss, with p the probability of the positive class, a row is positive
        where p·(cost of a false negative) is at least (1 − p)·(cost of a false positive). So the
        answer need not be the likelier class.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The rows, in raw units. A Dask collection gives a lazy result.
        costs : Scheme, default=None
            Decide under this scheme's costs, with no refit. Other costs than the fitted ones need
            the logistic loss. The model keeps its guarantees, rate limits and rules, whether or not
            they are stated again; knowledge that the fit did not have is refused.

        Returns
        -------
        ndarray of shape (n_samples,)
            One of `classes_` for each row.
        """
        if is_dask(X):
            return self._map_partitions("predict", X, costs=costs)
        policy, table, F = self._policy_inputs(X, costs)
        return self._labels.outcomes[policy.predictions(table, F)]

    def decide(
        self, X: TableLike, capacity: float | None = None, *, costs: Scheme | None = None
    ) -> pd.DataFrame:
        """Choose the action of least expected cost. This needs the logistic loss.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The rows, in raw units.
        capacity : int or float, default=None
            Act on at most this many rows, or with a float this share of them: those with the
            largest expected saving. The others get the default action: the cheapest on a negative,
            unless the table of actions names another. Rows that a guarantee, a rate limit or a
            whole-region rule needs come first, and too small a capacity for them is refused.
        costs : Scheme, default=None
            Decide under this scheme's costs, with no refit; see `predict`.

        Returns
        -------
        DataFrame
            `action` and its `expected_cost`, with the index of X. Unless the scheme has a table of
            actions, an action is a class, as from `predict`.
        """
        if is_dask(X):
            raise InputError("decide needs the rows in memory. Call X.compute(), or use predict.")
        X = as_pandas(X)
        policy, table, F = self._policy_inputs(X, costs)
        if capacity is not None:
            self._require_positive()
        actions, expected = policy.decide(table, F, capacity)
        names = pd.Series(policy.action_names).to_numpy()[actions]
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame({"action": names, "expected_cost": expected}, index)

    @available_if(_has_proba)
    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Compute the probability of each class. The costs do not enter.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The rows, in raw units. A Dask collection gives a lazy result.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        if is_dask(X):
            return self._map_partitions("predict_proba", X)
        table, F = self._raw_predict(X)
        proba = self._policy.proba(F)
        proba[:, -1] = self._predictor.clamp.pinned(table, proba[:, -1])
        return np.ascontiguousarray(proba[:, :: self._labels.orientation])

    def _raw_predict(
        self, X: TableLike, needed: Collection[str] | None = ()
    ) -> tuple[Table, np.ndarray]:
        """New rows, and F at them. `needed` are further columns to take; None is all."""
        raise NotImplementedError

    def _set_policy(self, policy: Policy, labels: Labels) -> None:
        self._policy, self._labels = policy, labels
        self.classes_, self.pos_label_ = labels.classes, labels.positive_label

    def _require_positive(self) -> None:
        """Refuse to treat the classes differently, after a fit that was not told the positive."""
        is_told = self.pos_label == self._labels.positive_label
        if not (is_told or self._policy.scheme.needs_pos_label):
            self._labels.require_positive(None)

    def _policy_inputs(
        self, X: TableLike, costs: Scheme | None
    ) -> tuple[Policy, Table, np.ndarray]:
        """The policy under these costs, and the rows and F that it is to be given."""
        new = None if costs is None else as_compiled(costs)
        table, F = self._raw_predict(X, () if new is None else new.columns)
        policy = self._policy
        if new is not None:
            if new.needs_pos_label:
                self._require_positive()
            policy = policy.with_costs(new, table)
            warn_of_new_costs(self._policy, new, policy, table)
        reads_rows = policy.has_proba or policy.thresholds or policy.scheme.formulas
        if reads_rows and has_imputed_values(table):
            warn_of_imputed_values(policy.scheme, table)
        return policy, table, F

    def _map_partitions(self, method: str, X: Any, **arguments: Scheme | None) -> Any:
        from priorsvm._estimators.distributed.collections import map_method

        check_is_fitted(self)
        return map_method(self, method, X, arguments)


class BaseKernelClassifier(BasePolicyClassifier, BaseKernelEstimator):
    """A classifier that decides by a policy on a kernel expansion."""

    __metadata_request__fit: ClassVar = {"sample_weight": True, "confidence": True}

    _predictor: Predictor
    _raw_predict = BaseKernelEstimator._raw_predict

    @property
    def _sign(self) -> int:
        return self._labels.orientation

    def _share_fit(self, other: BaseKernelClassifier) -> None:
        """Take on the other's fitted function, policy and records, in place of any earlier fit."""
        self._set_predictor(other._predictor, other._predictor.encoder)
        self._set_policy(other._policy, other._labels)
        self._column_formats = other._column_formats
        shared = ("scheme_", "knowledge_", "objective_", "duality_gap_", "solver_", "n_iter_")
        for name in vars(other).keys() & shared:
            setattr(self, name, getattr(other, name))

    def _set_result(self, result: FitResult) -> None:
        super()._set_result(result)
        self._set_policy(result.policy, result.labels)
