"""Facts about raw rows that some kernels see as extra columns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorsvm._data.table import Table
from priorsvm._expressions.meaning import evaluate_rule
from priorsvm._expressions.region import Region
from priorsvm._expressions.syntax import Expression


@dataclass(frozen=True)
class MissingIndicator:
    """Whether a column's value was missing."""

    column: str

    @property
    def name(self) -> str:
        return f"missing({self.column})"

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def __call__(self, table: Table) -> np.ndarray:
        return table.is_missing(self.column)


@dataclass(frozen=True)
class RegionIndicator:
    """Whether a row is known to lie in a region."""

    region: Region

    @property
    def name(self) -> str:
        return str(self.region)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.region.columns

    def __call__(self, table: Table) -> np.ndarray:
        return self.region._truth(table) == 1


@dataclass(frozen=True)
class ConditionIndicator:
    """Whether a row meets those conditions of a rule that do not mention one column."""

    region: Region
    column: str

    @property
    def name(self) -> str:
        return f"{self.region}, whatever {self.column} is"

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that it reads. There are none if it is always open."""
        kept = self._kept(self.region._tree)
        return tuple(dict.fromkeys(name for part in kept for name in part.columns()))

    def __call__(self, table: Table) -> np.ndarray:
        kept = self._kept(self.region._tree_for(table))
        with self.region._applied_to(table) as columns:
            return np.broadcast_to(evaluate_rule(Expression("and", kept), columns) == 1, len(table))

    def _kept(self, rule: Expression | None) -> tuple[Expression, ...]:
        return tuple(part for part in _conditions(rule) if self.column not in part.columns())


def stated_range(region: Region | None, column: str) -> tuple[float, float]:
    """Limits that a column stays within throughout a region, as far as they are plainly stated."""
    low = -np.inf
    high = np.inf
    for condition in _conditions(None if region is None else region._tree):
        kinds = [part.op for part in condition.parts]
        if condition.op in ("<", "<=", ">", ">=") and sorted(kinds) == ["column", "constant"]:
            name, limit = (condition.parts[kinds.index(k)].value for k in ("column", "constant"))
            if name == column and isinstance(limit, float):
                if (condition.op in ("<", "<=")) == (kinds[0] == "column"):
                    high = min(high, limit)
                else:
                    low = max(low, limit)
    return low, high


def _conditions(rule: Expression | None) -> list[Expression]:
    """The parts that must all hold. A function has none that can be read."""
    if rule is None:
        return []
    if rule.op != "and":
        return [rule]
    return [condition for part in rule.parts for condition in _conditions(part)]
