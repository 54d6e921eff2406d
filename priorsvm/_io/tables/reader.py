"""Read a file into a frame: by inference for training, or by a model's formats for prediction."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from priorsvm._data.categories import category_name
from priorsvm._data.checks import check_choice, listing, suggestion
from priorsvm._data.column_formats import (
    CODE,
    CONVENTIONS,
    DATE,
    DAY_FIRST,
    NUMBER,
    ColumnFormat,
    attach_formats,
)
from priorsvm._data.columns import DURATION, as_times
from priorsvm._data.encoder import were_fractions
from priorsvm._estimators.base import BaseKernelEstimator
from priorsvm._io.filesystem import PathLike, open_binary
from priorsvm._io.tables.columns import CellError, ColumnParser, make_parsers
from priorsvm._io.tables.formats import (
    FormatLookup,
    RawTable,
    ReaderOptions,
    match_names,
    open_table,
)
from priorsvm._io.tables.layout import RAW_DTYPE, empty_rows
from priorsvm._io.tables.parsing import NA_MARKERS, fullmatch, parse_numbers
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, FileError, InputError

_RANGE_FACTOR = 3  # the factor by which new values may lie outside the training range
_MIN_FRACTION = 0.01  # of the training mean; a thousands mark taken for a decimal one gives less
_DOTTED = r"[0-9]+\..*"  # as dates are written where the day comes first
# What programs add to a value that they take for a number or a time: 2.0 for 2, or midnight.
_PADDING = re.compile(r"(?<=[0-9])(\.0+| 00:00:00)$")


@dataclass(frozen=True, eq=False)
class ParsedTable:
    """A table, with line numbers as its index. A column that has an error is left as text."""

    frame: pd.DataFrame
    formats: dict[str, ColumnFormat]
    errors: dict[str, CellError]
    is_unnamed: bool  # the file has no header


def read_table(
    path: PathLike,
    *,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    text_columns: Collection[str] | Callable[[str], bool] = (),
    na_values: object = None,
    dates: bool | str = True,
    like: BaseKernelEstimator | None = None,
) -> pd.DataFrame:
    """Read delimited text (also gzipped), xlsx, ARFF, Parquet, Stata, SAS or LIBSVM format.

    Each option is detected from the file unless given.

    Parameters
    ----------
    path : str or path-like
        The file. Its format is detected from its content, not from its name.
    header : bool, default=None
        Whether the first row names the columns. Without a header they are `x0`, `x1` and so on. A
        LIBSVM file has `label`, `x1`, `x2` and so on.
    separator : str, default=None
        The character between values. A space stands for any run of blanks.
    decimal : {".", ","}, default=None
        The decimal mark.
    encoding : str, default=None
        The text encoding. UTF-8, UTF-16, UTF-32 and Windows-1252 are detected.
    sheet : str, default=None
        The sheet of a workbook. Needed if several sheets hold tables.
    text_columns : list of str or callable, default=()
        Columns to keep as they were typed, even if a cell looks like a number or says "NA". A
        callable is given each name, and returns whether to keep that column so.
    na_values : scalar, list or dict, default=None
        Further values that mean missing, such as -9; in a dict, by column. A model fitted on the
        table stores them.
    dates : bool or {"day-first", "month-first"}, default=True
        Name the order if the file has only dates such as 01/02/2024. False leaves dates as text.
    like : fitted estimator, default=None
        Read new rows for this model: each of its columns as in training, and any other as text.

    Returns
    -------
    DataFrame
        The table, with numeric, boolean, datetime and categorical columns.

    Raises
    ------
    FileError
        If the file is ambiguous, or a column of numbers holds a stray word. The message names each
        such column, its line and the remedy.
    """
    if decimal is not None:
        check_choice("decimal", decimal, CONVENTIONS[NUMBER])
    order = None if isinstance(dates, bool) else check_choice("dates", dates, CONVENTIONS[DATE])
    by_column = na_values if isinstance(na_values, Mapping) else {None: na_values}
    options = ReaderOptions(
        header, separator, decimal, encoding, sheet, order, by_column, bool(dates)
    )
    if like is not None:
        return PredictionReader(like, options).read_all(path)

    listed = [text_columns] if isinstance(text_columns, str) else text_columns
    is_text = listed if callable(listed) else listed.__contains__
    parsed = parse_table(
        path, options, lambda name: ColumnFormat(CODE if is_text(name) else None), ()
    )
    errors = [str(error) for error in parsed.errors.values()]
    for name in [*by_column, *(() if callable(listed) else listed)]:
        if name is not None and name not in parsed.frame:
            hint = suggestion(str(name), list(parsed.frame))
            errors.append(f"It has no column {name!r}. {hint}")
    if errors:
        raise FileError(f"Cannot read {path}: " + "\n".join(errors))
    frame = parsed.frame.reset_index(drop=True)
    attach_formats(frame, parsed.formats)
    return frame


def parse_table(
    path: PathLike, options: ReaderOptions, format_of: FormatLookup, expected: Collection[str]
) -> ParsedTable:
    """Read and parse a whole file. `expected` are names that the table should have."""
    with open_binary(path) as stream:
        raw = open_table(stream, options, expected, format_of)
        cells = pd.concat(raw.batches)
        if raw.names:
            cells = _name_columns(cells[~empty_rows(cells)], raw.names)
        if cells.empty:
            raise FileError("it has no values.")
        cells = match_names(cells, expected)
    if raw.is_unnamed:
        message = f"There is no header row, so the columns are called {listing(cells, 3)}."
        warn(message, DataWarning)
    columns = make_parsers(cells, format_of, options)
    required = set().union(*(column.required for column in columns.values()))
    usual = {"."} & {raw.default_decimal}  # semicolons are too weak a sign of decimal commas
    values, formats, errors = dict(cells.items()), {}, {}
    for name, column in columns.items():
        both = column.conventions
        try:
            values[name] = column.parse(both & required or both & usual)
            formats[name] = column.format
        except CellError as error:
            errors[name] = error
    return ParsedTable(pd.DataFrame(values, copy=False), formats, errors, raw.is_unnamed)


def _name_columns(cells: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Name each column, and drop empty margins and a saved row index."""
    used = [at for at, name in enumerate(names) if name or (cells[at] != "").any()]
    if any(names):
        numbered = [at for at in used if not names[at] and cells[at].str.isdecimal().all()]
        kept = [at for at in used if not (at in numbered and cells[at].is_unique)]
    else:
        kept = list(range(min(used, default=0), max(used, default=-1) + 1))
    return cells[kept].set_axis([names[at] or f"x{at - used[0]}" for at in kept], axis=1)


@dataclass(frozen=True, eq=False)
class PredictionBatch:
    """A batch of new rows, with line numbers as the index."""

    cells: pd.DataFrame  # all columns, as the file has them
    values: pd.DataFrame  # those that the model reads
    is_empty: np.ndarray  # whether each row has no value at all


class PredictionReader:
    """Reads new rows as a model's training file was read.

    `extra_columns` are further columns that new costs need.
    """

    def __init__(
        self,
        model: BaseKernelEstimator,
        options: ReaderOptions,
        extra_columns: Collection[str] = (),
    ) -> None:
        if not (isinstance(model, BaseKernelEstimator) and model.__sklearn_is_fitted__()):
            raise InputError(f"like= takes one of priorsvm's models, once fitted; got {model!r}.")
        self._encoder = encoder = model._predictor.encoder
        self._training_width = model._file_columns
        self._options = options
        ignored = encoder.roles.ignored_in_use if encoder.roles else ()
        self._formats = {
            name: self._training_format(name, model._column_formats.get(name, ColumnFormat()))
            for name in (*encoder.columns, *ignored, *extra_columns)
        }
        self._categories = {name: set(known) for name, known in encoder.categories.items()}
        self._ranges = {}  # the minimum, mean and maximum of each column of numbers or dates
        if encoder.ranges is not None:
            numeric = [name for name in encoder.columns if name not in encoder.categories]
            statistics = zip(encoder.ranges.low, encoder.fill, encoder.ranges.high, strict=True)
            self._ranges = dict(zip(numeric, statistics, strict=True))

    def batches(
        self, path: PathLike, extra_names: Collection[str] = ()
    ) -> Iterator[PredictionBatch]:
        """Read the file in bounded memory. `extra_names` are further names to expect."""
        expected = {*extra_names, *self._formats}
        known = defaultdict(lambda: ColumnFormat(CODE))  # the first batch fixes it for the rest
        for name, stored in self._formats.items():  # "NA" may be a category
            kind = CODE if name in self._categories else stored.kind
            known[name] = replace(stored, kind=kind, convention=None, unit=None)
        with open_binary(path, None) as stream:
            categories = set().union(*self._categories.values())
            raw = open_table(stream, self._options, expected, known.__getitem__, categories)
            for cells in raw.batches:
                is_empty = empty_rows(cells) if raw.names else np.zeros(len(cells), bool)
                if raw.names:
                    cells.columns = [name or f"x{at}" for at, name in enumerate(raw.names)]
                cells = match_names(cells, expected)
                yield PredictionBatch(cells, self._parse(cells, raw, known), is_empty)

    def read_all(self, path: PathLike) -> pd.DataFrame:
        """All rows and columns at once."""
        parts = [rows.cells.assign(**rows.values) for rows in self.batches(path)]
        frame = pd.concat(parts, ignore_index=True)
        return raw_to_categorical(frame).astype(dict.fromkeys(self._encoder.categories, "category"))

    def _parse(
        self, cells: pd.DataFrame, raw: RawTable, known: dict[str, ColumnFormat]
    ) -> pd.DataFrame:
        """The model's columns of one batch. Updates `known` with the formats that it finds."""
        columns = make_parsers(self._select_features(cells, raw), known.__getitem__, self._options)
        required = set().union(*(column.required for column in columns.values()))
        values = {}
        for name, column in columns.items():
            possible = self._possible_conventions(name, column, required, raw.default_decimal)
            parsed = column.parse(possible, self._possible_years(name))
            values[name] = self._match_training(parsed, column.format.unit, bool(raw.names))
            known[name] = column.format
        # A model without names goes by position, so even ignored columns count.
        names = None if self._encoder.named else list(self._encoder.given)
        return pd.DataFrame(values, columns=names)

    def _training_format(self, name: str, stored: ColumnFormat) -> ColumnFormat:
        """The stored format, unless the model learned numbers or dates of another kind."""
        if name in self._encoder.categories or name not in self._encoder.columns:
            return stored
        time_type = self._encoder.time_types.get(name)
        kind = CODE if time_type == DURATION else DATE if time_type else NUMBER
        return stored if stored.kind == kind else ColumnFormat(kind, na_values=stored.na_values)

    def _select_features(self, cells: pd.DataFrame, raw: RawTable) -> pd.DataFrame:
        """The columns that the model reads, renamed if only their positions identify them."""
        given = list(self._encoder.given)
        width, is_unnamed = cells.shape[1], raw.is_unnamed
        by_position = not self._encoder.named or (is_unnamed and self._training_width)
        if raw.is_sparse:
            numbered = [name for name in given if re.fullmatch(r"x\d+", name)]
            cells = cells.reindex(columns=cells.columns.union(numbered), fill_value=0.0)
        elif by_position and width == len(given) and (is_unnamed or set(cells) != set(given)):
            cells = cells.set_axis(given, axis=1)
        elif is_unnamed and self._training_width not in (None, width):
            raise FileError(
                f"it has {width} unnamed columns. Give the {self._training_width} of the training "
                f"file, or its {len(given)} features alone."
            )
        if absent := [name for name in self._encoder.columns if name not in cells]:
            raise FileError(
                f"it lacks the column(s) {listing(absent)} of the training data. It has "
                f"{listing(cells)}. Add or rename them."
            )
        return cells[[name for name in self._formats if name in cells]]

    def _possible_conventions(
        self, name: str, column: ColumnParser, required: set[str], usual: str | None
    ) -> set[str]:
        """The conventions that training, the other columns and the separator leave possible."""
        if not (both := column.conventions):
            return both
        cells, trained, fitting = column.ambiguous, self._formats[name], both
        if column.format.kind == DATE:
            usual = DAY_FIRST if trained.convention and fullmatch(cells, _DOTTED).any() else None
        else:
            fitting = {
                mark for mark in both if self._in_training_range(name, parse_numbers(cells, mark))
            }
        suggested = (both & required or both & {usual}) | (both & {trained.convention})
        if both & required and len(suggested) == 1:
            return suggested
        were_whole = trained.unit is not None and not trained.convention
        return fitting if were_whole and fitting else suggested & (fitting or both)

    def _in_training_range(self, name: str, values: np.ndarray) -> bool:
        """Whether the median size of the values is like the sizes in training."""
        sizes = abs(values[abs(values) > 0])
        if not (len(sizes) and name in self._ranges):
            return False
        low, mean, high = self._ranges[name]
        least = max(low / _RANGE_FACTOR, -high / _RANGE_FACTOR, _MIN_FRACTION * abs(mean))
        return bool(least <= np.median(sizes) <= _RANGE_FACTOR * max(high, -low))

    def _possible_years(self, name: str) -> range | None:
        """The years so near the training dates that two digits leave no doubt of the century."""
        time_type = self._encoder.time_types.get(name, DURATION)
        if time_type == DURATION or name not in self._ranges:
            return None
        first, _, last = as_times(np.array(self._ranges[name]), time_type).year
        margin = (99 - (last - first)) // 3
        return range(first - margin, last + margin + 1) if margin >= 0 else range(0)

    def _match_training(self, values: pd.Series, unit: str | None, is_text_file: bool) -> pd.Series:
        """Convert categories, durations and percentages to their form in training."""
        name, trained = str(values.name), self._formats[values.name]
        if name in self._categories:
            missing_markers = NA_MARKERS if is_text_file and trained.kind != CODE else set()
            return _match_categories(values, self._categories[name], missing_markers)
        if self._encoder.time_types.get(name) == DURATION:
            with suppress(ValueError, TypeError):  # then the model names the cell
                return pd.to_timedelta(values.astype(object))
        if values.dtype.kind not in "iuf" or not values.any() or unit == trained.unit:
            return values
        if unit == "%" and not trained.unit:
            divisor = 100 if were_fractions(values, self._encoder) else 1
            message = f"Column {name!r} has percent signs. To match the training values, "
            warn(f"{message}12% is read as {12 / divisor:g}.", DataWarning)
            return values / divisor
        may_be_fractions = trained.unit == "%" and values.abs().max() <= 1
        if trained.unit and (unit or may_be_fractions):
            raise FileError(f"column {name!r} was in {trained.unit} in training. Write it so here.")
        return values


def _match_categories(values: pd.Series, known: set[str], missing_markers: set[str]) -> pd.Series:
    """Match values to the training categories, even "NA", whatever their padding."""
    by_unpadded = defaultdict(list)
    for category in known:
        by_unpadded[_unpadded(category)].append(category)

    def category_of(value: object) -> object:
        text = category_name(value)
        if text in known:
            return text
        alike = by_unpadded[_unpadded(text)]
        return None if text.lower() in missing_markers else alike[0] if len(alike) == 1 else value

    return values.map(category_of, na_action="ignore").astype("category")


def _unpadded(text: str) -> str:
    text = _PADDING.sub("", " ".join(unicodedata.normalize("NFC", text.strip("'")).split()))
    if text.lower() in ("true", "false"):
        return text.lower()
    return text.lstrip("0") if text.isdecimal() else text


def raw_to_categorical(frame: pd.DataFrame) -> pd.DataFrame:
    """Turn the unparsed columns into categories, exactly as they were typed."""
    unread = [name for name in frame if frame[name].dtype == RAW_DTYPE]
    columns = make_parsers(frame[unread], lambda name: ColumnFormat(CODE), ReaderOptions())
    return frame.assign(**{name: column.parse() for name, column in columns.items()})
