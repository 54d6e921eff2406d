"""Monotonic constraints: "the probability does not fall as this column rises".

With a linear or a box kernel, the signs of the coefficients keep one everywhere. With others it is
imposed on sampled pairs of points, by constraint generation.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from priorsvm._data.categories import category_name
from priorsvm._data.checks import check_bool, listing, require_column
from priorsvm._data.encoder import MAX_CATEGORIES, Encoder
from priorsvm._data.matrices import Matrix
from priorsvm._data.outliers import inliers
from priorsvm._data.table import Table, categorical_column, concat_tables, mix_tables
from priorsvm._expressions.formula import formula_features
from priorsvm._expressions.region import Region, RegionLike, membership
from priorsvm._parallel import single_threaded_blas
from priorsvm._problem.constraints import ConvexTerm, LinearConstraint
from priorsvm._problem.definition import Problem
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._expansion import Expansion
from priorsvm.kernels._learned import SoftBoxKernel
from priorsvm.kernels._standard import Linear
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._beliefs import RISK, Belief, FormulaBelief, SignedScheme
from priorsvm.schemes._hypothesis_test import HypothesisTest
from priorsvm.schemes._knowledge import (
    EVERYWHERE,
    NEAR_THE_DATA,
    DecisionFunction,
    DecisionRule,
    FitContext,
    Inequalities,
    Knowledge,
    KnowledgeRecord,
    Sample,
)
from priorsvm.schemes._trend_test import Trend, trends

_N_PAIRS = 20_000  # drawn in each round, and the most training rows that they start from
_FEW_PAIRS = 100  # to find a first pair, and to spot-check a constraint that the signs keep
_N_ADDED = 60  # pairs that become constraints in each round
_MAX_ROUNDS = 12
_MAX_VIOLATED = 0.002  # the share of drawn pairs that may still be out of order
_TOLERANCE = 1e-6  # of F's unit; a smaller violation is rounding
_MAX_SLACK = 0.02  # of F's usual size; a pair that holds by more only slows the next fit
_STEP_DECADES = (-1.3, 0)  # a step is from a twentieth to one standard deviation of the column
_JITTER = 0.4  # standard deviations between a training row and the middle of its pair
_MIXED_SHARE = 0.3  # of a drawn row's cells, which come from a second row
_N_MASKS = 200  # choices of those cells
_MAX_LISTED = 6
_NEGLIGIBLE_SLOPE = 0.05  # in log-odds, for a standard deviation of a column's rank


class Monotone(Scheme):
    """A monotonic constraint: the probability does not fall as a column rises.

    It holds everywhere, also far outside the data, with the default kernels, a linear kernel or
    `Boxes`. With other kernels it is imposed on sampled pairs of points, and `knowledge_` gives the
    share of fresh pairs that still break it. In a regression it constrains the prediction, and
    among ordered classes the probability of each class or a higher one.

    A model that keeps it everywhere also starts from a prior mean that rises with the column,
    unless there is a region. With `hard=False` that prior mean is all, under any kernel: it is a
    belief, which the data may overrule.

    Parameters
    ----------
    column : str or list of str
        The column, or several that get the same constraint.
    region : str, Region or callable, default=None
        Ask it only of pairs that lie in this region.
    increasing : bool, default=True
        False asks that the probability does not rise.
    order : list of str, default=None
        The values of a categorical column, from low to high. An ordered categorical needs none.
    hard : bool, default=True
        Whether it is a constraint. False makes it only a belief.
    """

    def __init__(
        self,
        column: str | Sequence[str],
        region: RegionLike | None = None,
        increasing: bool = True,
        order: Sequence[str] | None = None,
        hard: bool = True,
    ) -> None:
        self.column = column
        self.region = region
        self.increasing = increasing
        self.order = order
        self.hard = hard

    def get_parts(self) -> list[Scheme]:
        region = None if self.region is None else Region(self.region)
        increasing = check_bool("increasing", self.increasing)
        columns = self.column if isinstance(self.column, list | tuple) else [self.column]
        if not columns or not all(isinstance(name, str) for name in columns):
            raise InputError(
                f"column must be a name such as 'age' or 'x0', or a list; got {self.column!r}."
            )
        order = None
        if self.order is not None:
            order = tuple(map(category_name, self.order)) if np.ndim(self.order) == 1 else ()
            if len(set(order)) < max(len(order), 2):
                raise InputError(
                    f"order must list two or more different values; got {self.order!r}."
                )
        if check_bool("hard", self.hard):
            return [MonotonicConstraint(str(name), increasing, region, order) for name in columns]
        if region is not None:
            raise InputError(
                "monotone with hard=False takes no region, since a prior mean needs values outside "
                'it too. State an "effect", such as "max(age, 60)" or "dose * (smoker == 1)".'
            )
        return [MonotonicBelief(str(name), increasing, order) for name in columns]


class MonotonicScheme(SignedScheme):
    """F moves one way as a column rises: as a constraint, or as a belief."""

    column: str
    region: Region | None
    order: tuple[str, ...] | None  # of a categorical column's values, from low to high

    def order_in(self, table: Table) -> tuple[str, ...] | None:
        """The column's values from low to high if it is categorical, or None if it is numeric."""
        require_column("monotone", self.column, table.columns)
        if self.column not in table.categories:
            if self.order is not None:
                raise InputError(
                    f"order= is for a categorical column, but {self.column!r} holds numbers."
                )
            return None
        present = list(categorical_column(table, self.column).dropna().unique())
        order = self.order or table.schema.orders.get(self.column)
        if max(len(present), len(order or ())) > MAX_CATEGORIES:
            raise InputError(
                f"{self.column!r} has over {MAX_CATEGORIES:,} categories, which is too many "
                "to keep in order. Give it as numbers, such as each value's rank, or as dates."
            )
        if order is None:
            raise InputError(
                f"{self.column!r} is categorical, so monotone needs its order, as in "
                f"order=[{listing(sorted(present), _MAX_LISTED)}]. If it holds dates, convert it."
            )
        if absent := [value for value in present if value not in order]:
            raise InputError(
                f"The order of {self.column!r} leaves out {listing(absent)}. It has "
                f"{listing(order)}; add the rest, or correct the spelling."
            )
        return tuple(order)

    def trend(self, test: HypothesisTest, F: np.ndarray | None) -> Trend | None:
        """The column's trend. One regression serves all terms of its class in the same region."""
        if (key := (type(self), self.region)) not in test._cache:
            alike = (each for each in test._scheme.all(type(self)) if each.region == self.region)
            stated = [(each.column, each.sign, each.order_in(test.sample.X)) for each in alike]
            with single_threaded_blas():
                test._cache[key] = trends(stated, *test._effective_sample(self.region), F)
        return test._cache[key].get(self.column)


@dataclass(frozen=True)
class MonotonicBelief(MonotonicScheme, Belief):
    """F tends to move one way as a column rises."""

    column: str
    increasing: bool
    order: tuple[str, ...] | None = None
    subject: str = RISK

    region = None

    def get_columns(self) -> list[str] | None:
        return [self.column]

    def encoded_columns(self, encoder: Encoder) -> np.ndarray:
        return _encoded_columns(self.column, encoder.orders.get(self.column), encoder)

    @property
    def _predicate(self) -> str:
        return f"tends to {'rise' if self.increasing else 'fall'} with {self.column}"


@dataclass(frozen=True)
class MonotonicConstraint(MonotonicScheme):
    """F moves only one way as a column rises, everywhere or within a region."""

    column: str
    increasing: bool
    region: Region | None
    order: tuple[str, ...] | None = None
    subject: str = RISK

    def knowledge(self, sample: Sample) -> list[Knowledge]:
        """A first ordered pair of points. Its `refine` adds those that a fit puts out of order."""
        constraint = replace(self, order=self.order_in(sample.X))
        rows = sample.X if self.region is None else sample.X[self._covers(sample.X)]
        if not len(rows):
            raise InputError(
                f"No training row lies in the region of {self.get_name()!r}. Widen it."
            )
        unit = np.ptp(sample.y) / 2 or 1.0  # 1 for two classes
        centre = (sample.y.min() + sample.y.max()) / 2  # 0 for two classes
        search = _PairSearch(constraint, rows[:_N_PAIRS], _TOLERANCE * unit, centre)
        pairs = search.draw(0, _FEW_PAIRS) or search.draw(0)
        if not pairs:
            raise InputError(
                f"{self.column!r} cannot vary inside the region of {self.get_name()!r}."
            )
        return [search.knowledge(pairs[np.arange(1)], round_=1)]

    def check_data(self, test: HypothesisTest) -> str | None:
        """A Wald test of the column's trend in the region, with the other columns held fixed."""
        if (trend := self.trend(test, None)) is None:
            return None
        agreement = self.sign * trend.slope
        if not ndtr((agreement + _NEGLIGIBLE_SLOPE) / trend.error) < test.level:
            return None
        low, high = trend.values
        subject, (before, after) = test._label, (f"{mean:.4g}" for mean in trend.means)
        if test._cut is not None:
            subject, (before, after) = f"the risk of {subject}", map(test._percent, trend.means)
        return (
            f"with the other columns held fixed, {subject} goes from about "
            f"{before} to {after} as {self.column} goes from {low} to {high} "
            f"({-agreement / trend.error:.1f} standard errors)"
        )

    @property
    def _predicate(self) -> str:
        verb = "fall" if self.increasing else "rise"
        return f"does not {verb} as {self.column} rises{self._region_suffix}"


def require_one_order(constraints: Sequence[MonotonicScheme]) -> None:
    """Refuse two orders for the categories of one column."""
    orders: dict[str, tuple[str, ...] | None] = {}
    for constraint in constraints:
        if orders.setdefault(constraint.column, constraint.order) != constraint.order:
            raise InputError(
                f"The monotonic constraints on {constraint.column!r} give different orders. Use "
                "the same one, with increasing=False where the probability falls along it."
            )


def opposed_columns(constraints: list[MonotonicConstraint]) -> list[str]:
    """The columns that have both an increasing and a decreasing constraint."""
    increasing = {each.column for each in constraints if each.increasing}
    return sorted(increasing & {each.column for each in constraints if not each.increasing})


@dataclass(frozen=True, eq=False)
class MonotonicKnowledge(Knowledge):
    """Ordered pairs of points, for kernels whose coefficients' signs cannot keep the constraint."""

    constraint: MonotonicConstraint = field(kw_only=True)  # with its order filled in
    spot_check: Callable[[DecisionFunction], Mapping[str, float]] = field(kw_only=True)

    def _scope(self, kernels: Sequence[Kernel]) -> str:
        is_kept_by_signs = all(
            isinstance(kernel, Linear)
            or (isinstance(kernel, SoftBoxKernel) and self.name in kernel.obeys)
            for kernel in kernels
        )
        return EVERYWHERE if is_kept_by_signs else NEAR_THE_DATA

    def _formulate(
        self, problem: Problem, encoder: Encoder, policy: DecisionRule
    ) -> LinearConstraint | ConvexTerm | None:
        if self._scope([problem.kernel]) == EVERYWHERE:  # by `sign_constraints`
            return None
        return super()._formulate(problem, encoder, policy)

    def _decision_function(
        self, F: DecisionFunction, encoder: Encoder, policy: DecisionRule
    ) -> DecisionFunction:
        def where_defined(table: Table) -> np.ndarray:  # its pairs need no reading
            terms = (feature.values(table) for feature in formula_features(encoder).values())
            return F(table) + sum(0 * values for values in terms)

        return where_defined

    def _record(self, context: FitContext) -> KnowledgeRecord:
        is_exact = self._scope(context.kernels) == EVERYWHERE
        return Knowledge._record(
            replace(self, review=self.spot_check) if is_exact else self, context
        )


def monotonic_constraints(knowledge: list[Knowledge]) -> list[MonotonicConstraint]:
    """The monotonic constraints among this knowledge, with their orders filled in."""
    return [item.constraint for item in knowledge if isinstance(item, MonotonicKnowledge)]


# Constraints on the signs of coefficients


def sign_constraints(
    scheme: Any, knowledge: list[Knowledge], kernel: Kernel, encoder: Encoder, like: Matrix
) -> list[LinearConstraint]:
    """The constraints for whatever of this knowledge the signs keep. `like` is encoded rows."""
    kept = enforced_by_signs(knowledge, kernel)
    if isinstance(kernel, SoftBoxKernel):
        if not (kept and kernel.signed.any()):
            return []
        name = " and ".join(each.get_name() for each in kept)
        return [LinearConstraint.sign_bounds(name, like, np.flatnonzero(kernel.signed), 1)]
    constraints = []
    for name, columns, sign in _signed_columns(scheme, kept, encoder):
        signs = LinearConstraint.sign_bounds(name, like, columns, sign)
        if len(columns) > 1:  # the differences between neighbouring categories have the sign
            differences = signs.matrix[1:] - signs.matrix[:-1]
            signs = replace(signs, matrix=differences, lower_bound=signs.lower_bound[1:])
        constraints.append(signs)
    return constraints


def with_exact_signs(
    f: Expansion, scheme: Any, knowledge: list[Knowledge], encoder: Encoder
) -> Expansion:
    """f without the wrong signs within a solver's tolerance, which would show far from the data."""
    kept = enforced_by_signs(knowledge, f.kernel)
    if not kept:
        return f
    if isinstance(f.kernel, SoftBoxKernel):
        theta = f.box_weights
        theta = np.where(f.kernel.signed, np.maximum(theta, 0), theta)
        return Expansion.from_box_weights(f.kernel, theta)
    weights = f.linear_weights
    for _, columns, sign in _signed_columns(scheme, kept, encoder):
        signed = sign * weights[columns]
        signed = np.maximum.accumulate(signed) if len(columns) > 1 else np.maximum(signed, 0)
        weights[columns] = sign * signed
    return Expansion.from_linear_weights(f.kernel, weights)


def sign_constrained_beliefs(scheme: Any) -> list[FormulaBelief]:
    """The effects and scores that read a constrained column, and so must keep their own sign."""
    columns = {constraint.column for constraint in scheme.all(MonotonicConstraint)}
    return [each for each in scheme.all(FormulaBelief) if columns & set(each.formula.columns)]


def _encoded_columns(name: str, order: Sequence[str] | None, encoder: Encoder) -> np.ndarray:
    """The encoded column of a number, or the indicators of an order from low to high."""
    if order is None:
        return np.array([encoder.numeric_columns.index(name)])
    return np.array([encoder.one_hot_positions[name][value] for value in order])


def enforced_by_signs(knowledge: list[Knowledge], kernel: Kernel) -> list[MonotonicConstraint]:
    """The constraints that the signs of this kernel's coefficients can keep."""
    return monotonic_constraints(
        [item for item in knowledge if item._scope([kernel]) == EVERYWHERE]
    )


def _signed_columns(
    scheme: Any, kept: list[MonotonicConstraint], encoder: Encoder
) -> list[tuple[str, np.ndarray, int]]:
    """For a linear F: each constraint's or term's name, its encoded columns, and their sign."""
    signed = [(c.get_name(), _encoded_columns(c.column, c.order, encoder), c.sign) for c in kept]
    for belief in sign_constrained_beliefs(scheme) if kept else ():
        signed.append((belief.get_name(), belief.encoded_columns(encoder), belief.sign))
    return signed


# Constraints on sampled pairs


@dataclass(frozen=True, eq=False)
class _OrderedPairs:
    """Pairs of points that differ in one column, and should have F(low) ≤ F(high)."""

    low: Table
    high: Table

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, pairs: np.ndarray) -> _OrderedPairs:
        return _OrderedPairs(self.low[pairs], self.high[pairs])

    def __add__(self, other: _OrderedPairs) -> _OrderedPairs:
        return _OrderedPairs(
            concat_tables([self.low, other.low]), concat_tables([self.high, other.high])
        )

    def violations(self, decision: DecisionFunction) -> np.ndarray:
        """How far each pair is out of order; below 0 if it is in order."""
        return decision(self.low) - decision(self.high)


@dataclass(frozen=True, eq=False)
class _PairSearch:
    """The search for pairs that a fitted function puts out of order."""

    constraint: MonotonicConstraint
    rows: Table
    tolerance: float
    centre: float  # from which F's size is measured

    def draw(self, seed: int, count: int = _N_PAIRS) -> _OrderedPairs:
        """Pairs of plausible new rows, a random step apart in the column."""
        random = np.random.default_rng(seed)
        column = self.constraint.column
        rows, others = (self.rows[at] for at in random.integers(len(self.rows), size=(2, count)))
        # New rows differ from the training rows in every column, and not just in this one.
        rows = mix_tables(rows, others, random.random((_N_MASKS, len(rows.columns))) < _MIXED_SHARE)
        if self.constraint.order is None:
            scale = inliers(self.rows[column]).std() or 1.0
            step = scale * 10 ** random.uniform(*_STEP_DECADES, count)
            start = rows[column] + _JITTER * scale * random.normal(size=count) - step / 2
            end = start + step
        else:
            order = np.array(self.constraint.order, dtype=object)
            start, end = order[np.sort(np.argsort(random.random((count, len(order))))[:, :2]).T]
        low, high = (rows.assign(**{column: v}) for v in (start, end)[:: self.constraint.sign])
        pairs = _OrderedPairs(low, high)
        if (region := self.constraint.region) is not None:
            pairs = pairs[(membership(region, low) == 1) & (membership(region, high) == 1)]
        return pairs

    def knowledge(self, pairs: _OrderedPairs, round_: int) -> Knowledge:
        """The constraints that keep these pairs in order."""
        identity = sparse.eye_array(len(pairs))
        differences = sparse.hstack([-identity, identity], format="csr")
        return MonotonicKnowledge(
            self.constraint.get_name(),
            concat_tables([pairs.low, pairs.high]),
            Inequalities(differences, np.zeros(len(pairs))),
            self._review,
            lambda decision: self._refine(pairs, round_, decision),
            about_risk=True,
            constraint=self.constraint,
            spot_check=lambda decision: self._review(decision, _FEW_PAIRS),
        )

    def _review(self, decision: DecisionFunction, count: int = _N_PAIRS) -> dict[str, float]:
        violations = self.draw(_MAX_ROUNDS + 1, count).violations(decision)  # an unused seed
        n_violated = np.count_nonzero(violations > self.tolerance)
        return {
            "fresh_pairs_broken": n_violated / max(len(violations), 1),
            "worst_violation": float(np.nanmax(violations, initial=0)),
        }

    def _refine(
        self, imposed: _OrderedPairs, round_: int, decision: DecisionFunction
    ) -> Knowledge | None:
        drawn = self.draw(seed=round_)
        violations = drawn.violations(decision)
        is_violated = violations > self.tolerance
        if round_ >= _MAX_ROUNDS or is_violated.sum() <= _MAX_VIOLATED * len(drawn):
            return None
        usual_size = np.nan_to_num(np.abs(decision(imposed.low) - self.centre)).mean()
        active = imposed[~(imposed.violations(decision) < -_MAX_SLACK * usual_size)]
        # Add mostly the steepest pairs, and some others, since the steepest lie together.
        violated, slopes = drawn[is_violated], violations[is_violated]
        if self.constraint.order is None:
            column = self.constraint.column
            slopes = slopes / np.abs(violated.high[column] - violated.low[column])
        ranks = np.linspace(0, np.sqrt(len(violated) - 1), _N_ADDED) ** 2
        added = violated[np.argsort(-slopes)[np.unique(ranks.astype(int))]]
        return self.knowledge(active + added, round_ + 1)
