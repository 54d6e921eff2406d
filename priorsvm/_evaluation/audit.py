"""Hold a scheme's rules against the data, and against each other."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from priorsvm._data.checks import check_sample_weight
from priorsvm._data.conversion import as_table
from priorsvm._data.labels import as_column, distinct_labels
from priorsvm._data.sampling import SamplingUnits, read_counts, read_groups
from priorsvm._data.table import Table
from priorsvm._decision import policy_for
from priorsvm._evaluation.bound_audit import findings_on_bounds
from priorsvm._evaluation.judge import as_judged, labels_for
from priorsvm._expressions.mesh import draw_mesh
from priorsvm._expressions.region import Region, is_function, region_warnings
from priorsvm.exceptions import RuleError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._cost_matrix import POSITIVE
from priorsvm.schemes._knowledge import AuditEntry
from priorsvm.schemes._registry import as_compiled

_FEW_ROWS = 10
_POINTS_SOUGHT = 20  # in two regions at once


@dataclass(frozen=True, eq=False)
class Audit:
    """The outcome of `audit`.

    Attributes
    ----------
    rules : DataFrame
        For each rule: what it `says`, the `rows` and `positives` that it covers, and for a rule
        that asserts a class, the rows `disagreeing` with it.
    overlaps : DataFrame
        Pairs of rules that share `rows`, or that `contradict` each other somewhere.
    findings : list of str
        What deserves the expert's attention, in words.
    """

    rules: pd.DataFrame
    overlaps: pd.DataFrame
    findings: list[str]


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
    """What each of the scheme's rules covers, and where rules clash with the data or each other.

    `missing` is as in `evaluate`, and the last three as in `fit`. The tables count cases, and the
    findings go by their weights.

    Examples
    --------
    >>> from priorsvm import make_scheme
    >>> rule = make_scheme("mangasarian_wild", region="x0 >= 1")
    >>> audit(rule, [[0], [1], [2], [3]], [0, 0, 1, 1]).rules.iloc[0].tolist()
    ['x0 >= 1', 'positive', np.int64(3), np.int64(2), np.float64(1.0)]
    """
    compiled = as_compiled(scheme)
    table = as_table(X)
    y = as_column(y, len(table))
    labels = labels_for(compiled, [distinct_labels(y)], pos_label)
    weight = check_sample_weight(sample_weight, len(y))
    counts, groups = read_counts(counts, len(y)), read_groups(groups, len(y))
    units = SamplingUnits.of(table, labels.codes(y), weight, counts, groups)
    table = as_judged(table, units.total_weight, missing)
    policy_for(compiled, True, labels, table)  # refuses a statement that these classes do not suit
    return audit_of(compiled, table, units)


def audit_of(scheme: CompiledScheme, table: Table, units: SamplingUnits) -> Audit:
    """`audit` of checked rows."""
    covers = [_Cover.of(claim, table, units) for claim in scheme._audit_entries(table)]
    pairs = [_Pair.of(first, second, table, units) for first, second in combinations(covers, 2)]
    overlaps = [pair for pair in pairs if pair.rows or pair.contradict]
    findings = [finding for cover in covers for finding in cover.findings(table)]
    findings += [finding for pair in overlaps for finding in pair.findings()]
    findings = list(dict.fromkeys(findings + findings_on_bounds(scheme, table, units)))
    return Audit(_table_of_rules(covers), _table_of_overlaps(overlaps), findings)


def _table_of_rules(covers: list[_Cover]) -> pd.DataFrame:
    lines = [
        (str(cover.claim.region), cover.claim.says, cover.rows, cover.positives, cover.against)
        for cover in covers
    ]
    return pd.DataFrame(lines, columns=["rule", "says", "rows", "positives", "disagreeing"])


def _table_of_overlaps(pairs: list[_Pair]) -> pd.DataFrame:
    lines = [
        (str(pair.first.region), str(pair.second.region), pair.rows, pair.contradict)
        for pair in pairs
    ]
    return pd.DataFrame(lines, columns=["first", "second", "rows", "contradict"])


@dataclass(frozen=True, eq=False)
class _Cover:
    """The rows that one claim speaks of."""

    claim: AuditEntry
    inside: np.ndarray
    rows: int
    positives: int
    positive_share: float  # of their weight
    is_all: bool

    @classmethod
    def of(cls, claim: AuditEntry, table: Table, units: SamplingUnits) -> _Cover:
        inside = claim.region.contains(table)
        positive = inside & (units.outcome == POSITIVE)
        rows = int(units.counts @ inside)
        share = (units.total_weight @ positive) / (units.total_weight @ inside or 1)
        is_all = rows == units.counts.sum()
        return cls(claim, inside, rows, int(units.counts @ positive), share, is_all)

    @property
    def against(self) -> float:
        """The rows that are not of the asserted class, or NaN if none is asserted."""
        by_assertion = {1: self.rows - self.positives, -1: self.positives, 0: np.nan}
        return float(by_assertion[self.claim.asserts])

    def findings(self, table: Table) -> list[str]:
        rule = self.claim.region
        findings = region_warnings(rule, table, self.rows)
        if self.rows and self.claim.asserts * (self.positive_share - 0.5) < 0:
            findings.append(
                f"The data disagrees with '{rule}' implying {self.claim.says}: "
                f"{self.against:.0f} of its {self.rows} rows are not."
            )
        if self.is_all:
            findings.append(f"'{rule}' covers every row, so it singles out nothing.")
        elif 0 < self.rows < _FEW_ROWS:
            findings.append(
                f"'{rule}' covers only {self.rows} row(s), too few to check it against the data."
            )
        return findings


@dataclass(frozen=True, eq=False)
class _Pair:
    """Two claims, and the rows that both speak of."""

    first: AuditEntry
    second: AuditEntry
    rows: int
    contradict: bool

    @classmethod
    def of(cls, first: _Cover, second: _Cover, table: Table, units: SamplingUnits) -> _Pair:
        rows = int(units.counts @ (first.inside & second.inside))
        opposed = first.claim.asserts * second.claim.asserts < 0
        meet = opposed and (rows > 0 or _can_meet(first.claim.region, second.claim.region, table))
        return cls(first.claim, second.claim, rows, meet)

    def findings(self) -> list[str]:
        both = f"'{self.first.region}' and '{self.second.region}'"
        if self.contradict:
            return [
                f"{both} contradict each other: they assert opposite classes where both hold, "
                f"as in {self.rows} row(s) of the data."
            ]
        if self.first.error and self.first.error == self.second.error:
            return [f"{both} share {self.rows} row(s), where their factors multiply."]
        return []


def _can_meet(first: Region, second: Region, table: Table) -> bool:
    """Whether a search finds a point in both, which a new row might be."""
    if is_function(first) or is_function(second):
        return False
    try:
        draw_mesh(Region(f"({first}) and ({second})"), table, _POINTS_SOUGHT, both_sides=False)
    except RuleError:
        return False
    return True
