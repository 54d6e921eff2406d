"""Read the table of `fit` and `compare`, and report all of its problems in one run."""

import re
import shlex
from contextlib import suppress
from types import SimpleNamespace
from typing import NamedTuple

import click
import numpy as np
import pandas as pd

from priorsvm._cli.messages import line_numbers
from priorsvm._data.checks import listing, require_column
from priorsvm._data.column_formats import CODE, DATE, NUMBER, ColumnFormat
from priorsvm._data.columns import holds_categories, time_type_of
from priorsvm._data.diagnostics import identifier_warning, looks_like_identifier, warn_of_sentinels
from priorsvm._data.encoder import has_too_many_categories
from priorsvm._data.labels import conventional_positive, matches_label, stated_order
from priorsvm._evaluation.metrics import is_continuous, is_regression_target
from priorsvm._expressions.region import Region, guarded_columns
from priorsvm._io.tables.columns import COMPACT_DATE, CellError, ReaderOptions
from priorsvm._io.tables.grid import TOTAL
from priorsvm._io.tables.reader import ParsedTable, parse_table
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_canonical

CLASSES, ORDERED, CONTINUOUS = "classes", "ordered", "number"  # the values of --target-type

_BINARY_OPTIONS = ("positive", "tp_cost", "tn_cost", "published")
_UNUSABLE_OPTIONS = {
    CLASSES: ("order", "log_target"),
    ORDERED: ("log_target", "fn_cost", "fp_cost", "region", *_BINARY_OPTIONS),
    CONTINUOUS: ("order", "loss", "capacity", "risks", *_BINARY_OPTIONS),
}
_FIT_PARAMS = {
    "weight": "sample_weight",
    "count": "counts",
    "confidence": "confidence",
    "group": "groups",
}
_RULE_OPERATOR = re.compile("[<>=≤≥]| in ")
_NA_VALUES_ADVICE = re.compile(r"give it to --na-values.*? missing")  # a target may not be missing
_NAMED_AS_ID = re.compile(r"(id|(^|[\W_])(no|nr|number|key|index))$", re.IGNORECASE)
_FEW_CATEGORIES = 20
_FEW_TYPOS = 5
_MIN_ROWS = 20  # so few may differ or rise by chance
_LABELS_LISTED = 6
_MAX_INTEGER_CLASSES = 20  # with more distinct integers, the target counts as continuous


class Diagnostic(NamedTuple):
    """A problem with the table, and the options that solve it, if any do."""

    message: str
    remedy: tuple[str, ...] = ()
    is_fatal: bool = True  # or else the fit can go on, with a warning


class InputTable:
    """A table's columns in their roles. The index holds the line numbers.

    `time` names a column that orders the rows. Like those in `ignored`, it is not learned from.
    Without --target, `y` is None.
    """

    def __init__(self, options: SimpleNamespace, scheme: Scheme, time: str | None = None) -> None:
        self._diagnostics: list[Diagnostic] = []
        self._unparsed: list[str] = []
        self._scheme = scheme
        used = as_canonical(scheme).columns
        not_features = list(dict.fromkeys(filter(None, [*options.ignore, time])))
        ignored = [name for name in not_features if used is None or name in used]
        needed = {*(used or []), *filter(None, [time, options.weight, options.count])}
        unread = set(not_features) - {*ignored, time}
        table, formats, _, is_unnamed = self._read(options, unread, needed, time)
        self.file_columns = table.shape[1] if is_unnamed else None
        self.time = table[time] if time else None
        if self.time is not None:
            self._require_complete(self.time, "time")
        y, target_columns = _read_labels(options.target, table)
        columns = {param: getattr(options, option) for option, param in _FIT_PARAMS.items()}
        self.fit_params = {param: table[name] for param, name in columns.items() if name}
        dropped = {*not_features, *filter(None, columns.values())} - {*ignored} | {*target_columns}
        for name in filter(dropped.__contains__, used or []):
            raise InputError(
                f"A rule, a belief or a cost uses the column {name!r}, which is not a feature: it "
                "is the target, or holds weights, counts, confidences or groups."
            )
        self.X = table.drop(columns=list(dropped))
        self.ignored = [name for name in ignored if name not in target_columns]
        self.formats = {name: formats[name] for name in self.X if name in formats}

        features = self.X.drop(columns=[*ignored, *self._unparsed], errors="ignore")
        self._check_features(features, options)
        self.pos_label: object = None
        self.target_type = CLASSES
        if y is None:  # the classes are then 0 and 1, unless the positive one has a name
            self.pos_label = 1 if options.positive in (None, "1") else options.positive
        else:
            self._require_complete(y, "target")
            y = self._read_target(y.dropna(), options, formats.get(y.name, ColumnFormat()).unit)
        # The fit would find these too, but only once the rest had been corrected.
        if self._has_failed and needed.isdisjoint(self._unparsed):
            self._check_regions(scheme.regions())
        self._report()
        self.y = y

    def _read(
        self, options: SimpleNamespace, unread: set[str], needed: set[str], time: str | None
    ) -> ParsedTable:
        """Columns that cannot be parsed are read again with the remedies, so that the rest shows.

        No remedy helps with a column that is `needed` as it stands.
        """
        reader = reader_options(options)
        given = vars(options)
        named = {name: option for option in ("ignore", "text", "number") for name in given[option]}
        named |= {given[option]: option for option in _FIT_PARAMS if given[option]}
        named |= {name: "na-values" for name in reader.na_values if name}
        named |= {time: "time"} if time else {}
        kinds = dict.fromkeys([*options.number, options.weight, options.count], NUMBER)
        kinds |= dict.fromkeys([*unread, *options.text, options.group], CODE)
        if _stated_type(options) == CONTINUOUS:
            kinds[options.target] = NUMBER
        targets = _target_columns(options.target)
        reader.expected = {key: ColumnFormat(kinds.get(key)) for key in (*named, *needed, *targets)}
        while True:
            parsed = parse_table(options.data, reader)
            for name, option in named.items():
                require_column(f"--{option}", name, list(parsed.frame))
            is_inferred = time in parsed.formats and not reader.expected[time].kind
            if time and is_inferred and parsed.frame[time].dtype.kind not in "iufmM":
                reader.expected[time] = ColumnFormat(DATE)  # so that Feb-21 is a month
                continue
            if not parsed.errors:
                return parsed
            for name, error in parsed.errors.items():
                cells, remedy = parsed.frame[name], tuple[str, ...]()
                if error.guess:
                    option, value = error.guess
                    setattr(reader, option, getattr(reader, option) or value)
                    remedy = (f"--{option.replace('_', '-')}", getattr(reader, option))
                elif name in targets:
                    self._note(_NA_VALUES_ADVICE.sub("drop that row", str(error)))
                    self._report()  # which raises: the labels are needed
                elif name != time and _has_typos(cells, error):
                    reader.add_na_values(name, error.cells)
                    remedy = ("--na-values", f"{name}={','.join(error.cells)}")
                else:
                    reader.expected[name] = ColumnFormat(CODE)
                    is_categorical = cells.nunique() <= _FEW_CATEGORIES or error.cells == ["NA"]
                    if name not in needed:
                        remedy = ("--text" if is_categorical else "--ignore", name)
                    if "--text" not in remedy:
                        self._unparsed.append(name)
                self._note(str(error), *remedy)

    def _require_complete(self, column: pd.Series, role: str) -> None:
        if column.hasnans:
            line = column.isna().idxmax()
            self._note(f"The {role} {column.name!r} is missing in line {line}. Drop that row.")

    def _check_features(self, features: pd.DataFrame, options: SimpleNamespace) -> None:
        incomplete = []
        for name, column in features.items():
            found = _diagnose(name, column)
            if found and (found.remedy or name not in options.text):
                self._diagnostics.append(found)
            if column.hasnans and not (found and found.remedy):
                incomplete.append(name)
        if incomplete and options.missing != "impute":
            line = features[incomplete[0]].isna().idxmax()
            message = f"Values are missing in {listing(incomplete)}, as in line {line}."
            self._note(f"{message} Fill them in, or give --missing impute.", "--missing", "impute")

    def _read_target(self, y: pd.Series, options: SimpleNamespace, unit: str | None) -> pd.Series:
        """y as the estimators take it. This sets `target_type` and `pos_label`."""
        order, stated, n_values = stated_order(y), _stated_type(options), y.nunique()
        is_number = is_regression_target(y, self._scheme, limit=_MAX_INTEGER_CLASSES)
        is_number |= bool(unit) and n_values > 2
        inferred = CONTINUOUS if is_number else ORDERED if order and n_values > 2 else CLASSES
        self.target_type = kind = stated or inferred
        noun = {CLASSES: f"{n_values} unordered classes", ORDERED: f"{n_values} ordered classes"}
        taken = f"The target {y.name!r} is taken as {noun.get(kind, 'a number')}"
        for name in _UNUSABLE_OPTIONS[kind]:
            if (value := getattr(options, name, None)) is not None and value is not False:
                self._note(
                    f"{taken}, for which --{name.replace('_', '-')} does not work. --target-type "
                    "changes that, and --target may also be a rule, such as 'quality >= 7'."
                )
        if not (stated or self._has_failed) and n_values > 2 and (order or y.dtype.kind in "iuf"):
            click.echo(f"{taken}. --target-type changes that.", err=True)

        y = pd.Series(np.array(y.tolist()), y.index, name=y.name)
        if kind == CONTINUOUS:
            if options.log_target and y.dtype.kind in "iuf" and (y <= 0).any():
                line = (y <= 0).idxmax()
                self._note(f"--log-target needs a target above 0, but line {line} has {y[line]:g}.")
            return y
        has_fractions = is_continuous(y.to_numpy(), np.inf)  # which are classes only as text
        if kind == ORDERED:
            y = self._in_order(y, re.split(r"\s*,\s*", options.order) if options.order else order)
        else:
            self.pos_label = self._find_pos_label(y, options.positive)
        return y.map(str) if has_fractions else y

    def _in_order(self, y: pd.Series, order: list | None) -> pd.Series:
        """As an ordered categorical. The order may name absent labels, and numbers need none."""
        labels = sorted(y.unique().tolist())
        order = order or (labels if y.dtype.kind in "iuf" else [])
        ranked = [label for each in order for label in labels if matches_label(each, label)]
        if len(labels) < 3:
            self._note("An order needs three or more classes. Of two, name one with --positive.")
        elif sorted(ranked) != labels:
            self._note(f"--order must name each label once, from low to high: {listing(labels)}.")
        else:
            return y.astype(pd.CategoricalDtype(ranked, ordered=True))
        return y

    def _find_pos_label(self, y: pd.Series, given: str | None) -> object:
        """The label that --positive names, or 1, true or yes. None for more than two classes."""
        counts = y.value_counts()
        labels = sorted(counts.index.tolist())
        if len(labels) > 2 and given is None:
            return None
        if len(labels) != 2:
            self._note(
                f"The target has {len(labels)} different value(s): "
                f"{listing(labels, _LABELS_LISTED)}. {'With --positive it' if given else 'It'} "
                "needs two; --target may also be a rule, such as 'quality >= 7'."
            )
        elif given is None:
            if (conventional := conventional_positive(labels)) is not None:
                return labels[conventional]
            message = f"Say which label is positive with --positive: {listing(labels)}."
            self._note(message, "--positive", str(counts.idxmin()))
        elif matching := [label for label in labels if matches_label(given, label)]:
            return matching[0]
        else:
            self._note(f"--positive {given!r} is not among the target's labels: {listing(labels)}.")
        return None

    def _check_regions(self, regions: list[Region]) -> None:
        """Find rules that do not suit their columns, as one complete row shows."""
        for region in regions:
            rows = self.X.dropna(subset=[name for name in region.columns if name in self.X])
            try:
                if len(rows):
                    region.contains(rows.head(1))
            except InputError as error:
                self._note(str(error))

    def _note(self, message: str, *remedy: str) -> None:
        self._diagnostics.append(Diagnostic(message, remedy))

    @property
    def _has_failed(self) -> bool:
        return any(each.is_fatal for each in self._diagnostics)

    def _report(self) -> None:
        """Raise the diagnostics as one error if any is fatal, and else warn of each."""
        lines = [each.message for each in self._diagnostics]
        if not self._has_failed:
            self.warnings = lines
            for line in lines:
                warn(line, DataWarning)
            return
        if len(lines) > 1:
            lines = [f"The table has {len(lines)} problems.", *(f"- {line}" for line in lines)]
        if remedies := dict.fromkeys(each.remedy for each in self._diagnostics if each.remedy):
            typed = click.get_current_context().meta["arguments"]
            command = ["priorsvm", *typed, *(word for remedy in remedies for word in remedy)]
            is_enough = all(each.remedy for each in self._diagnostics if each.is_fatal)
            opening = "This would work" if is_enough else "With the rest corrected, this would work"
            lines += [f"{opening}, if its choices are yours:", f"  {shlex.join(command)}"]
        raise InputError("\n".join(lines))


def reader_options(options: SimpleNamespace) -> ReaderOptions:
    """The options for reading a table, which `predict` has too."""
    separator = "\t" if options.separator in ("tab", r"\t") else options.separator
    reader = ReaderOptions(
        options.header,
        separator,
        options.decimal,
        options.encoding,
        options.sheet,
        options.date_order,
    )
    for text in options.na_values:
        name, values = text.split("=", 1) if "=" in text else (None, text)
        reader.add_na_values(name, values.split(","))
    return reader


def _stated_type(options: SimpleNamespace) -> str | None:
    """The type of target that the options name or imply."""
    implied = ORDERED if options.order else CONTINUOUS if options.log_target else None
    return options.target_type or implied


def _target_columns(target: str | None) -> list[str]:
    """The columns that --target may mean."""
    if target is None:
        return []
    with suppress(InputError):
        if _RULE_OPERATOR.search(target):
            return [target, *Region(target).columns]
    return [target]


def _read_labels(
    target: str | None, table: pd.DataFrame
) -> tuple[pd.Series | None, tuple[str, ...]]:
    """The labels from a column or a rule, and the columns that they come from."""
    if target is None:
        return None, ()
    if target in table or not _RULE_OPERATOR.search(target):
        require_column("--target", target, list(table))
        return table[target], (target,)
    rule = Region(target)
    columns = table.filter(items=rule.columns)
    for name, column in columns.items():
        if column.hasnans and name not in guarded_columns(rule):
            raise InputError(
                f"--target needs {name!r}, which is missing in line {column.isna().idxmax()}. "
                "Drop that row."
            )
        if column.dtype.kind in "iuf":
            warn_of_sentinels(f"The target's column {name!r}", column.to_numpy(float))
    with line_numbers(table.index):  # if a column is absent, the error lists all of the table's
        is_inside = rule.contains(columns if set(columns) == set(rule.columns) else table)
    return pd.Series(is_inside.astype(int), table.index, name=f"({target})"), rule.columns


def _has_typos(cells: pd.Series, error: CellError) -> bool:
    """Whether a few cells spoil a numeric column, and --na-values can name them."""
    can_be_named = "=" not in str(cells.name) and not any("," in cell for cell in error.cells)
    are_few = len(error.cells) <= _FEW_TYPOS and cells.isin(error.cells).any()
    return can_be_named and are_few and cells.nunique() > _FEW_CATEGORIES


def _diagnose(name: str, column: pd.Series) -> Diagnostic | None:
    """Why a feature is unusable, or may mislead. Without a remedy, it is only a remark."""
    ignore, n_samples = ("--ignore", name), len(column)
    if column.isna().all():
        return Diagnostic(f"Column {name!r} has no values at all. Drop it.", ignore)
    try:
        is_categorical = not time_type_of(column) and holds_categories(column, name, "the table")
    except InputError as error:
        return Diagnostic(str(error), ignore)
    distinct = pd.Series(column.dropna().unique())
    count, is_integer = len(distinct), column.dtype.kind in "iu"
    texts = (distinct if is_categorical else distinct.head(_MIN_ROWS)).astype(str)
    is_padded = is_categorical and texts.str.isdecimal().all() and texts.str.match(r"0\d").any()
    hint = " If it holds amounts, name it with --number." * bool(is_padded)
    if is_categorical and looks_like_identifier(count, n_samples):
        message = identifier_warning(name, count, n_samples) + hint  # the fit's, so shown once
        return Diagnostic(message, ignore, has_too_many_categories(count, n_samples))
    if is_integer and count == n_samples >= _MIN_ROWS:
        counts_rows = column.max() - column.min() == count - 1 and column.is_monotonic_increasing
        if counts_rows or _NAMED_AS_ID.search(name):
            message = (
                f"Column {name!r} looks like a running number or an identifier, which can give "
            )
            return Diagnostic(f"{message}the label away. Drop it if it is one.", ignore, False)
    if column.dtype.kind == "M" or (is_integer and texts.str.fullmatch(COMPACT_DATE).all()):
        remark = "holds dates. Drop it unless its trend will go on: new rows are usually later."
    elif sums := [text for text in texts if TOTAL.fullmatch(text)]:
        remark = f"has {sums[0]!r}. If such rows sum up others, remove them."
    elif is_padded:
        remark = f"has leading zeros, so it counts as categories.{hint}"
    else:
        return None
    return Diagnostic(f"Column {name!r} {remark}", is_fatal=False)
