"""Put the sections together. The templates lay them out, and escape every value."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from priorsvm._data.sampling import SamplingUnits
from priorsvm._evaluation.comparison import Comparison
from priorsvm._evaluation.report import wording
from priorsvm._evaluation.report.benefit import curve_of
from priorsvm._evaluation.report.calibration import calibration_of
from priorsvm._evaluation.report.checks import checks_of
from priorsvm._evaluation.report.drivers import drivers_of
from priorsvm._evaluation.report.methods import ranking_of
from priorsvm._evaluation.report.outcome import outcome_of
from priorsvm._evaluation.report.rule import rule_of
from priorsvm._evaluation.report.stated import stated_in
from priorsvm._evaluation.report.trial import Trial
from priorsvm._evaluation.report.what_if import sliders_of

_FILTERS = (
    wording.amount,
    wording.count,
    wording.in_thousand,
    wording.per_thousand,
    wording.percent,
    wording.signed,
)


@dataclass(frozen=True)
class Census:
    """How many cases."""

    rows: float
    positives: float
    weight: float

    @classmethod
    def of(cls, units: SamplingUnits) -> Census:
        return cls(units.counts.sum(), units.counts @ units.outcome, units.total_weight.sum())


def render(comparison: Comparison) -> str:
    """The whole page, with its styles and its script inside it."""
    held = comparison._held_out
    assert held is not None
    trial = Trial.of(held)
    units = held.rounds.entries.units
    rule = rule_of(trial)
    threshold = rule.threshold.least if rule.threshold and rule.threshold.is_fixed else None
    ranking = ranking_of(comparison, held.model)
    positive, negative = map(wording.quoted, held.names)
    template = _environment().get_template("page.html")
    return template.render(
        positive=positive,
        negative=negative,
        has_menu=trial.has_menu,
        actions=trial.action_names,
        mildest=trial.action_names[trial.negative_action],
        capacity=held.capacity,
        prevalence=held.costs.prevalence,
        rule=rule,
        threshold=threshold,
        outcome=outcome_of(trial),
        ranking=ranking,
        reference="usual practice"
        if ranking.has_usual_reference
        else wording.quoted(ranking.reference.name),
        sliders=sliders_of(trial),
        has_other_actions=trial.has_other_actions,
        calibration=calibration_of(trial),
        curve=curve_of(trial, threshold),
        drivers=drivers_of(held.importances),
        stated=stated_in(trial),
        checks=checks_of(trial),
        audit=comparison.audit,
        whole=Census.of(units),
        tested=Census.of(held.rounds.units),
        is_weighted=bool((units.weight != 1).any()),
        groups=None if units.groups is None else len(np.unique(units.groups[units.counts > 0])),
        is_repeated=held.rounds.passes > 1,
        rounds=len(comparison.folds),
        notes=held.notes,
    )


@cache  # compiling the templates takes longer than filling them
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("priorsvm._evaluation.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {function.__name__: function for function in _FILTERS}
    return environment
