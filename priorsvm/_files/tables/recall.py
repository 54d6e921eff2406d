"""Read new rows as a model's training rows were read."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import astuple, dataclass, replace

import numpy as np
import pandas as pd

from priorsvm._data.checks import listing
from priorsvm._data.columns import exact_spelling
from priorsvm._data.readings import CODE, DATE, DAY_FIRST, NUMBER, TEXT, Reading, were_shares
from priorsvm._data.times import DURATION
from priorsvm._estimators.base import KernelModel
from priorsvm._files.atomic import PathLike
from priorsvm._files.decoding import opened
from priorsvm._files.tables.formats import Hints, Source, source_of
from priorsvm._files.tables.grid import CELLS
from priorsvm._files.tables.numbers import MISSING
from priorsvm._files.tables.reader import as_expected, contents_of, empty_rows, without_total
from priorsvm._runtime.notices import warn
from priorsvm.exceptions import DataWarning, FileError, InputError

_OPTIONS: dict[str | None, str] = {NUMBER: "--decimal", DATE: "--date-order"}
_FEW_ROWS = 3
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
            raise InputError(
                f"like= takes one of priorsvm's own models, once fitted; got {model!r}."
            )
        self._encoder = encoder = model._predictor.encoder
        self._training_width = model._file_columns
        self._hints = hints
        carried = encoder.roles.carried if encoder.roles else ()
        self._known = {
            name: self._as_learned(name, model._readings.get(name, Reading()))
            for name in (*encoder.columns, *carried, *besides)
        }
        # What the first batches settle holds for the later ones.
        self._conventions: dict[str, str] = {}
        self._divisors: dict[str, int] = {}

    def batches(self, path: PathLike, shown: Collection[str] = ()) -> Iterator[NewRows]:
        """A row for each of the file's, in bounded memory. `shown` are more names to expect."""
        expected = dict.fromkeys(shown) | {name: how.kind for name, how in self._known.items()}
        categories = set().union(*self._encoder.categories.values())
        count = 0
        with opened(path, most=None) as stream:
            source = source_of(stream, self._hints, expected, whole=False)
            for cells in _without_the_foot(source, categories):
                is_empty = empty_rows(cells) if source.names else np.zeros(len(cells), bool)
                if source.names:
                    cells.columns = [name or f"x{at}" for at, name in enumerate(source.names)]
                cells = as_expected(cells, expected)
                values = self._values(self._as_in_training(cells, source), source.usual_mark)
                yield NewRows(cells, values, is_empty)
                count += len(cells)
            if not count:
                raise FileError("it has no rows.")

    def table(self, path: PathLike) -> pd.DataFrame:
        """All rows and columns at once."""
        parts = [rows.cells.assign(**rows.values) for rows in self.batches(path)]
        frame = pd.concat(parts, ignore_index=True)
        return as_typed(frame).astype(dict.fromkeys(self._encoder.categories, "category"))

    def _as_learned(self, name: str, reading: Reading) -> Reading:
        """The model has the last word on a column's kind, and old models know no more."""
        if name in self._encoder.categories:
            return Reading(CODE if reading.kind == CODE else TEXT)
        if self._encoder.clocks.get(name) == DURATION:
            return Reading(CODE)
        if name not in self._encoder.columns:
            return reading
        kind = DATE if name in self._encoder.clocks else NUMBER
        return reading if reading.kind == kind else Reading(kind)

    def _as_in_training(self, cells: pd.DataFrame, source: Source) -> pd.DataFrame:
        """With the model's names for the columns, where only their places can tell them."""
        features = list(self._encoder.given)
        if source.is_sparse:
            absent = [
                name for name in features if name not in cells and re.fullmatch(r"x\d+", name)
            ]
            return cells.reindex(columns=[*cells, *absent], fill_value=0.0)
        width = cells.shape[1]
        is_unnamed = source.names is not None and not any(source.names)
        by_place = not self._encoder.named or (is_unnamed and self._training_width)
        if by_place and width == len(features) and (is_unnamed or set(cells) != set(features)):
            return cells.set_axis(features, axis=1)
        if is_unnamed and self._training_width not in (None, width):
            raise FileError(
                f"it has {width} unnamed columns. Give the {self._training_width} of the training "
                f"file, or its {len(features)} features alone."
            )
        return cells

    def _values(self, cells: pd.DataFrame, usual_mark: str | None) -> pd.DataFrame:
        present = [name for name in self._known if name in cells]
        known = {name: self._reading(name) for name in present}
        contents = contents_of(cells[present], known, self._hints, usual_mark, finds_dates=True)
        problems = [str(problem) for problem in contents.problems.values()]
        if absent := [name for name in self._encoder.columns if name not in cells]:
            problems.append(
                f"it lacks the column(s) {listing(absent)} of the training data. It has "
                f"{listing(cells)}. Add or rename them."
            )
        if problems:
            raise FileError("\n".join(problems))
        values = contents.frame
        for name, reading in contents.readings.items():
            if reading.convention not in (None, *contents.proven, *astuple(self._hints)):
                self._warn_if_foreign(cells[name], reading, usual_mark)
            self._settle(name, reading, first_line=cells.index[0])
            if reading.kind == NUMBER and self._divisor(name, reading.unit, values[name]) > 1:
                values[name] = values[name] / self._divisors[name]
        for name in self._encoder.categories:
            values[name] = self._as_known_categories(values[name], cells[name].dtype == CELLS)
        for name in (name for name, clock in self._encoder.clocks.items() if clock == DURATION):
            with suppress(ValueError, TypeError):  # then the model names the cell
                values[name] = pd.to_timedelta(values[name].astype(object))
        if not self._encoder.named:  # such a model goes by places, so even ignored ones count
            return values.reindex(columns=list(self._encoder.given))
        return values

    def _reading(self, name: str) -> Reading:
        known = self._known[name]
        if name in self._encoder.categories:  # "NA" may be one of them
            return Reading(CODE)
        return replace(known, convention=self._conventions.get(name, known.convention))

    def _warn_if_foreign(self, cells: pd.Series, reading: Reading, usual_mark: str | None) -> None:
        """Only memory settled this column. The file's own punctuation may suggest otherwise."""
        texts = cells.dropna().astype(str)
        suggested = usual_mark or ","
        if reading.kind == DATE:
            suggested = DAY_FIRST if texts.str.match(r"\s*\d+\.").any() else str(reading.convention)
        if suggested != reading.convention:
            warn(
                f"Column {cells.name!r} can be read in two ways, and is read as in training. If "
                f"this file is written otherwise, give {_OPTIONS[reading.kind]} {suggested}",
                DataWarning,
            )

    def _settle(self, name: str, reading: Reading, first_line: int) -> None:
        if self._known[name].kind is None:
            self._known[name] = reading
        now = reading.convention
        if now and self._conventions.setdefault(name, now) != now:
            raise FileError(
                f"column {name!r} was read with {self._conventions[name]!r} up to line "
                f"{first_line - 1}, but needs {now!r} further down. Give {_OPTIONS[reading.kind]}."
            )

    def _divisor(self, name: str, unit: str | None, values: pd.Series) -> int:
        """100 if percentages are to be read as shares, and else 1. A change of unit is told."""
        trained = self._known[name].unit
        if name in self._divisors or unit == trained or values.isna().all():
            return self._divisors.get(name, 1)
        self._divisors[name] = 1
        if unit == "%" and not trained:
            self._divisors[name] = 100 if were_shares(values, self._encoder) else 1
            message = (
                f"Column {name!r} has percent signs. To match the training values, "
                f"12% is read as {12 / self._divisors[name]:g}."
            )
            warn(message, DataWarning)
        elif trained == "%" or (trained and unit):
            message = (
                f"Column {name!r} was in {trained} in training, but has {unit or 'no unit'} here. "
                f"Its numbers are not converted, so 12 counts as 12{trained}."
            )
            warn(message, DataWarning)
        return self._divisors[name]

    def _as_known_categories(self, values: pd.Series, has_gap_marks: bool) -> pd.Series:
        """A training category stays itself, even "NA", and is recognised in another padding."""
        name = str(values.name)
        known = set(self._encoder.categories[name])
        homes = {_unpadded(category): category for category in sorted(known)}
        codes = [category for category in known if re.fullmatch(r"0\d+", category)]
        gaps = MISSING if has_gap_marks and self._known[name].kind == TEXT else set()

        def category_of(value: object) -> object:
            text = exact_spelling(value)
            if text in known:
                return text
            if text.lower() in gaps:
                return None
            with_zeros = [code for code in codes if code.lstrip("0") == text]
            if len(with_zeros) == 1:
                message = f"Column {name!r} has codes without their leading zeros. They are "
                warn(message + "taken for those of training.", DataWarning)
                return with_zeros[0]
            return homes.get(_unpadded(text), value)

        return values.map(category_of, na_action="ignore").astype("category")


def as_typed(frame: pd.DataFrame) -> pd.DataFrame:
    """With categories in place of the cells that have not been read."""
    unread = [name for name in frame if frame[name].dtype == CELLS]
    codes = dict.fromkeys(unread, Reading(CODE))
    return frame.assign(**contents_of(frame[unread], codes, Hints(), None, False).frame)


def _unpadded(text: str) -> str:
    composed = unicodedata.normalize("NFC", text)
    truths = {"true": "True", "false": "False"}
    return truths.get(text.lower(), _PADDING.sub("", " ".join(composed.split())))


def _without_the_foot(source: Source, categories: set[str]) -> Iterator[pd.DataFrame]:
    """The batches, less a row of sums and the empty rows that spreadsheets leave at the end."""
    held = pd.DataFrame()
    for cells in source.batches:
        if len(held) and source.names and len(cells) < _FEW_ROWS:  # a foot needs rows above it
            held = pd.concat([held, cells])
        elif len(cells):
            yield from [held] if len(held) else []
            held = cells
    if len(held) and source.names and len(source.names) > 1:
        filled = np.flatnonzero(~empty_rows(held))
        held = without_total(held.iloc[: filled.max(initial=-1) + 1], categories)
    yield from [held] if len(held) else []
