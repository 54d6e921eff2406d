"""Invariances: "this change to a row leaves its label as it is"."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorsvm._data.checks import suggestion
from priorsvm._data.table import Table
from priorsvm._expressions.formula import Formula
from priorsvm._statement.demands import Mesh
from priorsvm._statement.records import MeshSource
from priorsvm._statement.sample import Sample
from priorsvm.exceptions import RuleError


@dataclass(frozen=True, eq=False, kw_only=True)
class Copies(Mesh):
    """A changed copy of each training row, with that row's own label, weight and confidence."""

    name: str
    of: Sample


@dataclass(frozen=True)
class Symmetry(MeshSource):
    """Each named column gets the value of its formula. All formulas read the unchanged row."""

    changes: tuple[tuple[str, Formula], ...]
    weight: float

    suits_many_classes = True

    @property
    def name(self) -> str:
        return f"invariance under {self._in_symbols}"

    def in_words(self, positive: str, negative: str) -> list[str]:
        return [f"A row stays as likely to be {positive} under the change {self._in_symbols}."]

    def needs_all_rows(self, gives_risks: bool) -> bool:
        return True

    def meshes(self, sample: Sample) -> list[Mesh]:
        changed = self.applied_to(sample.X)
        return [Copies(changed, 0, self.weight, name=self.name, of=replace(sample, X=changed))]

    def applied_to(self, rows: Table) -> Table:
        """The changed copies of rows whose gaps have been filled."""
        features = rows._features
        values = {name: _new_values(name, formula, features) for name, formula in self.changes}
        return rows.assign(**values)

    @property
    def _in_symbols(self) -> str:
        return ", ".join(f"{name} → {formula}" for name, formula in self.changes)


def _new_values(name: str, formula: Formula, rows: Table) -> np.ndarray:
    """The column after the change, with a gap wherever the formula reads one."""
    if name not in rows.columns:
        raise RuleError(
            f"transform names {name!r}, which is not a column that the model learns from. "
            f"{suggestion(name, rows.columns)}"
        )
    if name in rows._texts:
        source = formula.bare_column
        if source not in rows._texts:
            raise RuleError(
                f"{name!r} holds text, so transform can only give it another column of text."
            )
        return np.where(rows._gaps_in(source), np.nan, rows[source])
    values = formula(rows)
    for column in formula.columns:
        values = np.where(rows._gaps_in(column), np.nan, values)
    return values
