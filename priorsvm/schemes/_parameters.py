"""Checks of the parameters that several schemes share."""

from collections.abc import Callable
from typing import Any

from priorsvm._data.checks import check_choice, check_number
from priorsvm._language.region import Region
from priorsvm._statement.costs import ClassCosts

RegionLike = str | Region | Callable[[Any], Any]


def class_costs_of(fp_cost: float, fn_cost: float) -> ClassCosts:
    """The record for two costs, which must be above 0."""
    return ClassCosts(
        check_number("fp_cost", fp_cost, above=0), check_number("fn_cost", fn_cost, above=0)
    )


def label_of(side: str) -> int:
    """+1 for "positive" and −1 for "negative"."""
    return 1 if check_choice("side", side, ["positive", "negative"]) == "positive" else -1


def optional_region(region: RegionLike | None) -> Region | None:
    """The parsed region, or None for everywhere."""
    return None if region is None else Region(region)
