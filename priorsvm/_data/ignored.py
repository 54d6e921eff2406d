"""Ignored columns, which no model learns from, but which a rule or a cost may read."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._data.categories import (
    MAX_INTERVALS,
    are_interval_labels,
    as_categorical,
    boolean_aliases,
    normalised,
)
from priorsvm._data.checks import is_count, suggestion
from priorsvm._data.columns import TimeType, as_pandas, holds_categories, time_type_of
from priorsvm._data.conversion import (
    as_frame,
    as_table,
    by_label,
    conform,
    default_names,
    has_names,
    labels_of,
    require_width,
    with_known_spellings,
)
from priorsvm._data.table import Table, TableLike, select_columns, with_ignored_columns
from priorsvm.exceptions import InputError

Ignore = str | int | Sequence[str | int] | None  # names, or positions from 0

_MIN_COUNT = 5  # rows of a category that is stored; a rarer one may be a person's name


@dataclass(frozen=True)
class IgnoredColumnTypes:
    """The types of the ignored columns in training, so that a rule means the same on new rows."""

    categories: dict[str, list[str]] = field(default_factory=dict)
    time_types: dict[str, TimeType] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pd.DataFrame, in_use: Collection[str]) -> IgnoredColumnTypes:
        """The frequent categories are stored too, for the columns `in_use` by a rule or a cost."""
        types = cls()
        for column, values in frame.items():
            with suppress(InputError):  # a column that nothing reads may hold anything
                if time_type := time_type_of(values):
                    types.time_types[column] = time_type
                elif holds_categories(values, column, "X"):
                    types.categories[column] = _categories_for_numbers(values) or (
                        _frequent_categories(values) if column in in_use else []
                    )
        return types

    def read(self, rows: Table | pd.DataFrame, name: str = "X") -> Table:
        """The rows, with each known column in its training type and any other as it comes."""
        table = as_table(rows, name)
        known = {key: own for key, own in self.categories.items() if key in table.columns}
        times = {key: own for key, own in self.time_types.items() if key in table.columns}
        if not (known or times):
            return table
        categories = {**{key: () for key in table.categories if key not in times}, **known}
        times = {
            key: own for key, own in table.schema.time_types.items() if key not in known
        } | times
        table = conform(rows, table.columns, categories, times, table.schema.named, name)
        return with_known_spellings(table, {key: own for key, own in known.items() if own})


def _categories_for_numbers(values: pd.Series) -> list[str]:
    """The categories, if a new number can stand for one. Others may be people's names."""
    if values.nunique() > MAX_INTERVALS:
        return []
    categories = as_categorical(values).categories.tolist()
    return (
        categories
        if are_interval_labels(categories)
        else sorted({*boolean_aliases(categories).values()})
    )


def _frequent_categories(values: pd.Series) -> list[str]:
    """The frequent categories that differ from all others even when normalised."""
    counts = as_categorical(values).value_counts()
    is_distinct = ~pd.Index(map(normalised, counts.index)).duplicated(keep=False)
    return counts.index[is_distinct & (counts >= _MIN_COUNT)].tolist()


@dataclass(frozen=True)
class ColumnRoles:
    """Which of the caller's columns are features, and which are ignored."""

    given: tuple[str, ...]  # all of them, in the training order
    learned: tuple[str, ...]
    ignored_in_use: tuple[str, ...]  # the ignored columns that a rule or a cost reads
    named: bool
    ignored_types: IgnoredColumnTypes = field(default_factory=IgnoredColumnTypes)
    labels: tuple[str, ...] = ()  # of all the columns, if those were not text

    @classmethod
    def of(cls, X: TableLike, ignore: Ignore, read: Collection[str] | None) -> ColumnRoles | None:
        """None if nothing is ignored. `read` is None if the scheme may read any column."""
        ignored = ignored_names(X, ignore)
        if not ignored:
            return None
        given, named = columns_of(X)
        learned = tuple(name for name in given if name not in ignored)
        if not learned:
            raise InputError("ignore= names every column, which leaves nothing to learn from.")
        in_use = (name for name in given if name in ignored and (read is None or name in read))
        roles = cls(given, learned, tuple(in_use), named)
        return roles.with_types_of(X, tuple(dict.fromkeys(ignored)))

    def with_types_of(self, X: TableLike, columns: tuple[str, ...]) -> ColumnRoles:
        """The roles with the types that these columns have in the training rows."""
        roles = replace(self, labels=labels_of(as_pandas(X)))
        rows = _selected(roles._with_names(X, "X"), columns)
        return replace(
            roles, ignored_types=IgnoredColumnTypes.of(as_frame(rows), self.ignored_in_use)
        )

    def features(self, X: TableLike, name: str = "X") -> TableLike:
        """The columns to learn from, as they came. Any that are absent are left out."""
        return _selected(self._with_names(X, name), self.learned)

    def append_ignored(self, features: Table, X: TableLike, name: str = "X") -> Table:
        """The features with the ignored columns in use. An absent one fails only when read."""
        rows = self._with_names(X, name)
        if not any(column in rows.columns for column in self.ignored_in_use):
            return features
        return with_ignored_columns(
            features, self.ignored_types.read(_selected(rows, self.ignored_in_use), name)
        )

    def _with_names(self, X: TableLike, name: str) -> Table | pd.DataFrame:
        X = by_label(as_pandas(X, name), self.given, self.labels, name)
        is_converted = isinstance(X, Table) and set(X.columns) >= set(self.learned)
        if is_converted or (self.named and has_names(X)):
            return X
        frame = as_frame(X, name)
        require_width(frame.shape[1], self.given, name)
        return frame.set_axis(self.given, axis=1)


def ignored_names(X: TableLike, ignore: Ignore) -> list[str]:
    """The columns of X that an `ignore` argument stands for."""
    listed = [] if ignore is None else list(np.atleast_1d(np.array(ignore, dtype=object)))
    if not listed:
        return []
    if sparse.issparse(X):
        raise InputError("ignore= needs dense rows. Leave those columns out of the matrix.")
    given, _ = columns_of(X)
    return [_name_of(entry, given) for entry in listed]


def columns_of(X: TableLike) -> tuple[tuple[str, ...], bool]:
    """The names of the columns, and whether those are the caller's own."""
    X = as_pandas(X)
    if isinstance(X, Table):
        return X.columns, X.schema.named
    if has_names(X):
        return tuple(as_frame(X).columns), True
    return default_names((X if sparse.issparse(X) else as_frame(X)).shape[1]), False


def _name_of(entry: object, given: tuple[str, ...]) -> str:
    if is_count(entry) and 0 <= entry < len(given):
        return given[entry]
    if entry not in given:
        raise InputError(
            f"ignore names {entry!r}, which is not a column. {suggestion(str(entry), given)}"
        )
    return str(entry)


def _selected(rows: Table | pd.DataFrame, wanted: tuple[str, ...]) -> Table | pd.DataFrame:
    present = tuple(name for name in wanted if name in rows.columns)
    if not present:
        return rows  # so that the error can say what it has
    return select_columns(rows, present) if isinstance(rows, Table) else rows[list(present)]
