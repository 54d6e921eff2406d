"""What a statement charges for decisions, and which of them are mistakes."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from priorsvm._data.checks import check_choice, listing
from priorsvm._data.encoder import Encoder
from priorsvm._data.labels import Labels, distinct_labels, matches_label
from priorsvm._data.table import Table
from priorsvm._decision import policy_for
from priorsvm._decision.policy import Policy
from priorsvm.exceptions import InputError
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._cost_matrix import NEGATIVE, POSITIVE
from priorsvm.schemes._rate_constraints import Guarantee

OVERALL = ("all", "all")  # in a table of mistakes, the region and the place of all rows


@dataclass(frozen=True, eq=False)
class Judge:
    """Outcomes and actions are positions in the policy's `outcomes` and `action_names`."""

    policy: Policy
    suited: np.ndarray  # the right action for each outcome, were that certain

    @classmethod
    def of(cls, scheme: CompiledScheme, labels: Labels, rows: Table) -> Judge:
        policy = policy_for(scheme, True, labels, rows)
        menu = policy.action_costs
        if menu is None:
            return cls(policy, np.arange(2))
        if menu.class_actions is not None:
            return cls(policy, np.array(menu.class_actions))
        suited = menu.costs(rows).values.mean(axis=0).argmin(axis=1)
        if not labels.is_multiclass:
            suited[NEGATIVE] = menu.negative_action
        return cls(policy, suited)

    @property
    def has_many_classes(self) -> bool:
        return len(self.suited) > 2

    def positions_of(self, names: Sequence[Hashable]) -> np.ndarray:
        """Where each of these is among the actions, or −1."""
        known = self.policy.action_names
        found = (
            [
                at
                for at, action in enumerate(known)
                if matches_label(action, name) or matches_label(name, action)
            ]
            for name in names
        )
        return np.array([places[0] if places else -1 for places in found])

    def paid(self, table: Table, outcome: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """What each row's action costs."""
        return self.policy.costs(table).paid(outcome, actions)

    def is_wrong(self, outcome: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Of two classes, any action but the mildest is a flag. Of more, one may abstain."""
        if self.has_many_classes:
            return (actions != self.suited[outcome]) & np.isin(actions, self.suited)
        return (actions != self.policy.negative_action) != (outcome == POSITIVE)

    def promised_mistakes(
        self, table: Table, outcome: np.ndarray, actions: np.ndarray
    ) -> Iterator[tuple[Guarantee, np.ndarray, np.ndarray]]:
        """Each promise, with the rows that could make its mistake and those that do."""
        is_wrong = self.is_wrong(outcome, actions)
        for promise in self.policy.scheme.all(Guarantee):
            at_risk = promise.covers(table) & ((outcome == POSITIVE) == (promise.label > 0))
            yield promise, at_risk, at_risk & is_wrong

    def mistakes(
        self, table: Table, outcome: np.ndarray, actions: np.ndarray, weight: np.ndarray
    ) -> pd.DataFrame:
        """The table that `Evaluation.mistakes` describes."""
        is_wrong = self.is_wrong(outcome, actions)
        every = np.ones(len(table), bool)
        if self.has_many_classes:
            marks = {OVERALL: [every, every, is_wrong, is_wrong]}
            for at, label in enumerate(self.policy.outcomes):
                own = outcome == at
                taken_for_it = actions == self.suited[at]
                marks[str(label), "class"] = [every, own, is_wrong & own, is_wrong & taken_for_it]
        else:
            positive = outcome == POSITIVE
            kinds = [every, positive, is_wrong & positive, is_wrong & ~positive]
            marks = {OVERALL: kinds}
            for region in self.policy.scheme.regions():
                inside = region.contains(table)
                marks[str(region), "inside"] = [kind & inside for kind in kinds]
                marks[str(region), "outside"] = [kind & ~inside for kind in kinds]
        return pd.DataFrame(
            [np.array(kinds) @ weight for kinds in marks.values()],
            pd.MultiIndex.from_tuples(marks, names=["region", "where"]),
            ["rows", "positives", "misses", "false_alarms"],
        )


def labels_for(scheme: CompiledScheme, seen: list[np.ndarray], pos_label: object) -> Labels:
    """The classes among the labels seen, unless the positive one matters and would be a guess."""
    classes = distinct_labels(np.concatenate([labels.astype(object) for labels in seen]))
    if scheme.actions is not None:
        classes = _with_stated(classes, list(next(iter(scheme.actions.table.values()))))
    if len(classes) == 1:  # a small test set may hold one class
        only = classes.tolist()[0]
        positive = 1 if pos_label is None and only in (-1, 0, 1) else pos_label
        if positive is None:
            raise InputError(
                f"Every label is {only!r}. Set pos_label to say which class is positive."
            )
        return Labels(np.array([None if only == positive else only, positive], dtype=object), 1)
    labels = Labels.of_any(classes, pos_label)
    if scheme.needs_pos_label:
        labels.require_positive(pos_label)
    return labels


def _with_stated(classes: np.ndarray, stated: list[Hashable]) -> np.ndarray:
    """A small test set may lack some of the classes that a table of actions has."""
    seen = classes.tolist()
    absent = [key for key in stated if not any(matches_label(key, label) for label in seen)]
    if not absent or len(seen) + len(absent) != len(stated):
        return classes
    if not isinstance(seen[0], str):
        try:
            absent = pd.to_numeric(absent).tolist()
        except ValueError:
            raise InputError(
                f"The actions have costs for {listing(stated)}, but y has {listing(seen)}."
            ) from None
    return distinct_labels(np.array([*seen, *absent], dtype=object))


def as_judged(table: Table, weight: np.ndarray, missing: str) -> Table:
    """The rows as rules and costs see them: on request, with each column's mean in its gaps."""
    if check_choice("missing", missing, ["error", "impute"]) == "error":
        return table
    return Encoder.imputing(table.features, weight).filled(table)
