"""Hold a scheme's rules against the data, and against each other."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from priorsvm._data.labels import as_column, distinct_labels
from priorsvm._data.table import Table, as_table
from priorsvm._evaluation.metrics import labels_for
from priorsvm._language.mesh import draw_mesh
from priorsvm._language.region import Region
from priorsvm.exceptions import RuleError
from priorsvm.schemes._base import Scheme, label_of
from priorsvm.schemes._mangasarian_wild import MangasarianWild
from priorsvm.schemes._registry import as_scheme
from priorsvm.schemes._utility import Utility

_FEW_ROWS = 10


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


@dataclass(frozen=True, eq=False)
class _Claim:
    region: Region
    says: str
    asserts: int  # the class, or 0 for a rule about costs
    inside: np.ndarray


def audit(scheme: str | Scheme, X: Any, y: Any, *, pos_label: Any = None) -> Audit:
    """What each of the scheme's rules covers, and where rules clash with the data or each other.

    Examples
    --------
    >>> from priorsvm import make_scheme
    >>> rule = make_scheme("mangasarian_wild", region="x0 >= 1")
    >>> audit(rule, [[0], [1], [2], [3]], [0, 0, 1, 1]).rules.iloc[0].tolist()
    ['x0 >= 1', 'positive', np.int64(3), np.int64(2), np.float64(1.0)]
    """
    scheme, table = as_scheme(scheme), as_table(X)
    y = as_column(y, len(table))
    positive = labels_for(scheme, [distinct_labels(y)], pos_label).signs(y) > 0
    claims = [_claim(part, region, table) for part in scheme._parts() for region in part.regions()]
    rules, overlaps, findings = [], [], []
    for claim in claims:
        name = str(claim.region)
        rows = int(claim.inside.sum())
        positives = int(positive[claim.inside].sum())
        against = {1: rows - positives, -1: positives, 0: np.nan}[claim.asserts]
        rules.append((name, claim.says, rows, positives, float(against)))
        findings += claim.region._doubts(table, rows)
        if against > rows / 2:
            findings.append(
                f"The data disagrees with '{name}' implying {claim.says}: "
                f"{against} of its {rows} rows are not."
            )
        if rows == len(table):
            findings.append(f"'{name}' covers every row, so it singles out nothing.")
        elif 0 < rows < _FEW_ROWS:
            findings.append(
                f"'{name}' covers only {rows} row(s), too few to check it against the data."
            )
    for first, second in combinations(claims, 2):
        shared = int((first.inside & second.inside).sum())
        clash = first.asserts * second.asserts < 0 and (
            shared > 0 or _can_meet(first.region, second.region, table)
        )
        if shared or clash:
            overlaps.append((str(first.region), str(second.region), shared, clash))
        if clash:
            findings.append(
                f"'{first.region}' and '{second.region}' contradict each other: they assert "
                f"opposite classes where both hold, as in {shared} row(s) of the data."
            )
        elif (
            shared and first.says.startswith(("miss", "false")) and first.says[0] == second.says[0]
        ):
            findings.append(
                f"'{first.region}' and '{second.region}' share {shared} row(s), "
                "where their factors multiply."
            )
    return Audit(
        pd.DataFrame(rules, columns=["rule", "says", "rows", "positives", "disagreeing"]),
        pd.DataFrame(overlaps, columns=["first", "second", "rows", "contradict"]),
        findings,
    )


def _claim(part: Scheme, region: Region, table: Table) -> _Claim:
    says, asserts = type(part).__name__, 0
    if isinstance(part, MangasarianWild):
        says, asserts = part.side, label_of(part.side)
    elif isinstance(part, Utility):
        says = f"{'miss' if label_of(part.side) > 0 else 'false alarm'} × {part.region_cost:g}"
    return _Claim(region, says, asserts, region.contains(table))


def _can_meet(first: Region, second: Region, table: Table) -> bool:
    """Whether a search finds a point in both, which a new row might be."""
    if not (first._tree and second._tree):
        return False
    try:
        draw_mesh(Region(f"({first}) and ({second})"), table, 20, both_sides=False)
    except RuleError:
        return False
    return True
