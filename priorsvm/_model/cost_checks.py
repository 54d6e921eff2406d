"""Warnings of costs that are probably not what was meant."""

from __future__ import annotations

from itertools import permutations

import numpy as np
from sklearn.metrics import roc_auc_score

from priorsvm._data.diagnostics import warn_of_sentinels
from priorsvm._data.table import Table
from priorsvm._decision.policy import Policy
from priorsvm._expressions.region import region_warnings
from priorsvm._warnings import RowCostWarning, warn
from priorsvm.exceptions import KnowledgeWarning
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._cost_matrix import (
    NEGATIVE,
    POSITIVE,
    PREDICT_NEGATIVE,
    PREDICT_POSITIVE,
    dominated_actions,
)
from priorsvm.schemes._costs import RegionCost

_ROWS_THAT_SHOULD_MATCH = 50  # among fewer, a sound rule may well match none
_LOPSIDED = 100  # a ratio of costs that suggests a forgotten one
_TELLTALE = 0.98  # the share of pairs from the two classes that a cost puts in order
_FEWEST_TO_TELL = 10  # rows of each class


def check_costs(policy: Policy, table: Table, positive: np.ndarray) -> None:
    """Work out the costs in the caller's order, so that an error or a warning names their row."""
    warn_of_idle_actions(policy, table)
    for name in table.schema.ignored:
        if table[name].dtype.kind == "f":
            warn_of_sentinels(f"Column {name!r}", table[name])
    if policy.action_costs is None:
        policy.scores(table, np.zeros(len(table)))  # refuses costs that it cannot decide by
        _warn_of_slips(policy.scheme, table)
    if len(policy.outcomes) == 2:
        _warn_of_hindsight(policy.scheme, table, positive)


def _warn_of_slips(scheme: CompiledScheme, table: Table) -> None:
    """Of reversed signs, a cost that was left at its default, and a factor on a cost of 0."""
    if scheme.has_plain_costs:
        return
    costs = scheme.cost_matrix(table)
    if costs.is_reversed.any():
        warn(
            f"In {costs.is_reversed.sum():,} rows, such as row {np.argmax(costs.is_reversed)} "
            "(counting from 0), both mistakes cost less than the right decisions, so low risks are "
            "flagged there. Check the signs: a gain is a cost below 0.",
            RowCostWarning,
        )
    usual = scheme.costs_outside_regions(table).values
    stated = {
        "fp_cost": usual[:, NEGATIVE, PREDICT_POSITIVE],
        "fn_cost": usual[:, POSITIVE, PREDICT_NEGATIVE],
    }
    for name, other in permutations(stated):
        if (stated[name] == 1).all() and (typical := np.median(stated[other])) > _LOPSIDED:
            warn(
                f"{name} is 1, which is its default, while {other} is about {typical:,.0f}. "
                "State both in the same unit.",
                KnowledgeWarning,
            )
    for priced in scheme.all(RegionCost):
        name = "fn_cost" if priced.label > 0 else "fp_cost"
        if not stated[name].any():
            warn(
                f"{priced.get_name()!r} has no effect, since it multiplies {name}, which is 0. "
                f"State what that mistake forgoes as {name}, and not as a gain from the right "
                "decision.",
                KnowledgeWarning,
            )


def _warn_of_hindsight(scheme: CompiledScheme, table: Table, positive: np.ndarray) -> None:
    """A cost that gives the class away, as a realised loss does, makes decisions look too good."""
    if min(positive.sum(), (~positive).sum()) < _FEWEST_TO_TELL:
        return
    for formula in scheme.formulas:
        if set(formula.columns).isdisjoint(table.schema.ignored):  # the model sees as much itself
            continue
        in_order = roc_auc_score(positive, formula(table))
        if max(in_order, 1 - in_order) > _TELLTALE:
            warn(
                f"The cost {formula.text!r} all but gives each row's class away. If it is known "
                "only after the outcome, the decisions will look far better than they can be. "
                "State what each outcome would cost, from what is known beforehand.",
                KnowledgeWarning,
            )


def warn_of_idle_actions(policy: Policy, table: Table) -> None:
    """Warn of each action that the costs rule out at every risk."""
    for action in dominated_actions(policy.costs(table)):
        name = repr(policy.action_names[action])
        subject = f"Deciding on {name}" if policy.action_costs is None else f"The action {name}"
        where = " in any of these rows" if policy.scheme.formulas else ""
        warn(
            f"{subject} can never be best{where}, whatever the risk. Check the costs.",
            KnowledgeWarning,
        )


def warn_of_new_costs(fitted: Policy, stated: CompiledScheme, new: Policy, table: Table) -> None:
    """Give the warnings of `fit` about costs that came later, and say what they cannot change."""
    for region in stated.regions():
        if region not in fitted.scheme.regions():
            may_match = len(table) < _ROWS_THAT_SHOULD_MATCH or region.contains(table).any()
            for doubt in region_warnings(region, table, int(may_match)):
                warn(doubt.replace("no training row", "none of these rows"), KnowledgeWarning)

    has_enough_rows = not stated.formulas or len(table) >= _ROWS_THAT_SHOULD_MATCH
    if has_enough_rows and (stated.actions or not stated.has_plain_costs):
        warn_of_idle_actions(new, table)
    if new.action_costs is None:
        _warn_of_slips(stated, table)

    names = {record.get_name() for record in fitted.scheme.fitted_terms}
    for record in stated.fitted_terms:
        if record.get_name() not in names:
            warn(
                f"Only costs can change after the fit, so {record.get_name()} stays as it was "
                "fitted.",
                KnowledgeWarning,
            )
