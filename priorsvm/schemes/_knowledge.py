"""What a scheme is given, and what it returns: the sample, meshes and convex knowledge.

The private methods of `Mesh` and `Knowledge` serve the estimators. A kind of knowledge overrides
them to say how it enters the problem, where it holds, and what its record in `knowledge_` is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from scipy import sparse

from priorsvm._data.checks import check_choice
from priorsvm._data.encoder import Encoder
from priorsvm._data.matrices import Matrix
from priorsvm._data.table import Table, TableLike, concat_tables
from priorsvm._expressions.region import Region
from priorsvm._problem.constraints import ConvexTerm, LinearConstraint, LinkedVariable, is_satisfied
from priorsvm._problem.definition import Problem
from priorsvm._warnings import warn
from priorsvm.exceptions import InputError, KnowledgeWarning
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._expansion import Functionals

if TYPE_CHECKING:
    import cvxpy as cp

DecisionFunction = Callable[[Any], np.ndarray]  # the fitted F, as a function of raw rows
KnowledgeRecord = dict[str, object]  # a record of `knowledge_`

EVERYWHERE = "everywhere"
NEAR_THE_DATA = "near the data"
AT_ITS_POINTS = "at its points"
ON_THE_TRAINING_ROWS = "on the training rows"
AS_A_PENALTY = "only as a penalty"


@dataclass(frozen=True, eq=False)
class Sample:
    """Training rows as a scheme sees them: raw, distinct, and in a fixed shuffled order.

    Attributes
    ----------
    X : Table
        The rows, in raw units.
    y : ndarray of shape (n_samples,)
        +1 for the positive class and −1 for the other. In a regression, the target.
    weight : ndarray of shape (n_samples,)
        The sample weight, summed over repeats. The estimator applies it; a scheme need not.
    confidence : ndarray of shape (n_samples,)
        In (0, 1]; all 1 if none were given.
    positive_share : float
        The positives' share of the weight in all the training data, of which this may be a part.
    """

    X: Table
    y: np.ndarray
    weight: np.ndarray
    confidence: np.ndarray
    positive_share: float


def subsample(sample: Sample, rows: np.ndarray, weight: np.ndarray | None = None) -> Sample:
    """Some of the rows, by default with their own weights."""
    weight = sample.weight[rows] if weight is None else weight
    share = sample.positive_share
    return Sample(sample.X[rows], sample.y[rows], weight, sample.confidence[rows], share)


def with_copies(sample: Sample, copies: list[Table]) -> Sample:
    """The rows, followed by transformed copies of them."""
    if not copies:
        return sample
    rows = np.tile(np.arange(len(sample.y)), 1 + len(copies))
    return replace(subsample(sample, rows), X=concat_tables([sample.X, *copies]))


@dataclass(frozen=True, eq=False)
class ScoredSample:
    """Labelled rows, and the values of F there."""

    sample: Sample
    F: np.ndarray

    def take(self, rows: np.ndarray) -> ScoredSample:
        return ScoredSample(subsample(self.sample, rows), self.F[rows])


class DecisionRule(Protocol):
    """What knowledge needs of a `Policy`, which is defined in a higher layer."""

    @property
    def scheme(self) -> Any: ...

    @property
    def has_proba(self) -> bool: ...

    def scores(self, table: Table, F: np.ndarray) -> np.ndarray: ...

    def shifts(self, table: Table) -> np.ndarray: ...

    def predictions(self, table: Table, F: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class FitContext:
    """A fitted model and its rows, from which the records of `knowledge_` are made."""

    F: DecisionFunction
    encoder: Encoder
    kernels: Sequence[Kernel]
    policy: DecisionRule
    sample: Sample
    held_out: ScoredSample | None = None
    is_classifier: bool = True

    def predict(self, table: Table) -> np.ndarray:
        """The predicted outcome of each row."""
        return self.policy.predictions(table, self.F(table))


@dataclass(frozen=True, eq=False)
class Mesh:
    """Synthetic rows of one class, by which a rule joins the training data.

    At each point t it asks for label·F(t) + v·g(t) ≥ 1, and charges for a shortfall as on any row.
    F is the model's score, v is the `slope`, and g is `Region.g`.

    Parameters
    ----------
    points : Table, DataFrame or array-like
        In raw units, with the training data's columns.
    label : {1, -1}
        The class of the points.
    weight : float, default=1.0
        Of each point, where a training row has 1.
    region : Region, default=None
        Gives g, and the rows on which `knowledge_` records how far the rule is obeyed.
    slope : float, array-like or "learn", default=0.0
        The vector v. At 0, g plays no part.
    margin : float, default=None
        Ask for this value in place of 1. Such points bound F, and assert no class.
    name : str, default=None
        For `print(model)`.
    """

    points: Any
    label: int
    weight: float = 1.0
    region: Region | None = None
    slope: Any = 0.0
    margin: float | None = None
    name: str | None = None
    # If the points are copies of the training rows, the sample that they form.
    _virtual_sample: Sample | None = field(default=None, init=False, repr=False)

    @property
    def _is_virtual(self) -> bool:
        return self._virtual_sample is not None

    def _factor_under(self, prevalence_offset: float) -> float:
        """On its weight, if the rows' log-odds are lower than F by this."""
        return 1.0

    def _record(
        self, context: FitContext, points: Table, shortfall: np.ndarray, learned_slope: np.ndarray
    ) -> KnowledgeRecord | None:
        """Its record, from its points as they were read. A bound has the record of its mesh."""
        if self.margin is not None:
            return None

        def share_obeyed(table: Table, weight: np.ndarray | None = None) -> float | None:
            if not len(table):
                return None
            return float(np.average(context.predict(table) == (self.label > 0), weights=weight))

        sample, inside = context.sample, points
        covered = np.zeros(len(sample.y), bool)
        if self.region is not None:
            inside, covered = points[self.region.contains(points)], self.region.contains(sample.X)
        is_learned = len(learned_slope) > 0
        return {
            "name": f"{self.region or 'mesh'} implies {side_of(self.label)}",
            "holds": NEAR_THE_DATA,
            "points": len(points),
            "points_obeyed": share_obeyed(inside),
            "rows_obeyed": share_obeyed(sample.X[covered], sample.weight[covered]),
            "mean_slack": float(np.maximum(shortfall, 0).mean()),
            "slope": np.array(learned_slope if is_learned else self.slope, float, ndmin=1).tolist(),
        }


@dataclass(frozen=True, eq=False)
class Inequalities:
    """The constraints `matrix @ F >= lower_bound`, as the `impose` of a `Knowledge`.

    Unlike a function, this can be read by the native solvers, with no need of cvxpy.

    Parameters
    ----------
    matrix : ndarray or sparse array of shape (n_constraints, n_points)
        The coefficients of F at the points.
    lower_bound : ndarray of shape (n_constraints,)
        The right-hand side.
    """

    matrix: Matrix
    lower_bound: np.ndarray

    def __call__(self, F: cp.Expression) -> cp.Constraint:
        return self.matrix @ F >= self.lower_bound

    def _checked(self, name: str, n_points: int) -> tuple[Matrix, np.ndarray]:
        matrix = self.matrix if sparse.issparse(self.matrix) else np.asarray(self.matrix, float)
        lower_bound = np.asarray(self.lower_bound, float)
        if matrix.shape[1:] != (n_points,) or lower_bound.shape not in [(), matrix.shape[:1]]:
            raise InputError(
                f"The Inequalities of {name!r} need a matrix with a column for each of its "
                f"{n_points} points, and a lower bound for each row. Their shapes are "
                f"{matrix.shape} and {lower_bound.shape}."
            )
        if not np.isfinite(abs(matrix).sum() + np.abs(lower_bound).sum()):
            raise InputError(f"The Inequalities of {name!r} hold NaN or infinity.")
        return matrix, lower_bound


@dataclass(frozen=True, eq=False)
class Knowledge:
    """Any convex constraint or penalty on the model's score F at some points.

    Parameters
    ----------
    name : str
        For error messages and the model's `knowledge_`.
    points : Table, DataFrame or array-like
        In raw units. The model gets a kernel term for each.
    impose : callable or Inequalities
        Takes F at the points as a cvxpy expression, larger for the positive class. Returns a
        constraint, a convex scalar to add to the objective, or a list of those.
    review : callable, default=None
        Takes the fitted F, a function of rows, and returns figures for `knowledge_`.
    refine : callable, default=None
        Takes the fitted F and returns knowledge to refit with in place of this, or None.
    about_risk : bool, default=False
        Under the logistic loss, F is then the log-odds without the shift that applies the costs.
    """

    name: str
    points: Any
    impose: Callable[[Any], Any]
    review: Callable[[DecisionFunction], Mapping[str, float]] | None = None
    refine: Callable[[DecisionFunction], Knowledge | None] | None = None
    about_risk: bool = False

    def _warn_if_ineffective(self, encoder: Encoder) -> None:
        """Warn, before the fit, if it cannot have the effect that was meant."""
        if not len(self._read_points(encoder)):
            warn(f"{self.name!r} has no points, so it has no effect.", KnowledgeWarning)

    def _as_constraint(self, has_proba: bool) -> Knowledge | None:
        """The form in which it constrains the fit, or None if it is left to the policy."""
        return self

    def _formulate(
        self, problem: Problem, encoder: Encoder, policy: DecisionRule
    ) -> LinearConstraint | ConvexTerm | None:
        """What it adds to the problem, in the plainest form that holds it."""
        points = self._read_points(encoder)
        if not len(points):
            return None
        functionals = Functionals.at(encoder(points))
        shift = np.zeros(len(points)) if self.about_risk else policy.shifts(points)
        if isinstance(self.impose, Inequalities):
            matrix, lower_bound = self.impose._checked(self.name, len(points))
            lower_bound = lower_bound - matrix @ shift
            return LinearConstraint(self.name, functionals, matrix, lower_bound, points)

        import cvxpy as cp

        linked = LinkedVariable(functionals, cp.Variable(len(points), name="F"), points)
        F = linked.variable + shift if shift.any() else linked.variable
        return ConvexTerm.of(self.name, (linked,), self.impose(F))

    def _scope(self, kernels: Sequence[Kernel]) -> str:
        """Where a model with these kernels keeps it."""
        return NEAR_THE_DATA if self.refine else AT_ITS_POINTS

    def _decision_function(
        self, F: DecisionFunction, encoder: Encoder, policy: DecisionRule
    ) -> DecisionFunction:
        """The fitted function that it speaks of: F itself, or the score that includes the costs."""

        def decision(X: TableLike) -> np.ndarray:
            table = encoder.read(X)
            return F(table) if self.about_risk else policy.scores(table, F(table))

        return decision

    def _constrains_scores(self, encoder: Encoder) -> bool:
        """Whether it is more than a penalty, and holds only under the fitted costs."""
        return not self.about_risk and self._is_constraint(encoder)

    def _is_constraint(self, encoder: Encoder) -> bool:
        """Whether it is more than a penalty."""
        n_points = len(self._read_points(encoder))
        is_linear = isinstance(self.impose, Inequalities)
        return n_points > 0 and (is_linear or bool(self._term_at(np.zeros(n_points)).constraints))

    def _is_satisfied_by(self, values: np.ndarray) -> bool:
        """Whether its constraints are seen to hold, with these values at its points."""
        return is_satisfied(self._term_at(values))

    def _record(self, context: FitContext) -> KnowledgeRecord:
        """Its record, with any figures of its own."""
        record: KnowledgeRecord = {
            "name": self.name,
            "holds": self._scope(context.kernels),
            "points": len(self._read_points(context.encoder)),
        }
        if record["points"] and not self._is_constraint(context.encoder):
            record["holds"] = AS_A_PENALTY
        if self.review is not None:
            decision = self._decision_function(context.F, context.encoder, context.policy)
            record |= {name: float(figure) for name, figure in self.review(decision).items()}
        return record

    def _read_points(self, encoder: Encoder) -> Table:
        return encoder.read(self.points, f"the points of {self.name!r}")

    def _term_at(self, values: np.ndarray) -> ConvexTerm:
        import cvxpy as cp

        F = cp.Variable(len(values), name="F", value=values)
        return ConvexTerm.of(self.name, (), self.impose(F))


def collected(scheme: Any, method: str, sample: Sample, key: Callable[[Any], object]) -> list[Any]:
    """The meshes or the knowledge of a scheme's parts. No part may drop those of its own parts."""
    found = []
    for part in scheme.get_parts():
        items = getattr(part, method)(sample)
        if not isinstance(items, Iterable):
            raise InputError(f"{type(part).__name__}.{method} must return a list.")
        items = list(items)
        inherited = collected(part, method, sample, key) if part._defines(method) else []
        if any(key(item) not in map(key, items) for item in inherited):
            raise InputError(
                f"{type(part).__name__}.{method} leaves out what its parts state. Return "
                f"super().{method}(sample) as well, or take that part out of get_parts."
            )
        found += items
    return found


def addition_record(term: ConvexTerm) -> KnowledgeRecord:
    """The record of something that was added to a `Model`. Its variables must have their values."""
    record: KnowledgeRecord = {
        "name": term.name,
        "holds": AT_ITS_POINTS if term.constraints else AS_A_PENALTY,
        "points": sum(len(linked.functionals) for linked in term.linked_variables)
        + (len(term.slack.rows) if term.slack else 0),
    }
    if term.constraints:
        record["worst_violation"] = max(float(np.max(c.violation())) for c in term.constraints)
    if term.penalties:
        record["penalty"] = sum(float(penalty.value) for penalty in term.penalties)
    return record


@dataclass(frozen=True)
class AuditEntry:
    """What a scheme says of one region, in the form that the audit compares with the data."""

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
