"""What a problem may ask of F besides fitting its rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from priorsvm._data.table import Matrix, Table, take_rows
from priorsvm.exceptions import InputError
from priorsvm.kernels._sites import Sites

if TYPE_CHECKING:
    import cvxpy as cp

_PANDAS_REMEDY = "Give pandas values to cvxpy as arrays, with .to_numpy()."
_REMEDIES = {
    "DataFrame": _PANDAS_REMEDY,
    "Series": _PANDAS_REMEDY,
    "Minimize": "Give the expression itself.",
    "Maximize": "Give minus the expression.",
    "generator": "Make it a list.",
}


@dataclass(frozen=True, eq=False)
class LinearConstraint:
    """matrix @ (F at the sites) ≥ floor."""

    name: str
    sites: Sites
    matrix: Matrix
    floor: np.ndarray

    @classmethod
    def sign_bounds(
        cls, name: str, like: Matrix, entries: np.ndarray, sign: int
    ) -> LinearConstraint:
        """These coefficients of a linear f, or of soft boxes, have this sign or are 0.

        `like` is any encoded rows.
        """
        nowhere = take_rows(0 * like[:1], np.zeros(len(entries), np.intp))
        matrix = sign * sparse.eye_array(len(entries), format="csr")
        return cls(name, Sites(nowhere, entries), matrix, np.zeros(len(entries)))


@dataclass(frozen=True, eq=False)
class Probe:
    """A cvxpy variable that stands for F, or for a derivative of F, at some sites."""

    sites: Sites
    variable: cp.Variable
    points: Table | None = None  # the sites in raw units, if they are rows


@dataclass(frozen=True, eq=False)
class Term:
    """Any convex constraints and penalties on the variables of some probes."""

    name: str
    probes: tuple[Probe, ...]
    constraints: tuple[cp.Constraint, ...]
    penalties: tuple[cp.Expression, ...]

    @classmethod
    def of(cls, name: str, probes: tuple[Probe, ...], stated: object) -> Term:
        """Sort a constraint, a penalty or a list of those, and refuse what is not convex."""
        import cvxpy as cp

        items = as_list(stated)
        for item in items:
            if flaw := _flaw(item):
                raise InputError(
                    f"{name!r} is neither a convex cvxpy constraint nor a convex scalar: {flaw}"
                )
        constraints = tuple(item for item in items if isinstance(item, cp.Constraint))
        scalars = [item for item in items if isinstance(item, cp.Expression)]
        penalties = tuple(cp.sum(item) if item.ndim else item for item in scalars)
        return cls(name, probes, constraints, penalties)

    @property
    def variables(self) -> list[cp.Variable]:
        """Those of the probes that it uses, and any of its own."""
        return [v for item in (*self.constraints, *self.penalties) for v in item.variables()]

    @property
    def parameters(self) -> list[cp.Parameter]:
        return [p for item in (*self.constraints, *self.penalties) for p in item.parameters()]


def as_list(stated: object) -> list[object]:
    """One thing or a list of things, as a list."""
    return list(stated) if isinstance(stated, list | tuple) else [stated]


def _flaw(item: object) -> str | None:
    """Why a solver cannot take this, if it cannot."""
    import cvxpy as cp

    if not isinstance(item, cp.Constraint | cp.Expression):
        return f"it is a {type(item).__name__}. {_REMEDIES.get(type(item).__name__, '')}".strip()
    if isinstance(item, cp.Constraint) and not item.is_dcp():
        return "it must have the form convex <= concave, or affine == affine."
    if isinstance(item, cp.Expression) and not item.is_scalar():
        return f"it has the shape {item.shape}. Sum it with cp.sum, or compare it with >= or <=."
    if isinstance(item, cp.Expression) and not item.is_convex():
        return f"its curvature is {item.curvature.lower()}, and a penalty must be convex."
    if any(v.attributes["boolean"] or v.attributes["integer"] for v in item.variables()):
        return "it has whole-number variables."
    is_bound = isinstance(item, cp.constraints.Inequality)  # of which a side may be left open
    for constant in item.constants():
        size = abs(constant.value).sum()
        if np.isnan(size) or (np.isinf(size) and not is_bound):
            return "it holds NaN or infinity."
    return None
