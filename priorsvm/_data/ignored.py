"""Ignored columns, which no model learns from, but which a rule or a cost may read."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._data.categories import (
    MAX_INTERVALS,
    are_interval_labels,
    as_categorical,
    boolean_aliases,
    match_categories,
    normalised,
)
from priorsvm._data.checks import is_count, require_column
from priorsvm._data.columns import TimeType, as_pandas, holds_categories, time_type_of
from priorsvm._data.conversion import (
    as_frame,
    as_table,
    column_labels_of,
    default_names,
    has_names,
    read_columns,
    require_width,
    select_by_label,
    select_by_name,
)
from priorsvm._data.table import Table, TableLike, with_ignored_columns
from priorsvm.exceptions import InputError

Ignore = str | int | Sequence[str | int] | None  # see `column_name`

_MIN_COUNT = 5  # rows of a category that is stored; a rarer one may be a person's name


@dataclass(frozen=True)
class ColumnRoles:
    """Which of the caller's columns are features, and which are ignored.

    The types of the ignored ones are recorded, so that a rule means the same on new rows.
    """

    given: tuple[str, ...]  # all of them, in the training order
    learned: tuple[str, ...]
    ignored_in_use: tuple[str, ...]  # the ignored columns that a rule or a cost reads
    named: bool
    column_labels: tuple[str, ...] = ()  # of all the columns, if those were not text
    categories: dict[str, list[str]] = field(default_factory=dict)  # see `_categories_to_store`
    time_types: dict[str, TimeType] = field(default_factory=dict)

    @classmethod
    def of(cls, X: TableLike, ignore: Ignore, read: Collection[str] | None) -> ColumnRoles | None:
        """None if nothing is ignored. `read` is None if the scheme may read any column."""
        ignored = ignored_names(X, ignore)
        if not ignored:
            return None
        given, named = column_names_of(X)
        learned = tuple(name for name in given if name not in ignored)
        if not learned:
            raise InputError("ignore= names every column, which leaves nothing to learn from.")
        in_use = (name for name in given if name in ignored and (read is None or name in read))
        roles = cls(given, learned, tuple(in_use), named, column_labels_of(as_pandas(X)))
        for column, values in as_frame(roles._select(X, ignored)).items():
            with suppress(InputError):  # a column that nothing reads may hold anything
                if time_type := time_type_of(values):
                    roles.time_types[column] = time_type
                elif holds_categories(values, column, "X"):
                    is_in_use = column in roles.ignored_in_use
                    roles.categories[column] = _categories_to_store(values, is_in_use)
        return roles

    def _read(self, rows: Table | pd.DataFrame, name: str = "X") -> Table:
        """The rows, with each recorded column in its training type and any other as it comes."""
        if {*self.categories, *self.time_types}.isdisjoint(rows.columns):
            return as_table(rows, name)
        known = self.categories.items()
        converters = {key: partial(match_categories, known=own) for key, own in known}
        return read_columns(
            rows, tuple(rows.columns), converters, self.time_types, True, name, infer_others=True
        )

    def features(self, X: TableLike, name: str = "X") -> TableLike:
        """The columns to learn from, as they came. Any that are absent are left out."""
        return self._select(X, self.learned, name)

    def append_ignored(self, features: Table, X: TableLike, name: str = "X") -> Table:
        """The features with the ignored columns in use. An absent one fails only when read."""
        rows = self._select(X, self.ignored_in_use, name)
        if set(self.ignored_in_use).isdisjoint(rows.columns):
            return features
        return with_ignored_columns(features, self._read(rows, name))

    def _select(
        self, X: TableLike, wanted: Collection[str], name: str = "X"
    ) -> Table | pd.DataFrame:
        """The wanted columns that X has. If it has none, all, so that an error can list them."""
        X = select_by_label(as_pandas(X, name), self.given, self.column_labels, name)
        is_converted = isinstance(X, Table) and set(X.columns) >= set(self.learned)
        if not (is_converted or (self.named and has_names(X))):
            X = as_frame(X, name)
            require_width(X.shape[1], self.given, name)
            X = X.set_axis(self.given, axis=1)
        present = tuple(dict.fromkeys(column for column in wanted if column in X.columns))
        return select_by_name(X, present, name) if present else X


def _categories_to_store(values: pd.Series, is_in_use: bool) -> list[str]:
    """As few as new rows need, since they may be people's names.

    Those are the ones that a number can stand for, or else the frequent ones of a column in use.
    """
    if values.nunique() <= MAX_INTERVALS:
        categories = as_categorical(values).categories.tolist()
        if are_interval_labels(categories):
            return categories
        if aliases := boolean_aliases(categories):
            return sorted(aliases.values())
    if not is_in_use:
        return []
    counts = as_categorical(values).value_counts()
    is_distinct = ~pd.Index(map(normalised, counts.index)).duplicated(keep=False)
    return counts.index[is_distinct & (counts >= _MIN_COUNT)].tolist()


def ignored_names(X: TableLike, ignore: Ignore) -> list[str]:
    """The columns of X that an `ignore` argument stands for."""
    listed = [] if ignore is None else list(np.atleast_1d(np.array(ignore, dtype=object)))
    if not listed:
        return []
    if sparse.issparse(X):
        raise InputError("ignore= needs dense rows. Leave those columns out of the matrix.")
    given, _ = column_names_of(X)
    column_labels = column_labels_of(as_pandas(X))
    return [column_name("ignore", entry, given, column_labels) for entry in listed]


def column_names_of(X: TableLike) -> tuple[tuple[str, ...], bool]:
    """The names of the columns, and whether those are the caller's own."""
    X = as_pandas(X)
    if isinstance(X, Table):
        return X.columns, X.schema.named
    if has_names(X):
        return tuple(as_frame(X).columns), True
    return default_names((X if sparse.issparse(X) else as_frame(X)).shape[1]), False


def column_name(
    subject: str, entry: object, given: Sequence[str], column_labels: Sequence[str]
) -> str:
    """A name as it is. An integer is a frame's label or a position, and must not be both."""
    if is_count(entry):
        meant = {at for at, label in enumerate(column_labels) if label == str(entry)}
        meant |= {int(entry)} if 0 <= entry < len(given) else set()
        if len(meant) > 1:
            raise InputError(
                f"{subject} has {entry}, which is one column's label and another's position. "
                f"Make the labels text, as X.rename(columns=str) does, and give {str(entry)!r}."
            )
        if meant:
            return given[meant.pop()]
    require_column(subject, entry, given)
    return str(entry)
