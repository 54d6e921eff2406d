"""Hold bounds on the risk against the data, and against each other."""

from __future__ import annotations

import numpy as np
from scipy.special import expit, logit

from priorsvm._data.sampling import SamplingUnits
from priorsvm._data.table import Table
from priorsvm.exceptions import InputError
from priorsvm.schemes._bounds import LOWER, Bound
from priorsvm.schemes._clamp import Clamp
from priorsvm.schemes._compiled import CompiledScheme

_UNLIKELY = 0.01  # rows disagree clearly if a true bound would give their like less often


def findings_on_bounds(scheme: CompiledScheme, table: Table, units: SamplingUnits) -> list[str]:
    """The bounds that the rows clearly disagree with, and whatever a fit would say of them."""
    bounds = [bound for bound in scheme.all(Bound) if "binary" in bound.target_types]
    if not bounds:
        return []
    oversampling = 0.0  # the log-odds in these rows, less those in the population
    positive_share = np.average(units.outcome, weights=units.total_weight)
    if scheme.prevalence is not None and 0 < positive_share < 1:
        oversampling = logit(positive_share) - logit(scheme.prevalence)
    found = (_disagreement(b, b.covers(table), units, oversampling) for b in bounds)
    findings = [finding for finding in found if finding]
    try:
        clamp = Clamp.of(scheme, table, table.schema.orders)
        return findings + clamp.doubts(table) + clamp.contradictions(table)
    except InputError as refusal:
        return [*findings, str(refusal)]


def _disagreement(
    bound: Bound, inside: np.ndarray, units: SamplingUnits, oversampling: float
) -> str | None:
    """A one-sided binomial test, against a risk that is just at the bound in every row."""
    weight = units.total_weight * inside
    risk = expit(logit(bound.value) + oversampling)
    if bound.side == LOWER:
        chance = units.binomial_test(weight, weight * (units.outcome == 0), 1 - risk)
        beyond = "more"
    else:
        chance = units.binomial_test(weight, weight * units.outcome, risk)
        beyond = "fewer"
    if chance >= _UNLIKELY:
        return None
    rows = units.counts @ inside
    positives = rows * np.average(units.outcome, weights=weight)
    return (
        f"The data disagrees with {bound.get_name()!r}: {positives:.0f} of its {rows} rows are "
        f"positive, where the bound expects {rows * risk:.1f} or {beyond}."
    )
