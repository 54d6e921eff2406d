"""Monotonic constraints: "the probability does not fall as this column rises".

Where the signs of coefficients cannot keep one, it is imposed on sampled pairs of points.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from priorsvm._data.categories import category_name
from priorsvm._data.checks import check_bool, listing, suggestion
from priorsvm._data.encoder import MAX_CATEGORIES
from priorsvm._data.outliers import inlier_std
from priorsvm._data.table import Table, categorical_column, concat_tables, mix_tables
from priorsvm._expressions.region import Region, RegionLike, membership
from priorsvm._parallel import single_threaded_blas
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import ElementaryScheme, Scheme
from priorsvm.schemes._hypothesis_test import HypothesisTest
from priorsvm.schemes._knowledge import Decision, Inequalities, Knowledge, Sample
from priorsvm.schemes._monotone.trend_test import trends

_PROBES = 20_000  # pairs drawn in each round, and the most training rows that they start from
_FEW_PROBES = 100  # to find a first pair, and to spot-check a direction that holds by construction
_ADDED = 60  # pairs that become constraints in each round
_ROUNDS = 12
_ENOUGH = 0.002  # the share of probes that may still break the order
_NOTICEABLE = 1e-6  # of F's unit; a smaller fall is rounding
_ROOM_TO_SPARE = 0.02  # of F's usual size; a pair that holds by more only slows the next fit
_STEP_DECADES = (-1.3, 0)  # a step is from a twentieth to one standard deviation of the column
_JITTER = 0.4  # standard deviations between a training row and the middle of its pair
_BLENDED = 0.3  # the share of a probe's cells that come from a second row
_BLENDS = 200  # choices of those cells
_MOST_LISTED = 6
_HARMLESS_SLOPE = 0.05  # in log-odds, for a standard deviation of a column's rank


class Monotone(Scheme):
    """A direction: the probability of the positive class does not fall as a column rises.

    It holds everywhere, also far outside the data, in `PriorSVCCV` with its default kernels and in
    `PriorSVC` with a linear kernel or `Boxes`. With other kernels it is imposed on sampled pairs of
    points, and `knowledge_` gives the share of fresh pairs that still break it.

    Parameters
    ----------
    column : str or list of str
    region : str, Region or callable, optional
        Ask it only of pairs that lie in this region.
    increasing : bool
        False asks that the probability does not rise.
    order : list of str, optional
        The values of a text column, from low to high. An ordered categorical needs none.
    """

    def __init__(
        self,
        column: str | Sequence[str],
        region: RegionLike | None = None,
        increasing: bool = True,
        order: Sequence[str] | None = None,
    ) -> None:
        self.column = column
        self.region = region
        self.increasing = increasing
        self.order = order

    def get_parts(self) -> list[Scheme]:
        region = None if self.region is None else Region(self.region)
        increasing = check_bool("increasing", self.increasing)
        columns = self.column if isinstance(self.column, list | tuple) else [self.column]
        if not columns or not all(isinstance(name, str) for name in columns):
            raise InputError(
                f"column must be a name such as 'age' or 'x0', or a list; got {self.column!r}."
            )
        return [
            MonotonicConstraint(str(name), increasing, region, self._order()) for name in columns
        ]

    def _order(self) -> tuple[str, ...] | None:
        if self.order is None:
            return None
        order = tuple(map(category_name, self.order)) if np.ndim(self.order) == 1 else ()
        if len(set(order)) < max(len(order), 2):
            raise InputError(f"order must list two or more different values; got {self.order!r}.")
        return order


@dataclass(frozen=True)
class MonotonicConstraint(ElementaryScheme):
    """The risk moves only one way as a column rises, everywhere or within a region."""

    column: str
    increasing: bool
    region: Region | None
    order: tuple[str, ...] | None = None  # of a text column's values, from low to high
    subject: str = "risk"

    target_types = ("binary", "continuous")

    def get_name(self) -> str:
        return f"{self.subject} {self._phrase}"

    @property
    def sign(self) -> int:
        return 1 if self.increasing else -1

    def order_in(self, table: Table) -> tuple[str, ...] | None:
        """The column's values from low to high if it is text, or None if it holds numbers."""
        if self.column not in table.columns:
            raise InputError(
                f"monotone names {self.column!r}, which is not a column. "
                f"{suggestion(self.column, table.columns)}"
            )
        if self.column not in table.categories:
            if self.order is not None:
                raise InputError(f"order= is for text, but {self.column!r} holds numbers.")
            return None
        present = list(categorical_column(table, self.column).dropna().unique())
        order = self.order or table.schema.orders.get(self.column)
        if max(len(present), len(order or ())) > MAX_CATEGORIES:
            raise InputError(
                f"{self.column!r} is text with over {MAX_CATEGORIES:,} values, which is too many "
                "to keep in order. Give it as numbers, such as each value's rank, or as dates."
            )
        if order is None:
            raise InputError(
                f"{self.column!r} is text, so monotone needs its values by rising risk, as in "
                f"order=[{listing(sorted(present), _MOST_LISTED)}]. If it holds dates, convert it."
            )
        if absent := [value for value in present if value not in order]:
            raise InputError(
                f"The order of {self.column!r} leaves out {listing(absent)}. It has "
                f"{listing(order)}; add the rest, or correct the spelling."
            )
        return tuple(order)

    def knowledge(self, sample: Sample) -> list[Knowledge]:
        """A first ordered pair of points. Its `refine` adds those that a fit puts out of order."""
        direction = replace(self, order=self.order_in(sample.X))
        unit = np.ptp(sample.y) / 2 or 1.0  # 1 for two classes
        level = (sample.y.min() + sample.y.max()) / 2  # 0 for two classes
        search = _Search(direction, self._rows_in_region(sample.X), _NOTICEABLE * unit, level)
        pairs = search.probes(0, _FEW_PROBES) or search.probes(0)
        if not pairs:
            raise InputError(
                f"{self.column!r} cannot vary inside the region of {self.get_name()!r}."
            )
        return [search.knowledge(pairs[np.arange(1)], round_=1)]

    def check_data(self, test: HypothesisTest) -> str | None:
        """A Wald test of the column's trend in the region, with the other columns held fixed."""
        key = MonotonicConstraint, self.region
        if key not in test._cache:  # one regression serves all the constraints of a region
            stated = dict.fromkeys(test._scheme.all(MonotonicConstraint))
            here = [
                (c.column, c.sign, c.order_in(test.sample.X))
                for c in stated
                if c.region == self.region
            ]
            with single_threaded_blas():
                test._cache[key] = trends(here, test._effective_sample(self.region))
        if (trend := test._cache[key].get(self.column)) is None:
            return None
        agreement = self.sign * trend.slope
        if not ndtr((agreement + _HARMLESS_SLOPE) / trend.error) < test.level:
            return None
        low, high = trend.values
        before, after = map(test._percent, trend.log_odds)
        return (
            f"with the other columns held fixed, the risk of {test._label} goes from about "
            f"{before} to {after} as {self.column} goes from {low} to {high} "
            f"({-agreement / trend.error:.1f} standard errors)"
        )

    def _for_regression(self) -> Scheme:
        return replace(self, subject="the prediction")

    def describe(self, positive: str, negative: str) -> list[str]:
        return [f"The risk of {positive} {self._phrase}."]

    @property
    def _phrase(self) -> str:
        verb = "fall" if self.increasing else "rise"
        return f"does not {verb} as {self.column} rises{self._where}"

    def _rows_in_region(self, rows: Table) -> Table:
        if self.region is not None:
            rows = rows[self.region.contains(rows)]
        if not len(rows):
            raise InputError(
                f"No training row lies in the region of {self.get_name()!r}. Widen it."
            )
        return rows[:_PROBES]


def require_one_order(constraints: list[MonotonicConstraint]) -> None:
    """Refuse two orders for the categories of one column."""
    orders: dict[str, tuple[str, ...] | None] = {}
    for constraint in constraints:
        if orders.setdefault(constraint.column, constraint.order) != constraint.order:
            raise InputError(
                f"The monotonic constraints on {constraint.column!r} give different orders. Use "
                "the same one, with increasing=False where the probability falls along it."
            )


def opposed_columns(directions: list[MonotonicConstraint]) -> list[str]:
    """The columns that have both a rising and a falling direction among these."""
    rising = {direction.column for direction in directions if direction.increasing}
    return sorted(rising & {d.column for d in directions if not d.increasing})


@dataclass(frozen=True, eq=False)
class MonotonicKnowledge(Knowledge):
    """Ordered pairs, for kernels that cannot keep the direction by the signs of coefficients."""

    direction: MonotonicConstraint = field(kw_only=True)  # with its order filled in
    spot_check: Callable[[Decision], Mapping[str, float]] = field(kw_only=True)


@dataclass(frozen=True, eq=False)
class _Pairs:
    """Points that differ in one column, so that the second of each must be at least as risky."""

    safer: Table
    riskier: Table

    def __len__(self) -> int:
        return len(self.safer)

    def __getitem__(self, pairs: np.ndarray) -> _Pairs:
        return _Pairs(self.safer[pairs], self.riskier[pairs])

    def __add__(self, other: _Pairs) -> _Pairs:
        return _Pairs(
            concat_tables([self.safer, other.safer]), concat_tables([self.riskier, other.riskier])
        )

    def falls(self, decision: Decision) -> np.ndarray:
        """How far each pair is out of order; below 0 if it is in order."""
        return decision(self.safer) - decision(self.riskier)


@dataclass(frozen=True, eq=False)
class _Search:
    """The search for pairs that a fitted function puts out of order."""

    direction: MonotonicConstraint
    rows: Table
    noticeable: float
    level: float  # from which F's size is measured

    def probes(self, seed: int, count: int = _PROBES) -> _Pairs:
        """Pairs of rows that might come next, a random step apart in the column."""
        random = np.random.default_rng(seed)
        column = self.direction.column
        rows, others = (self.rows[at] for at in random.integers(len(self.rows), size=(2, count)))
        # New rows differ from the training rows in every column, and not just in this one.
        rows = mix_tables(rows, others, random.random((_BLENDS, len(rows.columns))) < _BLENDED)
        if self.direction.order is None:
            scale = inlier_std(self.rows[column]) or 1.0
            step = scale * 10 ** random.uniform(*_STEP_DECADES, count)
            low = rows[column] + _JITTER * scale * random.normal(size=count) - step / 2
            high = low + step
        else:
            order = np.array(self.direction.order, dtype=object)
            ends = np.sort(np.argsort(random.random((count, len(order))))[:, :2])
            low, high = order[ends.T]
        lower = rows.assign(**{column: low})
        higher = rows.assign(**{column: high})
        pairs = _Pairs(lower, higher) if self.direction.increasing else _Pairs(higher, lower)
        if (region := self.direction.region) is not None:
            pairs = pairs[(membership(region, lower) == 1) & (membership(region, higher) == 1)]
        return pairs

    def knowledge(self, pairs: _Pairs, round_: int) -> Knowledge:
        """The constraints that keep these pairs in order."""
        identity = sparse.eye_array(len(pairs))
        in_order = Inequalities(
            sparse.hstack([-identity, identity], format="csr"),
            np.zeros(len(pairs)),
        )
        return MonotonicKnowledge(
            self.direction.get_name(),
            concat_tables([pairs.safer, pairs.riskier]),
            in_order,
            self._review,
            lambda decision: self._refine(pairs, round_, decision),
            about_risk=True,
            direction=self.direction,
            spot_check=lambda decision: self._review(decision, _FEW_PROBES),
        )

    def _review(self, decision: Decision, count: int = _PROBES) -> dict[str, float]:
        falls = self.probes(_ROUNDS + 1, count).falls(decision)  # no round has used this seed
        return {
            "fresh_pairs_broken": np.count_nonzero(falls > self.noticeable) / max(len(falls), 1),
            "worst_violation": float(np.max(falls, initial=0)),
        }

    def _refine(self, imposed: _Pairs, round_: int, decision: Decision) -> Knowledge | None:
        probes = self.probes(seed=round_)
        falls = probes.falls(decision)
        broken = falls > self.noticeable
        if round_ >= _ROUNDS or broken.sum() <= _ENOUGH * len(probes):
            return None
        usual_size = np.abs(decision(imposed.safer) - self.level).mean()
        binding = imposed[imposed.falls(decision) >= -_ROOM_TO_SPARE * usual_size]
        return self.knowledge(binding + self._worst(probes[broken], falls[broken]), round_ + 1)

    def _worst(self, broken: _Pairs, falls: np.ndarray) -> _Pairs:
        """Mostly the steepest pairs, and some milder ones, since the steepest lie together."""
        column = self.direction.column
        steepness = falls
        if self.direction.order is None:
            steepness = falls / np.abs(broken.riskier[column] - broken.safer[column])
        steepest_first = np.argsort(-steepness)
        ever_sparser_ranks = np.linspace(0, np.sqrt(len(broken) - 1), _ADDED) ** 2
        return broken[steepest_first[np.unique(ever_sparser_ranks.astype(int))]]
