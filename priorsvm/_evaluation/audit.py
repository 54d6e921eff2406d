"""Check a scheme's rules against the data, and against each other."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from priorsvm._data.conversion import as_table
from priorsvm._data.labels import Labels, as_column, stated_order
from priorsvm._data.table import Table
from priorsvm._estimators.base import BELIEF_FIELDS
from priorsvm._evaluation.metrics import (
    impute_on_request,
    infer_labels,
    is_regression_target,
    scorer_for,
)
from priorsvm._expressions.mesh import draw_mesh
from priorsvm._expressions.region import Region, is_function, region_warnings
from priorsvm._model.fit_input import FitInput, TargetType, read_fit_input
from priorsvm._model.training_set import hypothesis_test
from priorsvm.exceptions import RuleError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._beliefs import GOES_AGAINST, Belief, EffectBelief, FormulaBelief
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._clipping import bound_findings
from priorsvm.schemes._cost_matrix import POSITIVE
from priorsvm.schemes._hypothesis_test import HypothesisTest
from priorsvm.schemes._knowledge import AuditEntry, KnowledgeRecord, Sample
from priorsvm.schemes._monotone import MonotonicBelief, MonotonicConstraint
from priorsvm.schemes._registry import as_canonical

_MIN_ROWS = 10  # with which a rule can be checked
_INTERSECTION_POINTS = 20


@dataclass(frozen=True, eq=False)
class Audit:
    """The result of `audit`.

    Attributes
    ----------
    rules : DataFrame
        For each rule: what it `says`, the `rows` and `positives` that it covers, and for a rule
        that asserts a class, the rows `disagreeing` with it. A number and ordered classes have
        neither of the last two.
    overlaps : DataFrame
        Pairs of rules that share `rows`, or that `contradict` each other somewhere.
    findings : list of str
        What deserves the expert's attention, in words.
    beliefs : DataFrame
        For each belief: its `name`, the `size` that the data alone gives it, an interval from `low`
        to `high`, and the `verdict`, as in `knowledge_`.
    """

    rules: pd.DataFrame
    overlaps: pd.DataFrame
    findings: list[str]
    beliefs: pd.DataFrame


def audit(
    scheme: str | Scheme,
    X: Any,
    y: ArrayLike,
    *,
    pos_label: object = None,
    missing: str = "error",
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Audit:
    """Count what each rule covers, and find rules that conflict with the data or with each other.

    The tables count cases. Rules and bounds are tested against the weighted rows by the same
    hypothesis test as in `fit`, and so are beliefs. An effect's condition is counted as a rule is.

    Parameters
    ----------
    scheme : str or Scheme
        The rules, bounds, regions and beliefs to audit.
    X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        The class labels, or a number, which is recognised as in `compare`.
    pos_label : int, str or bool, default=None
        The positive class. By default the label that sorts last.
    missing : {"error", "impute"}, default="error"
        With "impute", rules take a column's mean or most frequent category for a missing value.
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row matters.
    counts : array-like of shape (n_samples,), default=None
        How many separate cases each row stands for.
    groups : array-like of shape (n_samples,), default=None
        Rows of one group are not taken to be independent.

    Returns
    -------
    Audit
        The rules' coverage, their overlaps, the findings, and the verdict on each belief.

    Examples
    --------
    >>> from priorsvm import make_scheme
    >>> rule = make_scheme("mangasarian_wild", region="x0 >= 1")
    >>> audit(rule, [[0], [1], [2], [3]], [0, 0, 1, 1]).rules.iloc[0].tolist()
    ['x0 >= 1', 'positive', np.int64(3), np.int64(2), np.float64(1.0)]
    """
    canonical = as_canonical(scheme)
    table = as_table(X)
    target: TargetType | Labels = "continuous"
    if not is_regression_target(y, canonical):
        target = infer_labels(canonical, [as_column(y, len(table))], pos_label, stated_order(y))
    data = read_fit_input(table, y, sample_weight, groups=groups, counts=counts, target=target)
    table = impute_on_request(table, data.total_weight, missing)
    return audit_table(scorer_for(canonical, data, table).policy.scheme, table, data)


def audit_table(scheme: CanonicalScheme, table: Table, data: FitInput) -> Audit:
    """`audit` of checked rows. `table` is theirs after imputation."""
    units, is_binary = data.units, not (data.is_continuous or data.labels.is_ordinal)
    beliefs = pd.DataFrame(estimate_beliefs(scheme, table, data).values(), columns=BELIEF_FIELDS)
    stated = [*scheme.audit_entries(table), *_conditions(scheme, "risk" if is_binary else "y")]
    entries = [(entry, entry.region.contains(table)) for entry in stated]
    rules, overlaps, findings = [], [], []
    for entry, inside in entries:
        n_rows = int(units.counts @ inside)
        n_positive = int(units.counts @ (inside & (units.outcome == POSITIVE)))
        n_disagreeing = {1: n_rows - n_positive, -1: n_positive, 0: np.nan}[entry.asserts]
        rules.append((str(entry.region), entry.says, n_rows, n_positive, float(n_disagreeing)))
        findings += region_warnings(entry.region, table, n_rows)
        if n_rows == units.counts.sum():
            findings.append(f"'{entry.region}' covers every row, so it singles out nothing.")
        elif 0 < n_rows < _MIN_ROWS:
            findings.append(
                f"'{entry.region}' covers only {n_rows} row(s), too few to check it against the "
                "data."
            )

    for (first, in_first), (second, in_second) in combinations(entries, 2):
        n_rows = int(units.counts @ (in_first & in_second))
        are_opposed = first.asserts * second.asserts < 0
        contradict = are_opposed and (n_rows > 0 or _intersect(first.region, second.region, table))
        if n_rows or contradict:
            overlaps.append((str(first.region), str(second.region), n_rows, contradict))
        both = f"'{first.region}' and '{second.region}'"
        if contradict:
            findings.append(
                f"{both} contradict each other: they assert opposite classes where both hold, "
                f"as in {n_rows} row(s) of the data."
            )
        elif n_rows and first.error and first.error == second.error:
            findings.append(f"{both} share {n_rows} row(s), where their factors multiply.")

    findings += [
        f"The data disagrees with {term.get_name()!r}: {evidence}."
        for term, evidence in scheme.find_contradictions(as_hypothesis_test(scheme, table, data))
        if not isinstance(term, MonotonicConstraint)
    ]
    findings += bound_findings(scheme, table)
    refuted = beliefs.name[beliefs.verdict == GOES_AGAINST]
    findings += [f"The data goes against the belief {name!r}." for name in refuted]
    findings += [
        f"The data goes against {constraint.get_name()!r}, which a fit enforces all the same."
        for constraint, record in estimate_constraints(scheme, table, data).items()
        if record["verdict"] == GOES_AGAINST
    ]
    coverage = pd.DataFrame(rules, columns=["rule", "says", "rows", "positives", "disagreeing"])
    return Audit(
        coverage if is_binary else coverage[["rule", "says", "rows"]],
        pd.DataFrame(overlaps, columns=["first", "second", "rows", "contradict"]),
        list(dict.fromkeys(findings)),
        beliefs,
    )


def estimate_beliefs(
    scheme: CanonicalScheme, table: Table, data: FitInput, inside: np.ndarray | bool = True
) -> dict[Belief, KnowledgeRecord]:
    """Each belief's record from these rows, with no model. One on an ignored column has no size."""
    for belief in scheme.all(FormulaBelief):
        belief.feature.check(table)
    records = {belief: belief.record(None) for belief in scheme.all(Belief)}
    ignored = set(table.schema.ignored)
    testable = [belief for belief in records if ignored.isdisjoint(belief.get_columns() or ())]
    if testable and (data.total_weight * inside).any():
        beliefs = CanonicalScheme(tuple(testable))
        found = beliefs.belief_records(as_hypothesis_test(beliefs, table, data, inside), None)
        records.update(zip(testable, found, strict=True))
    return records


def estimate_constraints(
    scheme: CanonicalScheme, table: Table, data: FitInput
) -> dict[MonotonicConstraint, KnowledgeRecord]:
    """The record that each monotonic constraint would have as a belief about its region."""
    records: dict[MonotonicConstraint, KnowledgeRecord] = {}
    constraints = scheme.all(MonotonicConstraint)
    for region in dict.fromkeys(each.region for each in constraints):
        here = [each for each in constraints if each.region == region]
        soft = {each: MonotonicBelief(each.column, each.increasing, each.order) for each in here}
        beliefs = CanonicalScheme(tuple(soft.values()))
        found = estimate_beliefs(beliefs, table, data, here[0]._covers(table))
        records |= {each: found[belief] for each, belief in soft.items()}
    return records


def as_hypothesis_test(
    scheme: CanonicalScheme, table: Table, data: FitInput, inside: np.ndarray | bool = True
) -> HypothesisTest:
    """The hypothesis test on those of the rows `inside` that have a weight, shuffled."""
    units = replace(data.tested_units, counts=data.units.counts * inside)
    rows = np.argsort(units.rank)
    rows = rows[units.total_weight[rows] > 0]
    inverse = np.full(len(table), -1)
    inverse[rows] = np.arange(len(rows))
    weight = units.total_weight[rows]
    share = float(np.average(units.outcome[rows], weights=weight))
    sample = Sample(table[rows], data.y[rows], weight, np.ones(len(rows)), share)
    return hypothesis_test(scheme, data, sample, inverse, units)


def _conditions(scheme: CanonicalScheme, subject: str) -> list[AuditEntry]:
    """The effects that are conditions. They assert no class, so no row can disagree."""
    return [
        AuditEntry(
            Region(each.formula.text), f"{'higher' if each.increasing else 'lower'} {subject}"
        )
        for each in dict.fromkeys(scheme.all(EffectBelief))
        if each.formula.is_condition
    ]


def _intersect(first: Region, second: Region, table: Table) -> bool:
    """Whether a search finds a point in both regions, where a new row might lie."""
    if is_function(first) or is_function(second):
        return False
    try:
        draw_mesh(
            Region(f"({first}) and ({second})"), table, _INTERSECTION_POINTS, both_sides=False
        )
    except RuleError:
        return False
    return True
