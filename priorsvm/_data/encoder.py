"""Encode raw tables as the kernel's coordinates: imputation, scaling and one-hot encoding."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Literal, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._data.categories import Order, as_categorical, match_categories, orders_for
from priorsvm._data.checks import listing, unused_name
from priorsvm._data.column_formats import ColumnFormat, require_unparsed_dates, with_na_values
from priorsvm._data.columns import TimeType, as_pandas
from priorsvm._data.conversion import as_table_like, column_labels_of, has_names, select_by_label
from priorsvm._data.ignored import ColumnRoles
from priorsvm._data.matrices import Matrix, dense
from priorsvm._data.outliers import (
    OutlierHandler,
    OutlierThresholds,
    impute_outliers,
    mask_outliers,
)
from priorsvm._data.summary import Background, ColumnRanges, TableSummary
from priorsvm._data.table import (
    Table,
    TableLike,
    TableSchema,
    fill_missing,
    require_complete,
    select_columns,
    with_ignored_columns,
)
from priorsvm._warnings import UnknownCategoryWarning, warn
from priorsvm.exceptions import DataWarning, InputError

MAX_CATEGORIES = 1000  # of a column whose one-hot encoding is dense
_MAX_SPARSE_CATEGORIES = 5000  # an explanation takes memory that grows with their square
OTHER = "(infrequent)"  # the pool of any further categories, unless a real one has this name
_IDENTIFIER_SHARE = 0.9  # with this many categories for each row, there is nothing to pool

# In standard deviations of its column: enough for a kernel to tell a few such rows from the rest.
_OUTLIER_INDICATOR_HEIGHT = 4

_EMPTY_COLUMN_P_VALUE = 0.01
_ROUNDING_OF_MEAN = 1e-13  # a column that varies by less, relative to its mean, is constant
_WEIGHT_DECIMALS = 9  # categories tie if their weights agree this far, in whatever order summed
_MIN_VARIANCE = 1e-300  # below this, its inverse could overflow


class ComputedFeature(Protocol):
    """A feature, usually boolean, that is computed from some columns of the raw rows."""

    @property
    def name(self) -> str: ...

    @property
    def columns(self) -> tuple[str, ...]: ...

    def __call__(self, table: Table) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Encoder:
    """Reads new rows as the training rows were read, and encodes them as (x − centre)/scale.

    Numeric columns come first, then the one-hot columns, and then the `computed_features`.

    An unknown category is in no one-hot column. But if `handle_unknown` is "match", it is first
    matched to a known one that differs only in case or spacing, and in an ordered column it
    otherwise counts as missing.
    """

    columns: tuple[str, ...]
    named: bool
    is_sparse: bool  # whether the encoded matrix is sparse
    impute: bool
    fill: np.ndarray  # the mean of each numeric column
    categories: dict[str, list[str]]  # the most frequent first
    centre: np.ndarray
    scale: np.ndarray
    gamma: float  # the value of gamma="scale"
    ranges: ColumnRanges
    orders: dict[str, Order]  # of the categorical columns that have one
    time_types: dict[str, TimeType]  # of the columns of datetimes or durations
    pooled: dict[str, str]  # the category of a column's rare values
    column_labels: tuple[str, ...]  # of the training frame's columns, if those were not text
    computed_features: tuple[ComputedFeature, ...]
    outliers: OutlierHandler = field(default_factory=OutlierHandler)
    background: Background | None = None  # for a model that can be explained
    roles: ColumnRoles | None = None  # if the caller has columns besides `columns`
    handle_unknown: Literal["match", "ignore"] = "match"

    @classmethod
    def of(
        cls,
        table: Table,
        summary: TableSummary,
        standardize: bool,
        impute: bool,
        keep_dense: bool = False,
    ) -> Encoder:
        """`table` gives only the schema; the statistics are the summary's.

        Very many categories make the coordinates sparse, or with `keep_dense` are pooled sooner.
        """
        _require_usable_columns(table, summary)
        limit = MAX_CATEGORIES if keep_dense else _MAX_SPARSE_CATEGORIES
        weights, pooled = {}, {}
        for name, counts in summary.categories.items():
            weights[name] = Counter({key: counts[key] for key in _by_frequency(counts)[:limit]})
            if len(counts) > limit:
                pooled[name] = unused_name(OTHER, counts)
                weights[name][pooled[name]] = counts.total() - weights[name].total()
        mean, variance = _encoded_moments(summary, weights)
        centre = np.zeros(len(mean))
        scale = np.ones(len(mean))
        if standardize:
            centre = mean
            numeric = slice(len(summary.mean))  # one-hot columns are centred, but not scaled
            scale[numeric] = np.sqrt(np.where(variance[numeric] > 0, variance[numeric], 1))
        gamma = _scale_gamma((mean - centre) / scale, variance / scale**2)
        is_wide = any(len(known) > MAX_CATEGORIES for known in weights.values())
        is_sparse = table.is_sparse or (is_wide and not keep_dense)
        if is_sparse:
            # Only mostly non-zero columns have mean² > variance, so centring keeps the sparsity.
            centre = np.where(mean**2 > variance, centre, 0)
        thresholds = summary.thresholds if standardize else ()
        if positions := [table._positions[each.column] for each in thresholds]:
            heights = _OUTLIER_INDICATOR_HEIGHT * np.sqrt(variance[positions]) / scale[positions]
            centre = np.pad(centre, (0, len(heights)))
            scale = np.append(scale, 1 / np.where(heights > 0, heights, 1))
        return cls(
            columns=table.columns,
            named=table.schema.named,
            is_sparse=is_sparse,
            impute=impute,
            fill=summary.mean,
            categories={name: list(known) for name, known in weights.items()},
            centre=centre,
            scale=scale,
            gamma=gamma,
            ranges=summary.ranges,
            orders=orders_for(summary.categories, table.schema.orders),  # for all rows' categories
            time_types=table.schema.time_types,
            pooled=pooled,
            column_labels=table.schema.column_labels,
            computed_features=thresholds,
            outliers=OutlierHandler(thresholds, indicated=thresholds),
        )

    @classmethod
    def imputing(cls, table: Table, weight: np.ndarray, standardize: bool = False) -> Encoder:
        """An encoder of just these rows, which imputes and leaves dense rows dense."""
        summary = TableSummary.of(table, weight)
        return cls.of(table, summary, standardize, impute=True, keep_dense=True)

    @property
    def numeric_columns(self) -> list[str]:
        return [name for name in self.columns if name not in self.categories]

    @property
    def given(self) -> tuple[str, ...]:
        """All of the caller's training columns, ignored or not."""
        return self.roles.given if self.roles else self.columns

    @property
    def feature_names_out(self) -> list[str]:
        """The name of each encoded column, such as "column=category". Two may have the same."""
        pairs = self.categories.items()
        one_hot = [f"{name}={value}" for name, values in pairs for value in values]
        return self.numeric_columns + one_hot + [each.name for each in self.computed_features]

    @cached_property
    def one_hot_positions(self) -> dict[str, dict[str, int]]:
        """For each categorical column, the encoded column of each category."""
        at = itertools.count(len(self.fill))
        return {name: {key: next(at) for key in known} for name, known in self.categories.items()}

    @property
    def computed_features_by_position(self) -> dict[int, ComputedFeature]:
        first = len(self.scale) - len(self.computed_features)
        return dict(enumerate(self.computed_features, first))

    def constrained(
        self, orders: Mapping[str, Order | None], on_trend: OutlierThresholds, raw: Collection[str]
    ) -> Encoder:
        """The encoder under which monotonic constraints and whole-region rules hold at any value.

        `orders` has an entry for each monotonic column: its order, or None if it is numeric. See
        `OutlierHandler.constrained` for the other arguments.
        """
        if not (orders or raw):
            return self
        ends = zip(self.ranges.low, self.ranges.high, strict=True)
        ranges = (
            dict(zip(self.numeric_columns, ends, strict=True)) if self.computed_features else {}
        )
        outliers = self.outliers.constrained(orders, on_trend, raw, ranges)
        dropped = [each for each in self.outliers.indicated if each not in outliers.indicated]
        positions = [
            at for at, each in self.computed_features_by_position.items() if each in dropped
        ]
        return replace(
            self,
            orders=self.orders | {name: order for name, order in orders.items() if order},
            centre=np.delete(self.centre, positions),
            scale=np.delete(self.scale, positions),
            computed_features=tuple(each for each in self.computed_features if each not in dropped),
            outliers=outliers,
        )

    def with_computed_features(
        self,
        new: list[ComputedFeature],
        centre: np.ndarray | float = 0,
        scale: np.ndarray | float = 1,
    ) -> Encoder:
        """The encoder with further features, which by default are neither centred nor scaled."""
        centre = np.append(self.centre, np.broadcast_to(centre, len(new)))
        scale = np.append(self.scale, np.broadcast_to(scale, len(new)))
        return replace(
            self, centre=centre, scale=scale, computed_features=(*self.computed_features, *new)
        )

    def with_background(self, table: Table, weight: np.ndarray) -> Encoder:
        """The encoder with the distribution of these training rows, for explanations."""
        table = impute_outliers(table, self.outliers.thresholds, self.fill)
        return replace(self, background=Background.of(table, weight, self.categories, self.pooled))

    def with_ignored(self, read: Collection[str] | None) -> Encoder:
        """The encoder for rules and costs that read these columns, or any if that is None."""
        wanted = self.given if read is None else read
        roles = self.roles or ColumnRoles(
            self.columns, self.columns, (), self.named, column_labels=self.column_labels
        )
        more = [name for name in wanted if name not in (*self.columns, *roles.ignored_in_use)]
        if not more:
            return self
        return replace(self, roles=replace(roles, ignored_in_use=(*roles.ignored_in_use, *more)))

    def refitted(self, fitted: Encoder) -> Encoder:
        """A newly fitted encoder's state, with this one's class, column labels and roles."""
        state = {each.name: getattr(fitted, each.name) for each in fields(fitted)}
        state |= {"column_labels": self.column_labels, "roles": self.roles}
        return type(self)(**state)

    def widened(self, table: Table, weight: np.ndarray) -> Encoder:
        """The same encoding, with ranges that include these further training rows."""
        inliers = mask_outliers(table, self.outliers.thresholds)
        return replace(self, ranges=self.ranges + ColumnRanges.of(inliers, weight))

    def extended(
        self, categories: Mapping[str, Sequence[str]], thresholds: OutlierThresholds
    ) -> tuple[Encoder, np.ndarray]:
        """The encoder with further categories and outliers, and the positions of its old columns.

        The new columns are 0 in any row that has none of these.
        """
        longer = {name: [*old, *categories.get(name, ())] for name, old in self.categories.items()}
        is_old = [True] * len(self.fill)
        for name, known in self.categories.items():
            is_old += [True] * len(known) + [False] * (len(longer[name]) - len(known))
        is_old += [False] * len(thresholds) + [True] * len(self.computed_features)
        positions = np.flatnonzero(is_old)
        centre = np.zeros(len(is_old))
        scale = np.ones(len(is_old))
        centre[positions] = self.centre
        scale[positions] = self.scale
        encoder = replace(
            self,
            categories=longer,
            centre=centre,
            scale=scale,
            orders=orders_for({name: longer[name] for name in self.orders}, self.orders),
            computed_features=(*thresholds, *self.computed_features),
            outliers=self.outliers.with_thresholds(thresholds),
            background=self.background and self.background.with_categories(longer),
        )
        return encoder, positions

    # Reading new rows

    def table_of(self, numbers: np.ndarray, categoricals: dict[str, pd.Categorical]) -> Table:
        """A table with the training columns and these values."""
        schema = TableSchema(self.named, self.orders, self.time_types)
        return Table(self.columns, numbers, categoricals, schema)

    def typical_row(self) -> Table:
        """One row of each column's mean or most frequent category."""
        modes = {
            name: as_categorical(pd.Series(known[:1], dtype=object), known)
            for name, known in self.categories.items()
        }
        return self.table_of(self.fill[None], modes)

    def apply_formats(self, X: TableLike, formats: Mapping[str, ColumnFormat]) -> TableLike:
        """New rows, treated as `read_table` treated the training file, which had these formats."""
        if self.categories:
            require_unparsed_dates(X, self.categories)
        return with_na_values(X, formats, self.given)

    def was_in_fractions(self, percentages: pd.Series) -> bool:
        """Whether a column that had no percent signs in training had 0.12 for 12%, and not 12."""
        numeric = self.numeric_columns
        return percentages.name in numeric and abs(self.fill[numeric.index(percentages.name)]) < 1

    def read(self, X: TableLike, name: str = "X") -> Table:
        """New rows with the training columns, and nothing missing."""
        table = self.read_unimputed(X, name)
        if not self.impute:
            require_complete(table, name)
        return self.imputed(table)

    def read_new(self, X: TableLike, name: str = "X") -> Table:
        """As `read`, with warnings of whatever had to be assumed."""
        X = as_pandas(X, name)
        table = self.read(X, name)
        if self.named and not has_names(X) and not set(column_labels_of(X)) >= set(self.columns):
            warn(
                f"{name} has no column names, but the training data had. Its columns are taken in "
                "the training order.",
                DataWarning,
            )
        self.warn_of_unknown_categories(table)
        self._warn_of_empty_columns(table.features, name)
        return table

    def read_unimputed(self, X: TableLike, name: str = "X") -> Table:
        """New rows with the training columns and categories."""
        X = as_pandas(X, name)
        if self.roles:
            own = self.roles.features(X, name)
        else:
            own = select_by_label(X, self.columns, self.column_labels, name)
        converters = {key: partial(self._convert, name=key) for key in self.categories}
        table = as_table_like(own, self.columns, converters, self.time_types, self.named, name)
        return self.roles.append_ignored(table, X, name) if self.roles else table

    def _convert(self, values: pd.Series, name: str) -> pd.Categorical:
        any_spelling = self.handle_unknown == "match" and name not in self.pooled
        return match_categories(values, self.categories[name], any_spelling)

    def imputed(self, table: Table) -> Table:
        """If imputing, the table with the training mean or mode for each missing value."""
        if not self.impute:
            return table
        if ignored := table.schema.ignored:  # never imputed, so that a rule's error can name them
            return with_ignored_columns(
                self.imputed(table.features), select_columns(table, ignored)
            )
        modes = {name: known[0] for name, known in self.categories.items()}
        return fill_missing(table, self.fill, modes)

    def unknown_categories(self, table: Table, name: str) -> list[str]:
        """The values of a categorical column that are no training category."""
        values = table._categoricals[name]
        if self._code_of[name].keys() >= set(values.categories.tolist()):
            return []
        return sorted(set(values.dropna().unique()) - self._code_of[name].keys())

    def warn_of_unknown_categories(self, table: Table) -> None:
        for name, known in self.categories.items():
            if name in self.pooled or not (unseen := self.unknown_categories(table, name)):
                continue
            treatment = "being in none of the categories"
            if self.unknown_code(name) is not None:
                treatment = (
                    f"missing in this ordered column, and so as {known[0]!r}, the most frequent"
                )
            warn(
                f"Column {name!r} has {listing(unseen)}, not seen in training, where it had "
                f"{listing(known, 6)}. Such rows count as {treatment}.",
                UnknownCategoryWarning,
            )

    def warn_if_out_of_range(self, table: Table) -> None:
        """Name the columns in which new rows lie far outside the training range."""
        self.outliers.warn_of_new(table)
        self.ranges.warn_if_out_of_range(mask_outliers(table, self.outliers.indicated))

    def _warn_of_empty_columns(self, table: Table, name: str) -> None:
        """An empty column is unlikely to be chance, unless it was mostly empty in training."""
        if table._imputed is None or len(table) < 2:
            return
        missing_share = dict.fromkeys(self.columns, 0.0)
        if background := self.background:
            missing_share |= zip(table._positions, background.shares[:, -1], strict=True)
            missing_share |= {key: own[-1] for key, own in background.category_shares.items()}
        is_empty = table._imputed.sum(axis=0) == len(table)
        empty = [self.columns[position] for position in np.flatnonzero(is_empty)]
        unusual = [key for key in empty if missing_share[key] ** len(table) < _EMPTY_COLUMN_P_VALUE]
        if unusual:
            warn(
                f"{name} has no values at all in column(s) {listing(unusual)}, unlike the training "
                "data. All rows get the same imputed value there. Check how the table was made.",
                DataWarning,
            )

    # Encoding

    def __call__(self, table: Table) -> Matrix:
        """The coordinates of complete rows."""
        return self._encode(table.features, self.outliers.indicated)

    def for_training(self, table: Table) -> Matrix:
        """The coordinates to learn from, in which no sentinel value has leverage."""
        return self._encode(table.features, self.outliers.sentinels)

    def unknown_code(self, name: str) -> int | None:
        """Which of a column's one-hot columns an unknown category sets, if any."""
        if name in self.pooled:
            return self._code_of[name][self.pooled[name]]
        return 0 if name in self.orders and self.handle_unknown == "match" else None

    def codes(self, table: Table, name: str) -> np.ndarray:
        """Which of a column's one-hot columns is 1 in each row, or −1 for none."""
        values = table._categoricals[name]
        code_of = self._code_of[name]
        unknown = self.unknown_code(name)
        unknown = -1 if unknown is None else unknown
        recoded = [code_of.get(value, unknown) for value in values.categories.tolist()]
        return np.array([*recoded, unknown])[values.codes]

    @cached_property
    def _code_of(self) -> dict[str, dict[str, int]]:
        """For each categorical column, the position of each category among its one-hot columns."""
        return {
            name: {value: code for code, value in enumerate(known)}
            for name, known in self.categories.items()
        }

    def _encode(self, table: Table, imputed: OutlierThresholds) -> Matrix:
        """The outliers beyond these thresholds are imputed."""
        blocks = [self.outliers.clip(impute_outliers(table, imputed, self.fill))._numbers]
        for name, known in self.categories.items():
            blocks.append(_one_hot(self.codes(table, name), len(known), self.is_sparse))
        if self.computed_features:
            blocks.append(self._computed_columns(table))
        if not self.is_sparse:
            X = np.hstack([*map(dense, blocks)]) if len(blocks) > 1 else dense(blocks[0])
            X = np.subtract(X, self.centre, order="C")
            X /= self.scale
            return X
        blocks = [sparse.csr_array(block, dtype=float) for block in blocks]
        X = sparse.hstack(blocks, format="csr") if len(blocks) > 1 else blocks[0].copy()
        if self.centre.any():
            ones = sparse.csr_array(np.ones((len(table), 1)))
            X = X - ones @ sparse.csr_array(self.centre[None])
        X.data /= self.scale[X.indices]
        return X

    def _computed_columns(self, table: Table) -> np.ndarray:
        """A missing-value indicator also marks the unknown categories of an ordered column."""
        for name in self.orders if self.handle_unknown == "match" else ():
            if unseen := self.unknown_categories(table, name):
                imputed = table._imputed_mask.copy()
                imputed[:, table.columns.index(name)] |= table._categoricals[name].isin(unseen)
                table = replace(table, _imputed=imputed)
        return np.column_stack([feature(table) for feature in self.computed_features])


def _one_hot(codes: np.ndarray, count: int, is_sparse: bool) -> Matrix:
    if is_sparse:  # the last row, which is empty, is where the code −1 points
        return sparse.eye_array(count + 1, count, format="csr")[codes]
    return codes[:, None] == np.arange(count)


def has_too_many_categories(count: int, rows: float) -> bool:
    return count > max(MAX_CATEGORIES, _IDENTIFIER_SHARE * rows)


def _require_usable_columns(table: Table, summary: TableSummary) -> None:
    """Each column needs a value, and none may be a long table's identifier."""
    empty = [name for name, counts in summary.categories.items() if not counts]
    if not summary.weight.all():
        empty.append(table.numeric_columns[np.argmin(summary.weight)])
    if empty:
        raise InputError(f"Column {empty[0]!r} has no values at all. Drop it.")
    rows = max(summary.rows, summary.total)  # repeats may have been merged into weights
    for name, counts in summary.categories.items():
        if has_too_many_categories(len(counts), rows):
            raise InputError(
                f"Column {name!r} has {len(counts):,} distinct values, nearly one for each row; "
                f"for such a column the limit is {MAX_CATEGORIES:,}. Drop it if it is an "
                "identifier, or convert it if it holds numbers or dates."
            )


def impute(table: Table, weight: np.ndarray) -> Table:
    """The rows with their own means and modes in place of the features' missing values."""
    return Encoder.imputing(table.features, weight).imputed(table)


def _by_frequency(counts: Counter[str]) -> list[str]:
    """The most frequent category first, and ties in alphabetical order."""
    return sorted(counts, key=lambda value: (-round(counts[value], _WEIGHT_DECIMALS), value))


def _encoded_moments(
    summary: TableSummary, weights: dict[str, Counter[str]]
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of each numeric and each one-hot column, after imputation."""
    means = [summary.mean]
    variances = [summary.scatter / summary.total]
    for counts in weights.values():
        share = np.array(list(counts.values())) / summary.total
        share[0] = 1 - share[1:].sum()  # imputed rows join the most frequent category
        means.append(share)
        variances.append(share * (1 - share))
    mean = np.concatenate(means)
    variance = np.concatenate(variances)
    variance[variance <= (_ROUNDING_OF_MEAN * mean) ** 2] = 0
    return mean, variance


def _scale_gamma(mean: np.ndarray, variance: np.ndarray) -> float:
    """scikit-learn's gamma="scale": 1/(n_features · the variance of all entries together)."""
    between_columns = mean - mean.sum() / len(mean)
    total = float(variance.sum() + (between_columns**2).sum())
    return 1 / total if total > _MIN_VARIANCE else 1.0
