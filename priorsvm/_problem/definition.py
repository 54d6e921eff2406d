"""The canonical problem.

    minimise    Ω(f) + Σ_i cost_i · loss(margin_i − y_i·(f(x_i) + b) − G_i·v)
    over        f, the offset b, and the slopes v ≥ 0

Ω is ½‖f‖², or ‖c‖₁ for f = Σ c_j·K(t_j, ·). A row's cost is C times its weight.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from priorsvm._data.table import Matrix, stack_rows, take_rows
from priorsvm._problem.losses import Loss
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._span import Expansion


@dataclass(frozen=True, eq=False)
class Rows:
    """Training rows, then knowledge rows. Every cost is positive; G may have no columns."""

    X: Matrix
    y: np.ndarray
    cost: np.ndarray
    margin: np.ndarray
    G: np.ndarray

    @classmethod
    def stacked(cls, parts: list[Rows]) -> Rows:
        """One part after another. Each keeps its own slopes."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            stack_rows([part.X for part in parts]),
            np.concatenate([part.y for part in parts]),
            np.concatenate([part.cost for part in parts]),
            np.concatenate([part.margin for part in parts]),
            block_diag(*(part.G for part in parts)),
        )

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Any) -> Rows:
        return Rows(
            take_rows(self.X, rows), self.y[rows], self.cost[rows], self.margin[rows], self.G[rows]
        )

    def shortfall(self, f: np.ndarray, b: float, v: np.ndarray) -> np.ndarray:
        t = self.margin - self.y * (f + b)
        return t - self.G @ v if len(v) else t


@dataclass(frozen=True, eq=False)
class Term:
    """Convex knowledge about F at some points.

    `impose` takes F there as a cvxpy expression and returns constraints and a penalty.
    """

    name: str
    X: Matrix
    impose: Callable[[Any], tuple[list[Any], Any]]


@dataclass(frozen=True, eq=False)
class Problem:
    rows: Rows
    kernel: Kernel
    loss: Loss
    offset: bool = True
    one_norm: bool = False  # Ω is ‖c‖₁
    landmarks: Matrix | None = None  # f lies in their span; always given for the 1-norm
    hard_margin: bool = False  # no slack is allowed, and the costs mean nothing
    terms: tuple[Term, ...] = ()

    @cached_property
    def largest_kernel_value(self) -> float:
        with np.errstate(over="ignore"):
            return float(self.kernel._diagonal(self.sites).max())

    @property
    def kappa(self) -> float | None:
        """What the certificate needs to know about the offset."""
        return self.largest_kernel_value**0.5 if self.offset else None

    @property
    def sites(self) -> Matrix:
        """Every point at which the problem looks at f."""
        return stack_rows([self.rows.X, *(term.X for term in self.terms)])


@dataclass(frozen=True, eq=False)
class Solution:
    f: Expansion
    b: float
    v: np.ndarray
    multipliers: np.ndarray
    objective: float
    gap: float  # relative to the objective
    solver: str
    iterations: int
