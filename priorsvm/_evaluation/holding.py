"""Which rows a comparison holds out: shuffled folds, a single share, or the future."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from priorsvm._data.checks import check_count, check_number, is_count, suggestion
from priorsvm._data.columns import NAIVE_DATETIME, as_days, as_pandas, holds_iso_dates, time_type_of
from priorsvm._data.conversion import as_frame
from priorsvm._data.ignored import columns_of
from priorsvm._data.labels import as_column
from priorsvm._data.sampling import SamplingUnits
from priorsvm._data.splits import CV, Split, Splitter, Subset
from priorsvm._data.table import TableLike
from priorsvm._evaluation.entries import Entries
from priorsvm.exceptions import InputError


@dataclass(frozen=True, eq=False)
class Rounds:
    """The rows, and for each round those to learn from and those to test on."""

    entries: Entries
    splits: list[Split]
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if len(np.unique(self.units.unit[self.rows])) < 2 and not self.units.is_divisible.any():
            raise InputError(
                "Only one row or group is held out, which says nothing of how sure a cost is. Use "
                "folds, or a larger holdout."
            )

    @cached_property
    def tested(self) -> Subset:
        """Each round's test rows, one round after another."""
        return Subset(*map(np.concatenate, zip(*(test for _, test in self.splits), strict=True)))

    @property
    def rows(self) -> np.ndarray:
        return self.tested.rows

    @cached_property
    def fold(self) -> np.ndarray:
        """The round of each of `rows`."""
        return np.repeat(np.arange(len(self.splits)), [len(test.rows) for _, test in self.splits])

    @cached_property
    def units(self) -> SamplingUnits:
        """With only the cases that were ever held out. A reshuffle is no new evidence."""
        units = self.entries.units
        counts = np.minimum(self.by_row(self.tested.counts), units.counts)
        return replace(units, counts=counts.astype(np.int64))

    @property
    def passes(self) -> float:
        """How often each tested case was held out."""
        return self.tested.counts.sum() / self.units.counts.sum()

    @cached_property
    def weight(self) -> np.ndarray:
        """Of each of `rows`, so that they sum to one pass."""
        return self.entries.weight_of(self.tested) / self.passes

    @cached_property
    def share(self) -> np.ndarray:
        """Of the population, for each of `rows`."""
        share = self.entries.share_of(self.tested)
        return share / share.sum()

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """From a value for each of `rows`, the total for each of the caller's rows."""
        return np.bincount(self.rows, values, len(self.entries.y))


def make_rounds(
    entries: Entries,
    X: TableLike,
    cv: CV,
    repeats: int,
    random_state: int,
    holdout: float | None = None,
    time: str | ArrayLike | None = None,
) -> Rounds:
    """The arguments are those of `compare`."""
    if holdout is not None:
        holdout = check_number("holdout", holdout, above=0, below=1)
    if not is_count(cv) and (holdout is not None or time is not None):
        raise InputError("cv gives its own splits, so leave out holdout and time, or cv.")
    seed = check_count("random_state", random_state, at_least=0)
    splitter = Splitter(entries.units, entries.labels.outcomes)
    if time is not None:
        return _by_time(entries, splitter, _read_times(time, X, len(entries.y)), cv, holdout, seed)
    if holdout is not None:
        return Rounds(entries, splitter.holdout(holdout, seed))
    seeds = range(seed, seed + (check_count("repeats", repeats) if is_count(cv) else 1))
    return Rounds(entries, [split for each in seeds for split in splitter.splits(cv, X, each)])


def _read_times(time: str | ArrayLike, X: TableLike, rows: int) -> np.ndarray:
    """A number for each row, which rises with time."""
    name = "time"
    if isinstance(time, str):
        name = time
        columns, _ = columns_of(X)
        if name not in columns:
            raise InputError(f"time names {name!r}, not a column. {suggestion(name, columns)}")
        time = as_frame(as_pandas(X)).iloc[:, columns.index(name)]
    values = pd.Series(as_column(time, rows, name)).infer_objects()
    if values.dtype.kind in "iuf":
        return values.to_numpy()
    clock = time_type_of(values)
    if clock is None and not holds_iso_dates(values.astype("category")):
        raise InputError(
            f"{name!r} must hold numbers or dates to order the rows, but it has "
            f"{str(values.iloc[0])!r}. Write dates as '2020-01-31'."
        )
    return as_days(values, clock or NAIVE_DATETIME, name, "X")


def _by_time(
    entries: Entries,
    splitter: Splitter,
    times: np.ndarray,
    cv: CV,
    holdout: float | None,
    seed: int,
) -> Rounds:
    """Test each stretch of time on a model of all before it."""
    if holdout is None:
        stretches = check_count("cv", cv) + 1
        shares = np.arange(1, stretches) / stretches
    else:
        shares = np.array([1 - holdout])
    splits = splitter.by_time(times, shares, seed)
    earliest = np.sum(times < times[splits[0].test.rows].min())
    note = (
        "Each model was tested only on rows that come after all those it learned from. "
        f"The earliest {earliest:,} rows were never tested."
    )
    if entries.units.groups is not None:
        note += " A group with both earlier and later rows was either learned from or tested on."
    return Rounds(entries, splits, [note])
