"""The training data and the scheme that the options of `fit` and `compare` describe."""

from __future__ import annotations

import inspect
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from priorsvm._cli.diagnostics import (
    Diagnostic,
    check_features,
    check_regions,
    report,
    require_column,
)
from priorsvm._cli.messages import line_numbers
from priorsvm._data.checks import listing
from priorsvm._data.column_formats import CODE, DATE, NUMBER, ColumnFormat
from priorsvm._data.diagnostics import warn_of_sentinels
from priorsvm._data.labels import conventional_positive, matches_label
from priorsvm._expressions.region import Region
from priorsvm._io.knowledge import read_knowledge
from priorsvm._io.tables.columns import CellError
from priorsvm._io.tables.formats import ReaderOptions
from priorsvm._io.tables.reader import ParsedTable, parse_table
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_compiled, make_scheme, scheme_class

Options = dict[str, Any]  # as click passes them, by name

_CLASS_COSTS = ("fn_cost", "fp_cost", "tp_cost", "tn_cost")
_FIT_PARAMS = {  # and their names in `fit`
    "weight": "sample_weight",
    "count": "counts",
    "confidence": "confidence",
    "group": "groups",
}
_FEW_CATEGORIES = 20
_FEW_TYPOS = 5
_RULE_OPERATORS = ("<", ">", "=", "≤", "≥", " in ")
_LABELS_LISTED = 6
_MAX_INTEGER_CLASSES = 20  # with more distinct integers, the target counts as continuous


@dataclass(frozen=True, eq=False)
class TrainingData:
    """A table's columns in their roles, and the scheme."""

    X: pd.DataFrame
    y: pd.Series
    pos_label: object  # None if there are more than two classes
    scheme: Scheme
    fit_params: dict[str, pd.Series]  # further arguments of `fit`
    file_columns: int | None  # their number, if the file has no header
    ignored: list[str]  # the columns of X that only rules and costs may read
    time: pd.Series | None
    formats: dict[str, ColumnFormat]  # of the columns of X

    @classmethod
    def from_options(cls, options: Options, time: str | None = None) -> TrainingData:
        """`time` names a column that orders the rows, and is not learned from.

        The index of X holds the line numbers. All problems of the table are raised as one error.
        """
        scheme = _make_scheme(options)
        used = as_compiled(scheme).columns
        not_features = list(dict.fromkeys([*options["ignore"], *([time] if time else [])]))
        ignored = [name for name in not_features if used is None or name in used]
        needed = {*(used or []), *filter(None, [time, options["weight"], options["count"]])}
        parsed, diagnostics = _read_training_table(
            options, set(not_features) - {*ignored, time}, needed, time
        )
        table = parsed.frame
        if time:
            require_column("--time", time, table)
            if table[time].hasnans:
                line = table[time].isna().idxmax()
                diagnostics.append(
                    Diagnostic(f"The time {time!r} is missing in line {line}. Drop that row.")
                )
        y, target_columns = _read_labels(options["target"], table)
        fit_params = {
            argument: table[options[option]]
            for option, argument in _FIT_PARAMS.items()
            if options[option]
        }
        param_columns = [column.name for column in fit_params.values()]
        dropped = {*not_features, *param_columns}.difference(ignored).union(target_columns)
        _require_features(used or [], dropped)
        X = table.drop(columns=list(dropped))

        unparsed = [each.column for each in diagnostics if "--text" not in each.remedy]
        features = X.drop(columns=[*ignored, *unparsed], errors="ignore")
        diagnostics += check_features(
            features, options["text"], imputes=options["missing"] == "impute"
        )
        pos_label, of_target = _find_pos_label(options["positive"], y)
        diagnostics += of_target
        # The fit would find these too, but only once the rest had been corrected.
        if any(each.is_fatal for each in diagnostics) and not needed.intersection(unparsed):
            diagnostics += check_regions(scheme.regions(), X)
        report(diagnostics)
        return cls(
            X=X,
            y=pd.Series(np.array(y.tolist()), y.index, name=y.name),
            pos_label=pos_label,
            scheme=scheme,
            fit_params=fit_params,
            file_columns=table.shape[1] if parsed.is_unnamed else None,
            ignored=[name for name in ignored if name not in target_columns],
            time=table[time] if time else None,
            formats={name: parsed.formats[name] for name in X if name in parsed.formats},
        )


def reader_options(options: Options) -> ReaderOptions:
    """The values of the options for reading a table."""
    given = {
        field.name: options[field.name] for field in fields(ReaderOptions) if field.name in options
    }
    if given["separator"] in ("tab", r"\t"):
        given["separator"] = "\t"
    given["na_values"] = {}
    for text in options["na_values"]:
        name, values = text.split("=", 1) if "=" in text else (None, text)
        given["na_values"].setdefault(name, []).extend(values.split(","))
    return ReaderOptions(**given)


def _read_training_table(
    options: Options, unread: set[str], needed: set[str], time: str | None
) -> tuple[ParsedTable, list[Diagnostic]]:
    """The table, and a diagnostic for each column that cannot be parsed.

    Those are read again with the remedies applied, so that other problems show in the same run.
    No remedy helps with a column that is `needed` as it stands.
    """
    named = {name: option for option in ("ignore", "text", "number") for name in options[option]}
    named |= {options[option]: option for option in _FIT_PARAMS if options[option]}
    named |= {name: "na-values" for name in reader_options(options).na_values if name}
    kinds = dict.fromkeys([*options["number"], options["weight"], options["count"]], NUMBER)
    kinds |= dict.fromkeys([*unread, *options["text"], options["group"]], CODE)
    targets = _target_columns(options["target"])
    expected = {*named, *needed, *targets}
    diagnostics: list[Diagnostic] = []
    guesses: dict[str, str] = {}
    while True:
        reader = reader_options(options)
        parsed = parse_table(
            options["data"], reader, lambda name: ColumnFormat(kinds.get(name)), expected
        )
        for name, option in named.items():
            require_column(f"--{option}", name, parsed.frame)
        if time and time in parsed.frame and time not in kinds and _is_text(parsed, time):
            kinds[time] = DATE  # so that Feb-21 is a month
            continue
        if not parsed.errors:
            return parsed, diagnostics

        for name, error in parsed.errors.items():
            remedy: tuple[str, ...] = ()
            if error.guess:
                option, value = error.guess
                options = options | {option: guesses.setdefault(option, value)}
                remedy = (f"--{option.replace('_', '-')}", guesses[option])
            elif name in targets:
                report([*diagnostics, Diagnostic(str(error))])  # raises: the labels are needed
            elif name != time and _has_typos(parsed.frame[name], error):
                remedy = ("--na-values", f"{name}={','.join(error.cells)}")
                options = options | {"na_values": (*options["na_values"], remedy[1])}
            else:
                kinds[name] = CODE
                if name not in needed:
                    are_few = parsed.frame[name].nunique() <= _FEW_CATEGORIES
                    remedy = ("--text" if are_few or error.cells == ["NA"] else "--ignore", name)
            diagnostics.append(
                Diagnostic(str(error), remedy, column=name if kinds.get(name) == CODE else None)
            )


def _is_text(parsed: ParsedTable, name: str) -> bool:
    return name not in parsed.errors and parsed.frame[name].dtype.kind not in "iufmM"


def _has_typos(cells: pd.Series, error: CellError) -> bool:
    """Whether a few cells spoil a numeric column, and --na-values can name them."""
    can_be_named = "=" not in str(cells.name) and not any("," in cell for cell in error.cells)
    are_few = len(error.cells) <= _FEW_TYPOS and cells.isin(error.cells).any()
    return can_be_named and are_few and cells.nunique() > _FEW_CATEGORIES


def _require_features(used: list[str], dropped: set[str]) -> None:
    for name in used:
        if name in dropped:
            raise InputError(
                f"A rule or a cost uses the column {name!r}, which is not a feature: it is the "
                "target, or holds weights, counts, confidences or groups."
            )


# The scheme


def _make_scheme(options: Options) -> Scheme:
    """From the knowledge file or from the options. --confidence adds a scheme that uses it."""
    given = dict(options["scheme_params"])
    given |= {key: _parse_cost(given[key]) for key in _CLASS_COSTS if key in given}
    if options["knowledge"]:
        scheme = read_knowledge(options["knowledge"])
    else:
        scheme = _named_scheme(options["scheme"] or _implied_scheme(given), given)
    if options["confidence"] and not scheme.uses_confidence:
        return scheme + make_scheme("wu_srihari")
    return scheme


def _parse_cost(typed: str) -> float | str:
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


def _named_scheme(name: str, given: Options) -> Scheme:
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


# The target


def _target_columns(target: str) -> list[str]:
    """The columns that --target may mean."""
    with suppress(InputError):
        if any(operator in target for operator in _RULE_OPERATORS):
            return [target, *Region(target).columns]
    return [target]


def _read_labels(target: str, table: pd.DataFrame) -> tuple[pd.Series, tuple[str, ...]]:
    """The labels from a column or a rule, and the columns that they come from."""
    if target in table:
        return table[target], (target,)
    if not any(operator in target for operator in _RULE_OPERATORS):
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
    with line_numbers(table.index):
        is_inside = rule.contains(table[list(rule.columns)] if has_its_columns else table)
    return pd.Series(is_inside.astype(int), table.index, name=f"({target})"), rule.columns


def _find_pos_label(given: str | None, y: pd.Series) -> tuple[object, list[Diagnostic]]:
    """The label that --positive names. It may be left out if that is 1, true or yes."""
    diagnostics = []
    if y.hasnans:
        message = f"The target {y.name!r} is missing in line {y.isna().idxmax()}. Drop that row."
        diagnostics.append(Diagnostic(message))
    counts = pd.Series(y.dropna().tolist()).value_counts()
    labels = sorted(counts.index.tolist())
    kind = y.dtype.kind
    is_continuous = kind == "f" or (kind == "i" and len(labels) > _MAX_INTEGER_CLASSES)
    if len(labels) > 2 and given is None and not is_continuous:
        return None, diagnostics
    if len(labels) != 2:
        message = (
            f"The target has {len(labels)} different value(s): {listing(labels, _LABELS_LISTED)}. "
            f"{'With --positive it' if given else 'It'} needs two; --target may also be a rule, "
            "such as 'quality >= 7'."
        )
        return None, [*diagnostics, Diagnostic(message)]
    if given is None and (conventional := conventional_positive(labels)) is not None:
        return labels[conventional], diagnostics
    for label in labels:
        if given is not None and matches_label(given, label):
            return label, diagnostics
    if given is not None:
        message = f"--positive {given!r} is not among the target's labels: {listing(labels)}."
        return None, [*diagnostics, Diagnostic(message)]
    message = f"Say which label is positive with --positive: {listing(labels)}."
    rarer = str(counts.idxmin())
    return None, [*diagnostics, Diagnostic(message, ("--positive", rarer))]
