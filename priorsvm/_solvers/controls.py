"""What every solver is told besides the problem."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from priorsvm._problem.definition import Solution

SMALL = 400  # rows; up to here nine digits cost next to nothing


@dataclass(frozen=True, eq=False)
class Controls:
    tol: float
    max_iter: int | None = None
    start: Solution | None = None  # of a problem with the same rows
    polish: bool = True
    bar: Any = field(default=None, repr=False)

    def aim(self, rows: int) -> float:
        """The gap worth trying for. Only missing `tol` counts as failure."""
        return min(self.tol, 1e-9) if rows <= SMALL and self.polish else self.tol

    def report(self, measure: str, value: float) -> None:
        if self.bar is not None:
            self.bar.set_postfix_str(f"{measure} {value:.2g}", refresh=False)
            self.bar.update()
