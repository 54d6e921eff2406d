"""Read a file into a frame: by inference for training, or by a model's formats for prediction."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from priorsvm._data.categories import category_name
from priorsvm._data.checks import check_choice, listing, missing_columns_message, suggestion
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
from priorsvm._estimators.base import BaseKernelEstimator
from priorsvm._io.filesystem import PathLike, open_binary
from priorsvm._io.tables.columns import (
    NA_MARKERS,
    RAW_DTYPE,
    CellError,
    ColumnParser,
    ReaderOptions,
    fullmatch,
    make_parsers,
    parse_numbers,
)
from priorsvm._io.tables.formats import open_table
from priorsvm._io.tables.grid import RawTable, empty_rows
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, FileError, InputError

_RANGE_FACTOR = 3  # the factor by which new values may lie outside the training range
_MIN_FRACTION = 0.01  # of the training mean; a thousands mark taken for a decimal one gives less
_DOTTED = r"[0-9]+\..*"  # as dates are written where the day comes first
# What programs add to a value that they take for a number or a time: 2.0 for 2, or midnight.
_PADDING = re.compile(r"(?<=[0-9])(\.0+| 00:00:00)$")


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
    options = ReaderOptions(header, separator, decimal, encoding, sheet, order, {}, bool(dates))
    by_name = na_values if isinstance(na_values, Mapping) else {None: na_values}
    for name, values in by_name.items():
        options.add_na_values(name, values)
    if like is not None:
        reader = PredictionReader(like, options)
        parts = [batch.cells.assign(**batch.values) for batch in reader.batches(path)]
        frame = raw_to_categorical(pd.concat(parts, ignore_index=True))
        return frame.astype(dict.fromkeys(reader.categories, "category"))

    listed = [text_columns] if isinstance(text_columns, str) else text_columns
    options.is_text = listed if callable(listed) else listed.__contains__
    frame, formats, errors, _ = parse_table(path, options)
    problems = [str(error) for error in errors.values()]
    for name in [*by_name, *(() if callable(listed) else listed)]:
        if name is not None and name not in frame:
            problems.append(f"It has no column {name!r}. {suggestion(str(name), list(frame))}")
    if problems:
        raise FileError(f"Cannot read {path}: " + "\n".join(problems))
    frame.index = pd.RangeIndex(len(frame))
    attach_formats(frame, formats)
    return frame


class ParsedTable(NamedTuple):
    """A table, with line numbers as its index. A column that has an error is left as text."""

    frame: pd.DataFrame
    formats: dict[str, ColumnFormat]
    errors: dict[str, CellError]
    is_unnamed: bool  # the file has no header


def parse_table(path: PathLike, options: ReaderOptions) -> ParsedTable:
    """Read and parse a whole file."""
    with open_binary(path) as stream:
        raw = open_table(stream, options)
        batches = list(raw.batches)
        cells = pd.concat(batches) if len(batches) > 1 else batches[0]
        if raw.names:
            is_empty = empty_rows(cells)
            cells = _name_columns(cells[~is_empty] if is_empty.any() else cells, raw.names)
        if cells.empty:
            raise FileError("it has no values.")
        cells = _match_names(cells, options.expected)
    if raw.is_unnamed:
        warn(f"There is no header row, so the columns are called {listing(cells, 3)}.", DataWarning)
    values, formats, errors = dict(cells.items()), {}, {}
    parsers, proven = make_parsers(values, options)
    usual = {"."} & {raw.default_decimal}  # semicolons are too weak a sign of decimal commas
    for name, parser in parsers.items():
        try:
            values[name] = parser.parse(parser.candidates & proven or parser.candidates & usual)
            formats[name] = parser.format
        except CellError as error:
            errors[name] = error
    frame = pd.DataFrame(values, cells.index, copy=False)
    return ParsedTable(frame, formats, errors, raw.is_unnamed)


def _name_columns(cells: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Name each column, and drop empty margins and a saved row index."""
    used = [at for at, name in enumerate(names) if name or (cells[at] != "").any()]
    if any(names):
        numbered = [at for at in used if not names[at] and cells[at].str.isdecimal().all()]
        kept = [at for at in used if not (at in numbered and cells[at].is_unique)]
    else:
        kept = list(range(min(used, default=0), max(used, default=-1) + 1))
    cells = cells[kept] if len(kept) < len(names) else cells
    cells.columns = [names[at] or f"x{at - used[0]}" for at in kept]
    return cells


def _match_names(cells: pd.DataFrame, expected: Collection[str]) -> pd.DataFrame:
    """Rename the columns that differ from an expected name only in case."""
    absent = {name.strip("'").casefold(): name for name in expected if name not in cells}
    if absent:
        cells = cells.rename(
            columns=lambda own: own if own in expected else absent.get(own.casefold(), own)
        )
    if not cells.columns.is_unique:
        name = cells.columns[cells.columns.duplicated()][0]
        raise FileError(f"the header has the name {name!r} twice. Rename one.")
    return cells


class PredictionBatch(NamedTuple):
    """A batch of new rows, with line numbers as the index."""

    cells: pd.DataFrame  # all columns, as the file has them
    values: pd.DataFrame  # those that the model reads
    is_empty: np.ndarray  # whether each row has no value at all


class PredictionReader:
    """Reads one file of new rows as a model's training file was read.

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
        self.categories = {name: set(known) for name, known in encoder.categories.items()}
        statistics = zip(encoder.ranges.low, encoder.fill, encoder.ranges.high, strict=True)
        self._ranges = dict(zip(encoder.numeric_columns, statistics, strict=True))
        ignored = encoder.roles.ignored_in_use if encoder.roles else ()
        self._trained, expected = {}, dict(options.expected)
        for name in (*encoder.columns, *ignored, *extra_columns):
            stored = model._column_formats.get(name, ColumnFormat())
            if name in self._ranges:  # the model may have learned it as another kind
                time_type = encoder.time_types.get(name)
                kind = CODE if time_type == DURATION else DATE if time_type else NUMBER
                if kind != stored.kind:
                    stored = ColumnFormat(kind, na_values=stored.na_values)
            self._trained[name] = stored
            read_as = CODE if name in self.categories else stored.kind  # "NA" may be a category
            expected[name] = replace(stored, kind=read_as, convention=None, unit=None)
        categories = set().union(*self.categories.values())
        self._options = replace(options, expected=expected, categories=categories)
        self._options.is_text = lambda name: True

    def batches(self, path: PathLike) -> Iterator[PredictionBatch]:
        """Read the file in bounded memory."""
        with open_binary(path, None) as stream:
            raw = open_table(stream, self._options)
            for cells in raw.batches:
                is_empty = empty_rows(cells) if raw.names else np.zeros(len(cells), bool)
                if raw.names:
                    cells.columns = [name or f"x{at}" for at, name in enumerate(raw.names)]
                cells = _match_names(cells, self._options.expected)
                yield PredictionBatch(cells, self._parse(cells, raw), is_empty)

    def _parse(self, cells: pd.DataFrame, raw: RawTable) -> pd.DataFrame:
        """The model's columns of one batch. The formats that it finds hold for later batches."""
        parsers, proven = make_parsers(self._select_features(cells, raw), self._options)
        values = {}
        for name, parser in parsers.items():
            possible = self._possible_conventions(name, parser, proven, raw.default_decimal)
            parsed = parser.parse(possible, self._possible_years(name))
            values[name] = self._match_training(parsed, parser.format.unit, bool(raw.names))
            self._options.expected[name] = parser.format
        # A model without names goes by position, so even ignored columns count.
        return pd.DataFrame(values, columns=None if self._encoder.named else self._encoder.given)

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
        if not all(name in cells for name in self._encoder.columns):
            raise FileError(missing_columns_message("it", self._encoder.columns, cells.columns))
        return cells[[name for name in self._trained if name in cells]]

    def _possible_conventions(
        self, name: str, parser: ColumnParser, proven: set[str], usual: str | None
    ) -> set[str]:
        """The conventions that training, the other columns and the separator leave possible."""
        if not (both := parser.candidates):
            return both
        cells, trained, fitting = parser.ambiguous, self._trained[name], both
        if parser.format.kind == DATE:
            usual = DAY_FIRST if trained.convention and fullmatch(cells, _DOTTED).any() else None
        else:
            fitting = {mark for mark in both if self._is_in_range(name, parse_numbers(cells, mark))}
        suggested = (both & proven or both & {usual}) | (both & {trained.convention})
        if both & proven and len(suggested) == 1:
            return suggested
        were_whole = trained.unit is not None and not trained.convention
        return fitting if were_whole and fitting else suggested & (fitting or both)

    def _is_in_range(self, name: str, values: np.ndarray) -> bool:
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
        name, trained = str(values.name), self._trained[values.name]
        if name in self.categories:
            missing_markers = NA_MARKERS if is_text_file and trained.kind != CODE else set()
            return _match_unpadded(values, self.categories[name], missing_markers)
        if self._encoder.time_types.get(name) == DURATION:
            with suppress(ValueError, TypeError):  # then the model names the cell
                return pd.to_timedelta(values.astype(object))
        if values.dtype.kind not in "iuf" or not values.any() or unit == trained.unit:
            return values
        if unit == "%" and not trained.unit:
            divisor = 100 if self._encoder.was_in_fractions(values) else 1
            message = f"Column {name!r} has percent signs. To match the training values, "
            warn(f"{message}12% is read as {12 / divisor:g}.", DataWarning)
            return values / divisor
        may_be_fractions = trained.unit == "%" and values.abs().max() <= 1
        if trained.unit and (unit or may_be_fractions):
            raise FileError(f"column {name!r} was in {trained.unit} in training. Write it so here.")
        return values


def _match_unpadded(values: pd.Series, known: set[str], missing_markers: set[str]) -> pd.Series:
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
    unparsed = [name for name in frame if frame[name].dtype == RAW_DTYPE]
    parsers, _ = make_parsers(frame[unparsed], ReaderOptions(is_text=lambda name: True))
    return frame.assign(**{name: parser.parse() for name, parser in parsers.items()})
