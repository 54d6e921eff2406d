"""Checks of the parameters that several schemes share."""

from collections.abc import Callable
from typing import Any

from priorsvm._data.checks import check_choice
from priorsvm._expressions.formula import as_amount
from priorsvm._expressions.region import Region
from priorsvm._statement.costs import ClassCosts, OutcomeCosts
from priorsvm._statement.records import Price

RegionLike = str | Region | Callable[[Any], Any]


def price_of(
    fp_cost: float | str, fn_cost: float | str, tp_cost: float | str = 0, tn_cost: float | str = 0
) -> Price:
    """The record for the costs of the four outcomes."""
    false_alarm = as_amount("fp_cost", fp_cost, at_least=0)
    miss = as_amount("fn_cost", fn_cost, at_least=0)
    stated = OutcomeCosts(
        false_alarm, miss, as_amount("tp_cost", tp_cost), as_amount("tn_cost", tn_cost)
    )
    if stated.formulas or stated.hit or stated.all_clear or not (false_alarm and miss):
        return stated
    return ClassCosts(*stated.usual)


def label_of(side: str) -> int:
    """+1 for "positive" and −1 for "negative"."""
    return 1 if check_choice("side", side, ["positive", "negative"]) == "positive" else -1


def class_mistaken(mistake: str) -> int:
    """+1 for "miss" and −1 for "false_alarm"."""
    return 1 if check_choice("mistake", mistake, ["false_alarm", "miss"]) == "miss" else -1


def optional_region(region: RegionLike | None) -> Region | None:
    """The parsed region, or None for everywhere."""
    return None if region is None else Region(region)
