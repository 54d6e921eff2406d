"""What the classifiers share once fitted: scores, decisions and risks."""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from priorsvm._data.frames import is_dask
from priorsvm._data.labels import Labels
from priorsvm._decisions.policy import Policy
from priorsvm._estimators.base import KernelModel
from priorsvm._model import doubts
from priorsvm._model.fit import Fit
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_statement, make_scheme


def _gives_risks(model: Classifier) -> bool:
    fitted = model.__sklearn_is_fitted__()
    if not (model._policy.gives_risks if fitted else model.loss == "logistic"):
        raise AttributeError('The hinge loss gives no probabilities. Fit with loss="logistic".')
    return True


class Classifier(ClassifierMixin, KernelModel):
    """A fitted function F, which is larger for the positive class, and a policy to decide by."""

    __metadata_request__fit: ClassVar = {"sample_weight": True, "confidence": True}
    __metadata_request__score: ClassVar = {"sample_weight": True}

    scheme: str | Scheme
    _labels: Labels
    _policy: Policy

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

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

        Under the logistic loss it is the log-odds plus the log of the row's cost ratio, in which
        a capped mistake counts with its toll.
        `costs` is as in `predict`.
        """
        if is_dask(X):
            return self._lazily("decision_function", X, costs=costs)
        return self._scores(X, costs) * self._labels.orientation

    def predict(self, X: Any, *, costs: Scheme | None = None) -> np.ndarray:
        """The class to act on. A tie goes to the positive class.

        Under the logistic loss a row is positive where risk·(cost of a miss) is at least
        (1 − risk)·(cost of a false alarm), so often at a risk well below one half.

        Parameters
        ----------
        X : array, data frame or sparse matrix
        costs : Scheme, optional
            Decide under this scheme's costs, with no refit. Only for the logistic loss. A cap
            applies if it is stated here too; knowledge that the fit did not have is refused.
        """
        if is_dask(X):
            return self._lazily("predict", X, costs=costs)
        flagged = self._scores(X, costs) >= 0
        return self._labels.from_flags(flagged)

    @available_if(_gives_risks)
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`. These are risks: the costs do not enter."""
        if is_dask(X):
            return self._lazily("predict_proba", X)
        table = self._read(X)
        log_odds = self._predictor(table) * self._labels.orientation
        risks = np.column_stack([expit(-log_odds), expit(log_odds)])
        positive = self._labels.positive
        risks[:, positive] = self._predictor.clamp.pinned(table, risks[:, positive])
        return risks

    @property
    def _sign(self) -> int:
        return self._labels.orientation

    def _scores(self, X: Any, costs: Scheme | None) -> np.ndarray:
        """The policy's score of each row, which is at least 0 where the row is flagged."""
        stated = None if costs is None else as_statement(costs)
        table = self._read(X, () if stated is None else stated.columns)
        encoder = self._predictor.encoder
        policy = self._policy
        if stated is not None:
            policy = policy.under(stated)
            doubts.warn_of_new_costs(self._policy, policy, table)
        reads_rows = policy.statement.formulas or (policy.gives_risks and policy.statement.regions)
        if encoder.impute and reads_rows:
            doubts.warn_of_imputed_rules(policy.statement, encoder.read_with_gaps(X))
        return policy.scores(table, self._predictor(table))

    def _lazily(self, method: str, X: Any, **arguments: Scheme | None) -> Any:
        """The method's answer on a Dask collection, as another such collection."""
        from priorsvm._cluster.prediction import LazyMethod

        check_is_fitted(self)
        bound = partial(getattr(self, method), **arguments)
        return LazyMethod(method, bound, self.classes_).over(X)

    def _adopt_fit(self, fit: Fit) -> None:
        self._adopt(fit.predictor, fit.certificate)
        self._labels = fit.labels
        self._policy = fit.policy
        self.scheme_ = fit.scheme
        self.classes_ = fit.labels.classes
        self.pos_label_ = fit.labels.positive_label
        self.intercept_ = np.array([fit.labels.orientation * fit.predictor.offset])
        if fit.reviews is not None:
            self.knowledge_ = fit.reviews
