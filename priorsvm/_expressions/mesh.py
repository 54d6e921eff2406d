"""Draw points on one side of a region's boundary, near the data.

Each point starts as a training row, and only the rule's own columns move. A uniform mesh in many
dimensions would be far from every row, where a Gaussian kernel learns nothing from it.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from priorsvm._data.outliers import inliers
from priorsvm._data.table import Table, select_columns
from priorsvm._expressions.region import Region, guarded_columns, membership
from priorsvm._expressions.syntax import Expression
from priorsvm.exceptions import InputError, RuleError

Points = dict[str, np.ndarray]  # the columns that move, with a value for each point

N_SUBSAMPLE = 2000  # training rows to start from

# The search, which brings each point to its side of the boundary.
_CATEGORY_ROUNDS = 8  # branches can ask different categories of one column
_SEARCH_STEPS = 1500
_PATIENCE = 100  # steps, after which one point inside is enough: the rest can copy it
_STATED_SHARE = 0.3  # of the jumps go to a constant of the rule, which may lie beyond the data
_SEARCH_JUMP_SHARE = 0.5  # of the moves are jumps, and the others small steps
_OVERSHOOTS = (0, 1e-9, 0.3)  # of a secant step: onto the boundary, just past it, or well past it
_MAX_STRETCH = 1e6  # a longer secant step comes from a flat g, and is not taken
_MIN_DISTANCE = 1e-300  # on the edge of a strict inequality g is 0, but the point is not inside

# The spreading, which then moves the points about on their side.
_SPREAD_STEPS = 20
_SPREAD_JUMP_SHARE = 0.7
_STEP_POWERS = (-2, -0.3)  # a small step is 10**this standard deviations: a hundredth to a half

# A function does not say which columns it reads, so each is tried on a few rows.
_PROBED_ROWS = 50
_MAX_PROBED_COLUMNS = 1000  # of sparse data, where each try copies the matrix


def draw_mesh(region: Region, rows: Table, count: int, both_sides: bool) -> Table:
    """`count` points inside the region, or half inside and half outside.

    A column of the rule has missing values only if the rows have some, or the region needs them.
    """
    pool = rows[:N_SUBSAMPLE]
    guarded = guarded_columns(region)
    nullable = [name for name in guarded if name in pool.columns and pool.is_missing(name).any()]
    try:
        return _draw(region, pool, count, both_sides, nullable)
    except RuleError:
        if nullable == guarded:
            raise
    return _draw(region, pool, count, both_sides, guarded)


def require_features(name: str, region: Region, rows: Table) -> None:
    """Refuse what is stated of F in a region that reads an ignored column, which F cannot see."""
    if rows.schema.ignored:
        read = _ProposalSampler(region, rows[:N_SUBSAMPLE], []).columns
        if ignored := [column for column in read if column in rows.schema.ignored]:
            raise InputError(
                f"{name!r} would make the model depend on {ignored[0]!r}, which is ignored. Learn "
                "from that column, or leave it out of the rule."
            )


def _draw(region: Region, pool: Table, count: int, both_sides: bool, nullable: list[str]) -> Table:
    inside = np.arange(count) < (count / 2 if both_sides else count)
    starts = pool[_starting_rows(region.contains(pool), inside)]
    walk = _RandomWalk(region, _ProposalSampler(region, pool, nullable), starts, inside)
    walk.set_categories()
    walk.search()
    walk.replace_misplaced()
    walk.spread()
    return starts.assign(**walk.points)


def _starting_rows(row_is_inside: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """A row for each point. Every other point gets one that is on its side, while they last."""
    rows = np.arange(len(inside)) % len(row_is_inside)
    for side in (True, False):
        on_side = np.flatnonzero(row_is_inside == side)
        slots = np.flatnonzero(inside == side)[::2][: len(on_side)]
        rows[slots] = on_side[: len(slots)]
    return rows


def _set_categories(
    rule: Expression, at: np.ndarray, points: Points, random: np.random.Generator
) -> None:
    """Set the categories that the rule asks for at these points; each `or` is random."""
    if rule.op in ("and", "or"):
        branch = random.integers(len(rule.parts), size=len(at))
        for number, part in enumerate(rule.parts):
            _set_categories(part, at if rule.op == "and" else at[branch == number], points, random)
    elif rule.as_simple(("==", "in")):
        values = points[rule.columns()[0]]
        if values.dtype == object:
            values[at] = random.choice(np.array(rule.constants(), dtype=object), len(at))


class _ProposalSampler:
    """Random new values for the region's columns: a jump to a known value, or a small step."""

    def __init__(self, region: Region, pool: Table, nullable: list[str]) -> None:
        self.pool = pool
        self.nullable = nullable
        self._stds: dict[str, float] = {}
        self.random = np.random.default_rng(0)
        self.constants = region._parsed.compared_constants(pool) if region._parsed else {}
        for name in nullable:
            self.constants[name].append(np.nan)
        self.columns = region.columns if region._parsed else self._columns_read(region)

    def searching(self, name: str, values: np.ndarray) -> np.ndarray:
        """Large moves, for points that have yet to reach their side."""
        seen = self._seen(name)
        count = len(values)
        jump = self.random.choice(seen, count)
        if constants := self.constants.get(name):
            stated = self.random.choice(np.array(constants, dtype=seen.dtype), count)
            jump = np.where(self._bernoulli(_STATED_SHARE, count), stated, jump)
        if seen.dtype == object:
            return jump
        stepped = values + self._small_steps(name, count)
        return np.where(self._bernoulli(_SEARCH_JUMP_SHARE, count), jump, stepped)

    def spreading(self, name: str, values: np.ndarray, searched: np.ndarray) -> np.ndarray:
        """Small steps. But the search ends near the boundary, so `searched` points also jump."""
        seen = self._seen(name)
        count = len(values)
        jump = self.random.choice(seen, count)
        if seen.dtype == object:
            return values
        stepped = values + self._small_steps(name, count)
        if np.isin(seen, (0, 1)).all():  # there is nothing between the levels of a 0/1 code
            return values
        return np.where(searched & self._bernoulli(_SPREAD_JUMP_SHARE, count), jump, stepped)

    def read(self, rows: Table, name: str) -> np.ndarray:
        """A column's values, with NaN where missing if the points may have missing values."""
        if name in self.nullable:
            return np.where(rows.is_missing(name), np.nan, rows[name])
        return rows[name]

    def _seen(self, name: str) -> np.ndarray:
        """The values to jump to. They include NaN only if there is nothing else."""
        values = self.read(self.pool, name)
        present = values[pd.notna(values)]
        return present if len(present) else values

    def _bernoulli(self, share: float, count: int) -> np.ndarray:
        return self.random.random(count) < share

    def _small_steps(self, name: str, count: int) -> np.ndarray:
        if name not in self._stds:
            self._stds[name] = inliers(self._seen(name)).std() or 1.0
        steps = self.random.normal(size=count) * self._stds[name]
        return steps * 10 ** self.random.uniform(*_STEP_POWERS, count)

    def _columns_read(self, region: Region) -> tuple[str, ...]:
        """The columns in which a move changes g."""
        rows = self.pool[:_PROBED_ROWS]
        if rows.is_sparse and len(rows.columns) > _MAX_PROBED_COLUMNS:
            raise RuleError("For wide sparse data, state the region as a rule or give points=.")
        before = region._g(rows)

        def matters(name: str) -> bool:
            moved = rows.assign(**{name: self.searching(name, rows[name])})
            return not np.array_equal(before, region._g(moved), equal_nan=True)

        return tuple(filter(matters, rows.columns))


class _RandomWalk:
    """A random walk that never lets a point get further from its side of the boundary."""

    def __init__(
        self, region: Region, sampler: _ProposalSampler, starts: Table, inside: np.ndarray
    ) -> None:
        self.region = region
        self.sampler = sampler
        self.random = sampler.random
        self.inside = inside
        # Every step copies the table, so it is cut down to the columns that a rule reads.
        self.starts = select_columns(starts, sampler.columns) if region._parsed else starts
        self.points = {name: sampler.read(starts, name) for name in sampler.columns}
        self.distance = self._distance_of(self.points)
        self.searched = self.distance > 0

    def set_categories(self) -> None:
        """Give the misplaced points the categories that the rule asks for, by random branches.

        Changing one of many categorical columns at a time would take thousands of steps to arrive.
        """
        if self.region._parsed is None or not self.starts.categories:
            return
        rule = self.region._tree_for(self.starts)
        for _ in range(_CATEGORY_ROUNDS):
            misplaced = self.inside & (self.distance > 0)
            if not misplaced.any():
                return
            proposal = {name: values.copy() for name, values in self.points.items()}
            _set_categories(rule, np.flatnonzero(misplaced), proposal, self.random)
            self._accept(proposal, misplaced)

    def search(self) -> None:
        """Move the misplaced points, until all are on their side or the steps run out."""
        for step in range(_SEARCH_STEPS):
            misplaced = self.distance > 0
            any_is_inside = not misplaced[self.inside].all()
            if not (self.points and misplaced.any()) or (step > _PATIENCE and any_is_inside):
                return
            proposal = self._one_move_each(self.sampler.searching, misplaced)
            for candidate in (proposal, self._secant_step(proposal)):
                self._accept(candidate, self.distance > 0)

    def replace_misplaced(self) -> None:
        """Each point that is still misplaced takes the values of one that reached its side."""
        if not (self.distance[self.inside] == 0).any():
            raise RuleError(
                f"No point could be found inside the region {str(self.region)!r}. Check that "
                "its conditions can hold together, or give the mesh itself as points=."
            )
        for side in (True, False):
            arrived = np.flatnonzero((self.distance == 0) & (self.inside == side))
            misplaced = np.flatnonzero((self.distance > 0) & (self.inside == side))
            if len(arrived):
                donors = self.random.choice(arrived, len(misplaced))
                for values in self.points.values():
                    values[misplaced] = values[donors]
        self.distance = self._distance_of(self.points)

    def spread(self) -> None:
        """Move all points about, which separates the copies and takes them off the boundary."""
        if self.starts.categories.keys() >= self.points.keys():  # categories have no small steps
            return
        all_points = np.ones(len(self.inside), bool)
        move = partial(self.sampler.spreading, searched=self.searched)
        for _ in range(_SPREAD_STEPS):
            self._accept(self._one_move_each(move, all_points), all_points)

    def _one_move_each(
        self, move: Callable[[str, np.ndarray], np.ndarray], moving: np.ndarray
    ) -> Points:
        """The points, after each moving one has moved in one column, chosen at random."""
        chosen = self.random.integers(len(self.points), size=len(moving))
        return {
            name: np.where(moving & (chosen == position), move(name, values), values)
            for position, (name, values) in enumerate(self.points.items())
        }

    def _secant_step(self, proposal: Points) -> Points:
        """The proposed move, stretched to where it meets the boundary. That finds thin regions."""
        count = len(self.distance)
        with np.errstate(all="ignore"):
            stretch = self.distance / (self.distance - self._distance_of(proposal))
        overshoot = self.random.choice(_OVERSHOOTS, count) * self.random.random(count)
        stretch *= 1 + overshoot
        stretch = np.where(np.abs(stretch) < _MAX_STRETCH, stretch, 1)
        stretched = dict(proposal)
        for name, values in self.points.items():
            if values.dtype != object:
                stretched[name] = values + stretch * (proposal[name] - values)
        return stretched

    def _accept(self, candidate: Points, allowed: np.ndarray) -> None:
        """Move the allowed points for which the candidate is no further from their side."""
        reached = self._distance_of(candidate)
        accepted = allowed & (reached <= self.distance)
        self.distance = np.where(accepted, reached, self.distance)
        for name, values in self.points.items():
            values[accepted] = candidate[name][accepted]

    def _distance_of(self, points: Points) -> np.ndarray:
        """0 for a point on its own side, and otherwise how far it has to go."""
        table = self.starts.assign(**points)
        g = self.region._g(table)
        way_in = np.maximum(g, 0).sum(axis=1)
        way_out = -g.max(axis=1)
        distance = np.maximum(np.where(self.inside, way_in, way_out), _MIN_DISTANCE)
        distance[membership(self.region, table) == self.inside] = 0
        distance[~np.isfinite(g).all(axis=1)] = np.inf
        return distance
