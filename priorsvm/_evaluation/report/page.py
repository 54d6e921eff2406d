"""Render the report. The template lays out the figures, and escapes every value."""

import re
from functools import cache
from inspect import signature

from jinja2 import Environment, PackageLoader, StrictUndefined

from priorsvm._evaluation.baselines import (
    BOOSTED,
    FLAG_ALL,
    FLAG_NONE,
    FLAG_REGION,
    LINEAR,
    LOGISTIC,
    PLATT,
)
from priorsvm._evaluation.inputs import PriorEstimator, has_tuned_kernel, uses_confidence
from priorsvm._evaluation.metrics import OVERALL
from priorsvm._evaluation.out_of_fold import WITH_THRESHOLD, with_policy
from priorsvm._evaluation.report import decision_rule, formatting, performance
from priorsvm._evaluation.report.performance import ReportedModel
from priorsvm._evaluation.report.statements import check_statements
from priorsvm._evaluation.results import CVResults
from priorsvm.schemes._rate_constraints import RateConstraint
from priorsvm.schemes._registry import as_canonical

_FILTERS = ("count", "in_thousand", "likely", "number", "options", "percent", "quoted")
_BASELINES = {
    FLAG_ALL: "flagging every case",
    FLAG_NONE: "flagging no case",
    FLAG_REGION: "flagging only by your regions",
    LOGISTIC: "logistic regression",
    LINEAR: "linear regression",
    PLATT: f"a standard SVM ({PLATT})",
    BOOSTED: "boosted decision trees",
}


def render_report(
    results: CVResults, reference: str, notes: list[str], refit: bool, command: str | None
) -> str:
    """The whole page, with its styles inline.

    `command` has the lines that deploy the recommended model in a shell, or is None in Python.
    """
    model, dataset = ReportedModel(results), results.cv.dataset
    alternatives = performance.alternatives(model, reference)
    titles = {name: formatting.quoted(name) for name in results.predictions}
    baselines = _BASELINES | performance.uniform_choice(dataset)
    titles |= {name: baselines[name] for name in baselines if name not in results.estimators}
    if results.cv.capacity is not None:
        titles[FLAG_ALL] = "flagging cases at random"
    best = performance.best_alternative(alternatives)
    has_proba = model.is_binary and model.predictions.F is not None
    holds = dict.fromkeys((each["name"], each["holds"]) for each in model.predictions.records)
    template = _environment().get_template("page.html")
    return template.render(
        model=model,
        dataset=dataset,
        cv=results.cv,
        titles=titles,
        baselines=baselines.keys() - results.estimators.keys(),
        reference=None if reference in (PLATT, BOOSTED) else reference,
        error_costs=performance.error_costs(model),
        alternatives=alternatives,
        best=best,
        is_shell=command is not None,
        lines=_calls(results, best or model.name) if command is None else command.splitlines(),
        breaks_limit=model.name in results.violating_models(dataset.scheme.all(RateConstraint)),
        statements=check_statements(model, refit),
        rule=decision_rule.describe_rule(model) if model.policies else None,
        action_costs=performance.action_costs(model),
        outcomes=performance.outcomes(model),
        accuracy=performance.accuracy(model) if model.is_binary else (),
        calibration=performance.calibration(model) if has_proba else [],
        sensitivity=decision_rule.sensitivity_tables(model) if model.can_change_costs else {},
        error_counts=results.error_counts.xs(OVERALL, level=("region", "where")),
        holds=holds,
        notes=notes,
    )


def _calls(results: CVResults, name: str) -> list[str]:
    """The Python that fits one of the caller's models as the folds did, and then decides.

    Another library's estimator may need its input prepared, so it gets none, unless it is wrapped.
    """
    dataset, capacity, estimator = results.cv.dataset, results.cv.capacity, None
    wrapped = {WITH_THRESHOLD.format(own): each for own, each in results.estimators.items()}
    if name in wrapped:
        estimator = with_policy(wrapped[name], dataset, dataset.imputes)
    estimator = results.estimators.get(name, estimator)
    if not isinstance(estimator, PriorEstimator) or has_tuned_kernel(estimator):
        return []
    variable = "scheme" if name in results.estimators else "costs"
    defaults = signature(type(estimator)).parameters
    arguments = (
        f"{key}={variable if key == 'scheme' else repr(value)}"
        for key, value in estimator.get_params(deep=False).items()
        if key == "scheme" or repr(value) != repr(defaults[key].default)
    )
    call = re.sub(r"\n\s*", " ", f"{type(estimator).__name__}({', '.join(arguments)})")
    is_given = {
        "sample_weight": (dataset.weight != 1).any(),
        "counts": dataset.counts is not None,
        "groups": dataset.groups is not None,
        "confidence": dataset.has_confidence and uses_confidence(estimator),
    }
    per_row = "".join(f", {key}={key}" for key in is_given if is_given[key])
    use = "decide(X_new)" if as_canonical(estimator.scheme).actions else "predict(X_new)"
    use = use if capacity is None else f"decide(X_new, capacity={capacity})"
    return [f"model = {call}.fit(X, y{per_row})", f"model.{use}"]


@cache  # compiling the templates takes longer than filling them
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("priorsvm._evaluation.report"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters |= {name: getattr(formatting, name) for name in _FILTERS}
    return environment
