"""Work out what the report says. The template lays it out, and escapes every value."""

from __future__ import annotations

from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined
from sklearn.base import clone

from priorsvm._evaluation.baselines import FLAG_ALL, FLAG_REGION, LOGISTIC, PLATT
from priorsvm._evaluation.comparison import Comparison, HeldOut
from priorsvm._evaluation.metrics import mistakes_of
from priorsvm.schemes._base import checked_costs
from priorsvm.schemes._costs import log_cost_ratio
from priorsvm.schemes._utility import Utility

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
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "count": _count,
        "amount": _amount,
        "percent": lambda share: f"{100 * share:.3g}%",
    }
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        positive=held.names[0],
        rows=len(held.table),
        positives=int(held.positive.sum()),
        folds=len(comparison.folds),
        statement=_statement(held),
        places=_places(held),
        models=_models(comparison),
        regions=[str(region) for region in held.costs.regions()],
        reference=PLATT,
        audit=comparison.audit,
        slider_model=held.model,
        sliders=[
            _slider(held, at)
            for at, part in enumerate(held.costs._parts())
            if isinstance(part, Utility)
        ],
    )


def _count(value: float, sign: str = "") -> str:
    return f"{round(value):{sign},}".replace("-", "−") if round(value) else "0"


def _amount(value: float, sign: str = "") -> str:
    return (f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}").replace("-", "−")


def _statement(held: HeldOut) -> list[str]:
    positive, negative = (f"“{name}”" for name in held.names)
    false_positive, false_negative = held.costs.class_costs()
    return [
        f"A false alarm (flagging a row that is {negative}) costs {false_positive:g}.",
        f"A miss (not flagging a row that is {positive}) costs {false_negative:g}.",
        *held.costs._in_words(positive, negative),
    ]


def _places(held: HeldOut) -> list[dict[str, Any]]:
    """The combinations of cost regions that occur in the data, and the threshold in each."""
    priced = [part for part in held.costs._parts() if part._defines("costs")]
    regions = list(dict.fromkeys(region for part in priced for region in part.regions()))
    false_positive, false_negative = checked_costs(held.costs, held.table)
    marks = np.column_stack(
        [*(region.contains(held.table) for region in regions), false_positive, false_negative]
    )
    kinds, counts = np.unique(marks, axis=0, return_counts=True)
    return [
        {
            "regions": [
                str(region) for region, inside in zip(regions, kinds[at], strict=False) if inside
            ],
            "rows": counts[at],
            "false_alarm": kinds[at, -2],
            "miss": kinds[at, -1],
            "threshold": kinds[at, -2] / kinds[at, -2:].sum(),
        }
        for at in sorted(np.argsort(-counts, kind="stable")[:_MOST_PLACES], reverse=True)
    ]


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


def _slider(held: HeldOut, position: int) -> dict[str, Any]:
    """The held-out decisions made again for other values of one region's factor."""
    costs = clone(held.costs)
    part = costs._parts()[position]
    region, stated = part.regions()[0], part.region_cost
    table = held.table[held.rows]
    positive = held.positive[held.rows]
    weight = held.weight[held.rows] / held.passes
    inside, factors, stops = region.contains(table), sorted({*_STOPS, stated}), []
    for factor in factors:
        part.set_params(region_cost=factor)
        ratio = log_cost_ratio(costs, table)
        counts = mistakes_of(part, table, positive, held.log_odds + ratio >= 0, weight)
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
    mistake = "miss" if part.side == "positive" else "false alarm"
    return {
        "region": str(region),
        "mistake": mistake,
        "stops": stops,
        "stated": factors.index(stated),
    }
