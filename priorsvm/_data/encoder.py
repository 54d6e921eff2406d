"""From raw tables to the kernel's coordinates: imputing, scaling and one-hot encoding."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._data.background import Background
from priorsvm._data.checks import listing
from priorsvm._data.columns import as_categorical, category_name, match_spellings, rounded_spelling
from priorsvm._data.frames import as_pandas
from priorsvm._data.gaps import first_missing, require_complete
from priorsvm._data.ignoring import ColumnRoles
from priorsvm._data.intake import by_label, conform, has_names, labels_of
from priorsvm._data.orders import Order, order_for
from priorsvm._data.ranges import ColumnRanges
from priorsvm._data.summary import TableSummary
from priorsvm._data.table import (
    Matrix,
    Table,
    TableLike,
    carrying,
    dense,
    empty_cells,
    select_columns,
)
from priorsvm._data.times import TimeType
from priorsvm._data.wild import OutlierThreshold, format_values, mask_outliers, replaced
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, InputError

MAX_CATEGORIES = 1000  # of a column whose indicators are dense
_MOST_SPARSE_CATEGORIES = 5000  # an explanation takes memory that grows with their square
OTHER = "(infrequent)"  # the pool of any further categories, unless a real one has this name
_IDENTIFIER_SHARE = 0.9  # with this many categories for each row, there is nothing to pool

# In standard deviations of its column: enough for a kernel to tell a few such rows from the rest.
_HEIGHT_OF_WILD_FLAG = 4

_UNLIKELY = 0.01
_ROUNDING_OF_MEAN = 1e-13  # a column that varies by less, relative to its mean, is constant
_WEIGHT_DECIMALS = 9  # categories tie if their weights agree this far, in whatever order summed
_LEAST_SPREAD = 1e-300  # below this, its inverse could overflow


class Indicator(Protocol):
    """A fact about raw rows, read from some of their columns."""

    @property
    def name(self) -> str: ...

    @property
    def columns(self) -> tuple[str, ...]: ...

    def __call__(self, table: Table) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Encoder:
    """Numeric columns come first, as (x − centre)/scale, then each text column's indicators.

    In standardised columns, a wild value is encoded as the mean, and by a flag.
    """

    columns: tuple[str, ...]
    named: bool
    is_sparse: bool  # whether the coordinates are
    impute: bool
    fill: np.ndarray  # the mean of each numeric column
    categories: dict[str, list[str]]  # the most frequent first
    centre: np.ndarray
    scale: np.ndarray
    gamma: float  # the value of gamma="scale"
    rounds_categories: bool = False  # as release 0.1 did, whose models must still match new rows
    is_literal: bool = False  # as in formats 1 and 2, any unlisted text is in no category
    orders: dict[str, Order] = field(default_factory=dict)  # of the text columns that have one
    time_types: dict[str, TimeType] = field(
        default_factory=dict
    )  # of the columns of dates or durations
    pooled: dict[str, str] = field(default_factory=dict)  # the category of a column's rare values
    ranges: ColumnRanges | None = None  # release 0.1 kept none
    flags: tuple[Indicator, ...] = ()  # each adds a last column of 0 and 1
    background: Background | None = None  # release 0.1 kept none
    roles: ColumnRoles | None = None  # if the caller has columns besides `columns`
    labels: tuple[str, ...] = ()  # of the training frame's columns, if those were not text
    wild: tuple[OutlierThreshold, ...] = ()
    clipped: tuple[
        OutlierThreshold, ...
    ] = ()  # new values beyond these limits are encoded as the limit
    on_trend: tuple[
        OutlierThreshold, ...
    ] = ()  # of the wild values, those that are learned from when clipped

    @classmethod
    def of(
        cls,
        table: Table,
        summary: TableSummary,
        standardize: bool,
        impute: bool,
        keep_dense: bool = False,
    ) -> Encoder:
        """`table` gives only the layout; the statistics are the summary's.

        Very many categories make the coordinates sparse, or with `keep_dense` are pooled sooner.
        """
        _require_usable_columns(table, summary)
        weights = dict(summary.categories)
        categories = {name: _by_frequency(counts) for name, counts in weights.items()}
        most = MAX_CATEGORIES if keep_dense else _MOST_SPARSE_CATEGORIES
        pooled = {
            name: _pool_name(counts) for name, counts in weights.items() if len(counts) > most
        }
        for name, pool in pooled.items():
            weights[name] = _with_a_pool(weights[name], categories[name][:most], pool)
            categories[name] = list(weights[name])
        mean, variance = _encoded_moments(replace(summary, categories=weights), categories)
        centre = np.zeros(len(mean))
        scale = np.ones(len(mean))
        if standardize:
            centre = mean
            numeric = slice(len(summary.mean))  # indicators are centred, but not scaled
            scale[numeric] = np.sqrt(np.where(variance[numeric] > 0, variance[numeric], 1))
        gamma = _scale_gamma((mean - centre) / scale, variance / scale**2)
        is_wide = any(len(known) > MAX_CATEGORIES for known in categories.values())
        is_sparse = sparse.issparse(table._numbers) or (is_wide and not keep_dense)
        if is_sparse:
            # Only a column that is mostly non-zero can be this far off centre, so none fills in.
            centre = np.where(mean**2 > variance, centre, 0)
        wild = summary.wild if standardize else ()
        positions = [table._positions[each.column] for each in wild]
        heights = _HEIGHT_OF_WILD_FLAG * np.sqrt(variance[positions]) / scale[positions]
        return cls(
            columns=table.columns,
            named=table._named,
            is_sparse=is_sparse,
            impute=impute,
            fill=summary.mean,
            categories=categories,
            centre=np.pad(centre, (0, len(heights))) if positions else centre,
            scale=np.append(scale, 1 / np.where(heights > 0, heights, 1)),
            gamma=gamma,
            orders=_orders(table, summary),
            time_types=table._clocks,
            pooled=pooled,
            ranges=summary.ranges,
            flags=wild,
            labels=table._labels,
            wild=wild,
        )

    @classmethod
    def imputing(cls, table: Table, weight: np.ndarray, standardize: bool = False) -> Encoder:
        """An encoder of just these rows, which fills in gaps and leaves dense rows dense."""
        return cls.of(
            table, TableSummary.of(table, weight), standardize, impute=True, keep_dense=True
        )

    def keeping_order(
        self,
        orders: Mapping[str, Order | None],
        on_trend: tuple[OutlierThreshold, ...],
        ruled: Collection[str],
    ) -> Encoder:
        """The encoder under which a score's direction along these columns holds at any raw value.

        `orders` has the levels of those that are text. A wild value in a new row is then encoded
        as the end of the training range, or if `on_trend` as a step of half the range further out.
        Beside a whole-region rule, so it is in every column but the `ruled` ones, which stay raw.
        """
        stated = {name: order for name, order in orders.items() if order}
        encoder = replace(self, orders=self.orders | stated)
        unflagged = [wild for wild in self.wild if ruled or wild.column in orders]
        if not unflagged:
            return encoder
        assert self.ranges
        clipped = []
        for wild in (wild for wild in unflagged if wild.column not in ruled):
            at = self.outputs.index(wild.column)
            low, high = self.ranges.low[at], self.ranges.high[at]
            reach = (high - low) / 2 * (wild in on_trend)
            clipped.append(
                replace(wild, limit=float(high + reach if wild.side > 0 else low - reach))
            )
        first_flag = len(self.scale) - len(self.flags)
        dropped = [first_flag + self.flags.index(wild) for wild in unflagged]
        return replace(
            encoder,
            centre=np.delete(self.centre, dropped),
            scale=np.delete(self.scale, dropped),
            flags=tuple(flag for flag in self.flags if flag not in unflagged),
            clipped=tuple(clipped),
            on_trend=tuple(wild for wild in on_trend if wild.column not in ruled),
        )

    @property
    def outputs(self) -> list[str]:
        """The name of each encoded column. An indicator is called "column=category"."""
        numeric = [name for name in self.columns if name not in self.categories]
        pairs = self.categories.items()
        indicators = [f"{name}={value}" for name, values in pairs for value in values]
        return numeric + indicators + [flag.name for flag in self.flags]

    def with_indicators(self, flags: list[Indicator]) -> Encoder:
        """The encoder with a further column for each flag, which is neither centred nor scaled."""
        centre = np.pad(self.centre, (0, len(flags)))
        scale = np.pad(self.scale, (0, len(flags)), constant_values=1)
        return replace(self, centre=centre, scale=scale, flags=(*self.flags, *flags))

    def with_background(self, table: Table, weight: np.ndarray) -> Encoder:
        """The encoder with a summary of these training rows, for explanations to compare with."""
        usual = replaced(table, self.wild, self._means_for(table, self.wild))
        return replace(self, background=Background.of(usual, weight, self.categories, self.pooled))

    @property
    def given(self) -> tuple[str, ...]:
        """All of the caller's training columns, learned from or not."""
        return self.roles.given if self.roles else self.columns

    def with_ignored(self, read: Collection[str] | None) -> Encoder:
        """The encoder for rules and costs that read these columns, or any if that is None."""
        wanted = self.given if read is None else read
        roles = self.roles or ColumnRoles(
            self.columns, self.columns, (), self.named, labels=self.labels
        )
        more = [name for name in wanted if name not in (*self.columns, *roles.ignored_in_use)]
        if not more:
            return self
        return replace(self, roles=replace(roles, ignored_in_use=(*roles.ignored_in_use, *more)))

    def widened(self, table: Table, weight: np.ndarray) -> Encoder:
        """The same encoding, with ranges that take in these further training rows."""
        if self.ranges is None:
            return self
        return replace(
            self, ranges=self.ranges + ColumnRanges.of(mask_outliers(table, self.wild), weight)
        )

    def extended(
        self, categories: Mapping[str, Sequence[str]], wild: tuple[OutlierThreshold, ...]
    ) -> tuple[Encoder, np.ndarray]:
        """The encoder with further categories and wild values, and where its old columns went.

        The new columns are 0 in any row that has none of these.
        """
        longer = {name: [*old, *categories.get(name, ())] for name, old in self.categories.items()}
        is_old = [True] * len(self.fill)
        for name, known in self.categories.items():
            is_old += [True] * len(known) + [False] * (len(longer[name]) - len(known))
        is_old += [False] * len(wild) + [True] * len(self.flags)
        places = np.flatnonzero(is_old)
        centre = np.zeros(len(is_old))
        scale = np.ones(len(is_old))
        centre[places] = self.centre
        scale[places] = self.scale
        orders = {name: order_for(longer[name], [order]) for name, order in self.orders.items()}
        encoder = replace(
            self,
            categories=longer,
            centre=centre,
            scale=scale,
            orders={name: order for name, order in orders.items() if order},
            flags=(*wild, *self.flags),
            wild=(*wild, *self.wild),
            background=self.background and self.background.with_categories(longer),
        )
        return encoder, places

    def typical_row(self) -> Table:
        """One row of each column's mean or most frequent text."""
        texts = {
            name: as_categorical(pd.Series(known[:1], dtype=object), known)
            for name, known in self.categories.items()
        }
        return Table(
            self.columns, self.fill[None], texts, self.named, None, self.orders, self.time_types
        )

    def read(self, X: TableLike, name: str = "X") -> Table:
        """New rows with the training columns, and nothing missing."""
        table = self.read_unimputed(X, name)
        if not self.impute:
            require_complete(table, name)
        return self.filled(table)

    def read_new(self, X: TableLike, name: str = "X") -> Table:
        """As `read`, with warnings of whatever had to be assumed."""
        X = as_pandas(X, name)
        table = self.read(X, name)
        if self.named and not has_names(X) and not set(labels_of(X)) >= set(self.columns):
            warn(
                f"{name} has no column names, but the training data had. Its columns are taken in "
                "the training order.",
                DataWarning,
            )
        self.warn_of_unknown_categories(table)
        self._warn_of_empty_columns(table.features, name)
        return table

    def read_unimputed(self, X: TableLike, name: str = "X") -> Table:
        """New rows with the training columns. Text columns know the training categories."""
        spelling = rounded_spelling if self.rounds_categories else category_name
        X = as_pandas(X, name)
        if self.roles:
            own = self.roles.features(X, name)
        else:
            own = by_label(X, self.columns, self.labels, name)
        table = conform(
            own, self.columns, self.categories, self.time_types, self.named, name, spelling
        )
        if self.categories and not self.is_literal:
            texts = {
                column: match_spellings(table._texts[column], known)
                for column, known in self.categories.items()
                if column not in self.pooled
            }
            table = replace(table, _texts=table._texts | texts)
        return self.roles.append_ignored(table, X, name) if self.roles else table

    def filled(self, table: Table) -> Table:
        """If imputing, the table with the training mean or most frequent text in each gap.

        The table remembers where the gaps were.
        """
        if not self.impute:
            return table
        if table._carried:  # those keep their gaps, for the rule or the cost to name
            return carrying(self.filled(table.features), select_columns(table, table._carried))
        filled = table._filled
        if first_missing(table):
            filled = table._filled_cells + empty_cells(table)
        numbers = table._numbers
        if sparse.issparse(numbers):
            numbers = numbers.copy()
            gaps = np.isnan(numbers.data)
            numbers.data[gaps] = self.fill[numbers.indices[gaps]]
        else:
            numbers = np.where(np.isnan(numbers), self.fill, numbers)
        texts = {
            name: _filled_text(values, self.categories[name][0])
            for name, values in table._texts.items()
        }
        return replace(table, _numbers=numbers, _texts=texts, _filled=filled)

    def warn_of_unknown_categories(self, table: Table) -> None:
        """Name the categories that training did not have, and say what becomes of them."""
        for name, known in self.categories.items():
            if name in self.pooled or not (unseen := self.unseen(table, name)):
                continue
            fate = "being in none of the categories"
            if self.unknown_code(name) is not None:
                fate = f"missing in this ordered column, and so as {known[0]!r}, the most frequent"
            warn(
                f"Column {name!r} has {listing(unseen)}, not seen in training, where it had "
                f"{listing(known, 6)}. Such rows count as {fate}.",
                DataWarning,
            )

    def warn_if_out_of_range(self, table: Table) -> None:
        """Name the columns in which new rows lie far outside the training range."""
        for wild in self._flagged:
            if len(values := table[wild.column][wild(table)]):
                warn(
                    f"X has values far outside the training range: column {wild.column!r} has "
                    f"{format_values(values, self.time_types.get(wild.column))}. They are taken for codes, "
                    "as the wild values in training were.",
                    DataWarning,
                )
        if self.ranges is not None:
            self.ranges.warn_if_out_of_range(mask_outliers(table, self._flagged))

    def _warn_of_empty_columns(self, table: Table, name: str) -> None:
        """So many gaps in a row are no chance, unless the column was mostly empty in training."""
        if table._filled is None or len(table) < 2:
            return
        usual_shares = dict.fromkeys(self.columns, 0.0)
        if self.background is not None:
            usual_shares |= zip(table._positions, self.background.shares[:, -1], strict=True)
            usual_shares |= {key: own[-1] for key, own in self.background.category_shares.items()}
        is_empty = table._filled.sum(axis=0) == len(table)
        empty = [self.columns[position] for position in np.flatnonzero(is_empty)]
        if unusual := [key for key in empty if usual_shares[key] ** len(table) < _UNLIKELY]:
            warn(
                f"{name} has no values at all in column(s) {listing(unusual)}, unlike the training "
                "data. All rows get the same filled-in value there. Check how the table was made.",
                DataWarning,
            )

    def unknown_code(self, name: str) -> int | None:
        """Which of a column's indicators stands for a value that has none of its own, if any."""
        if name in self.pooled:
            return self._places[name][self.pooled[name]]
        return 0 if name in self.orders and not self.is_literal else None

    def codes(self, table: Table, name: str) -> np.ndarray:
        """Which of a text column's indicators is 1 in each row, or −1 for none."""
        values = table._texts[name]
        places = self._places[name]
        unseen = self.unknown_code(name)
        unlisted = -1 if unseen is None else unseen
        of_codes = [places.get(value, unlisted) for value in values.categories.tolist()]
        return np.array([*of_codes, unlisted])[values.codes]

    def __call__(self, table: Table) -> Matrix:
        """The coordinates of complete rows."""
        return self._coordinates(table.features, self._flagged)

    def for_training(self, table: Table) -> Matrix:
        """The coordinates to learn from, in which no code has leverage, flagged or not."""
        return self._coordinates(table.features, self._off_trend)

    def without_codes(self, table: Table) -> Table:
        """The rows with NaN for the wild values that are not learned from, and the rest clipped."""
        limits = [wild.limit for wild in self.clipped]
        return replaced(mask_outliers(table, self._off_trend), self.clipped, limits)

    @property
    def _flagged(self) -> list[OutlierThreshold]:
        return [wild for wild in self.wild if wild in self.flags]

    @property
    def _off_trend(self) -> list[OutlierThreshold]:
        return [wild for wild in self.wild if wild not in self.on_trend]

    def _coordinates(self, table: Table, as_missing: Sequence[OutlierThreshold]) -> Matrix:
        means = self._means_for(table, as_missing)
        limits = [wild.limit for wild in self.clipped]
        numbers = replaced(table, [*as_missing, *self.clipped], means + limits)._numbers
        if self.is_sparse:
            return self._sparse_coordinates(numbers, table)
        X = dense(numbers)
        if self.categories or self.flags:
            X = self._with_indicators(X, table)
        X = X - self.centre
        X /= self.scale
        return X

    def _means_for(self, table: Table, wild: Sequence[OutlierThreshold]) -> list[float]:
        return [self.fill[table._positions[each.column]] for each in wild]

    def _sparse_coordinates(self, numbers: Matrix, table: Table) -> Matrix:
        blocks = [sparse.csr_array(numbers, copy=True)]
        for name, known in self.categories.items():
            # The last row, which is empty, is where the code −1 points.
            indicators = sparse.eye_array(len(known) + 1, len(known), format="csr")
            blocks.append(indicators[self.codes(table, name)])
        if self.flags:
            blocks.append(sparse.csr_array(self._flag_columns(table), dtype=float))
        X = sparse.hstack(blocks, format="csr") if len(blocks) > 1 else blocks[0]
        if self.centre.any():
            ones = sparse.csr_array(np.ones((len(table), 1)))
            X = X - ones @ sparse.csr_array(self.centre[None])
        X.data /= self.scale[X.indices]
        return X

    def _with_indicators(self, numbers: np.ndarray, table: Table) -> np.ndarray:
        start = numbers.shape[1]
        X = np.zeros((len(numbers), len(self.centre)))
        X[:, :start] = numbers
        for name, known in self.categories.items():
            codes = self.codes(table, name)
            X[:, start : start + len(known)] = codes[:, None] == np.arange(len(known))
            start += len(known)
        if self.flags:
            X[:, start:] = self._flag_columns(table)
        return X

    def _flag_columns(self, table: Table) -> np.ndarray:
        """A flag for gaps also marks the unseen values of an ordered column."""
        for name in () if self.is_literal else self.orders:
            if unseen := self.unseen(table, name):
                gaps = table._filled_cells.copy()
                gaps[:, table.columns.index(name)] |= table._texts[name].isin(unseen)
                table = replace(table, _filled=gaps)
        return np.column_stack([flag(table) for flag in self.flags])

    def unseen(self, table: Table, name: str) -> list[str]:
        """The texts in a column that are no training category."""
        values = table._texts[name]
        if self._places[name].keys() >= set(values.categories.tolist()):
            return []
        return sorted(set(values.dropna().unique()) - self._places[name].keys())

    @cached_property
    def _places(self) -> dict[str, dict[str, int]]:
        """For each text column, the position of each category among its indicators."""
        return {
            name: {value: place for place, value in enumerate(known)}
            for name, known in self.categories.items()
        }


def _filled_text(values: pd.Categorical, usual: str) -> pd.Categorical:
    if usual not in values.categories:
        values = values.set_categories(sorted({*values.categories, usual}))
    return values.fillna(usual) if (values.codes < 0).any() else values


def has_too_many_categories(count: int, rows: float) -> bool:
    return count > max(MAX_CATEGORIES, _IDENTIFIER_SHARE * rows)


def _require_usable_columns(table: Table, summary: TableSummary) -> None:
    """Each column needs a value, and none may be a long table's identifier."""
    for name, counts in summary.categories.items():
        if not counts:
            raise InputError(f"Column {name!r} has no values at all. Drop it.")
        rows = max(summary.rows, summary.total)  # repeats may have been merged into weights
        if has_too_many_categories(len(counts), rows):
            raise InputError(
                f"Column {name!r} has {len(counts):,} different texts, nearly one for each row; "
                f"for such a column the limit is {MAX_CATEGORIES:,}. Drop it if it is an "
                "identifier, or convert it if it holds numbers or dates."
            )
    if not summary.weight.all():
        name = list(table._positions)[np.argmin(summary.weight)]
        raise InputError(f"Column {name!r} has no values at all. Drop it.")


def _orders(table: Table, summary: TableSummary) -> dict[str, Order]:
    """The orders that hold for all rows, of which the table may be only a few."""
    orders = {}
    for name, counts in summary.categories.items():
        if order := order_for(counts, [table._orders.get(name, ())]):
            orders[name] = order
    return orders


def _by_frequency(counts: Counter[str]) -> list[str]:
    """The heaviest category first, and ties in the order of the alphabet."""
    return sorted(counts, key=lambda value: (-round(counts[value], _WEIGHT_DECIMALS), value))


def _pool_name(categories: Collection[str]) -> str:
    name = OTHER
    while name in categories:
        name = f"({name})"
    return name


def _with_a_pool(counts: Counter[str], kept: list[str], pool: str) -> Counter[str]:
    """The weights of the kept categories, in their order, and of all the rest as the pool."""
    weights = Counter({value: counts[value] for value in kept})
    weights[pool] = counts.total() - weights.total()
    return weights


def _encoded_moments(
    summary: TableSummary, categories: dict[str, list[str]]
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of each numeric column and each indicator, once gaps are filled."""
    means = [summary.mean]
    variances = [summary.scatter / summary.total]
    for name, known in categories.items():
        share = np.array([summary.categories[name][value] for value in known]) / summary.total
        share[0] = 1 - share[1:].sum()  # imputed rows join the most frequent category
        means.append(share)
        variances.append(share * (1 - share))
    mean = np.concatenate(means)
    variance = np.concatenate(variances)
    variance[variance <= (_ROUNDING_OF_MEAN * mean) ** 2] = 0
    return mean, variance


def _scale_gamma(mean: np.ndarray, variance: np.ndarray) -> float:
    """scikit-learn's gamma="scale": 1/(columns · the variance of all entries together)."""
    between_columns = mean - mean.sum() / len(mean)
    spread = float(variance.sum() + (between_columns**2).sum())
    if spread > _LEAST_SPREAD:
        return 1 / spread
    return 1.0
