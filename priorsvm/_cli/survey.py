"""Everything that stands between a table and a fit, found in one run."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import click
import pandas as pd

from priorsvm._data.checks import listing, suggestion
from priorsvm._data.columns import holds_categories
from priorsvm._data.encoder import has_too_many_categories
from priorsvm._data.oddities import looks_like_identifier
from priorsvm._data.times import time_type_of
from priorsvm._expressions.region import Region
from priorsvm._io.tables.dates import COMPACT
from priorsvm._io.tables.grid import TOTAL
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, InputError

_AS_NUMBERS = "If it holds amounts, name it with --number."
_FEW_ROWS = 20  # so few may differ or rise by chance
_NAMED_AS_ID = re.compile(r"(?i:(^|[\W_])(id|no|nr|number|key|index)$)|[a-z]I[Dd]$")


@dataclass(frozen=True)
class Finding:
    """A problem with the table, and the options that get past it, if any do."""

    message: str
    remedy: tuple[str, ...] = ()
    stops: bool = True  # or else the fit can go on, with a warning
    column: str | None = None  # that could not be read


def require_column(flag: str, name: str, table: pd.DataFrame) -> None:
    if name not in table:
        raise InputError(
            f"{flag} names {name!r}, which is not a column. {suggestion(name, list(table))}"
        )


def report(findings: Sequence[Finding]) -> None:
    """Raise them as one error if any stops the fit, and else warn of each."""
    if not any(finding.stops for finding in findings):
        for finding in findings:
            warn(finding.message, DataWarning)
        return
    lines = [finding.message for finding in findings]
    if len(lines) > 1:
        lines = [f"The table has {len(lines)} problems.", *(f"- {line}" for line in lines)]
    remedies = dict.fromkeys(finding.remedy for finding in findings if finding.remedy)
    if remedies:
        typed = click.get_current_context().meta["arguments"]
        command = ["priorsvm", *typed, *(word for remedy in remedies for word in remedy)]
        is_enough = all(finding.remedy for finding in findings if finding.stops)
        opening = "This would work" if is_enough else "With the rest corrected, this would work"
        lines += [f"{opening}, if its choices are yours:", f"  {shlex.join(command)}"]
    raise InputError("\n".join(lines))


def findings_in(features: pd.DataFrame, declared: Collection[str], imputes: bool) -> list[Finding]:
    """Of the columns to learn from, whose index holds the line numbers.

    The user has `declared` some to be categories.
    """
    findings = []
    with_gaps = []
    for name, column in features.items():
        finding = _unfit(name, column) or (None if name in declared else _suspect(name, column))
        if finding:
            findings.append(finding)
        if column.hasnans and not (finding and finding.remedy):
            with_gaps.append(name)
    if with_gaps and not imputes:
        first = features[with_gaps[0]].isna().idxmax()
        message = (
            f"Values are missing in {listing(with_gaps)}, as in line {first}. Fill them in, or "
            "give --missing impute."
        )
        findings.append(Finding(message, ("--missing", "impute")))
    return findings


def findings_of_rules(regions: Sequence[Region], rows: pd.DataFrame) -> list[Finding]:
    """Rules that do not suit their columns, as one row without gaps shows."""
    findings = []
    for region in regions:
        read = [name for name in region.columns if name in rows]
        complete = rows.dropna(subset=read).head(1)
        if len(complete):
            try:
                region.contains(complete)
            except InputError as error:
                findings.append(Finding(str(error)))
    return findings


def _unfit(name: str, column: pd.Series) -> Finding | None:
    """A column that no model could use, or that is nearly sure to be an identifier."""
    ignoring = ("--ignore", name)
    if column.isna().all():
        return Finding(f"Column {name!r} has no values at all. Drop it.", ignoring)
    if time_type_of(column):
        return None
    try:
        is_text = holds_categories(column, name, "the table")
    except InputError as error:
        return Finding(str(error), ignoring)
    count = column.nunique()
    if is_text and looks_like_identifier(count, len(column)):
        message = f"Column {name!r} has {count:,} different texts in {len(column):,} rows. "
        message += "Drop it if it is an identifier."
        if _has_leading_zeros(column):
            message += f" {_AS_NUMBERS}"
        return Finding(message, ignoring, stops=has_too_many_categories(count, len(column)))
    if column.dtype.kind in "iu" and count == len(column) >= _FEW_ROWS:
        counts_rows = column.max() - column.min() == count - 1 and column.is_monotonic_increasing
        if counts_rows or _NAMED_AS_ID.search(name):
            message = (
                f"Column {name!r} looks like a running number or an identifier, which can give the "
                "label away. Drop it if it is one."
            )
            return Finding(message, ignoring, stops=False)
    return None


def _suspect(name: str, column: pd.Series) -> Finding | None:
    """A column that can be learned from, though perhaps not as the user thinks."""
    top = column.dropna().head(_FEW_ROWS).astype(str)
    if column.dtype.kind == "M" or (column.dtype.kind in "iu" and top.str.fullmatch(COMPACT).all()):
        message = "holds dates. Drop it unless its trend will go on: new rows are usually later."
    elif column.dtype != "category":
        return None
    elif sums := [text for text in column.cat.categories if TOTAL.fullmatch(str(text))]:
        message = f"has {sums[0]!r}. If such rows sum up others, remove them."
    elif _has_leading_zeros(column):
        message = f"has leading zeros, so it counts as categories. {_AS_NUMBERS}"
    else:
        return None
    return Finding(f"Column {name!r} {message}", stops=False)


def _has_leading_zeros(column: pd.Series) -> bool:
    texts = pd.Series(column.dropna().unique()).astype(str)
    return texts.str.isdecimal().all() and texts.str.match(r"0\d").any()
