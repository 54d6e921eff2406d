"""What a scheme is given, and what it returns: the sample, meshes and convex knowledge."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from priorsvm._data.checks import check_choice
from priorsvm._data.matrices import Matrix
from priorsvm._data.table import Table, concat_tables
from priorsvm._expressions.region import Region

if TYPE_CHECKING:
    import cvxpy as cp

Decision = Callable[[Any], np.ndarray]  # the fitted F, as a function of raw rows


@dataclass(frozen=True, eq=False)
class Sample:
    """Training rows as a scheme sees them: raw, distinct, and in a fixed shuffled order.

    Attributes
    ----------
    X : Table
    y : ndarray
        +1 for the positive class and −1 for the other.
    weight : ndarray
        The sample weight, summed over repeats. The estimator applies it; a scheme need not.
    confidence : ndarray
        In (0, 1]; all 1 if none were given.
    positive_share : float
        The positives' share of the weight in all the training data, of which this may be a part.
    """

    X: Table
    y: np.ndarray
    weight: np.ndarray
    confidence: np.ndarray
    positive_share: float

    def _take(self, rows: np.ndarray, weight: np.ndarray) -> Sample:
        """Some of the rows, with other weights."""
        return Sample(
            self.X[rows], self.y[rows], weight, self.confidence[rows], self.positive_share
        )

    def _with_copies(self, copies: list[Table]) -> Sample:
        """The rows, followed by changed copies of them."""
        if not copies:
            return self
        rows = np.tile(np.arange(len(self.y)), 1 + len(copies))
        return replace(self._take(rows, self.weight[rows]), X=concat_tables([self.X, *copies]))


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
    margin : float, optional
        Ask for this value in place of 1. Such points bound F, and assert no class.
    name : str, optional
        For `print(model)`.
    """

    points: Any
    label: int
    weight: float = 1.0
    region: Region | None = None
    slope: Any = 0.0
    margin: float | None = None
    name: str | None = None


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


@dataclass(frozen=True)
class AuditEntry:
    """What a scheme says of one region, in the form that the audit holds against the data."""

    region: Region
    says: str
    asserts: int = 0  # the class, as +1 or −1, that the rows there are said to have
    error: str | None = None  # "miss" or "false alarm", if its cost is multiplied there


def label_of(side: str) -> int:
    """+1 for "positive" and −1 for "negative"."""
    return 1 if check_choice("side", side, ["positive", "negative"]) == "positive" else -1


def side_of(label: int) -> str:
    """The word for the class +1 or −1."""
    return "positive" if label > 0 else "negative"
