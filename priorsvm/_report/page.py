"""Work out what the report says. The template lays it out, and escapes every value."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from importlib.resources import files
from itertools import compress
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from priorsvm._decisions.two_classes import LeastCost
from priorsvm._evaluation.baselines import FLAG_ALL, FLAG_REGION, LOGISTIC, PLATT
from priorsvm._evaluation.comparison import Comparison
from priorsvm._evaluation.held_out import HeldOut
from priorsvm._evaluation.judge import Judge
from priorsvm._language.region import Region
from priorsvm._statement.costs import RegionCost
from priorsvm._statement.records import Price
from priorsvm._statement.statement import Statement

_BASELINES = {
    FLAG_ALL: "act on every row",
    FLAG_REGION: "the expert's rule alone",
    LOGISTIC: "a straight-line risk model with the thresholds above",
    PLATT: "usual practice: a tuned, calibrated SVM with the thresholds above",
}
_STOPS = [0.5, 1, 1.5, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 100]
_MOST_PLACES = 12


def render(comparison: Comparison) -> str:
    held = comparison._held_out
    assert held is not None
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "count": _count,
        "amount": _amount,
        "percent": _percent,
    }
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        positive=held.names[0],
        rows=held.portion.sum(),
        positives=held.portion @ held.positive,
        folds=len(comparison.folds),
        statement=_statement(held),
        places=_places(held),
        models=_models(comparison),
        regions=[str(region) for region in held.costs.regions],
        reference=PLATT,
        audit=comparison.audit,
        slider_model=held.model,
        sliders=[_slider(held, cost) for cost in held.costs.all(RegionCost)],
    )


def _count(value: float, sign: str = "") -> str:
    return f"{round(value):{sign},}".replace("-", "−") if round(value) else "0"


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _amount(value: float, sign: str = "") -> str:
    return (f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}").replace("-", "−")


def _statement(held: HeldOut) -> list[str]:
    positive, negative = (f"“{name}”" for name in held.names)
    usual = zip(held.costs.class_costs, _costs_outside_regions(held), strict=True)
    false_alarm, miss = (_span(found) if len(found) else f"{stated:g}" for stated, found in usual)
    return [
        f"A false alarm (flagging a row that is {negative}) costs {false_alarm}.",
        f"A miss (not flagging a row that is {positive}) costs {miss}.",
        *held.costs.in_words(positive, negative),
    ]


def _cost_regions(held: HeldOut) -> list[Region]:
    prices = held.costs.all(Price)
    return list(dict.fromkeys(region for price in prices for region in price.priced_regions))


def _costs_outside_regions(held: HeldOut) -> tuple[np.ndarray, np.ndarray]:
    outside = np.ones(len(held.table), bool)
    for region in _cost_regions(held):
        outside &= ~region.contains(held.table)
    costs = held.costs.costs(held.table)
    return costs.false_alarm[outside], costs.miss[outside]


def _span(values: np.ndarray, show: Callable[[float], str] = "{:g}".format) -> str:
    """One value, or "least to most"."""
    return " to ".join(dict.fromkeys([show(values.min()), show(values.max())]))


def _places(held: HeldOut) -> list[dict[str, Any]]:
    """The combinations of cost regions that occur in the data, and the thresholds in each."""
    regions = _cost_regions(held)
    costs = held.costs.costs(held.table)
    threshold = costs.false_alarm / (costs.false_alarm + costs.miss)
    inside = np.reshape([region.contains(held.table) for region in regions], (-1, len(held.table)))
    kinds, place = np.unique(inside.T, axis=0, return_inverse=True)
    counts = np.bincount(place.ravel(), held.portion)

    def described(at: int) -> dict[str, Any]:
        rows = place.ravel() == at
        return {
            "regions": [str(region) for region in compress(regions, kinds[at])],
            "rows": counts[at],
            "false_alarm": _span(costs.false_alarm[rows], _amount),
            "miss": _span(costs.miss[rows], _amount),
            "threshold": _span(threshold[rows], _percent),
        }

    largest = np.argsort(-counts, kind="stable")[:_MOST_PLACES]
    return [described(at) for at in sorted(largest, reverse=True)]


def _models(comparison: Comparison) -> list[dict[str, Any]]:
    table, reach = comparison.table(), comparison._quantile
    scale = 100 / ((table.cost + reach * table.cost_se).max() or 1)
    inside = comparison.mistakes.query("where == 'inside'").misses
    return [
        {
            **row,
            "name": name,
            "meaning": _BASELINES.get(name, ""),
            "low": max(row.cost - reach * row.cost_se, 0) * scale,
            "middle": row.cost * scale,
            "high": (row.cost + reach * row.cost_se) * scale,
            "margin": reach * row.difference_se,
            "avoided": table.misses[PLATT] - row.misses,
            "extra": row.false_alarms - table.false_alarms[PLATT],
            "region_misses": inside[name].tolist() if len(inside) else [],
        }
        for name, row in table.iterrows()
    ]


def _slider(held: HeldOut, stated: RegionCost) -> dict[str, Any]:
    """The held-out decisions made again for other values of one region's factor."""
    region = stated.region
    table = held.table[held.rows]
    positive = held.positive[held.rows]
    weight = held.weight[held.rows] / held.passes
    inside = region.contains(table)
    factors = sorted({*_STOPS, stated.factor})
    stops = []
    for factor in factors:
        costs = held.costs + Statement((replace(stated, factor=factor / stated.factor),))
        flagged = LeastCost(costs).flags(table, held.log_odds)
        counts = Judge(LeastCost(costs), np.arange(2)).mistakes(
            table, positive * 1, flagged * 1, weight
        )
        ratio = costs.costs(table).log_ratio
        thresholds = [
            f"{100 / (1 + np.exp(value)):.3g}%" for value in np.unique(ratio[inside])[::-1]
        ]
        stops.append(
            {
                "factor": f"{factor:g}",
                "threshold": " to ".join(dict.fromkeys(thresholds[:1] + thresholds[-1:]))
                or "no rows",
                "misses": _count(counts.misses.iloc[1]),
                "alarms": _count(counts.false_alarms.iloc[1]),
                "allMisses": _count(counts.misses.iloc[0]),
                "allAlarms": _count(counts.false_alarms.iloc[0]),
            }
        )
    return {
        "region": str(region),
        "mistake": stated.mistake,
        "stops": stops,
        "stated": factors.index(stated.factor),
    }
