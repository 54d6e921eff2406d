"""What a statement may ask of a fit besides its rows: meshes and convex knowledge."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from priorsvm._data.table import Matrix
from priorsvm._expressions.region import Region

if TYPE_CHECKING:
    import cvxpy as cp

Decision = Callable[[Any], np.ndarray]  # the fitted F, as a function of raw rows


@dataclass(frozen=True, eq=False)
class Mesh:
    """Made-up rows of one class, by which a rule joins the training data.

    At each point t it asks for label·F(t) + v·g(t) ≥ 1, and charges for a shortfall as on any row.
    F is the model's score, v is the `slope`, and g is `Region.g`.

    Attributes
    ----------
    points : Table, data frame or array
        In raw units, with the training data's columns.
    label : int
        +1 or −1.
    weight : float
        Of each point, where a training row has 1.
    region : Region, optional
        Gives g, and the rows on which obedience is recorded.
    slope : float, array or "learn"
        The vector v. At 0, g plays no part.
    """

    points: Any
    label: int
    weight: float = 1.0
    region: Region | None = None
    slope: Any = 0.0


@dataclass(frozen=True, eq=False)
class Knowledge:
    """Any convex constraint or penalty on the model's score F at some points.

    Attributes
    ----------
    name : str
        For error messages and the model's `knowledge_`.
    points : Table, data frame or array
        In raw units. The model gets a kernel term for each.
    impose : callable
        Takes F at the points as a cvxpy expression, larger for the positive class. Returns a
        constraint, a convex scalar to add to the objective, or a list of those.
    review : callable, optional
        Takes the fitted F, a function of rows, and returns figures for `knowledge_`.
    refine : callable, optional
        Takes the fitted F and returns knowledge to refit with in place of this, or None.
    about_risk : bool
        Under the logistic loss, F is then the log-odds without the shift that applies the costs.
    """

    name: str
    points: Any
    impose: Callable[[Any], Any]
    review: Callable[[Decision], Mapping[str, float]] | None = None
    refine: Callable[[Decision], Knowledge | None] | None = None
    about_risk: bool = False


@dataclass(frozen=True, eq=False)
class Inequalities:
    """matrix @ F ≥ floor: an `impose` that a native solver can read, with no need of cvxpy."""

    matrix: Matrix
    floor: np.ndarray

    def __call__(self, F: cp.Expression) -> cp.Constraint:
        return self.matrix @ F >= self.floor
