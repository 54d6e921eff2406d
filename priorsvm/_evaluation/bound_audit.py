"""Hold bounds on the risk against the data, and against each other."""

from __future__ import annotations

import numpy as np
from scipy.special import bdtr, bdtrc, expit, logit

from priorsvm._data.table import Table
from priorsvm._statement.bounds import FLOOR, Bound
from priorsvm._statement.clamp import Clamp
from priorsvm._statement.statement import Statement
from priorsvm.exceptions import InputError

_UNLIKELY = 0.01  # rows disagree clearly if a true bound would give their like less often


def findings_on_bounds(statement: Statement, table: Table, positive: np.ndarray) -> list[str]:
    """The bounds that the rows clearly disagree with, and whatever a fit would say of them."""
    bounds = statement.all(Bound)
    if not bounds:
        return []
    oversampling = 0.0  # the log-odds in these rows, less those in the population
    if statement.prevalence is not None and 0 < positive.mean() < 1:
        oversampling = logit(positive.mean()) - logit(statement.prevalence)
    found = (_disagreement(b, positive[b.contains(table)], oversampling) for b in bounds)
    findings = [finding for finding in found if finding]
    try:
        clamp = Clamp.of(statement, table, table._orders)
        return findings + clamp.doubts(table) + clamp.contradictions(table)
    except InputError as refusal:
        return [*findings, str(refusal)]


def _disagreement(bound: Bound, positive: np.ndarray, oversampling: float) -> str | None:
    """A one-sided binomial test, against a risk that is just at the bound in every row."""
    rows = len(positive)
    positives = int(positive.sum())
    if not rows:
        return None
    risk = expit(logit(bound.risk) + oversampling)
    if bound.side == FLOOR:
        chance = bdtr(positives, rows, risk)
        beyond = "more"
    else:
        chance = bdtrc(positives - 1, rows, risk)
        beyond = "fewer"
    if chance >= _UNLIKELY:
        return None
    return (
        f"The data disagrees with {bound.name!r}: {positives} of its {rows} rows are positive, "
        f"where the bound expects {rows * risk:.1f} or {beyond}."
    )
