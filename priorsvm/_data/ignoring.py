"""Columns that no model learns from. Those that a rule or a cost reads are carried along."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._data.checks import is_count, suggestion
from priorsvm._data.forms import IgnoredColumnTypes
from priorsvm._data.frames import as_pandas
from priorsvm._data.intake import (
    as_frame,
    by_label,
    default_names,
    has_names,
    labels_of,
    require_width,
)
from priorsvm._data.table import Table, TableLike, carrying, select_columns
from priorsvm.exceptions import InputError

Ignore = str | int | Sequence[str | int] | None  # names, or positions from 0


@dataclass(frozen=True)
class ColumnRoles:
    """What becomes of each of the caller's columns."""

    given: tuple[str, ...]  # all of them, in the training order
    learned: tuple[str, ...]
    ignored_in_use: tuple[str, ...]
    named: bool
    forms: IgnoredColumnTypes = field(default_factory=IgnoredColumnTypes)
    labels: tuple[str, ...] = ()  # of all the columns, if those were not text

    @classmethod
    def of(cls, X: TableLike, ignore: Ignore, read: Collection[str] | None) -> ColumnRoles | None:
        """None if nothing is ignored. `read` is None if the statement may read any column."""
        ignored = ignored_names(X, ignore)
        if not ignored:
            return None
        given, named = columns_of(X)
        learned = tuple(name for name in given if name not in ignored)
        if not learned:
            raise InputError("ignore= names every column, which leaves nothing to learn from.")
        carried = (name for name in given if name in ignored and (read is None or name in read))
        roles = cls(given, learned, tuple(carried), named)
        return roles.with_types_of(X, tuple(dict.fromkeys(ignored)))

    def with_types_of(self, X: TableLike, columns: tuple[str, ...]) -> ColumnRoles:
        """The roles with the forms that these columns have in the training rows."""
        roles = replace(self, labels=labels_of(as_pandas(X)))
        rows = _selected(roles._with_names(X, "X"), columns)
        return replace(roles, forms=IgnoredColumnTypes.of(as_frame(rows), self.ignored_in_use))

    def features(self, X: TableLike, name: str = "X") -> TableLike:
        """The columns to learn from, as they came. Any that are absent are left out."""
        return _selected(self._with_names(X, name), self.learned)

    def append_ignored(self, features: Table, X: TableLike, name: str = "X") -> Table:
        """The features with the carried columns. One that is absent is missed only when needed."""
        rows = self._with_names(X, name)
        if not any(column in rows.columns for column in self.ignored_in_use):
            return features
        return carrying(features, self.forms.read(_selected(rows, self.ignored_in_use), name))

    def _with_names(self, X: TableLike, name: str) -> Table | pd.DataFrame:
        X = by_label(as_pandas(X, name), self.given, self.labels, name)
        is_our_own = isinstance(X, Table) and set(X.columns) >= set(self.learned)
        if is_our_own or (self.named and has_names(X)):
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
        return X.columns, X._named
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
