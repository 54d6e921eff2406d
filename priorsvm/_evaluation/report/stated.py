"""The statement, read back to the expert."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorsvm._evaluation.report.trial import Trial
from priorsvm._evaluation.report.wording import amount, quoted, span
from priorsvm._expressions.evaluation import Amount, Formula, format_amount
from priorsvm.schemes._actions import ActionCosts, Actions
from priorsvm.schemes._cost_matrix import NEGATIVE, POSITIVE, PREDICT_NEGATIVE, PREDICT_POSITIVE
from priorsvm.schemes._costs import GeneralCosts, RegionCost

_USUAL = (0.05, 0.95)  # a formula's extremes would each give away one row's value


@dataclass(frozen=True)
class StatedCost:
    subject: str
    formula: str  # as written, or empty for a number
    values: str  # the number, or the range in the table


@dataclass(frozen=True)
class Stated:
    costs: list[StatedCost]
    sentences: list[str]  # on all else


def stated_in(trial: Trial) -> Stated:
    menu = trial.judge.action_costs
    rest = trial.held.costs.only(lambda record: not isinstance(record, Actions))
    return Stated(
        costs=_outcome_costs(trial) if menu is None else _action_costs(trial, menu),
        sentences=rest.describe(*map(quoted, trial.held.names)),
    )


def _action_costs(trial: Trial, menu: ActionCosts) -> list[StatedCost]:
    positive, negative = map(quoted, trial.held.names)
    values = menu.costs(trial.held.table).values
    return [
        _cost(
            f"{action} on a row that is {label}",
            [menu.amounts[outcome][at]],
            values[:, outcome, at],
        )
        for at, action in enumerate(trial.action_names)
        for outcome, label in [(NEGATIVE, negative), (POSITIVE, positive)]
    ]


def _outcome_costs(trial: Trial) -> list[StatedCost]:
    """The costs before any region's factor, which has a sentence of its own."""
    positive, negative = map(quoted, trial.held.names)
    table = trial.held.table
    scheme = trial.held.costs.only(lambda record: not isinstance(record, RegionCost))
    is_usual = np.ones(len(table), bool)
    for region in scheme.cost_regions:
        is_usual &= ~region.contains(table)
    values = scheme.cost_matrix(table).values[is_usual if is_usual.any() else slice(None)]

    written = scheme.all(GeneralCosts)
    false_alarm, miss = scheme.class_costs()  # the product of all factors that are numbers
    costs = [
        _cost(
            f"A false alarm (flagging a row that is {negative})",
            _factors(false_alarm, [one.fp for one in written]),
            values[:, NEGATIVE, PREDICT_POSITIVE],
        ),
        _cost(
            f"A miss (not flagging a row that is {positive})",
            _factors(miss, [one.fn for one in written]),
            values[:, POSITIVE, PREDICT_NEGATIVE],
        ),
    ]
    if hits := [one.tp for one in written if one.tp]:
        subject = f"Flagging a row that is {positive}"
        costs.append(_cost(subject, hits, values[:, POSITIVE, PREDICT_POSITIVE], "+"))
    if all_clears := [one.tn for one in written if one.tn]:
        subject = f"Not flagging a row that is {negative}"
        costs.append(_cost(subject, all_clears, values[:, NEGATIVE, PREDICT_NEGATIVE], "+"))
    return costs


def _factors(number: float, amounts: list[Amount]) -> list[Amount]:
    formulas: list[Amount] = [one for one in amounts if isinstance(one, Formula)]
    return formulas if number == 1 else [number, *formulas]


def _cost(subject: str, parts: list[Amount], values: np.ndarray, operator: str = "*") -> StatedCost:
    if not any(isinstance(part, Formula) for part in parts):
        return StatedCost(subject, "", span(values, _in_full if np.ptp(values) == 0 else amount))
    usual = span(np.quantile(values, _USUAL), amount)
    if len(parts) == 1:
        return StatedCost(subject, format_amount(parts[0]), usual)
    terms = (f"({part})" if isinstance(part, Formula) else format_amount(part) for part in parts)
    return StatedCost(subject, f" {operator} ".join(terms), usual)


def _in_full(value: float) -> str:
    """The expert's own number keeps its digits."""
    return f"{value:,.10g}".replace("-", "−")
