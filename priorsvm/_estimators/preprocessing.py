"""Prepare a table for another library's estimator, in `PriorClassifier` and in `compare` alike."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, clone

from priorsvm._data.checks import listing, missing_columns_message
from priorsvm._data.columns import as_pandas
from priorsvm._data.conversion import as_frame, column_labels_of
from priorsvm._data.encoder import MAX_CATEGORIES, Encoder
from priorsvm._data.ignored import ColumnRoles, Ignore, column_names_of, ignored_names
from priorsvm._data.matrices import dense
from priorsvm._data.summary import Background
from priorsvm._data.table import (
    Table,
    TableLike,
    categorical_column,
    numeric_matrix,
    require_complete,
    without_imputed_values,
)
from priorsvm._estimators import third_party
from priorsvm._expressions.formula import FormulaFeature, formula_features
from priorsvm._model.fit_input import read_X
from priorsvm.exceptions import InputError
from priorsvm.schemes._beliefs import FormulaBelief
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._monotone import MonotonicBelief, MonotonicConstraint

TermValues = Mapping[FormulaFeature, np.ndarray]

# A pipeline may take columns that a table cannot hold, such as free text. In the table they are
# ignored, and this column numbers their values, so that rows which differ there stay distinct.
_UNREADABLE = "(unreadable columns)"


def monotonic_columns(scheme: CanonicalScheme) -> list[str]:
    return [t.column for t in (*scheme.all(MonotonicConstraint), *scheme.all(MonotonicBelief))]


def read_X_for(
    estimator: BaseEstimator,
    X: TableLike,
    impute: bool,
    ignore: Ignore = None,
    needed: Collection[str] | None = (),
) -> tuple[Table, ColumnRoles | None]:
    """As `read_X`, but it lets through whatever the estimator may take."""
    if not third_party.takes_raw_columns(estimator):
        return read_X(X, impute or third_party.input_tags(estimator).allow_nan, ignore, needed)
    if _is_readable(X, ignore) or sparse.issparse(X):
        return read_X(X, True, ignore, needed)
    frame, learned = as_frame(_roles_of(X).features(X)), _roles_of(X, ignore).learned
    unreadable = [name for name in learned if not _is_readable(frame[[name]])]
    codes = frame[unreadable].astype(str).groupby(unreadable, dropna=False).ngroup()
    frame = frame.assign(**{_UNREADABLE: codes.to_numpy()})
    return read_X(frame, True, [*ignored_names(X, ignore), *unreadable], needed)


def _is_readable(X: TableLike, ignore: Ignore = None) -> bool:
    try:
        table, _ = read_X(X, True, ignore)
        Encoder.imputing(table, np.ones(len(table)))
    except InputError:
        return False
    return True


def _roles_of(X: TableLike, ignore: Ignore = None) -> ColumnRoles:
    given, named = column_names_of(X)
    everything = ColumnRoles(given, given, (), named, column_labels_of(as_pandas(X)))
    return ColumnRoles.of(X, ignore, ()) or everything


def _with_seen_background(encoder: Encoder, table: Table) -> Encoder:
    """Explanations draw only the table's numbers, since a step may refuse any other."""
    if not (background := encoder.background):
        return encoder
    numbers = background.values.copy()
    for bins, name in zip(numbers[:, :-1], encoder.numeric_columns, strict=True):
        seen = np.unique(table[name][~table.is_missing(name)])
        bins[:] = seen[np.searchsorted(seen, bins).clip(max=len(seen) - 1)]
    background = Background(numbers, background.shares, background.category_shares)
    return replace(encoder, background=background)


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """Reads the caller's rows as a `Table`, and turns them into the estimator's input."""

    roles: ColumnRoles
    encoder: Encoder  # which imputes only under missing="impute"
    estimator: BaseEstimator  # unfitted

    @staticmethod
    def of(
        estimator: BaseEstimator,
        X: TableLike,
        ignore: Ignore,
        encoder: Encoder,
        table: Table,
        scheme: CanonicalScheme,
    ) -> Preprocessor:
        """`table` is X from `read_X_for`."""
        roles, estimator, table = _roles_of(X, ignore), clone(estimator), table.features
        if not third_party.takes_raw_columns(estimator):
            names = table.columns if encoder.impute and not table.is_sparse else ()
            indicated = tuple(name for name in names if table.is_missing(name).any())
            features, beliefs = formula_features(encoder), dict.fromkeys(scheme.all(FormulaBelief))
            terms = tuple(features[belief.encoded_columns(encoder)[0]] for belief in beliefs)
            ranked = set(monotonic_columns(scheme))
            return EncodingPreprocessor(roles, encoder, estimator, ranked, terms, indicated)
        if table.is_sparse:
            return RawPreprocessor(roles, encoder, estimator, pd.Series(), {})
        frame = as_frame(roles.features(X))
        values = {key: dict(zip(table[key], frame[key], strict=True)) for key in encoder.categories}
        encoder = _with_seen_background(encoder, table)
        return RawPreprocessor(roles, encoder, estimator, frame.dtypes, values)

    @staticmethod
    def fit(
        estimator: BaseEstimator, X: TableLike, weight: np.ndarray, impute: bool
    ) -> Preprocessor:
        """The preprocessor of these training rows, where there is no scheme."""
        table, roles = read_X_for(estimator, X, impute)
        encoder = replace(Encoder.imputing(table, weight), impute=impute, roles=roles)
        return Preprocessor.of(estimator, X, None, encoder, table, CanonicalScheme())

    @cached_property
    def unreadable(self) -> list[str]:
        """The columns that the estimator takes, but its tables lack."""
        return pd.Index(self.roles.learned).difference(self.encoder.columns, sort=False).tolist()

    def __call__(self, X: TableLike) -> TableLike:
        """The estimator's input for new rows."""
        return self.transform(X, self.read(X))

    def read(self, X: TableLike, needed: Collection[str] | None = ()) -> Table:
        """New rows. `needed` are further columns that a rule or a cost reads; None is all."""
        return self.encoder.imputed(self.encoder.with_ignored(needed).read_unimputed(X))

    def transform(self, X: TableLike, table: Table, terms: TermValues | None = None) -> TableLike:
        """The estimator's input for X, which was read as this table, or is None if that is made up.

        `terms` are values to take in place of those that the columns give.
        """
        raise NotImplementedError

    def unfitted(self, signs: Mapping[int, int] | None = None) -> BaseEstimator:
        """A clone of the estimator for this input, with monotonic constraints added by position."""
        return clone(self.estimator)


@dataclass(frozen=True, eq=False)
class RawPreprocessor(Preprocessor):
    """For a pipeline and the like: the columns as they came, in the training order."""

    dtypes: pd.Series  # of the training columns
    values: dict[str, dict[str, Any]]  # for each categorical column, each category as it came

    def read(self, X: TableLike, needed: Collection[str] | None = ()) -> Table:
        if self.unreadable:
            named = replace(self.roles, learned=self.roles.given).features(X)
            X = as_frame(named).assign(**{_UNREADABLE: 0})
        return super().read(X, needed)

    def transform(self, X: TableLike, table: Table, terms: TermValues | None = None) -> TableLike:
        roles, table = self.roles, table.features
        tags = third_party.input_tags(self.estimator)
        if tags.string and tags.allow_nan:  # it imputes by itself, and learns from what was missing
            table = without_imputed_values(table)
        if self.dtypes.empty:
            return sparse.csr_array(numeric_matrix(table))
        read = table.to_frame()
        frame = read if X is None else as_frame(roles.features(X))
        if not all(name in frame for name in roles.learned):
            raise InputError(missing_columns_message("X", roles.learned, frame.columns))
        changed = {}
        for name in read.columns.intersection(roles.learned):
            is_imputed = (table.is_missing(name) & read[name].notna()).any()
            known = self.values.get(name)
            is_new = known is not None and not frame[name].dropna().isin(known.values()).all()
            if X is None or is_imputed or is_new:
                changed[name] = self._as_it_came(name, read[name]).set_axis(frame.index)
        frame = frame.assign(**changed)
        is_array = not roles.named and roles.learned == roles.given
        return frame.infer_objects().to_numpy() if is_array else frame

    def _as_it_came(self, name: str, column: pd.Series) -> pd.Series:
        """A table's column in the training column's type, as far as that holds its values."""
        dtype = self.dtypes[name]
        if name not in self.values:
            is_whole = dtype.kind in "iub" and (column % 1 == 0).all()
            is_exact = is_whole and (column.astype(dtype) == column).all()
            return column.astype(dtype) if is_exact else column
        known = self.values[name]
        are_numbers = pd.Series(known.values()).infer_objects().dtype.kind in "iuf"
        others = pd.to_numeric(column.astype(object), errors="coerce") if are_numbers else column
        column = pd.Series(
            [known.get(*pair) for pair in zip(column, others, strict=True)], dtype=object
        )
        if isinstance(dtype, pd.CategoricalDtype):
            unseen = pd.Index(column.dropna().infer_objects()).difference(dtype.categories)
            dtype = pd.CategoricalDtype([*dtype.categories, *unseen], dtype.ordered)
        return column.astype(dtype)


@dataclass(frozen=True, eq=False)
class EncodingPreprocessor(Preprocessor):
    """Numbers as they are, times as days, and categories as the estimator takes them, or one-hot.

    Each column keeps its position, so that parameters which count columns stay right. The terms
    follow, then the missing-value indicators, and then all one-hot columns but the first of each.
    """

    ranked: set[str]  # columns that, if they are categorical, become their values' ranks
    terms: tuple[FormulaFeature, ...]  # of the effects and scores
    indicated: tuple[str, ...]  # the imputed columns that have a missing-value indicator

    def read(self, X: TableLike, needed: Collection[str] | None = ()) -> Table:
        table = super().read(X, needed)
        if not third_party.input_tags(self.estimator).allow_nan:
            require_complete(table)
        self.encoder.warn_of_unknown_categories(table)
        for term in self.terms:
            term.check(table)
        return table

    def transform(self, X: TableLike, table: Table, terms: TermValues | None = None) -> TableLike:
        encoder, table, terms = self.encoder, table.features, terms or {}
        added = [terms[term] if term in terms else term(table) for term in self.terms]
        added += [table.is_missing(name).astype(float) for name in self.indicated]
        # New rows are as sparse as the training rows, since to XGBoost a stored 0 is another value.
        if encoder.is_sparse and not encoder.categories:
            blocks = [numeric_matrix(table), *(each[:, None] for each in added)]
            return sparse.hstack(list(map(sparse.csr_array, blocks)), format="csr")
        if not (encoder.named or encoder.categories):
            return np.column_stack([dense(numeric_matrix(table)), *added])
        columns = [self._column(table, name) for name in encoder.columns] + added
        if self._one_hot:
            others = [
                encoder.codes(table, name)[:, None] == np.arange(1, count)
                for name, count in self._one_hot.items()
            ]
            return np.column_stack([*columns, *others]).astype(float, copy=False)
        return pd.DataFrame(dict(zip(self.names, columns, strict=True)))

    @cached_property
    def names(self) -> list[str]:
        """Of the columns of the estimator's input."""
        names = [*self.encoder.columns, *(term.name for term in self.terms)]
        names += [f"missing({name})" for name in self.indicated]
        for name, count in self._one_hot.items():
            names += [f"{name}={value}" for value in self.encoder.categories[name][1:count]]
        return third_party.accepted_names(self.estimator, names)

    def unfitted(self, signs: Mapping[int, int] | None = None) -> BaseEstimator:
        own = third_party.monotonic_signs(self.estimator, self.encoder.columns)
        if unordered := own.keys() & self.encoder.categories.keys() - self.ranked:
            raise InputError(
                f"The estimator has a monotonic constraint on {listing(sorted(unordered))}, which "
                'is categorical. State it with the scheme "monotone", which takes an order.'
            )
        signs = {self.encoder.columns.index(name): own[name] for name in own} | dict(signs or {})
        if not signs:
            return clone(self.estimator)
        by_position = [signs.get(position, 0) for position in range(len(self.names))]
        return third_party.with_monotonic_signs(self.estimator, by_position)

    @cached_property
    def _one_hot(self) -> dict[str, int]:
        """The columns that are one-hot encoded, and how many of their categories are."""
        if third_party.max_categories(self.estimator):
            return {}
        pairs = self.encoder.categories.items()
        return {key: min(len(own), MAX_CATEGORIES) for key, own in pairs if key not in self.ranked}

    def _column(self, table: Table, name: str) -> np.ndarray | pd.Categorical:
        encoder = self.encoder
        if name not in encoder.categories:
            return table[name]
        known = encoder.categories[name]
        codes = np.where(categorical_column(table, name).isna(), -1, encoder.codes(table, name))
        if name in self.ranked:
            ranks = pd.Index(encoder.orders[name]).get_indexer(known)
            return np.append(ranks, np.nan)[codes]
        if limit := third_party.max_categories(self.estimator):
            values = pd.Categorical.from_codes(codes, pd.Index(known, dtype=object))
            return values.set_categories(sorted(known[:limit]))
        return encoder.codes(table, name) == 0
