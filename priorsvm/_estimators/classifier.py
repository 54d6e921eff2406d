"""What the classifiers share: the methods that ask a policy."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from priorsvm._data.columns import as_pandas, is_dask
from priorsvm._data.labels import Labels
from priorsvm._data.table import Table, TableLike, has_imputed_values
from priorsvm._decision.policy import OrdinalPolicy, Policy
from priorsvm._decision.reasons import decision_reasons, overruling_reasons, supporting_direction
from priorsvm._estimators.base import BaseKernelEstimator, BaseSupervisedEstimator
from priorsvm._inspection.reasons import n_reason_codes, reason_codes
from priorsvm._model.diagnostics import warn_of_imputed_values, warn_of_new_costs
from priorsvm._model.predictor import FitResult, Predictor
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_canonical


def _has_proba(model: BasePolicyClassifier) -> bool:
    is_logistic = getattr(model, "loss", "logistic") == "logistic"
    if not (model._policy.has_proba if model.__sklearn_is_fitted__() else is_logistic):
        raise AttributeError('The hinge loss gives no probabilities. Fit with loss="logistic".')
    return True


class BasePolicyClassifier(ClassifierMixin, BaseSupervisedEstimator):
    """A classifier whose F is larger for the positive class, and which decides by a policy."""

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
            return self.pos_label is None and not as_canonical(self.scheme).binary_terms
        except InputError:  # tags are read before any parameter is checked
            return False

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
        scores, labels = policy.for_classes.scores(table, F), self._labels
        return labels.by_class(scores) if labels.is_multiclass else labels.orientation * scores

    def predict(self, X: TableLike, *, costs: Scheme | None = None) -> np.ndarray:
        """Predict the class to act on. A tie goes to the positive class.

        Under the logistic loss, with p the probability of the positive class, a row is positive
        where p·(cost of a false negative) is at least (1 − p)·(cost of a false positive). So the
        answer need not be the likelier class. A table of actions that are not named after the
        classes is for `decide`, and its costs play no part here.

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
        return self._labels.outcomes[policy.for_classes.predictions(table, F)]

    def decide(
        self,
        X: TableLike,
        capacity: float | None = None,
        *,
        costs: Scheme | None = None,
        reasons: int | Literal["auto"] = "auto",
    ) -> pd.DataFrame:
        """Choose the action of least expected cost, and say why. This needs the logistic loss.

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
        reasons : int or "auto", default="auto"
            How many reason codes to give. "auto" is 3 if `explain(X)` takes about a second or less,
            as it does for some thousand rows, and else 0.

        Returns
        -------
        DataFrame
            With the index of X. `risk` is the probability of the positive class; with more than two
            there is a `risk_<label>` for each. The `action` and its `expected_cost` follow. Unless
            the scheme has a table of actions, an action is a class, as from `predict`. `reason`
            says what determined it: the costs, a bound, a rule, a rate constraint or the capacity.
            `reason_1`, `reason_2`, … are the columns, effects and scores that support it most.
        """
        if is_dask(X):
            raise InputError("decide needs the rows in memory. Call X.compute(), or use predict.")
        check_is_fitted(self)
        self._policy.require_proba()
        return self._decide(X, capacity, costs, reasons)

    def _decide(
        self, X: TableLike, capacity: float | None, costs: Scheme | None, reasons: int | str
    ) -> pd.DataFrame:
        """As `decide`. A model without probabilities gives only actions and reason codes."""
        X = as_pandas(X)
        policy, table, F = self._policy_inputs(X, costs)
        count = self._n_reasons(reasons, len(table))
        if capacity is not None:
            self._require_positive()
        actions = policy.decide(table, F, capacity)
        columns = {"action": pd.Series(policy.action_names).to_numpy()[actions]}
        if policy.has_proba:
            reason = decision_reasons(policy, self._predictor.clipper, table, F, actions)
            expected = policy.expected_costs(table, F)[np.arange(len(table)), actions]
            columns = self._proba_columns(table, F) | columns
            columns |= {"expected_cost": expected, "reason": reason}
        else:
            reason = overruling_reasons(policy, table, F, actions)
        if count:
            explanation = self._explanation(table)
            towards = supporting_direction(policy, table, F, explanation.base, actions)
            # Columns are no reason for an action that goes against them, unless `reason` says so.
            towards[actions != policy.actions(table, F) if policy.has_proba else reason != ""] = 0
            is_ordinal = isinstance(policy, OrdinalPolicy)
            has_middle = is_ordinal or (F.ndim == 1 and len(policy.action_names) > 2)
            quantity = "odds of a higher class" if is_ordinal else "risk"
            columns |= reason_codes(explanation, count, towards, reason, quantity, has_middle)
        return pd.DataFrame(columns, X.index if isinstance(X, pd.DataFrame) else None)

    def _n_reasons(self, reasons: int | str, n_samples: int) -> int:
        if reasons == "auto" and not self._policy.has_proba:
            return 0
        return n_reason_codes(reasons, self._predictor, n_samples)

    def _proba_columns(self, table: Table, F: np.ndarray) -> dict[str, np.ndarray]:
        probas = self._proba(table, F)
        for implied in self._predictor.clipper.implied_regions:  # as stated, and not just within it
            probas[implied.bound.limit == F, -1] = implied.bound.value
        by_outcome = zip(self._labels.outcomes, probas.T, strict=True)
        risks = {f"risk_{label}": proba for label, proba in by_outcome}
        return risks if self._labels.is_multiclass else {"risk": risks.popitem()[1]}

    def _proba(self, table: Table, F: np.ndarray) -> np.ndarray:
        """The probability of each outcome."""
        proba = self._policy.proba(F)
        proba[:, -1] = self._predictor.clipper.with_equal_bounds(table, proba[:, -1])
        return proba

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
        proba = self._proba(*self._raw_predict(X))  # which checks that it is fitted
        return self._labels.by_class(proba)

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
        new = None if costs is None else as_canonical(costs)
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
        from priorsvm._estimators.distributed import map_method

        check_is_fitted(self)
        return map_method(self, method, X, arguments)


class BaseKernelClassifier(BasePolicyClassifier, BaseKernelEstimator):
    """A classifier that decides by a policy on a kernel expansion."""

    _predictor: Predictor

    @property
    def _sign(self) -> int:
        return self._labels.orientation

    @property
    def thresholds_(self) -> pd.Series:
        """For each ordered class but the highest, the F above which a higher one is likelier."""
        check_is_fitted(self)
        if not isinstance(self._policy, OrdinalPolicy):
            raise AttributeError("thresholds_ exists only for three or more ordered classes.")
        return pd.Series(self._policy.class_thresholds, self._labels.outcomes[:-1], copy=True)

    def _set_result(self, result: FitResult) -> None:
        super()._set_result(result)
        self._set_policy(result.policy, result.labels)
