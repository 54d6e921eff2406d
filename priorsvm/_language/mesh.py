"""Draw points on one side of a region's boundary, near the data.

Each point starts as a training row, and only the rule's own columns move. A uniform mesh in many
dimensions would be far from every row, where a Gaussian kernel learns nothing from it.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from priorsvm._data.table import Table, dense
from priorsvm._language.region import Region
from priorsvm.exceptions import RuleError

POOL = 2000  # training rows to start from
_SEARCH_STEPS = 1500
_SPREAD_STEPS = 20


def draw_mesh(region: Region, rows: Table, count: int, both_sides: bool) -> Table:
    """`count` points inside the region, or half inside and half outside."""
    pool = rows[:POOL]
    walk = _Walk(region, pool)
    inside = np.arange(count) < (count + 1) // 2 if both_sides else np.ones(count, bool)
    # Up to half of the points start from rows that are on their side already.
    within = region.contains(pool)
    anchors = np.arange(count) % len(pool)
    for side in (True, False):
        natives = np.flatnonzero(within == side)
        slots = np.flatnonzero(inside == side)[::2][: len(natives)]
        anchors[slots] = natives[: len(slots)]
    starts = pool[anchors]
    columns = walk.run(starts, inside)
    return starts.assign(**columns) if columns else starts


class _Walk:
    """A random walk that never lets a point get further from its side of the boundary."""

    def __init__(self, region: Region, pool: Table) -> None:
        self.region, self.pool = region, pool
        self.random = np.random.default_rng(0)
        self.moved: Any = False
        self.constants = region._constants()
        self.names = region.columns if region._tree else self._columns_that_matter()

    def run(self, starts: Table, inside: np.ndarray) -> dict[str, np.ndarray]:
        self.starts, self.inside = self._narrowed(starts), inside
        columns = {name: starts[name] for name in self.names}
        distance = self._distance(columns)
        self.moved = distance > 0
        for step in range(_SEARCH_STEPS if self.names else 0):
            astray = distance > 0
            if not astray.any() or (step > 100 and not astray[inside].all()):
                break
            distance = self._step(columns, distance, astray, searching=True)
        for side in (True, False):
            found = np.flatnonzero((distance == 0) & (inside == side))
            lost = np.flatnonzero((distance > 0) & (inside == side))
            if side and not len(found):
                raise RuleError(
                    f"No point could be found inside the region {str(self.region)!r}. Check that "
                    "its conditions can hold together, or give the mesh itself as points=."
                )
            if len(found):
                donors = self.random.choice(found, len(lost))
                for values in columns.values():
                    values[lost] = values[donors]
        distance = self._distance(columns)
        for _ in range(_SPREAD_STEPS if self.names else 0):
            distance = self._step(columns, distance, np.ones(len(inside), bool), searching=False)
        return columns

    def _narrowed(self, table: Table) -> Table:
        """Only the rule's columns, since every step copies the table."""
        if not self.region._tree:
            return table
        numeric = [name for name in self.names if name not in table._texts]
        numbers = dense(table._numbers[:, [table._positions[name] for name in numeric]])
        texts = {name: table._texts[name] for name in self.names if name in table._texts}
        return replace(table, columns=tuple(self.names), _numbers=numbers, _texts=texts)

    def _columns_that_matter(self) -> tuple[str, ...]:
        rows = self.pool[:50]
        if sparse.issparse(rows._numbers) and len(rows.columns) > 1000:
            raise RuleError("For wide sparse data, state the region as a rule or give points=.")
        before = self.region._g(rows)
        return tuple(
            name
            for name in rows.columns
            if not np.array_equal(
                before,
                self.region._g(rows.assign(**{name: self._nudged(name, rows[name], True)})),
                equal_nan=True,
            )
        )

    def _distance(self, columns: dict[str, np.ndarray]) -> np.ndarray:
        """0 for a point on its own side, and otherwise how far it has to go."""
        table = self.starts.assign(**columns)
        g = self.region._g(table)
        short = np.where(self.inside, np.maximum(g, 0).sum(axis=1), -g.max(axis=1))
        distance = np.where(self.region._truth(table) == self.inside, 0, np.maximum(short, 1e-300))
        return np.where(np.isfinite(g).all(axis=1), distance, np.inf)

    def _step(
        self,
        columns: dict[str, np.ndarray],
        distance: np.ndarray,
        moving: np.ndarray,
        searching: bool,
    ) -> np.ndarray:
        chosen = self.random.integers(len(self.names), size=len(distance))
        proposal = {
            name: np.where(moving & (chosen == at), self._nudged(name, values, searching), values)
            for at, (name, values) in enumerate(columns.items())
        }
        proposals = [proposal]
        if searching:
            # A secant step lands on the boundary, which finds thin regions; most go a bit beyond.
            with np.errstate(all="ignore"):
                stretch = distance / (distance - self._distance(proposal))
            stretch *= 1 + self.random.choice([0, 1e-9, 0.3], len(distance)) * self.random.random(
                len(distance)
            )
            stretch = np.where(np.abs(stretch) < 1e6, stretch, 1)
            proposals.append(
                {
                    name: proposal[name]
                    if values.dtype == object
                    else values + stretch * (proposal[name] - values)
                    for name, values in columns.items()
                }
            )
        for candidate in proposals:
            reached = self._distance(candidate)
            better = (reached <= distance) & ((distance > 0) | (not searching))
            distance = np.where(better, reached, distance)
            for name, values in columns.items():
                values[better] = candidate[name][better]
        return distance

    def _nudged(self, name: str, values: np.ndarray, searching: bool) -> np.ndarray:
        seen, count = self.pool[name], len(values)
        constants = self.constants.get(name, []) if searching else []
        jump = self.random.choice(seen, count)
        if constants:
            stated = self.random.choice(np.array(constants, dtype=seen.dtype), count)
            jump = np.where(self.random.random(count) < 0.3, stated, jump)
        if seen.dtype == object:
            return jump if searching else values
        scale = seen.std() or 1.0
        noise = self.random.normal(size=count) * scale * 10 ** self.random.uniform(-2, -0.3, count)
        if searching:
            return np.where(self.random.random(count) < 0.5, jump, values + noise)
        if np.isin(seen, (0, 1)).all():  # there is nothing between the levels of a 0/1 code
            return values
        # The search stops at the boundary, where a rule is least true, so those points jump on.
        return np.where(self.moved & (self.random.random(count) < 0.7), jump, values + noise)
