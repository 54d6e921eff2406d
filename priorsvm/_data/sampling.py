"""Sampling units: which rows are independent, and their effective sample size.

A *sampling unit* is what was drawn independently: a group, a row with its copies, or one of the
cases that a row's count stands for. Splits keep each unit whole, and intervals count units. A
weight never makes more units.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betainc, stdtrit

from priorsvm._data.checks import check_per_row, require_rows
from priorsvm._data.labels import as_column
from priorsvm._data.table import Table
from priorsvm._data.unique_rows import UniqueRows
from priorsvm.exceptions import InputError

LEVEL = 0.95  # of every confidence interval

_LARGEST_COUNT = 1e15  # floats hold every whole number up to here

# A cell is the rows with the same features. These say when its rows are separate cases.
_LARGE_CELL = 10  # rows
_LARGE_SHARE = 0.05  # of the table
_DISCRETE_COVERAGE = 0.5  # of the combinations of the columns' values, that occur
_FEW_LEVELS = 20  # a numeric column with more is continuous
_MAX_COLUMNS_EXAMINED = 200
_ROWS_PER_COPY = 5  # distinct ones; with fewer, a common factor may be chance or rounding
_ROWS_FOR_ANY_FACTOR = 50
_OVERSAMPLED = 1.5  # times as often as other classes list their median row
_MAX_DISPERSION = 0.2  # the variance of how often rows are listed, over its mean
_MIN_DIVIDED_SHARE = 0.25  # of the rows, that would be shared among folds if weights were counts


@dataclass(frozen=True, eq=False)
class SamplingUnits:
    """Each array has an entry for each row. No number depends on the order of the rows."""

    outcome: np.ndarray  # the position of the row's class
    weight: np.ndarray  # of each of the row's cases
    counts: np.ndarray  # 0 where the weight is
    groups: np.ndarray | None
    group_numbers: np.ndarray | None  # which do not depend on the groups' labels
    case: np.ndarray  # the same number for a row and its copies
    rank: np.ndarray  # the row's position in an order that depends on the values alone
    weights_may_be_counts: bool

    @classmethod
    def of(
        cls,
        table: Table,
        outcome: np.ndarray,
        weight: np.ndarray | None = None,
        counts: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        tiebreak: np.ndarray | None = None,
    ) -> SamplingUnits:
        """From checked arguments of `fit`. `tiebreak` is whatever else tells equal rows apart."""
        weight = np.ones(len(table)) if weight is None else weight
        is_unstated = counts is None and groups is None
        counts = (weight > 0) * (1 if counts is None else counts)
        cells = UniqueRows.of(table.features, counts)
        ignored = UniqueRows.of(table, counts).inverse if table.schema.ignored else None
        numbers = None
        if groups is not None:
            numbers = _numbered(
                groups, cells.keys[cells.inverse], weight * counts, outcome, tiebreak
            )
        keys = (counts, numbers, ignored, tiebreak, weight, outcome, cells.inverse)
        order = np.lexsort([key for key in keys if key is not None])
        rows = order[counts[order] > 0]

        contingency = _ContingencyTable.of(
            table.features[cells.first], cells.inverse[rows], outcome[rows]
        )
        case = np.full(len(table), -1)
        case[rows] = contingency.cases(counts[rows])
        may_be_counts = is_unstated and contingency.is_frequency_table(weight[rows])
        return cls(outcome, weight, counts, groups, numbers, case, np.argsort(order), may_be_counts)

    @property
    def unit(self) -> np.ndarray:
        """The number of each row's group, or else of its case."""
        if self.groups is None or self.group_numbers is None:
            return np.maximum(self.case, 0)
        return self.group_numbers

    @property
    def has_frequency_weight(self) -> np.ndarray:
        """Whether the row stands for several units."""
        return (self.counts > 1) & (self.groups is None)

    @property
    def total_weight(self) -> np.ndarray:
        """Of each row's cases together."""
        return self.weight * self.counts

    def sum_of_squares(self, values: np.ndarray) -> float:
        """Of the units' totals. For deviations from a mean, that is a cluster-robust variance."""
        shared_among = np.where(self.has_frequency_weight, self.counts, 1)
        totals = np.bincount(self.unit, values / np.sqrt(shared_among))
        return float(totals @ totals)

    def effective_size(self, weight: np.ndarray) -> float:
        """Kish's effective sample size, in units, for rows with these total weights."""
        if not weight.any():
            return 0.0
        return 1 / self.sum_of_squares(weight / weight.sum())

    def binomial_size(self, weight: np.ndarray, marked: np.ndarray) -> float:
        """How many independent trials would estimate the marked share of the weight so well.

        This is Korn and Graubard's effective sample size. It lies between the number of units, if
        the rows of a unit always agree, and the number of cases, if they are unrelated.
        """
        units = self.effective_size(weight)
        if units < 2:
            return units
        weight, marked = weight / weight.sum(), marked / weight.sum()
        share = marked.sum()
        if not (marked.any() and (marked < weight).any()):
            return units
        cases = replace(self, groups=None).effective_size(weight)
        variance = max(self.sum_of_squares(marked - share * weight), np.finfo(float).tiny)
        few_units = (t_quantile(cases - 1) / t_quantile(units - 1)) ** 2
        return float(max(units, min(few_units * share * (1 - share) / variance, cases)))

    def binomial_test(self, weight: np.ndarray, marked: np.ndarray, share: float) -> float:
        """The p-value of so much of the weight or more being marked, if the true share is this."""
        if not marked.any():
            return 1.0
        trials = self.binomial_size(weight, marked)
        hits = trials * min(marked.sum() / weight.sum(), 1)
        return float(betainc(hits, trials - hits + 1, share))

    @property
    def weight_scale(self) -> float:
        """Weights that are divided by this sum to their effective number of cases.

        Groups play no part, since the rows of a few large ones still say much about the features.
        """
        totals = np.bincount(np.maximum(self.case, 0), self.total_weight)
        cases = np.ones(len(totals))
        cases[self.case[self.counts > 1]] = self.counts[self.counts > 1]
        each = totals / cases
        return float(each.max() * np.average(each / each.max(), weights=totals))


def _numbered(
    groups: np.ndarray, keys: np.ndarray, weight: np.ndarray, *per_row: np.ndarray | None
) -> np.ndarray:
    """The groups, numbered by a hash of their rows, so that their labels decide no split."""
    others = sum(np.pi**at * each for at, each in enumerate(per_row, 1) if each is not None)
    hashes = weight / weight.max() * keys * (1 + others)
    order = np.argsort(hashes)  # so that no rounding depends on the order of the rows
    return np.argsort(np.argsort(np.bincount(groups[order], hashes[order])))[groups]


def t_quantile(degrees_of_freedom: float) -> float:
    """The half-width of a confidence interval, in standard errors."""
    return float(stdtrit(max(degrees_of_freedom, 1), (1 + LEVEL) / 2))


@dataclass(frozen=True, eq=False)
class _ContingencyTable:
    """How often the table lists each pair of a cell and a class. Its rows are sorted by those."""

    cells: Table
    cell: np.ndarray  # of each pair
    outcome: np.ndarray
    pair: np.ndarray  # of each row

    @classmethod
    def of(cls, cells: Table, cell: np.ndarray, outcome: np.ndarray) -> _ContingencyTable:
        is_first = np.append(True, (np.diff(cell) != 0) | (np.diff(outcome) != 0))
        return cls(cells, cell[is_first], outcome[is_first], np.cumsum(is_first) - 1)

    def cases(self, counts: np.ndarray) -> np.ndarray:
        """A non-decreasing number for each row, which it shares with its copies."""
        cell = self.cell[self.pair]
        listed = np.bincount(self.pair)
        has_counts = np.bincount(cell, counts > 1) > 0
        copies = np.where(has_counts[self.cell], 1, self._common_factor(listed))
        is_separate = has_counts | self._holds_separate_cases(listed // copies)
        place = np.arange(len(cell)) - (np.cumsum(listed) - listed)[self.pair]
        starts_a_case = is_separate[cell] & (place % copies[self.pair] == 0)
        return np.cumsum(starts_a_case | (np.diff(cell, prepend=-1) != 0)) - 1

    def is_frequency_table(self, weight: np.ndarray) -> bool:
        """Whether the rows look aggregated, and would be separate cases if listed in full."""
        listed = np.bincount(self.pair)
        if (weight == 1).all() or listed.var() > _MAX_DISPERSION * listed.mean():
            return False
        if (weight != np.rint(weight)).any():  # they may still be shares of a total
            return listed.max() == 1 and self._is_mixed.mean() > 0.5 and _is_discrete(self.cells)
        in_full = np.bincount(self.pair, np.minimum(weight, _LARGEST_COUNT)).astype(np.int64)
        cases = in_full // self._common_factor(in_full)
        would_change = self._holds_separate_cases(cases)[self.cell] & (cases > listed)
        shared = np.mean(would_change[self.pair] & (weight > 1))
        return bool(shared >= _MIN_DIVIDED_SHARE and listed.mean() < _LARGE_CELL)

    def _common_factor(self, listed: np.ndarray) -> np.ndarray:
        """For each pair, how often it was copied with the whole table, or with its class."""
        factor = np.ones(len(listed), np.int64)
        sizes = np.bincount(self.cell, listed)
        if sizes.min() == sizes.max() >= _LARGE_CELL:  # a designed experiment
            return factor
        classes = [self.outcome == each for each in np.unique(self.outcome)]
        for part in (factor > 0, *classes):
            common = np.gcd.reduce(listed[part])
            if part.sum() > min(_ROWS_PER_COPY * common, _ROWS_FOR_ANY_FACTOR):
                factor[part] = common
        for own in [own for own in classes if self._is_oversampled(own, listed // factor)]:
            factor[own] = listed[own]
        return factor

    def _is_oversampled(self, own: np.ndarray, listed: np.ndarray) -> bool:
        """Whether a class has few, scattered rows, and lists them more often than the others do."""
        if own.sum() >= (~own).sum():
            return False
        repeats_more = np.median(listed[own]) >= _OVERSAMPLED * np.median(listed[~own])
        return bool(repeats_more and not _is_discrete(self.cells[self.cell[own]]))

    def _holds_separate_cases(self, listed: np.ndarray) -> np.ndarray:
        """For each cell, whether its rows are independent cases, and not copies of one.

        If such a cell were held out whole, no training row could predict it. In doubt, rows count
        as copies, which can only make an estimate more conservative.
        """
        sizes = np.bincount(self.cell, listed)
        if sizes.max() > 1 and _is_discrete(self.cells):
            return np.ones(len(sizes), bool)
        return (sizes >= _LARGE_CELL) & (self._is_mixed | (sizes >= _LARGE_SHARE * sizes.sum()))

    @property
    def _is_mixed(self) -> np.ndarray:
        """For each cell, whether it has several classes, as copies would not."""
        return np.bincount(self.cell) > 1


def _is_discrete(cells: Table) -> bool:
    """Whether a new row would probably fall in one of the cells, were the columns independent."""
    if len(cells.columns) > _MAX_COLUMNS_EXAMINED:
        return False
    coverage = float(len(cells))
    for name in cells.columns:
        coverage *= _match_probability(cells[name])
        if coverage < _DISCRETE_COVERAGE:
            return False
    return True


def _match_probability(column: np.ndarray) -> float:
    """The probability that two rows agree in this column."""
    counts = pd.Series(column).value_counts(dropna=False).to_numpy()
    if column.dtype.kind == "f" and len(counts) > _FEW_LEVELS:  # no value need ever come again
        return float(counts @ (counts - 1) / (len(column) * (len(column) - 1)))
    return float(counts @ counts / len(column) ** 2)


def read_groups(groups: ArrayLike | None, rows: int) -> np.ndarray | None:
    """A number for each row's group."""
    if groups is None:
        return None
    _require_values("groups", groups)
    return pd.factorize(as_column(groups, rows, "groups"), sort=True)[0]


def read_counts(counts: ArrayLike | None, rows: int) -> np.ndarray | None:
    """How many cases each row stands for."""
    if counts is None:
        return None
    _require_values("counts", counts)
    checked = check_per_row("counts", counts, rows)
    is_whole = (checked >= 0) & (checked <= _LARGEST_COUNT) & (checked == np.rint(checked))
    require_rows("counts", checked, is_whole, "a whole number of cases")
    if not checked.any():
        raise InputError("counts is zero in every row, so there are no cases.")
    return checked.astype(np.int64)


def _require_values(name: str, values: ArrayLike) -> None:
    if isinstance(values, str):
        raise InputError(f"{name} takes a value for each row, such as X[{values!r}], not a name.")
