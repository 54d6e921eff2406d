from __future__ import annotations

from typing import Any

import numpy as np

from priorsvm._data.checks import check_flag, suggestion
from priorsvm._data.table import Table, join_tables
from priorsvm._language.mesh import POOL
from priorsvm._language.region import Region
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Decision, Knowledge, Sample, Scheme

_PROBES = 20_000
_ADDED = 60  # pairs in each round
_ROUNDS = 12
_ENOUGH = 0.002  # share of probes that may still break the order
_NOTICEABLE = 1e-6


class Monotone(Scheme):
    """Risk does not fall as a column rises.

    The model is refitted with constraints F(lower) ≤ F(higher) on pairs of points near the data
    that broke the order, until few do. `knowledge_` gives the share of fresh pairs that still do.

    Parameters
    ----------
    column : str or list of str
    region : str, Region or callable, optional
        Ask it only of pairs that lie in this region.
    increasing : bool
        False asks that risk does not rise.
    """

    def __init__(self, column: Any, region: Any = None, increasing: bool = True) -> None:
        self.column = column
        self.region = region
        self.increasing = increasing

    def weights(self, sample: Sample) -> float:
        return 1.0

    def knowledge(self, sample: Sample) -> list[Knowledge]:
        return [_Order(self, column, sample.X).start() for column in self._columns()]

    def regions(self) -> list[Region]:
        return [] if self.region is None else [Region(self.region)]

    def _columns(self) -> list[str]:
        return list(self.column) if isinstance(self.column, list | tuple) else [self.column]

    def _check(self) -> None:
        self.regions()
        check_flag("increasing", self.increasing)
        if not self._columns() or not all(isinstance(name, str) for name in self._columns()):
            raise InputError(
                f"column must be a name such as 'age' or 'x0', or a list; got {self.column!r}."
            )

    def _phrase(self, column: str) -> str:
        where = "".join(f" where {region}" for region in self.regions())
        return f"does not {'fall' if self.increasing else 'rise'} as {column} rises{where}"

    def _in_words(self, positive: str, negative: str) -> list[str]:
        return [f"The risk of {positive} {self._phrase(column)}." for column in self._columns()]


class _Order:
    """The search for pairs that break the order in one column."""

    def __init__(self, scheme: Monotone, column: str, rows: Table) -> None:
        if column not in rows.columns:
            raise InputError(
                f"monotone names {column!r}, which is not a column. "
                f"{suggestion(column, rows.columns)}"
            )
        if column in rows._texts:
            raise InputError(f"monotone needs a numeric column, but {column!r} is text.")
        self.scheme, self.column, self.rows = scheme, column, rows
        self.name = f"risk {scheme._phrase(column)}"
        for region in scheme.regions():
            self.rows = rows[region.contains(rows)]
        if not len(self.rows):
            raise InputError(f"No training row lies in the region of {self.name!r}. Widen it.")
        self.rows = self.rows[: 10 * POOL]

    def start(self) -> Knowledge:
        safer, riskier = self.pairs(0)
        if not len(safer):
            raise InputError(f"{self.column!r} cannot vary inside the region of {self.name!r}.")
        return self.knowledge(safer[:1], riskier[:1], 1)

    def pairs(self, seed: int) -> tuple[Table, Table]:
        """Training rows with the column moved nearby, and the same with it moved a step higher."""
        random = np.random.default_rng(seed)
        rows = self.rows[random.integers(len(self.rows), size=_PROBES)]
        scale = self.rows[self.column].std() or 1.0
        step = scale * 10 ** random.uniform(-1.3, 0, _PROBES)
        low = rows[self.column] + 0.4 * scale * random.normal(size=_PROBES) - step / 2
        lower, higher = rows.assign(**{self.column: low}), rows.assign(**{self.column: low + step})
        for region in self.scheme.regions():
            inside = (region._truth(lower) == 1) & (region._truth(higher) == 1)
            lower, higher = lower[inside], higher[inside]
        return (lower, higher) if self.scheme.increasing else (higher, lower)

    def knowledge(self, safer: Table, riskier: Table, round_: int) -> Knowledge:
        count = len(safer)

        def review(decision: Decision) -> dict[str, float]:
            low, high = map(decision, self.pairs(_ROUNDS + 1))
            return {
                "fresh_pairs_broken": float(np.mean(low - high > _NOTICEABLE)),
                "worst_violation": float(np.max(low - high, initial=0)),
            }

        def refine(decision: Decision) -> Knowledge | None:
            low, high = self.pairs(round_)
            drop = decision(low) - decision(high)
            broken = np.flatnonzero(drop > _NOTICEABLE)
            if round_ >= _ROUNDS or len(broken) <= _ENOUGH * len(drop):
                return None
            # Short pairs bind hardest, so rank by the fall per unit; keep one pair per row.
            steep = drop[broken] / np.abs(high[self.column] - low[self.column])[broken]
            ranked = broken[np.argsort(-steep)]
            added = ranked[
                np.unique(np.linspace(0, (len(ranked) - 1) ** 0.5, _ADDED) ** 2 // 1).astype(int)
            ]
            # Pairs that hold with room to spare only slow the next fit.
            room = decision(riskier) - decision(safer)
            kept = room <= 0.02 * np.abs(decision(safer)).mean()
            return self.knowledge(
                join_tables([safer[kept], low[added]]),
                join_tables([riskier[kept], high[added]]),
                round_ + 1,
            )

        points = join_tables([safer, riskier])
        return Knowledge(
            self.name, points, lambda F: F[:count] <= F[count:], review, refine, about_risk=True
        )
