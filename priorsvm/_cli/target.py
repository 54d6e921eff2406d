"""The labels that --target and --positive pick out of a table."""

from contextlib import suppress

import pandas as pd

from priorsvm._cli.lines import naming_lines
from priorsvm._cli.survey import Finding, require_column
from priorsvm._data.checks import listing
from priorsvm._data.labels import conventional_positive, matches_label
from priorsvm._data.oddities import warn_of_sentinels
from priorsvm._expressions.region import Region
from priorsvm.exceptions import InputError

_SIGNS_OF_A_RULE = ("<", ">", "=", "≤", "≥", " in ")
_LABELS_LISTED = 6
_MOST_NUMBERED = 20  # classes; more whole numbers are taken for a quantity


def named_by(target: str) -> list[str]:
    """The columns that --target may mean."""
    with suppress(InputError):
        if any(sign in target for sign in _SIGNS_OF_A_RULE):
            return [target, *Region(target).columns]
    return [target]


def labels_of(target: str, table: pd.DataFrame) -> tuple[pd.Series, tuple[str, ...]]:
    """The labels from a column or a rule, and the columns that give them away."""
    if target in table:
        return table[target], (target,)
    if not any(sign in target for sign in _SIGNS_OF_A_RULE):
        require_column("--target", target, table)
    rule = Region(target)
    has_its_columns = set(rule.columns) <= set(table)  # or else its error lists the table's
    for name, column in table.filter(items=rule.columns).items():
        if column.hasnans and name not in rule._guarded:
            raise InputError(
                f"--target needs {name!r}, which is missing in line {column.isna().idxmax()}. "
                "Drop that row."
            )
        if column.dtype.kind in "iuf":
            warn_of_sentinels(f"The target's column {name!r}", column.to_numpy(float))
    with naming_lines(table.index):
        is_inside = rule.contains(table[list(rule.columns)] if has_its_columns else table)
    return pd.Series(is_inside.astype(int), table.index, name=f"({target})"), rule.columns


def positive_of(given: str | None, y: pd.Series) -> tuple[object, list[Finding]]:
    """The label that --positive spells. It may be left out if that is 1, true or yes."""
    findings = []
    if y.hasnans:
        message = f"The target {y.name!r} is missing in line {y.isna().idxmax()}. Drop that row."
        findings.append(Finding(message))
    counts = pd.Series(y.dropna().tolist()).value_counts()
    labels = sorted(counts.index.tolist())
    is_quantity = y.dtype.kind == "f" or (y.dtype.kind == "i" and len(labels) > _MOST_NUMBERED)
    if len(labels) > 2 and given is None and not is_quantity:
        return None, findings
    if len(labels) != 2:
        message = (
            f"The target has {len(labels)} different value(s): {listing(labels, _LABELS_LISTED)}. "
            f"{'With --positive it' if given else 'It'} needs two; --target may also be a rule, "
            "such as 'quality >= 7'."
        )
        return None, [*findings, Finding(message)]
    if given is None and (conventional := conventional_positive(labels)) is not None:
        return labels[conventional], findings
    for label in labels:
        if given is not None and matches_label(given, label):
            return label, findings
    if given is not None:
        message = f"--positive {given!r} is not among the target's labels: {listing(labels)}."
        return None, [*findings, Finding(message)]
    message = f"Say which label is positive with --positive: {listing(labels)}."
    return None, [*findings, Finding(message, ("--positive", str(counts.idxmin())))]  # the rarer
