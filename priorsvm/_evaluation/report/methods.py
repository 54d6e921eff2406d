"""How the methods compare. Every error here is the comparison's own."""

from __future__ import annotations

from dataclasses import dataclass

from priorsvm._evaluation.baselines import (
    BOOSTED,
    FLAG_ALL,
    FLAG_REGION,
    LOGISTIC,
    ONE_ACTION,
    PLATT,
)
from priorsvm._evaluation.comparison import Comparison
from priorsvm._evaluation.report.charts import Axis
from priorsvm._evaluation.report.estimates import Estimate

_MEANINGS = {
    FLAG_ALL: "act on every row; under a capacity, one draw by lot",
    ONE_ACTION: "the cheapest single action, with no model; under a capacity, one draw by lot",
    FLAG_REGION: "your rule alone, with no model",
    LOGISTIC: "a straight-line risk model",
    PLATT: "usual practice: a tuned, calibrated support vector machine",
    BOOSTED: "a tuned risk model made of many small decision trees",
}


@dataclass(frozen=True)
class Method:
    """Costs are per row, and mistakes are counted over one pass through the held-out rows."""

    name: str
    meaning: str
    cost: Estimate
    difference: Estimate  # from the reference
    verdict: str
    misses: float
    false_alarms: float
    region_misses: list[float]


@dataclass(frozen=True)
class Ranking:
    """The methods, cheapest first."""

    methods: list[Method]
    reported: Method
    reference: Method
    surely_cheaper: list[str]  # than the reported one
    regions: list[str]
    axis: Axis  # of the costs, in percent of a bar's width

    @property
    def has_usual_reference(self) -> bool:
        return self.reference.name == PLATT


def ranking_of(comparison: Comparison, reported: str) -> Ranking:
    reference = comparison._reference
    if reference == reported and PLATT in comparison.folds:
        reference = PLATT
    reach = comparison._quantile
    inside = comparison.mistakes.query("where == 'inside'").misses.droplevel("where")
    methods = {
        name: Method(
            name=name,
            meaning=_MEANINGS.get(name, ""),
            cost=Estimate.around(row.cost, reach * row.cost_se),
            difference=Estimate.around(row.difference, reach * row.difference_se),
            verdict=row.verdict,
            misses=row.misses,
            false_alarms=row.false_alarms,
            region_misses=inside[name].tolist() if len(inside) else [],
        )
        for name, row in comparison.table(reference).iterrows()
        if name == reference or name != FLAG_REGION or _flags_any(comparison, name)
    }
    against_reported = comparison.table(reported).verdict
    least = min(0.0, *(method.cost.low for method in methods.values()))
    most = max(0.0, *(method.cost.high for method in methods.values()))
    return Ranking(
        methods=list(methods.values()),
        reported=methods[reported],
        reference=methods[reference],
        surely_cheaper=[name for name in methods if against_reported[name] == "cheaper"],
        regions=list(inside[reported].index) if len(inside) else [],
        axis=Axis(least, most if most > least else 1.0, start=0, end=100),
    )


def _flags_any(comparison: Comparison, name: str) -> bool:
    overall = comparison.mistakes.loc[(name, "all", "all")]
    return bool(overall.false_alarms or overall.misses < overall.positives)
