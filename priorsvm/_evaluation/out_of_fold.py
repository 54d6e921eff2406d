"""Fit estimators on the training rows of one split, and record their decisions on its test rows."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from priorsvm._data.checks import check_per_row
from priorsvm._data.labels import Labels
from priorsvm._data.matrices import take_rows
from priorsvm._data.splits import Split, Subset
from priorsvm._data.table import Table, TableLike
from priorsvm._decision.policy import Policy, apply_capacity
from priorsvm._estimators.meta import PriorClassifier
from priorsvm._estimators.preprocessing import Preprocessor
from priorsvm._estimators.third_party import (
    accepted_labels,
    class_weight_param,
    fit_params,
    is_frozen,
    keyword_for,
    weighting_first_class,
)
from priorsvm._estimators.tuning import BaseTunedEstimator
from priorsvm._evaluation.baselines import baseline_models, cheapest_quantiles, dummy_actions
from priorsvm._evaluation.inputs import (
    ComparisonData,
    has_transformer,
    prior_estimator,
    uses_confidence,
    without_terms,
)
from priorsvm._evaluation.scorers import unwrap_fitted
from priorsvm._warnings import (
    ContradictionWarning,
    ExtrapolationWarning,
    RowCostWarning,
    UnknownCategoryWarning,
    ignore_warnings,
)
from priorsvm.exceptions import (
    DataWarning,
    InfeasibleError,
    InputError,
    KnowledgeWarning,
    PriorSVMError,
)
from priorsvm.schemes._actions import Actions
from priorsvm.schemes._bounds import Bound
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._costs import Prevalence
from priorsvm.schemes._knowledge import KnowledgeRecord
from priorsvm.schemes._rate_constraints import Guarantee, RateConstraint
from priorsvm.schemes._registry import as_canonical

WITH_THRESHOLD = "{} + threshold"

# Splits separate rare categories and hold out extreme values. The other two are reported once, for
# the whole table.
_EXPECTED_IN_FOLDS = (
    UnknownCategoryWarning,
    ExtrapolationWarning,
    ContradictionWarning,
    RowCostWarning,
)


@dataclass(frozen=True, eq=False)
class Predictions:
    """One model's out-of-fold predictions. A model without probabilities has only `actions`."""

    actions: np.ndarray  # indices into the actions of the data set's scorer, or numbers
    F: np.ndarray | None = None  # log-odds, or with more than two classes log-probabilities
    policies: list[Policy] = field(default_factory=list)  # one for each fold
    records: list[KnowledgeRecord] = field(default_factory=list)  # the `knowledge_` of all folds
    zero_weight_rules: list[str] = field(default_factory=list)  # a rule's name, for each such fold
    kernel: object = None  # of a model of this library, in the first fold

    @classmethod
    def concatenate(cls, folds: list[Predictions]) -> Predictions:
        values = [fold.F for fold in folds if fold.F is not None]
        return cls(
            np.concatenate([fold.actions for fold in folds]),
            np.concatenate(values) if values else None,
            [policy for fold in folds for policy in fold.policies],
            [record for fold in folds for record in fold.records],
            [name for fold in folds for name in fold.zero_weight_rules],
            folds[0].kernel,
        )


@dataclass(frozen=True, eq=False)
class OuterFold:
    """One split of the outer cross-validation."""

    dataset: ComparisonData
    split: Split
    capacity: int | None = None  # among its test rows
    weight_scale: float = 1.0  # by which the training weights are divided

    def predict(
        self, estimators: dict[str, BaseEstimator], baselines: bool
    ) -> dict[str, Predictions]:
        """The predictions by name. A baseline that cannot meet the rate constraints is absent."""
        predictions: dict[str, Predictions] = {}
        for name, estimator in estimators.items():
            with self._fitting(name):
                if prior_estimator(estimator) is not None:
                    own, model = self._predict_own(estimator)
                    predictions[name] = replace(
                        own,
                        zero_weight_rules=_zero_weight_rules(estimator, model),
                        kernel=getattr(model, "kernel", None),
                    )
                elif self.dataset.is_continuous:
                    y = self.dataset.y[self.split.train.rows]
                    predictions[name] = Predictions(self._regress(estimator, y))
                else:
                    predictions |= self._predict_third_party(name, estimator)
        if baselines:
            predictions |= self.predict_dummies()
            for name in baseline_models(self.dataset):
                with self._fitting(name), suppress(InfeasibleError):
                    predictions[name] = self._predict_baseline(name)
        return predictions

    def predict_dummies(self) -> dict[str, Predictions]:
        """Those of the baselines that need no model."""
        dummies = dummy_actions(self.dataset, self.split)
        return {name: Predictions(self._limit_to_capacity(own)) for name, own in dummies.items()}

    def decide(self, policy: Policy, table: Table, F: np.ndarray) -> np.ndarray:
        """The policy's actions on the test rows, within any capacity."""
        actions = policy.actions(table, F)
        if self.capacity is None:
            return actions
        benefit = policy.expected_benefit(table, F)
        return apply_capacity(actions, self.capacity, benefit, policy.default_action, self._sizes)

    def fit(self, estimator: BaseEstimator) -> tuple[BaseEstimator, TableLike]:
        """Fit a clone. Returns its last step, and the test rows as they reach that."""
        dataset, train = self.dataset, self.split.train.rows
        params = self._fit_params(estimator)
        keyword = keyword_for(estimator, "confidence")
        if keyword and dataset.has_confidence and uses_confidence(estimator):
            params[keyword] = dataset.confidence[train]
        ignores = hasattr(prior_estimator(estimator), "ignore") and not has_transformer(estimator)
        X = dataset.X if ignores else dataset.features
        estimator, outcomes = clone(estimator), dataset.labels.outcomes
        y = dataset.y[train] if dataset.is_continuous else outcomes[dataset.outcome[train]]
        if dataset.labels.is_ordinal:
            y = pd.Series(pd.Categorical(y, outcomes, ordered=True))
            seen = outcomes[np.unique(dataset.outcome[train])].tolist()
            if len(seen) < len(outcomes):
                estimator = without_terms(estimator, Actions)  # which `_predict_own` applies
                if own := prior_estimator(estimator):
                    own.set_params(pos_label=seen[-1] if len(seen) == 2 else None)
        fitted = estimator.fit(take_rows(X, train), y, **params)
        return unwrap_fitted(fitted, take_rows(X, self.split.test.rows))

    def _fit_params(self, estimator: BaseEstimator) -> dict[str, np.ndarray]:
        units, (train, counts) = self.dataset.units, self.split.train
        groups = None if units.groups is None else units.groups[train]
        return fit_params(estimator, units.weight[train] / self.weight_scale, counts, groups)

    def _fit_third_party(
        self, estimator: BaseEstimator, y: np.ndarray
    ) -> tuple[BaseEstimator, TableLike]:
        """As `fit`, for another library's estimator. `y` is that of the training rows."""
        dataset, (train, test) = self.dataset, self.split
        X, weight = take_rows(dataset.features, train.rows), dataset.units.weight[train.rows]
        prepare = Preprocessor.fit(estimator, X, weight * train.counts, dataset.imputes)
        model = prepare.unfitted().fit(prepare(X), y, **self._fit_params(estimator))
        return model, prepare(take_rows(dataset.features, test.rows))

    def _regress(self, estimator: BaseEstimator, y: np.ndarray) -> np.ndarray:
        """The predictions of another library's regressor."""
        model, X = self._fit_third_party(estimator, y)
        return check_per_row("Its prediction", np.ravel(model.predict(X)), X.shape[0])

    def _predict_baseline(self, name: str) -> Predictions:
        dataset, (train, test) = self.dataset, self.split
        units = dataset.units
        # The baselines' penalties suit a weight of 1, and their tolerances a y of about 1.
        fold = replace(self, weight_scale=units.weight_scale)
        if dataset.is_continuous:
            y = dataset.y[train.rows]
            centre, scale = y.mean(), y.std() or 1.0
            y, predicted = (y - centre) / scale, np.zeros(len(test.rows))
            for quantile, share in cheapest_quantiles(dataset, test.rows).items():
                model = baseline_models(dataset, quantile)[name]
                with ignore_warnings(DataWarning):
                    predicted += share * fold._regress(model, y)
            return Predictions(centre + scale * predicted)
        if dataset.labels.is_ordinal:  # their own folds need two units of each class
            by_class = pd.Series(units.unit[train.rows]).groupby(dataset.outcome[train.rows])
            is_kept = by_class.transform("nunique").to_numpy() > 1
            is_kept |= units.has_frequency_weight[train.rows] & (train.counts > 1)
            kept = Subset(train.rows[is_kept], train.counts[is_kept])
            fold = replace(fold, split=Split(kept, test))
        return fold._predict_with_policy(baseline_models(dataset)[name], dataset.has_missing)[0]

    def _predict_own(self, estimator: BaseEstimator) -> tuple[Predictions, BaseEstimator]:
        """The predictions of a model of this library, and its fitted last step.

        If its actions are not the scorer's, it takes those that suit its predicted classes.
        """
        model, X = self.fit(estimator)
        if self.dataset.is_continuous:
            return Predictions(model.predict(X)), model
        scorer, labels = self.dataset.scorer, self.dataset.labels
        policy, table, F = model._policy_inputs(X, None)
        known = labels.codes(model._labels.outcomes)
        if labels.is_ordinal and policy.has_proba:
            # Each fold has its own thresholds. A class that it lacks counts as one further case.
            proba = np.full((len(table), len(labels.classes)), 1 / self.split.train.counts.sum())
            proba[:, known] = policy.proba(F)
            F = np.log(np.maximum(proba, np.finfo(float).tiny))
            known = np.arange(len(labels.classes))
            own = prior_estimator(estimator)
            assert own is not None
            costs = as_canonical(own.scheme).costs_only()
            policy = Policy.of(costs, True, scorer.policy.outcomes, None)
            table = model._read(X, costs.columns)
        indices = scorer.action_indices(policy.action_names)
        if policy.has_proba and (indices >= 0).all():
            actions = self.decide(policy, table, F)
            if self.capacity is not None:
                policy.check_capacity(table, F, actions == policy.default_action)
            actions = indices[actions]
        else:
            policy = policy.for_classes
            actions = scorer.best_action[known[policy.predictions(table, F)]]
            actions = self._limit_to_capacity(actions, policy.scores(table, F))
            if self.capacity is not None and not scorer.is_multiclass:
                policy.check_capacity(table, F, actions == scorer.policy.default_action)
        if not policy.has_proba:
            return Predictions(actions), model
        return Predictions(actions, F, [policy], getattr(model, "knowledge_", [])), model

    def _predict_third_party(self, name: str, estimator: BaseEstimator) -> dict[str, Predictions]:
        """Its own predictions, and the scheme's decisions on its probabilities if it has any."""
        dataset, predictions = self.dataset, {}
        seen, codes = np.unique(dataset.outcome[self.split.train.rows], return_inverse=True)
        given = accepted_labels(estimator, dataset.labels.outcomes[seen])
        if hasattr(estimator, "predict_proba"):
            own, wrapper = self._predict_with_policy(estimator, dataset.imputes)
            predictions[WITH_THRESHOLD.format(name)] = own
        # A guarantee holds out rows from the wrapper's fit, and a calibration changes `predict`.
        if predictions and not (dataset.scheme.all(Guarantee) or wrapper.calibration):
            model, prepare = wrapper.estimator_, wrapper._predictor.preprocessor
            X = prepare(take_rows(dataset.X, self.split.test.rows))
        else:
            scale = 1.0
            if dataset.labels.orientation < 0 and set(given) != set(dataset.labels.classes):
                estimator, scale = weighting_first_class(estimator)  # the recoding is ours
            model, X = replace(self, weight_scale=1 / scale)._fit_third_party(
                estimator, given[codes]
            )
        predicted = Labels(given, 1).codes(np.asarray(model.predict(X)), "Its prediction")
        actions = dataset.scorer.best_action[seen[predicted]]
        if self.capacity is not None:
            scores = dataset.labels.orientation * _ranking_scores(model, X)
            actions = self._limit_to_capacity(actions, scores)
        return {name: Predictions(actions), **predictions}

    def _predict_with_policy(
        self, classifier: BaseEstimator, impute: bool
    ) -> tuple[Predictions, PriorClassifier]:
        """The predictions of `with_policy`, and that fitted wrapper."""
        wrapper = with_policy(classifier, self.dataset, impute)
        with ignore_warnings(KnowledgeWarning, DataWarning):  # the caller's models issue them
            return self._predict_own(wrapper)

    def _limit_to_capacity(
        self, actions: np.ndarray, scores: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """Keep the actions on the rows with the highest scores. Ties are broken at random."""
        if self.capacity is None:
            return actions
        scorer = self.dataset.scorer
        priority = np.broadcast_to(0.0 if scorer.is_multiclass else scores, len(actions))
        default = scorer.policy.default_action
        return apply_capacity(actions, self.capacity, priority, default, self._sizes)

    @property
    def _sizes(self) -> np.ndarray:
        """How much of a capacity each test row takes: 1, unless a prevalence reweights it."""
        shares = self.dataset.population_shares(self.split.test)
        return shares / shares.mean()

    @contextmanager
    def _fitting(self, name: str) -> Iterator[None]:
        """Ignore the expected warnings, and name the model and the fold's size in any error."""
        try:
            with ignore_warnings(*_EXPECTED_IN_FOLDS):
                yield
        except (PriorSVMError, ValueError, TypeError, ArithmeticError, RuntimeError) as error:
            kind = type(error) if isinstance(error, PriorSVMError) else InputError
            n_rows = len(self.split.train.rows)
            cause = str(error).replace("(counting from 0)", "of that fold")
            raise kind(f"{name!r} failed on a fold of {n_rows:,} training rows: {cause}") from error


def _zero_weight_rules(estimator: BaseEstimator, fitted: BaseEstimator) -> list[str]:
    """The rules and invariances to which tuning gave no weight. A bound holds even then."""
    if not isinstance(prior_estimator(estimator), BaseTunedEstimator):
        return []
    scheme, weights = as_canonical(fitted.scheme_), fitted.rule_weights or ()
    names = [term.get_name() for term in scheme.defining("meshes")]
    if len(names) != len(weights):  # a scheme may have any number of meshes
        names = [f"mesh {number}" for number in range(1, len(weights) + 1)]
    unweighted = {name for name, weight in zip(names, weights, strict=True) if not weight}
    return sorted(unweighted - {bound.get_name() for bound in scheme.all(Bound)})


def _ranking_scores(model: BaseEstimator, X: TableLike) -> np.ndarray | float:
    """Scores that rise with the probability of `classes_[1]`, or 0 if it offers none."""
    if hasattr(model, "decision_function"):
        return model.decision_function(X)
    return model.predict_proba(X)[:, 1] if hasattr(model, "predict_proba") else 0.0


def with_policy(
    classifier: BaseEstimator, dataset: ComparisonData, impute: bool
) -> PriorClassifier:
    """The classifier, unfitted, as it decides by the scheme's costs and rate constraints."""
    scheme = dataset.scheme
    others = CanonicalScheme((*scheme.all(RateConstraint), *scheme.all(Prevalence)))
    has_unknown_share = scheme.prevalence is not None and is_frozen(classifier)
    return PriorClassifier(
        classifier,
        scheme.costs_only() + others,
        calibration="sigmoid" if has_unknown_share or class_weight_param(classifier) else None,
        ignore=dataset.ignored or None,
        missing="impute" if impute else "error",
        pos_label=dataset.labels.positive_label,
    )
