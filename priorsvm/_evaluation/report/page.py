"""Render the report.

Each section's figures are computed as a dict. The templates lay them out, and escape every value.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from priorsvm._evaluation.audit import Audit, belief_findings
from priorsvm._evaluation.report import beliefs, decision_rule, formatting, knowledge, performance
from priorsvm._evaluation.results import ALL_TOGETHER, CVResults
from priorsvm.exceptions import InputError

_FILTERS = ("count", "in_thousand", "number", "per_thousand", "percent", "quoted", "signed")


def render_report(
    results: CVResults, reference: str, audit: Audit, notes: list[str], check_knowledge: bool
) -> str:
    """The whole page, with its styles and its script inline."""
    cv, name = results.cv, results.reported
    if name is None or cv.dataset.labels.is_multiclass:  # a number has no probabilities
        raise InputError(
            "The report is about the probability of one class against another. It needs two "
            'classes, and the baselines or a model with loss="logistic".'
        )
    data = performance.BinaryPredictions(cv, results.predictions[name])
    gains = {}
    if check_knowledge and name in results.estimators and results.gains is not None:
        gains = results.gains.to_dict("index")
    rule = decision_rule.describe_rule(data)
    cut = rule["threshold"]
    threshold = cut["min"] if cut and cut["is_fixed"] else None
    units = cv.dataset.units
    shown = belief_findings(audit.beliefs)  # among the checks
    audit = replace(audit, findings=[each for each in audit.findings if each not in shown])
    template = _environment().get_template("page.html")
    return template.render(
        positive=data.class_names[0],
        negative=data.class_names[1],
        has_actions=data.has_actions,
        has_other_actions=data.has_other_actions,
        actions=data.action_names,
        negative_action=data.action_names[data.policy.negative_action],
        capacity=cv.capacity,
        prevalence=cv.dataset.scheme.prevalence,
        rule=rule,
        threshold=threshold,
        sliders=decision_rule.cost_sliders(data),
        outcome=performance.outcome(data),
        calibration=performance.calibration(data),
        curve=performance.decision_curve(data, threshold),
        ranking=performance.ranking(results, name, reference),
        importances=performance.importance_shares(results.importances),
        stated=knowledge.describe_scheme(data),
        checks=beliefs.check_beliefs(data, results, gains) + knowledge.check_terms(data, gains),
        total_gain=gains.get(ALL_TOGETHER),
        audit=audit,
        notes=notes,
        n_rows=units.counts.sum(),
        n_positive=units.counts @ units.outcome,
        n_tested=cv.units.counts.sum(),
        n_tested_positive=cv.units.counts @ units.outcome,
        n_groups=None if units.groups is None else len(np.unique(units.groups[units.counts > 0])),
        n_folds=len(cv.splits),
        total_weight=units.total_weight.sum(),
        is_weighted=(units.weight != 1).any(),
        is_repeated=cv.n_passes > 1,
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
    environment.filters |= {name: getattr(formatting, name) for name in _FILTERS}
    return environment
