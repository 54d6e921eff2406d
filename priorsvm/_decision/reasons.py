"""Why a policy takes an action: the costs, or else a bound, a constraint or the capacity."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.special import expit

from priorsvm._data.checks import format_percent, listing
from priorsvm._data.table import Table, has_imputed_values
from priorsvm._decision.policy import Policy
from priorsvm._decision.thresholds import DecisionConstraint, DecisionThreshold, LagrangeMultiplier
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._clipping import Clipper, ImpliedRegion
from priorsvm.schemes._cost_matrix import CostMatrix, optimal_interval
from priorsvm.schemes._rate_constraints import Guarantee, RateLimit
from priorsvm.schemes._rules import WholeRegionRule

_FAR = 700.0  # log-odds at which the probability is 0 or 1, and whose exponential is still finite


def supporting_direction(
    policy: Policy, table: Table, F: np.ndarray, base: np.ndarray, actions: np.ndarray
) -> np.ndarray:
    """How much a rise in each value of F, from its base value, supports the row's action."""
    if F.ndim == 1:
        at_low, at_high = (_is_taken_at(end, policy, table, actions) for end in (-_FAR, _FAR))
        # An action in between is reached from the base value. If it is taken there too, what
        # needs a reason is that a row of two classes gets more than the mildest.
        is_usual = _is_taken_at(base, policy, table, actions) & (len(policy.outcomes) == 2)
        between = np.where(is_usual | (base <= F), 1, -1)
        return np.where(at_low | at_high, 1 * at_high - at_low, between)
    classes = np.eye(F.shape[1])
    if policy.scheme.actions is None:
        return classes[actions]
    # The classes for which the action is the cheapest support it, each by its probability.
    costs = policy.costs(table).values
    suited = policy.proba(F) * (costs[np.arange(len(F)), :, actions] == costs.min(axis=2))
    # An action that suits no class, such as to ask someone, is supported by doubt.
    *_, second, likeliest = np.argsort(F, axis=1).T
    total = suited.sum(axis=1, keepdims=True)
    return np.divide(suited, total, classes[second] - classes[likeliest], where=total > 0)


def overruling_reasons(
    policy: Policy, table: Table, F: np.ndarray, actions: np.ndarray
) -> np.ndarray:
    """The capacity, rule or rate constraint that determines each row's action, or else ""."""
    reasons = np.full(len(table), "", dtype=object)
    # The constraints are imposed one by one, and the last that changes an action is its reason.
    stage = replace(policy, multipliers=[], thresholds=[])
    cheapest = wanted = stage.actions(table, F)
    for each in policy.multipliers + policy.thresholds:
        if isinstance(each, LagrangeMultiplier):
            stage = replace(stage, multipliers=[*stage.multipliers, each])
        else:
            stage = replace(stage, thresholds=[*stage.thresholds, each])
        before, wanted = wanted, stage.actions(table, F)
        required = _required_by(each.constraint, table)
        if policy.has_proba and isinstance(each, DecisionThreshold):
            required += f", by a threshold at a risk of {format_percent(expit(each.threshold))}"
        reasons = np.where(wanted != before, required, reasons)
    reasons[wanted == cheapest] = ""
    for rule in policy.scheme.all(WholeRegionRule):  # F obeys it, and so hides that it decides
        suffices = _is_taken_at(-rule.label * _FAR, policy, table, wanted)
        reasons = np.where(rule._covers(table) & suffices, _required_by(rule, table), reasons)
    if not policy.has_proba and not policy.scheme.has_plain_costs:
        missing = not_given(policy.scheme.costs_only().columns, table)
        is_fixed = policy.costs(table).dominant != 0
        reasons[is_fixed] = "this row's costs decide, at any score" + missing[is_fixed]
    for action, name in enumerate(_action_phrases(policy)):
        is_left_out = (actions != wanted) & (wanted == action)
        reasons[is_left_out] = f"left out by the capacity, without which {name} would be chosen"
    return reasons


def decision_reasons(
    policy: Policy, clipper: Clipper, table: Table, F: np.ndarray, actions: np.ndarray
) -> np.ndarray:
    """What determines each row's action, and any bound that sets its probability."""
    overruling = overruling_reasons(policy, table, F, actions)
    is_by_costs = overruling == ""
    reasons = np.where(is_by_costs, _cost_reasons(policy, table, F, actions), overruling)
    for implied in clipper.implied_regions:
        rows = np.flatnonzero(implied.contains(table, {}) & (implied.bound.limit == F))
        bound, rest = _set_by(implied, table)[rows], reasons[rows]
        reasons[rows] = np.where(
            is_by_costs[rows], bound + ", and " + rest, rest + ", and " + bound
        )
    return reasons


def not_given(columns: Iterable[str] | None, table: Table) -> np.ndarray:
    """For each row, a remark on those of the columns that it lacks, or "". None is all."""
    if columns is None:
        columns = table.columns if has_imputed_values(table) else ()
    remarks = np.full(len(table), "", dtype=object)
    is_lacking = np.zeros(len(table), dtype=bool)
    for name in dict.fromkeys(columns):
        rows = table.is_missing(name)
        remarks[rows] += np.where(is_lacking[rows], f" and {name}", f", with {name}")
        is_lacking |= rows
    remarks[is_lacking] += " not given"
    return remarks


def _cost_reasons(policy: Policy, table: Table, F: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """When each row's action costs least."""
    costs, reasons = policy.costs(table), np.empty(len(table), dtype=object)
    for action, name in enumerate(_action_phrases(policy)):
        rows = np.flatnonzero(actions == action)
        own = CostMatrix(costs.values[rows])
        when = _intervals(own, action) if len(policy.outcomes) == 2 else "at these probabilities"
        reasons[rows] = f"{name} costs least " + when
    if policy.scheme.actions is None and len(policy.outcomes) > 2:
        is_likeliest = actions == policy.proba(F).argmax(axis=1)
        texts = np.array([f"{label!r} is the likeliest class" for label in policy.outcomes], object)
        reasons[is_likeliest] = texts[actions[is_likeliest]]
    if (columns := policy.scheme.costs_only().columns) != []:
        given = f", given this row's {listing(columns) if columns else 'costs'}"
        missing = not_given(columns, table)
        reasons += np.where(missing == "", given, missing)
    return reasons


def _is_taken_at(
    F: np.ndarray | float, policy: Policy, table: Table, actions: np.ndarray
) -> np.ndarray:
    """Whether each row would get its action at this other value of F."""
    return policy.actions(table, np.broadcast_to(F, len(table))) == actions


def _required_by(constraint: DecisionConstraint, table: Table) -> np.ndarray:
    kind = {Guarantee: "guarantee", RateLimit: "rate limit"}.get(type(constraint), "rule")
    missing = not_given(CanonicalScheme((constraint,)).columns, table)
    return f"a {kind} requires it ({constraint.get_name()}" + missing + ")"


def _set_by(implied: ImpliedRegion, table: Table) -> np.ndarray:
    texts = not_given(CanonicalScheme((implied.bound, *implied.constraints)).columns, table)
    is_extended = ~ImpliedRegion(implied.bound, []).contains(table, {})
    monotonic = " or ".join(dict.fromkeys(each.column for each in implied.constraints))
    texts[is_extended] += f", extended to this row by the monotonic constraint on {monotonic}"
    return f"a bound sets the risk ({implied.bound.get_name()}" + texts + ")"


def _action_phrases(policy: Policy) -> list[str]:
    """An action that has a class's name makes no claim that the row is of that class."""
    return [
        f"acting as if {name!r}" if name in policy.outcomes else repr(name)
        for name in policy.action_names
    ]


def _intervals(costs: CostMatrix, action: int) -> np.ndarray:
    """The probabilities at which the action is best in each row, in words."""
    low, high = np.clip(optimal_interval(costs, action), 0, 1)
    distinct, inverse = np.unique(low + 1j * high, return_inverse=True)  # far quicker than by axis
    texts = []
    for ends in distinct.tolist():
        start, end = map(format_percent, (ends.real, ends.imag))
        if ends.real <= 0:
            texts.append(f"at a risk below {end}" if ends.imag < 1 else "at any risk")
        elif ends.imag < 1:
            texts.append(f"at a risk from {start} to {end}")
        else:
            texts.append(f"at a risk of {start} or more")
    return np.array(texts, dtype=object)[inverse]
