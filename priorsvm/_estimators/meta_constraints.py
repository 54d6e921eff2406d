"""What becomes of a scheme's knowledge in another library's classifier.

Hard monotonic constraints become the classifier's own. Effects and scores become further columns.
A belief has no prior mean to enter, so it becomes a monotonic constraint on its column, unless the
data's trend is the other way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV

from priorsvm._data.conversion import default_names
from priorsvm._data.table import TableLike
from priorsvm._estimators import third_party
from priorsvm._model.fit_input import FitInput
from priorsvm._warnings import warn
from priorsvm.exceptions import InputError, KnowledgeWarning
from priorsvm.schemes._base import SCORE_METHODS, Scheme
from priorsvm.schemes._beliefs import Belief, FormulaBelief
from priorsvm.schemes._bounds import Bound
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._confidence import WuSrihari
from priorsvm.schemes._costs import Prevalence
from priorsvm.schemes._knowledge import EVERYWHERE, DecisionFunction, KnowledgeRecord, Sample
from priorsvm.schemes._monotone import (
    MonotonicBelief,
    MonotonicConstraint,
    opposed_columns,
    sign_constrained_beliefs,
)
from priorsvm.schemes._rate_constraints import RateConstraint

_OWN_FIT = "Use PriorSVCCV, or leave that out of the scheme."
_BOOSTERS = (
    "Give PriorClassifier a classifier with monotonic constraints, such as "
    "HistGradientBoostingClassifier, LGBMClassifier or XGBClassifier, or use PriorSVCCV."
)


def _refusal(term: Scheme, reason: str, remedy: str = _OWN_FIT) -> InputError:
    return InputError(f"PriorClassifier cannot keep {term.get_name()!r}, since {reason}. {remedy}")


def check_terms(scheme: CanonicalScheme, estimator: BaseEstimator, is_sparse: bool) -> None:
    """Refuse what the estimator cannot be made to keep."""
    constraints = scheme.all(MonotonicConstraint)
    for term in scheme.fitted_terms:
        if isinstance(term, MonotonicConstraint):
            if term.region is not None:
                raise _refusal(term, "a tree's monotonic constraint takes no region")
            if term.column in opposed_columns(constraints):
                raise _refusal(term, "the opposite is stated too", "Drop one of the two.")
            if reason := third_party.why_not_monotonic(estimator, is_sparse):
                raise _refusal(term, reason, _BOOSTERS)
        elif isinstance(term, FormulaBelief):
            if third_party.takes_raw_columns(estimator):
                reason = "a pipeline, or an estimator that reads raw columns, may drop a new column"
                raise _refusal(term, reason, "Give PriorClassifier the bare classifier.")
        elif isinstance(term, RateConstraint | Bound | Prevalence | MonotonicBelief):
            continue
        elif isinstance(term, Belief) or term._defines(*SCORE_METHODS):
            raise _refusal(term, "it adds to the objective, and the classifier minimises its own")
        elif term._defines("margins") and type(term).margins is not WuSrihari.margins:
            raise _refusal(term, "only a kernel model's own loss has margins")
        elif third_party.is_frozen(estimator):
            raise _refusal(term, "a frozen estimator is not fitted again")


def with_own_constraints(
    scheme: CanonicalScheme, estimator: BaseEstimator, data: FitInput
) -> CanonicalScheme:
    """The scheme and the estimator's own constraints, which its bounds and terms must keep too."""
    constraints = scheme.all(MonotonicConstraint)
    if data.labels.is_multiclass or not (constraints or scheme.all(Belief) or scheme.all(Bound)):
        return scheme
    stated, own = {each.column: each for each in constraints}, []
    orders = {each.column: each.order for each in scheme.all(MonotonicBelief)}
    for column, sign in third_party.monotonic_signs(estimator, data.table.features.columns).items():
        increasing = sign * data.labels.orientation > 0
        if column not in stated:
            own.append(MonotonicConstraint(column, increasing, None, orders.get(column)))
        elif stated[column].increasing != increasing:
            reason = "the estimator has the opposite constraint"
            remedy = "Its signs speak of the label that sorts last. Drop one of the two."
            raise _refusal(stated[column], reason, remedy)
    if third_party.why_not_monotonic(estimator, data.table.is_sparse):
        return scheme
    return CanonicalScheme((*scheme.terms, *own), scheme.uses_confidence)


def constraint_signs(
    scheme: CanonicalScheme,
    columns: Sequence[str],
    records: list[KnowledgeRecord],
    obstacle: str | None,
) -> tuple[dict[int, int], list[str]]:
    """The sign of F along each constrained column, by position, and each belief's `holds`.

    `records` are the beliefs'. `obstacle` says why the estimator takes no constraints.
    """
    hard = {columns.index(each.column): each.sign for each in scheme.all(MonotonicConstraint)}
    formulas = list(dict.fromkeys(scheme.all(FormulaBelief)))
    signs, holds = dict(hard), []
    for belief, record in zip(dict.fromkeys(scheme.all(Belief)), records, strict=True):
        reason = obstacle
        if isinstance(belief, MonotonicBelief):
            position = columns.index(belief.column)
            is_forced = hard.get(position) == belief.sign
        else:
            position = len(columns) + formulas.index(belief)
            is_forced = belief in sign_constrained_beliefs(scheme)
        # Trees cannot overrule a constraint in part, so even a weak trend against it counts.
        trend = cast(float, record["low"]) + cast(float, record["high"])
        if belief.sign * trend < 0 and not is_forced:
            reason = reason or "the data's trend is the other way"
        if not reason and signs.setdefault(position, belief.sign) != belief.sign:
            reason = "the opposite is stated too"
        holds.append(_describe_use(belief, reason))
        if obstacle and isinstance(belief, MonotonicBelief):
            warn(f"{belief.get_name()!r} is not used, since {obstacle}.", KnowledgeWarning)
    return signs, holds


def _describe_use(belief: Belief, why_unconstrained: str | None) -> str:
    if isinstance(belief, MonotonicBelief):
        if why_unconstrained:
            return f"nowhere, since {why_unconstrained}"
        return "as a monotonic constraint on its column"
    column = "as a column" if belief.size is None else "as a column of any size"
    if why_unconstrained:
        return f"{column}, in either direction, since {why_unconstrained}"
    return f"{column}, with a monotonic constraint"


def keep_constraints(fitted: BaseEstimator, signs: dict[int, int], X: TableLike) -> None:
    """Make sure that no search dropped the signs, and that no calibration reverses them."""
    names = list(getattr(X, "columns", default_names(X.shape[1])))
    for part in reversed(list(third_party.fitted_parts(fitted))):
        reason = None
        if isinstance(part, CalibratedClassifierCV):
            # Platt's sigmoid falls if a fold's held-out rows are ranked worse than by chance.
            folds = [each for each in part.calibrated_classifiers_ if _is_rising(each, X)]
            part.calibrated_classifiers_ = folds
            if not folds:
                reason = 'the calibration reverses the scores. Use calibration="isotonic"'
        elif part is third_party.base_estimator(part):
            found = third_party.monotonic_signs(part, names)
            if any(found.get(names[position]) != sign for position, sign in signs.items()):
                reason = "the search sets them too. Leave them out of its parameters"
            reason = reason or third_party.why_not_monotonic(part, is_sparse=False)
        if reason:
            raise InputError(f"The monotonic constraints would not hold, since {reason}.")


def _is_rising(calibrated: BaseEstimator, X: TableLike) -> bool:
    before, after = (each.predict_proba(X)[:, 1] for each in (calibrated.estimator, calibrated))
    return after[np.argmax(before)] >= after[np.argmin(before)]


def constraint_records(
    scheme: CanonicalScheme, sample: Sample, F: DecisionFunction
) -> list[KnowledgeRecord]:
    """A record for each hard monotonic constraint, with a spot check on pairs of new points."""
    return [
        {"name": item.name, "holds": EVERYWHERE, **item.spot_check(F)}  # type: ignore[attr-defined]
        for constraint in scheme.all(MonotonicConstraint)
        for item in constraint.knowledge(sample)
    ]
