"""The data and the statement that a command's options describe."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from priorsvm._data.checks import listing, suggestion
from priorsvm._data.labels import spells
from priorsvm._data.times import DATE, as_days, as_times, holds_iso_dates
from priorsvm._files.knowledge import read_knowledge
from priorsvm._files.tables import read_table
from priorsvm._language.region import Region
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_statement, make_scheme, scheme_class

Options = dict[str, Any]  # as click passes them, by name

_TABLE_OPTIONS = ("header", "separator", "decimal", "encoding", "sheet")
_CLASS_COSTS = ("fn_cost", "fp_cost", "tp_cost", "tn_cost")
_SCHEME_OPTIONS = ("region", "region_cost", "side", *_CLASS_COSTS)
_PER_ROW_OPTIONS = {"confidence": "confidence", "group": "groups"}  # and their names in `fit`
_SIGNS_OF_A_RULE = ("<", ">", "=", "≤", "≥", " in ")
_LABELS_LISTED = 6
_MOST_NUMBERED = 20  # classes; more whole numbers are taken for a quantity


@dataclass(frozen=True, eq=False)
class Job:
    """What `fit` and `compare` are to learn from."""

    X: pd.DataFrame
    y: pd.Series
    positive: object  # None if there are more than two classes
    scheme: Scheme
    per_row: dict[str, pd.Series]  # further arguments of `fit`
    file_columns: int | None  # of a file without a header, whose names are only positions
    ignored: list[str]  # the columns of X that only rules and costs may read
    time: pd.Series | None

    @classmethod
    def of(cls, options: Options, time: str | None = None) -> Job:
        """`time` names a column that orders the rows, and is not learned from."""
        scheme = _statement(options)
        read = as_statement(scheme).columns
        unlearned = list(dict.fromkeys([*options["ignore"], *([time] if time else [])]))
        ignored = [name for name in unlearned if read is None or name in read]
        table = _training_table(options, unread=set(unlearned) - {*ignored, time})
        if time:
            require_column("--time", time, table)
        y, target_columns = _target(options["target"], table)
        per_row = {
            argument: table[options[option]]
            for option, argument in _PER_ROW_OPTIONS.items()
            if options[option]
        }
        per_row_columns = [column.name for column in per_row.values()]
        set_aside = {*target_columns, *unlearned, *per_row_columns}.difference(ignored)
        _require_readable(read or [], set_aside | set(target_columns))
        is_unnamed = table.attrs.get("layout") == "unnamed"
        return cls(
            X=table.drop(columns=list(set_aside | set(target_columns))),
            y=y,
            positive=_positive(options["positive"], y),
            scheme=scheme,
            per_row=per_row,
            file_columns=table.shape[1] if is_unnamed else None,
            ignored=[name for name in ignored if name not in target_columns],
            time=table[time] if time else None,
        )


def open_table(path: Path, options: Options, is_text: Callable[[str], bool]) -> pd.DataFrame:
    """Read a file as the `table_options` say."""
    given = {name: options[name] for name in _TABLE_OPTIONS}
    if given["separator"] in ("tab", r"\t"):
        given["separator"] = "\t"
    return read_table(path, text_columns=is_text, **given)


def require_column(flag: str, name: str, table: pd.DataFrame) -> None:
    if name not in table:
        raise InputError(
            f"{flag} names {name!r}, which is not a column. {suggestion(name, list(table))}"
        )


def _training_table(options: Options, unread: set[str]) -> pd.DataFrame:
    """The whole file, which must have every column that an option names."""
    as_text = {*unread, *options["text"], options["group"]}
    table = open_table(options["data"], options, lambda name: name in as_text)
    for option in ("ignore", "text"):
        for name in options[option]:
            require_column(f"--{option}", name, table)
    for option in _PER_ROW_OPTIONS:
        if options[option]:
            require_column(f"--{option}", options[option], table)
    dated = [name for name in table if name not in as_text and holds_iso_dates(table[name])]
    return table.assign(**{name: _as_dates(table[name]) for name in dated})


def _as_dates(column: pd.Series) -> pd.Series:
    return pd.Series(as_times(as_days(column, DATE, str(column.name), "The table"), DATE))


def _require_readable(read: list[str], set_aside: set[str]) -> None:
    for name in read:
        if name in set_aside:
            raise InputError(
                f"A rule or a cost uses the column {name!r}, which is not a feature: it is the "
                "target, or holds confidences or groups."
            )


def _target(target: str, table: pd.DataFrame) -> tuple[pd.Series, tuple[str, ...]]:
    """The labels from a column or a rule, and the columns that give them away."""
    if target in table:
        absent = table[target].isna()
        if absent.any():
            raise InputError(
                f"The target {target!r} is missing in row {np.argmax(absent)} (counting from 0). "
                "Drop that row."
            )
        return pd.Series(np.array(table[target].tolist()), name=target), (target,)
    if not any(sign in target for sign in _SIGNS_OF_A_RULE):
        require_column("--target", target, table)
    rule = Region(target)
    return pd.Series(rule.contains(table).astype(int), name=f"({target})"), rule.columns


def _positive(given: str | None, y: pd.Series) -> object:
    """The label that --positive spells. It may be left out for 0 and 1, or −1 and 1."""
    labels = np.unique(y).tolist()
    is_quantity = y.dtype.kind == "f" or (y.dtype.kind == "i" and len(labels) > _MOST_NUMBERED)
    if len(labels) > 2 and given is None and not is_quantity:
        return None
    if len(labels) != 2:
        raise InputError(
            f"The target has {len(labels)} different value(s): {listing(labels, _LABELS_LISTED)}. "
            f"{'With --positive it' if given else 'It'} needs two; --target may also be a rule, "
            "such as 'quality >= 7'."
        )
    if given is None:
        if labels in ([0, 1], [-1, 1]):
            return labels[1]
        raise InputError(f"Say which label is positive with --positive: {listing(labels)}.")
    for label in labels:
        if spells(given, label):
            return label
    raise InputError(f"--positive {given!r} is not among the target's labels: {listing(labels)}.")


def _statement(options: Options) -> Scheme:
    """From the knowledge file or from the options. --confidence adds a scheme that uses it."""
    given = {key: options[key] for key in _SCHEME_OPTIONS if options[key] is not None}
    given |= {key: _as_cost(given[key]) for key in _CLASS_COSTS if key in given}
    if options["knowledge"]:
        if given or options["scheme"]:
            raise InputError(
                "Give the costs and rules either in --knowledge or as options, not both."
            )
        scheme = read_knowledge(options["knowledge"])
    else:
        scheme = _from_flags(options["scheme"] or _implied_scheme(given), given)
    if options["confidence"] and not scheme.uses_confidence:
        return scheme + make_scheme("wu_srihari")
    return scheme


def _as_cost(typed: str) -> float | str:
    """A number if it is one, and else a formula."""
    try:
        return float(typed)
    except ValueError:
        return typed


def _implied_scheme(given: Options) -> str:
    """The simplest scheme that takes all these options."""
    if not given:
        return "original"
    if all(key in _CLASS_COSTS for key in given):
        return "lin"
    return "utility"


def _from_flags(name: str, given: Options) -> Scheme:
    """The named scheme, plus class costs if it has no parameters of its own for them."""
    accepted = inspect.signature(scheme_class(name)).parameters
    own = {key: value for key, value in given.items() if key in accepted}
    added = {key: value for key, value in given.items() if key not in accepted}
    for key in added:
        # Class costs can be added to any scheme, except the one that is defined by having none.
        if key not in _CLASS_COSTS or name == "original":
            raise InputError(
                f"The scheme {name!r} has no use for --{key.replace('_', '-')}. Leave out either "
                "that option, or --scheme to get the scheme that the options imply."
            )
    for key, parameter in accepted.items():
        if parameter.default is parameter.empty and key not in own:
            needed = "--region" if key == "region" else f"{key}, so state it in --knowledge"
            raise InputError(f"The scheme {name!r} needs {needed}.")
    scheme = make_scheme(name, **own)
    if added:
        return scheme + make_scheme("lin", **added)
    return scheme
