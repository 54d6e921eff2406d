"""Diagnose the columns of a training table, and report all its problems in one run."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import click
import pandas as pd

from priorsvm._data.checks import listing, suggestion
from priorsvm._data.columns import holds_categories, time_type_of
from priorsvm._data.diagnostics import looks_like_identifier
from priorsvm._data.encoder import has_too_many_categories
from priorsvm._expressions.region import Region
from priorsvm._io.tables.layout import TOTAL
from priorsvm._io.tables.parsing import COMPACT_DATE
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, InputError

_AS_NUMBERS = "If it holds amounts, name it with --number."
_MIN_ROWS = 20  # so few may differ or rise by chance
_NAMED_AS_ID = re.compile(r"(?i:(^|[\W_])(id|no|nr|number|key|index)$)|[a-z]I[Dd]$")


@dataclass(frozen=True)
class Diagnostic:
    """A problem with the table, and the options that solve it, if any do."""

    message: str
    remedy: tuple[str, ...] = ()
    is_fatal: bool = True  # or else the fit can go on, with a warning
    column: str | None = None  # that could not be parsed


def require_column(option: str, name: str, table: pd.DataFrame) -> None:
    if name not in table:
        raise InputError(
            f"{option} names {name!r}, which is not a column. {suggestion(name, list(table))}"
        )


def report(diagnostics: Sequence[Diagnostic]) -> None:
    """Raise them as one error if any is fatal, and else warn of each."""
    if not any(diagnostic.is_fatal for diagnostic in diagnostics):
        for diagnostic in diagnostics:
            warn(diagnostic.message, DataWarning)
        return
    lines = [diagnostic.message for diagnostic in diagnostics]
    if len(lines) > 1:
        lines = [f"The table has {len(lines)} problems.", *(f"- {line}" for line in lines)]
    remedies = dict.fromkeys(diagnostic.remedy for diagnostic in diagnostics if diagnostic.remedy)
    if remedies:
        typed = click.get_current_context().meta["arguments"]
        command = ["priorsvm", *typed, *(word for remedy in remedies for word in remedy)]
        is_enough = all(diagnostic.remedy for diagnostic in diagnostics if diagnostic.is_fatal)
        opening = "This would work" if is_enough else "With the rest corrected, this would work"
        lines += [f"{opening}, if its choices are yours:", f"  {shlex.join(command)}"]
    raise InputError("\n".join(lines))


def check_features(
    features: pd.DataFrame, declared: Collection[str], imputes: bool
) -> list[Diagnostic]:
    """Check the features, whose index holds line numbers. `declared` ones are categorical."""
    diagnostics = []
    incomplete = []
    for name, column in features.items():
        diagnostic = _check_unusable(name, column) or (
            None if name in declared else _check_suspect(name, column)
        )
        if diagnostic:
            diagnostics.append(diagnostic)
        if column.hasnans and not (diagnostic and diagnostic.remedy):
            incomplete.append(name)
    if incomplete and not imputes:
        first = features[incomplete[0]].isna().idxmax()
        message = (
            f"Values are missing in {listing(incomplete)}, as in line {first}. Fill them in, or "
            "give --missing impute."
        )
        diagnostics.append(Diagnostic(message, ("--missing", "impute")))
    return diagnostics


def check_regions(regions: Sequence[Region], rows: pd.DataFrame) -> list[Diagnostic]:
    """Rules that do not suit their columns, as one complete row shows."""
    diagnostics = []
    for region in regions:
        read = [name for name in region.columns if name in rows]
        complete = rows.dropna(subset=read).head(1)
        if len(complete):
            try:
                region.contains(complete)
            except InputError as error:
                diagnostics.append(Diagnostic(str(error)))
    return diagnostics


def _check_unusable(name: str, column: pd.Series) -> Diagnostic | None:
    """A column that no model could use, or that is nearly sure to be an identifier."""
    remedy_ignore = ("--ignore", name)
    if column.isna().all():
        return Diagnostic(f"Column {name!r} has no values at all. Drop it.", remedy_ignore)
    if time_type_of(column):
        return None
    try:
        is_categorical = holds_categories(column, name, "the table")
    except InputError as error:
        return Diagnostic(str(error), remedy_ignore)
    count = column.nunique()
    if is_categorical and looks_like_identifier(count, len(column)):
        message = f"Column {name!r} has {count:,} different texts in {len(column):,} rows. "
        message += "Drop it if it is an identifier."
        if _has_leading_zeros(column):
            message += f" {_AS_NUMBERS}"
        return Diagnostic(
            message, remedy_ignore, is_fatal=has_too_many_categories(count, len(column))
        )
    if column.dtype.kind in "iu" and count == len(column) >= _MIN_ROWS:
        counts_rows = column.max() - column.min() == count - 1 and column.is_monotonic_increasing
        if counts_rows or _NAMED_AS_ID.search(name):
            message = (
                f"Column {name!r} looks like a running number or an identifier, which can give the "
                "label away. Drop it if it is one."
            )
            return Diagnostic(message, remedy_ignore, is_fatal=False)
    return None


def _check_suspect(name: str, column: pd.Series) -> Diagnostic | None:
    """A column that can be learned from, though perhaps not as the user thinks."""
    top = column.dropna().head(_MIN_ROWS).astype(str)
    if column.dtype.kind == "M" or (
        column.dtype.kind in "iu" and top.str.fullmatch(COMPACT_DATE).all()
    ):
        message = "holds dates. Drop it unless its trend will go on: new rows are usually later."
    elif column.dtype != "category":
        return None
    elif sums := [text for text in column.cat.categories if TOTAL.fullmatch(str(text))]:
        message = f"has {sums[0]!r}. If such rows sum up others, remove them."
    elif _has_leading_zeros(column):
        message = f"has leading zeros, so it counts as categories. {_AS_NUMBERS}"
    else:
        return None
    return Diagnostic(f"Column {name!r} {message}", is_fatal=False)


def _has_leading_zeros(column: pd.Series) -> bool:
    texts = pd.Series(column.dropna().unique()).astype(str)
    return texts.str.isdecimal().all() and texts.str.match(r"0\d").any()
