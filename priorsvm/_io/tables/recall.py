"""Read new rows as a model's training rows were read."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from priorsvm._data.checks import listing
from priorsvm._data.columns import category_name
from priorsvm._data.readings import CODE, DATE, DAY_FIRST, NUMBER, ColumnFormat, were_fractions
from priorsvm._data.times import DURATION, as_times
from priorsvm._estimators.base import KernelModel
from priorsvm._io.filesystem import PathLike, open_binary
from priorsvm._io.tables.columns import Column, columns_of
from priorsvm._io.tables.formats import Hints, Source, as_expected, source_of
from priorsvm._io.tables.grid import CELLS, empty_rows
from priorsvm._io.tables.numbers import MISSING, dressed_numbers, matching
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, FileError, InputError

_LEEWAY = 3  # the factor by which new values may lie outside the training range
_SMALLEST = 0.01  # of the training mean; a thousands mark taken for a decimal one gives less
_DOTTED = r"[0-9]+\..*"  # as dates are written where the day comes first
# What programs add to a value that they take for a number or a time: 2.0 for 2, or midnight.
_PADDING = re.compile(r"(?<=[0-9])(\.0+| 00:00:00)$")


@dataclass(frozen=True, eq=False)
class NewRows:
    """A batch, with line numbers as the index."""

    cells: pd.DataFrame  # all columns, as the file has them
    values: pd.DataFrame  # those that the model reads
    is_empty: np.ndarray  # whether each row has no value at all


class Recall:
    """Reads one file for one model. `besides` are further columns that new costs need."""

    def __init__(self, model: KernelModel, hints: Hints, besides: Collection[str] = ()) -> None:
        if not (isinstance(model, KernelModel) and model.__sklearn_is_fitted__()):
            raise InputError(f"like= takes one of priorsvm's models, once fitted; got {model!r}.")
        self._encoder = encoder = model._predictor.encoder
        self._training_width = model._file_columns
        self._hints = hints
        carried = encoder.roles.ignored_in_use if encoder.roles else ()
        self._trained = {
            name: self._as_learned(name, model._readings.get(name, ColumnFormat()))
            for name in (*encoder.columns, *carried, *besides)
        }
        self._categories = {name: set(known) for name, known in encoder.categories.items()}
        self._ranges = {}  # the least, mean and greatest value of each column of numbers or dates
        if encoder.ranges is not None:
            numeric = [name for name in encoder.columns if name not in encoder.categories]
            spans = zip(encoder.ranges.low, encoder.fill, encoder.ranges.high, strict=True)
            self._ranges = dict(zip(numeric, spans, strict=True))

    def batches(self, path: PathLike, shown: Collection[str] = ()) -> Iterator[NewRows]:
        """A row for each of the file's, in bounded memory. `shown` are more names to expect."""
        expected = {*shown, *self._trained}
        known = defaultdict(lambda: ColumnFormat(CODE))  # what one batch settles holds for the rest
        for name, how in self._trained.items():  # "NA" may be a category
            kind = CODE if name in self._categories else how.kind
            known[name] = replace(how, kind=kind, convention=None, unit=None)
        with open_binary(path, None) as stream:
            categories = set().union(*self._categories.values())
            source = source_of(stream, self._hints, expected, known.__getitem__, categories)
            for cells in source.batches:
                is_empty = empty_rows(cells) if source.names else np.zeros(len(cells), bool)
                if source.names:
                    cells.columns = [name or f"x{at}" for at, name in enumerate(source.names)]
                cells = as_expected(cells, expected)
                columns = columns_of(self._features(cells, source), known.__getitem__, self._hints)
                proven = set().union(*(column.proven for column in columns.values()))
                values = {}
                for name, column in columns.items():
                    possible = self._conventions(name, column, proven, source.usual_mark)
                    values[name] = column.read(possible, self._years(name))
                    values[name] = self._matched(values[name], column.reading, bool(source.names))
                    known[name] = column.reading
                # A model without names goes by places, so even ignored ones count.
                names = None if self._encoder.named else list(self._encoder.given)
                yield NewRows(cells, pd.DataFrame(values, columns=names), is_empty)

    def table(self, path: PathLike) -> pd.DataFrame:
        """All rows and columns at once."""
        parts = [rows.cells.assign(**rows.values) for rows in self.batches(path)]
        frame = pd.concat(parts, ignore_index=True)
        return as_typed(frame).astype(dict.fromkeys(self._encoder.categories, "category"))

    def _as_learned(self, name: str, reading: ColumnFormat) -> ColumnFormat:
        """The model has the last word on the kind of a column of numbers or dates."""
        if name in self._encoder.categories or name not in self._encoder.columns:
            return reading
        clock = self._encoder.time_types.get(name)
        kind = CODE if clock == DURATION else DATE if clock else NUMBER
        return reading if reading.kind == kind else ColumnFormat(kind, na_values=reading.na_values)

    def _features(self, cells: pd.DataFrame, source: Source) -> pd.DataFrame:
        """The columns that the model reads, under its names if only their places can tell them."""
        given = list(self._encoder.given)
        width, is_unnamed = cells.shape[1], source.is_unnamed
        by_place = not self._encoder.named or (is_unnamed and self._training_width)
        if source.is_sparse:
            numbered = [name for name in given if re.fullmatch(r"x\d+", name)]
            cells = cells.reindex(columns=cells.columns.union(numbered), fill_value=0.0)
        elif by_place and width == len(given) and (is_unnamed or set(cells) != set(given)):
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
        return cells[[name for name in self._trained if name in cells]]

    def _conventions(
        self, name: str, column: Column, proven: set[str], usual: str | None
    ) -> set[str]:
        """Those that training, the other columns and the punctuation leave possible."""
        if not (both := column.conventions):
            return both
        cells, trained, fitting = column.ambiguous, self._trained[name], both
        if column.reading.kind == DATE:
            usual = DAY_FIRST if trained.convention and matching(cells, _DOTTED).any() else None
        else:
            fitting = {mark for mark in both if self._fits(name, dressed_numbers(cells, mark))}
        suggested = (both & proven or both & {usual}) | (both & {trained.convention})
        if both & proven and len(suggested) == 1:
            return suggested
        were_whole = trained.unit is not None and not trained.convention
        return fitting if were_whole and fitting else suggested & (fitting or both)

    def _fits(self, name: str, values: np.ndarray) -> bool:
        """Whether the median size of the values is like the sizes in training."""
        sizes = abs(values[abs(values) > 0])
        if not (len(sizes) and name in self._ranges):
            return False
        low, mean, high = self._ranges[name]
        least = max(low / _LEEWAY, -high / _LEEWAY, _SMALLEST * abs(mean))
        return bool(least <= np.median(sizes) <= _LEEWAY * max(high, -low))

    def _years(self, name: str) -> range | None:
        """The years so near the training dates that two digits leave no doubt of the century."""
        clock = self._encoder.time_types.get(name, DURATION)
        if clock == DURATION or name not in self._ranges:
            return None
        first, _, last = as_times(np.array(self._ranges[name]), clock).year
        margin = (99 - (last - first)) // 3
        return range(first - margin, last + margin + 1) if margin >= 0 else range(0)

    def _matched(self, values: pd.Series, reading: ColumnFormat, has_gap_marks: bool) -> pd.Series:
        """The values as training had them."""
        name, trained = str(values.name), self._trained[values.name]
        if name in self._categories:
            gaps = MISSING if has_gap_marks and trained.kind != CODE else set()
            return _as_known(values, self._categories[name], gaps)
        if self._encoder.time_types.get(name) == DURATION:
            with suppress(ValueError, TypeError):  # then the model names the cell
                return pd.to_timedelta(values.astype(object))
        if values.dtype.kind not in "iuf" or not values.any() or reading.unit == trained.unit:
            return values
        if reading.unit == "%" and not trained.unit:
            divisor = 100 if were_fractions(values, self._encoder) else 1
            message = f"Column {name!r} has percent signs. To match the training values, "
            warn(f"{message}12% is read as {12 / divisor:g}.", DataWarning)
            return values / divisor
        may_be_shares = trained.unit == "%" and values.abs().max() <= 1
        if trained.unit and (reading.unit or may_be_shares):
            raise FileError(f"column {name!r} was in {trained.unit} in training. Write it so here.")
        return values


def _as_known(values: pd.Series, known: set[str], gaps: set[str]) -> pd.Series:
    """A training category stays itself, even "NA", and is recognised in another padding."""
    homes = defaultdict(list)
    for category in known:
        homes[_unpadded(category)].append(category)

    def category_of(value: object) -> object:
        text = category_name(value)
        if text in known:
            return text
        alike = homes[_unpadded(text)]
        return None if text.lower() in gaps else alike[0] if len(alike) == 1 else value

    return values.map(category_of, na_action="ignore").astype("category")


def _unpadded(text: str) -> str:
    text = _PADDING.sub("", " ".join(unicodedata.normalize("NFC", text.strip("'")).split()))
    if text.lower() in ("true", "false"):
        return text.lower()
    return text.lstrip("0") if text.isdecimal() else text


def as_typed(frame: pd.DataFrame) -> pd.DataFrame:
    """With categories in place of the cells that have not been read."""
    unread = [name for name in frame if frame[name].dtype == CELLS]
    columns = columns_of(frame[unread], lambda name: ColumnFormat(CODE), Hints())
    return frame.assign(**{name: column.read() for name, column in columns.items()})
