"""One round of a comparison: fit each model, and ask it what to do with the held-out rows."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from priorsvm._data.splits import Split
from priorsvm._data.table import TableLike, as_given
from priorsvm._decision.policy import Policy, capacity_in_rows, within
from priorsvm._estimators.any_classifier import PriorClassifier
from priorsvm._estimators.decider import BasePolicyClassifier
from priorsvm._evaluation import entrants
from priorsvm._evaluation.baselines import (
    FLAG_ALL,
    FLAG_REGION,
    ONE_ACTION,
    flag_the_region,
    risk_models,
)
from priorsvm._evaluation.encoded import Encoded
from priorsvm._evaluation.entries import Entries
from priorsvm._evaluation.scorers import innermost
from priorsvm._model.review import KnowledgeRecord
from priorsvm._model.routing import fit_params
from priorsvm._warnings import (
    ContradictionWarning,
    RowCostWarning,
    ignore_warnings,
)
from priorsvm.exceptions import (
    DataWarning,
    InfeasibleError,
    InputError,
    KnowledgeWarning,
    PriorSVMError,
)
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._cost_matrix import PREDICT_POSITIVE
from priorsvm.schemes._costs import Prevalence
from priorsvm.schemes._rate_constraints import Guarantee, RateConstraint

WITH_THRESHOLD = "{} + threshold"
_ROW_NUMBER = "(counting from 0)"


@dataclass(frozen=True, eq=False)
class Answer:
    """What one model says of the test rows. Without risks, it has only actions."""

    actions: np.ndarray  # positions among the judge's
    F: np.ndarray | None = None  # log-odds, or for many classes the log of each risk
    policy: Policy | None = None
    reviews: list[KnowledgeRecord] = field(default_factory=list)

    @classmethod
    def joined(cls, answers: list[Answer]) -> Answer:
        """The actions and values of several rounds, one after another."""
        actions = np.concatenate([answer.actions for answer in answers])
        values = [answer.F for answer in answers if answer.F is not None]
        return cls(actions, np.concatenate(values) if values else None, answers[0].policy)


@dataclass(frozen=True, eq=False)
class Round:
    """One training set and its test rows."""

    entries: Entries
    split: Split
    capacity: float | None = None  # as a share of the test rows

    def answers(self, models: dict[str, BaseEstimator], baselines: bool) -> dict[str, Answer]:
        """By name. A baseline is absent if it cannot keep the caps and promises together."""
        answers: dict[str, Answer] = {}
        for name, model in models.items():
            with self._asking(name):
                if entrants.our_own(model) is None:
                    answers |= self._of_foreign(name, model)
                else:
                    answers[name] = self._of_ours(*self.fitted(model))
        if baselines:
            answers |= self._without_a_model()
            scale = self.entries.units.weight_of_a_case  # their penalties suit a weight of 1
            for name, model in risk_models(self.entries.table).items():
                with self._asking(name), suppress(InfeasibleError), _quietly():
                    answers[name] = self._of_ours(*self.fitted(self._under_the_costs(model), scale))
        return answers

    def fitted(
        self, model: BaseEstimator, weight_unit: float = 1.0
    ) -> tuple[BasePolicyClassifier, TableLike]:
        """Our model from inside this one, once fitted, and the test rows as they reach it."""
        entries = self.entries
        train, test = self._rows
        table = entries.table.features if entrants.is_piped(model) else entries.table
        per_row = self._fit_params(model, weight_unit)
        if entries.confidence is not None and entrants.uses_confidence(model):
            per_row["confidence"] = entries.confidence[train]
        model = clone(model).fit(as_given(table[train]), entries.y[train], **per_row)
        return innermost(model, as_given(table[test]))

    def _of_ours(self, model: BasePolicyClassifier, rows: TableLike) -> Answer:
        """Its own decisions. If its actions are not the judge's, its predictions stand for them."""
        judge = self.entries.judge
        policy, table, F = model._policy_inputs(rows, None)
        positions = judge.positions_of(policy.action_names)
        if policy.has_proba and (positions >= 0).all():
            actions = positions[policy.decide(table, F, self.capacity)[0]]
        else:
            actions = self._by_class(policy.predictions(table, F), policy.scores(table, F))
            if self.capacity is not None and not judge.has_many_classes:
                policy.check_capacity(table, F, actions == judge.policy.default_action)
        if not policy.has_proba:
            return Answer(actions)
        return Answer(actions, F, policy, getattr(model, "knowledge_", []))

    def _of_foreign(self, name: str, model: BaseEstimator) -> dict[str, Answer]:
        """Its own predictions, and if it gives risks, the statement's decisions on those."""
        entries = self.entries
        train, test = self._rows
        features = entries.table.features
        plain = Encoded(model, self._form_for(model))
        answers = {}
        if hasattr(model, "predict_proba"):
            with _quietly():
                borrowed, rows = self.fitted(self._under_the_costs(plain))
                answers[WITH_THRESHOLD.format(name)] = self._of_ours(borrowed, rows)
        if answers and not entries.costs.all(Guarantee):  # which would have set rows aside
            plain = borrowed.estimator_
        else:
            plain.fit(as_given(features[train]), entries.y[train], **self._fit_params(plain))
        rows = as_given(features[test])
        predicted = entries.labels.codes(np.asarray(plain.predict(rows)), "Its prediction")
        urgency = None if self.capacity is None else self._urgency(plain, rows)
        return {name: Answer(self._by_class(predicted, urgency)), **answers}

    def _form_for(self, model: BaseEstimator) -> str:
        """Rows go as given, unless the model could not read them so."""
        inner = getattr(model, "estimator", None)
        features = self.entries.table.features
        is_awkward = features.categories or features.schema.time_types or self.entries.has_gaps
        reads_raw_rows = any(
            isinstance(step, BasePolicyClassifier | Pipeline) for step in (model, inner)
        )
        return "numbers" if is_awkward and not reads_raw_rows else "raw"

    def _urgency(self, model: Encoded, rows: TableLike) -> np.ndarray | None:
        """A score that rises with the risk, if the model has one."""
        orientation = self.entries.labels.orientation
        if hasattr(model.estimator_, "decision_function"):
            return orientation * model.estimator_.decision_function(model.rows(rows))
        if hasattr(model.estimator_, "predict_proba"):
            return orientation * model.predict_proba(rows)[:, 1]
        return None

    def _under_the_costs(self, model: BaseEstimator) -> PriorClassifier:
        """The classifier with all of the statement's preferences, and none of its knowledge."""
        return PriorClassifier(
            model,
            _preferences(self.entries.costs),
            ignore=self.entries.table.schema.ignored or None,
            missing="impute" if self.entries.has_gaps else "error",
            pos_label=self.entries.labels.positive_label,
        )

    def _without_a_model(self) -> dict[str, Answer]:
        entries = self.entries
        train, test = self._rows
        policy = entries.judge.policy
        if policy.action_costs is None:
            in_region = flag_the_region(entries.costs, entries.judged[test]).astype(np.intp)
            chosen = {FLAG_ALL: np.full(len(test), PREDICT_POSITIVE), FLAG_REGION: in_region}
        else:
            costs = policy.costs(entries.judged[train]).values
            totals = (
                entries.share_of(self.split.train)
                @ costs[np.arange(len(train)), entries.outcome[train]]
            )
            chosen = {ONE_ACTION: np.full(len(test), totals.argmin())}
        return {name: Answer(self._rationed(actions, None)) for name, actions in chosen.items()}

    def _by_class(self, predicted: np.ndarray, urgency: np.ndarray | None) -> np.ndarray:
        """The actions that suit the predicted classes."""
        judge = self.entries.judge
        return self._rationed(judge.suited[predicted], None if judge.has_many_classes else urgency)

    def _rationed(self, actions: np.ndarray, urgency: np.ndarray | None) -> np.ndarray:
        """Keep to the capacity without knowing the savings: by urgency, or else by lot."""
        if self.capacity is None:
            return actions
        claims = np.zeros(len(actions)) if urgency is None else urgency
        places = capacity_in_rows(self.capacity, len(actions))
        return within(places, actions, claims, self.entries.judge.policy.default_action)

    @property
    def _rows(self) -> tuple[np.ndarray, np.ndarray]:
        return self.split.train.rows, self.split.test.rows

    def _fit_params(self, model: BaseEstimator, weight_unit: float = 1.0) -> dict[str, np.ndarray]:
        units = self.entries.units
        rows, counts = self.split.train
        groups = None if units.groups is None else units.groups[rows]
        return fit_params(model, units.weight[rows] / weight_unit, counts, groups)

    @contextmanager
    def _asking(self, name: str) -> Iterator[None]:
        """Say in any error which model failed, and on how few rows."""
        try:
            with expected_in_folds():
                yield
        except (PriorSVMError, ValueError, TypeError, ArithmeticError, RuntimeError) as error:
            kind = type(error) if isinstance(error, PriorSVMError) else InputError
            rows = len(self.split.train.rows)
            cause = str(error).replace(_ROW_NUMBER, "of that fold")
            raise kind(f"{name!r} failed on a fold of {rows:,} training rows: {cause}") from error


def _preferences(scheme: CompiledScheme) -> CompiledScheme:
    """What any classifier's probabilities can be decided by."""
    others = (*scheme.all(RateConstraint), *scheme.all(Prevalence))
    return scheme.costs_only() + CompiledScheme(others)


@contextmanager
def expected_in_folds() -> Iterator[None]:
    """Folds split rare categories, hold out extreme values, and would each repeat an objection."""
    with (
        ignore_warnings(DataWarning, containing="not seen in training"),
        ignore_warnings(DataWarning, containing="far outside the training range"),
        ignore_warnings(ContradictionWarning, RowCostWarning),  # issued once, for all rows
    ):
        yield


@contextmanager
def _quietly() -> Iterator[None]:
    """The caller's own models have said what there is to say of the statement and the data."""
    with ignore_warnings(KnowledgeWarning, DataWarning):
        yield
