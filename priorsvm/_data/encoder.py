"""From raw tables to the kernel's coordinates: imputing, scaling and one-hot encoding."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._data.background import Background
from priorsvm._data.checks import listing
from priorsvm._data.columns import exact_spelling, rounded_spelling
from priorsvm._data.frames import as_pandas
from priorsvm._data.gaps import first_missing, require_complete
from priorsvm._data.ignoring import Roles
from priorsvm._data.intake import conform, has_names
from priorsvm._data.orders import Order, order_for
from priorsvm._data.ranges import Ranges
from priorsvm._data.summary import Summary
from priorsvm._data.table import Matrix, Table, TableLike, carrying, dense, empty_cells, narrowed
from priorsvm._data.times import Clock
from priorsvm._runtime.notices import warn
from priorsvm.exceptions import DataWarning, InputError

MOST_CATEGORIES = 1000  # each becomes a dense column; of more, the rare ones are pooled
OTHER = "other"  # the pool, which a category of this name joins
_KEPT_BESIDE_THE_POOL = 100
_IDENTIFIER_SHARE = 0.9  # with this many categories for each row, there is nothing to pool


_ROUNDING_OF_MEAN = 1e-13  # a column that varies by less, relative to its mean, is constant
_WEIGHT_DECIMALS = 9  # categories tie if their weights agree this far, in whatever order summed
_LEAST_SPREAD = 1e-300  # below this, its inverse could overflow


class Flag(Protocol):
    """A fact about raw rows, read from some of their columns."""

    @property
    def name(self) -> str: ...

    @property
    def columns(self) -> tuple[str, ...]: ...

    def __call__(self, table: Table) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Encoder:
    """Numeric columns come first, as (x − centre)/scale, then each text column's indicators."""

    columns: tuple[str, ...]
    named: bool
    is_sparse: bool
    impute: bool
    fill: np.ndarray  # the mean of each numeric column
    categories: dict[str, list[str]]  # the most frequent first
    centre: np.ndarray
    scale: np.ndarray
    gamma: float  # the value of gamma="scale"
    rounds_categories: bool = False  # as release 0.1 did, whose models must still match new rows
    orders: dict[str, Order] = field(default_factory=dict)  # of the text columns that have one
    clocks: dict[str, Clock] = field(default_factory=dict)  # of the columns of dates or durations
    pooled: tuple[str, ...] = ()  # the text columns in which any unlisted value counts as OTHER
    ranges: Ranges | None = None  # release 0.1 kept none
    flags: tuple[Flag, ...] = ()  # each adds a last column of 0 and 1
    background: Background | None = None  # release 0.1 kept none
    roles: Roles | None = None  # if the caller has columns besides `columns`

    @classmethod
    def of(cls, table: Table, summary: Summary, standardize: bool, impute: bool) -> Encoder:
        """`table` gives only the layout; the statistics are the summary's."""
        _require_usable_columns(table, summary)
        weights = dict(summary.categories)
        pooled = tuple(name for name, counts in weights.items() if len(counts) > MOST_CATEGORIES)
        categories = {name: _by_frequency(counts) for name, counts in weights.items()}
        for name in pooled:
            weights[name] = _with_a_pool(weights[name], categories[name][:_KEPT_BESIDE_THE_POOL])
            categories[name] = list(weights[name])
        mean, variance = _encoded_moments(replace(summary, categories=weights), categories)
        centre = np.zeros(len(mean))
        scale = np.ones(len(mean))
        if standardize:
            centre = mean
            numeric = slice(len(summary.mean))  # indicators are centred, but not scaled
            scale[numeric] = np.sqrt(np.where(variance[numeric] > 0, variance[numeric], 1))
        gamma = _scale_gamma((mean - centre) / scale, variance / scale**2)
        is_sparse = sparse.issparse(table._numbers)
        if is_sparse:
            # Only a column that is mostly non-zero can be this far off centre, so none fills in.
            centre = np.where(mean**2 > variance, centre, 0)
        return cls(
            columns=table.columns,
            named=table._named,
            is_sparse=is_sparse,
            impute=impute,
            fill=summary.mean,
            categories=categories,
            centre=centre,
            scale=scale,
            gamma=gamma,
            orders=_orders(table, summary),
            clocks=table._clocks,
            pooled=pooled,
            ranges=summary.ranges,
        )

    @classmethod
    def imputing(cls, table: Table, weight: np.ndarray, standardize: bool = False) -> Encoder:
        """An encoder of just these rows, which fills in gaps."""
        return cls.of(table, Summary.of(table, weight), standardize, impute=True)

    @property
    def outputs(self) -> list[str]:
        """The name of each encoded column. An indicator is called "column=category"."""
        numeric = [name for name in self.columns if name not in self.categories]
        pairs = self.categories.items()
        indicators = [f"{name}={value}" for name, values in pairs for value in values]
        return numeric + indicators + [flag.name for flag in self.flags]

    def with_flags(self, flags: list[Flag]) -> Encoder:
        """The encoder with a further column for each flag, which is neither centred nor scaled."""
        centre = np.pad(self.centre, (0, len(flags)))
        scale = np.pad(self.scale, (0, len(flags)), constant_values=1)
        return replace(self, centre=centre, scale=scale, flags=(*self.flags, *flags))

    def with_background(self, table: Table, weight: np.ndarray) -> Encoder:
        """The encoder with a summary of these training rows, for explanations to compare with."""
        pools = dict.fromkeys(self.pooled, OTHER)
        return replace(self, background=Background.of(table, weight, self.categories, pools))

    @property
    def given(self) -> tuple[str, ...]:
        """All of the caller's training columns, learned from or not."""
        return self.roles.given if self.roles else self.columns

    def also_carrying(self, read: Collection[str] | None) -> Encoder:
        """The encoder for rules and costs that read these columns, or any if that is None."""
        wanted = self.given if read is None else read
        roles = self.roles or Roles(self.columns, self.columns, (), self.named)
        more = [name for name in wanted if name not in (*self.columns, *roles.carried)]
        if not more:
            return self
        return replace(self, roles=replace(roles, carried=(*roles.carried, *more)))

    def widened(self, table: Table, weight: np.ndarray) -> Encoder:
        """The same encoding, with ranges that take in these further training rows."""
        if self.ranges is None:
            return self
        return replace(self, ranges=self.ranges + Ranges.of(table, weight))

    def read(self, X: TableLike, name: str = "X") -> Table:
        """New rows with the training columns, and nothing missing."""
        table = self.read_with_gaps(X, name)
        if not self.impute:
            require_complete(table, name)
        return self.filled(table)

    def read_new(self, X: TableLike, name: str = "X") -> Table:
        """As `read`, with warnings of whatever had to be assumed."""
        X = as_pandas(X, name)
        table = self.read(X, name)
        if self.named and not has_names(X):
            warn(
                f"{name} has no column names, but the training data had. Its columns are taken in "
                "the training order.",
                DataWarning,
            )
        self.warn_of_unseen(table)
        return table

    def read_with_gaps(self, X: TableLike, name: str = "X") -> Table:
        """New rows with the training columns. Text columns know the training categories."""
        spelling = rounded_spelling if self.rounds_categories else exact_spelling
        own = self.roles.features(X, name) if self.roles else X
        table = conform(own, self.columns, self.categories, self.clocks, self.named, name, spelling)
        return self.roles.beside(table, X, name) if self.roles else table

    def filled(self, table: Table) -> Table:
        """If imputing, the table with the training mean or most frequent text in each gap.

        The table remembers where the gaps were.
        """
        if not self.impute:
            return table
        if table._carried:  # those keep their gaps, for the rule or the cost to name
            return carrying(self.filled(table._features), narrowed(table, table._carried))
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

    def warn_of_unseen(self, table: Table) -> None:
        """Name the categories that training did not have."""
        for name, known in self.categories.items():
            values = table._texts[name]
            if name in self.pooled or self._places[name].keys() >= set(values.categories.tolist()):
                continue
            if unseen := sorted(set(values.unique()) - set(known)):
                warn(
                    f"Column {name!r} has {listing(unseen)}, not seen in training, where it had "
                    f"{listing(known, 6)}. Such rows count as being in none of the categories.",
                    DataWarning,
                )

    def __call__(self, table: Table) -> Matrix:
        """The coordinates of complete rows: sparse if the training rows were."""
        table = table._features
        if self.is_sparse:
            return self._sparse_coordinates(table)
        X = dense(table._numbers)
        if self.categories or self.flags:
            X = self._with_indicators(X, table)
        X = X - self.centre
        X /= self.scale
        return X

    def _sparse_coordinates(self, table: Table) -> Matrix:
        X = sparse.csr_array(table._numbers, copy=True)
        if self.flags:
            marks = np.column_stack([flag(table) for flag in self.flags])
            X = sparse.hstack([X, sparse.csr_array(marks, dtype=float)], format="csr")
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
            values = table._texts[name]
            places = self._places[name]
            unlisted = places[OTHER] if name in self.pooled else -1
            of_codes = [places.get(value, unlisted) for value in values.categories.tolist()]
            codes = np.array([*of_codes, unlisted])[values.codes]
            X[:, start : start + len(known)] = codes[:, None] == np.arange(len(known))
            start += len(known)
        for column, flag in enumerate(self.flags, start=X.shape[1] - len(self.flags)):
            X[:, column] = flag(table)
        return X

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
    return count > max(MOST_CATEGORIES, _IDENTIFIER_SHARE * rows)


def _require_usable_columns(table: Table, summary: Summary) -> None:
    """Each column needs a value, and none may be a long table's identifier."""
    for name, counts in summary.categories.items():
        if not counts:
            raise InputError(f"Column {name!r} has no values at all. Drop it.")
        rows = max(summary.rows, summary.total)  # repeats may have been merged into weights
        if has_too_many_categories(len(counts), rows):
            raise InputError(
                f"Column {name!r} has {len(counts):,} different texts, nearly one for each row; "
                f"for such a column the limit is {MOST_CATEGORIES:,}. Drop it if it is an "
                "identifier, or convert it if it holds numbers or dates."
            )
    if not summary.weight.all():
        name = list(table._positions)[np.argmin(summary.weight)]
        raise InputError(f"Column {name!r} has no values at all. Drop it.")


def _orders(table: Table, summary: Summary) -> dict[str, Order]:
    """The orders that hold for all rows, of which the table may be only a few."""
    orders = {}
    for name, counts in summary.categories.items():
        if order := order_for(counts, [table._orders.get(name, ())]):
            orders[name] = order
    return orders


def _by_frequency(counts: Counter[str]) -> list[str]:
    """The heaviest category first, and ties in the order of the alphabet."""
    return sorted(counts, key=lambda value: (-round(counts[value], _WEIGHT_DECIMALS), value))


def _with_a_pool(counts: Counter[str], kept: list[str]) -> Counter[str]:
    """The weights of the kept categories, in their order, and of all the rest as OTHER."""
    weights = Counter({value: counts[value] for value in kept})
    weights[OTHER] += counts.total() - weights.total()
    return weights


def _encoded_moments(
    summary: Summary, categories: dict[str, list[str]]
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
