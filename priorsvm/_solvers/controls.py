"""What every solver is told besides the problem."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from priorsvm._problem.definition import Problem, Solution
from priorsvm._problem.span import Span, span_of

if TYPE_CHECKING:
    from tqdm import tqdm

SMALL = 400  # rows; up to here nine digits cost next to nothing
_POLISHED = 1e-9


@dataclass(frozen=True, eq=False)
class Controls:
    """When to stop, where to start, and whom to tell."""

    tol: float
    max_iter: int | None = None
    start: Solution | None = None  # of a problem with the same rows
    polish: bool = True
    span_of: Callable[[Problem], Span] = span_of  # or a cache of it
    bar: tqdm | None = field(default=None, repr=False)

    def aim(self, rows: int) -> float:
        """The gap worth trying for. Only missing `tol` counts as failure."""
        return min(self.tol, _POLISHED) if rows <= SMALL and self.polish else self.tol

    def report(self, measure: str, value: float) -> None:
        """Show progress, if there is a bar."""
        if self.bar is not None:
            self.bar.set_postfix_str(f"{measure} {value:.2g}", refresh=False)
            self.bar.update()
