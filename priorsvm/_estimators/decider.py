"""What every classifier offers once it has a function F and a policy: scores, risks, decisions."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from priorsvm._data.checks import listing
from priorsvm._data.columns import as_pandas, is_dask
from priorsvm._data.labels import Labels
from priorsvm._data.table import Table, has_imputed_values
from priorsvm._decision.policy import Policy
from priorsvm._model import doubts
from priorsvm._model.cost_checks import warn_of_new_costs
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._clamp import Clamp
from priorsvm.schemes._registry import as_compiled, make_scheme


def _gives_risks(model: BasePolicyClassifier) -> bool:
    is_hinge = getattr(model, "loss", "logistic") != "logistic"
    if not (model._policy.has_proba if model.__sklearn_is_fitted__() else not is_hinge):
        raise AttributeError('The hinge loss gives no probabilities. Fit with loss="logistic".')
    return True


class BasePolicyClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that decides by a policy."""

    __metadata_request__score: ClassVar = {"sample_weight": True}

    scheme: str | Scheme
    pos_label: object
    _labels: Labels
    _policy: Policy

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_policy")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._takes_many_classes()
        return tags

    def _takes_many_classes(self) -> bool:
        try:
            return self.pos_label is None and not as_compiled(self.scheme).binary_terms
        except InputError:  # tags are read before any parameter is checked
            return False

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `scheme__fn_cost` and the like also work on a scheme given by name."""
        scheme = params.get("scheme", self.scheme)
        nested = [name for name in params if name.startswith("scheme__")]
        if isinstance(scheme, str) and nested:
            own = {name.removeprefix("scheme__"): params.pop(name) for name in nested}
            params["scheme"] = make_scheme(scheme, **own)
        return super().set_params(**params)

    def decision_function(self, X: Any, *, costs: Scheme | None = None) -> np.ndarray:
        """A score that is above 0 where `predict` gives `classes_[1]`.

        Under the logistic loss it is the log-odds plus the log of the row's cost ratio, which is
        the cost of a miss over that of a false alarm. A cap on a mistake adds to its cost. With
        more than two classes it has a column for each. `costs` is as in `predict`.
        """
        if is_dask(X):
            return self._lazily("decision_function", X, costs=costs)
        policy, table, F = self._policy_inputs(X, costs)
        return policy.scores(table, F) * self._labels.orientation

    def predict(self, X: Any, *, costs: Scheme | None = None) -> np.ndarray:
        """The class to act on. A tie goes to the positive class.

        Under the logistic loss a row is positive where risk·(cost of a miss) is at least
        (1 − risk)·(cost of a false alarm). The risk is the probability of the positive class. So
        the answer need not be the likelier class.

        Parameters
        ----------
        X : array, data frame or sparse matrix
        costs : Scheme, optional
            Decide under this scheme's costs, with no refit. Other costs than the fitted ones need
            the logistic loss. The model keeps its guarantees, caps and rules, whether or not they
            are stated again; knowledge that the fit did not have is refused.
        """
        if is_dask(X):
            return self._lazily("predict", X, costs=costs)
        policy, table, F = self._policy_inputs(X, costs)
        return self._labels.outcomes[policy.predictions(table, F)]

    def decide(
        self, X: Any, capacity: float | None = None, *, costs: Scheme | None = None
    ) -> pd.DataFrame:
        """The action of least expected cost for each row. It needs risks, so not the hinge loss.

        Parameters
        ----------
        X : array, data frame or sparse matrix
        capacity : int or float, optional
            Act on at most this many rows, or with a float this share of them: those with the
            largest expected saving. The others get the default action: the cheapest on a negative,
            unless the table of actions names another. Rows that a guarantee, a cap or a
            whole-region rule needs come first, and too small a capacity for them is refused.
        costs : Scheme, optional
            As in `predict`.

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

    @available_if(_gives_risks)
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`. These are risks: the costs do not enter."""
        if is_dask(X):
            return self._lazily("predict_proba", X)
        table, F = self._raw_predict(X)
        risks = self._policy.risks(F)
        risks[:, -1] = self._clamp.pinned(table, risks[:, -1])
        return np.ascontiguousarray(risks[:, :: self._labels.orientation])

    def _raw_predict(self, X: Any, read: Collection[str] | None = ()) -> tuple[Table, np.ndarray]:
        """New rows, and F at them. `read` are further columns to take; None stands for all."""
        raise NotImplementedError

    @property
    def _clamp(self) -> Clamp:
        """The bounds on the risk."""
        raise NotImplementedError

    def _require_positive(self) -> None:
        """Refuse to take sides after a fit that was not told which class is positive."""
        labels = self._labels
        if labels.is_multiclass or labels.are_conventional or self._policy.scheme.needs_pos_label:
            return
        if self.pos_label != labels.positive_label:
            raise InputError(
                f"It matters here which of {listing(labels.classes)} is the positive class, and "
                "the fit was not told. Refit with pos_label."
            )

    def _policy_inputs(self, X: Any, costs: Scheme | None) -> tuple[Policy, Table, np.ndarray]:
        """The policy under these costs, and what it is to be given."""
        stated = None if costs is None else as_compiled(costs)
        table, F = self._raw_predict(X, () if stated is None else stated.columns)
        policy = self._policy
        if stated is not None:
            if stated.needs_pos_label:
                self._require_positive()
            policy = policy.with_costs(stated, table)
            warn_of_new_costs(self._policy, stated, policy, table)
        reads_rows = policy.has_proba or policy.thresholds or policy.scheme.formulas
        if reads_rows and has_imputed_values(table):
            doubts.warn_of_imputed_values(policy.scheme, table)
        return policy, table, F

    def _lazily(self, method: str, X: Any, **arguments: Scheme | None) -> Any:
        """The method's answer on a Dask collection, as another such collection."""
        from priorsvm._estimators.distributed.prediction import LazyMethod

        check_is_fitted(self)
        bound = partial(getattr(self, method), **arguments)
        return LazyMethod(method, bound, self.classes_).over(X)
