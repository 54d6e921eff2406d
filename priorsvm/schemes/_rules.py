"""Rules, "the rows in this region are of that class": on a mesh, or on the whole region."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from priorsvm._data.checks import check_choice, check_count, check_number, format_percent, listing
from priorsvm._data.columns import as_pandas
from priorsvm._data.encoder import Encoder
from priorsvm._data.matrices import Matrix, take_rows
from priorsvm._data.table import Table
from priorsvm._expressions.mesh import draw_mesh, require_features
from priorsvm._expressions.polyhedra import CategorySet, Polyhedron, polyhedra_of
from priorsvm._expressions.region import Region, RegionLike
from priorsvm._problem.constraints import ConvexTerm, LinkedVariable
from priorsvm._problem.definition import Problem
from priorsvm._warnings import warn
from priorsvm.exceptions import InputError, KnowledgeWarning, RuleError
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._expansion import VALUE, Functionals
from priorsvm.kernels._standard import Linear
from priorsvm.schemes._base import ElementaryScheme, Scheme
from priorsvm.schemes._bounds import Bound
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._hypothesis_test import HypothesisTest
from priorsvm.schemes._knowledge import (
    EVERYWHERE,
    AuditEntry,
    DecisionFunction,
    DecisionRule,
    Inequalities,
    Knowledge,
    Mesh,
    Sample,
    label_of,
    side_of,
)
from priorsvm.schemes._rate_constraints import Guarantee, RateLimit

_MAX_POINTS = 100_000
_DEFAULT_POINTS = 100
_DEFAULT_SHARE = 0.05  # of the stated weight, for each of those points
_SPOT_CHECKS = 50  # points at which a whole-region rule is checked after the fit
_CLEARANCE = 1e-3  # in log-odds, so that the solver's tolerance cannot reverse a decision


class MangasarianWild(Scheme):
    """A rule "this region is of that class": Mangasarian and Wild's model, equation (10) of [3].

    The rule becomes synthetic rows of that class, called the *mesh*, which join the training rows
    [1]. For labels y = ±1 and the score F = f + b, it minimises ½‖f‖² + C·Σ max(0, 1 − y·F(x)) +
    C·`weight`·Σ max(0, 1 − y·F(t) − v·g(t)). The second sum is over the mesh points t, where y is
    the asserted class, v is the `slope`, and g is `Region.g`.

    Real rows can outweigh the mesh. With unlimited data the rule's effect vanishes, and the model
    predicts positive where P(positive | x) ≥ ½.

    Parameters
    ----------
    region : str, Region or callable
        Where the rule applies.
    side : {"positive", "negative"}, default="positive"
        The class that the rule asserts.
    points : int, array-like, DataFrame or "all", default=None
        How many mesh points to draw near the data, or the mesh itself in raw units. With "all", a
        linear model obeys the rule on the whole region [2]. By default 100 points are drawn that
        together count as five, so that they cannot outweigh the rows. They count for more, up to
        100, the further they lie beyond the range of the rows.
    weight : float, default=1
        Of each mesh point, where a training row has 1. 0 switches the rule off.
    slope : float, array-like or "learn", default=0
        The vector v ≥ 0: one number, one per component of g, or learned. At 0, g plays no part. A
        learned v needs points on both sides of the boundary, and a drawn mesh then has them.

    References
    ----------
    .. [1] O. L. Mangasarian and E. W. Wild, "Nonlinear knowledge-based classification", IEEE
       Transactions on Neural Networks 19(10), 2008.
    .. [2] G. Fung, O. L. Mangasarian and J. Shavlik, "Knowledge-based support vector machine
       classifiers", Advances in Neural Information Processing Systems 15, 2002.
    .. [3] S. Chen and C. Gao, "Knowledge integrated classifier design based on utility
       optimization".
    """

    def __init__(
        self,
        region: RegionLike,
        side: str = "positive",
        points: Any = None,
        weight: float = 1,
        slope: ArrayLike | str = 0,
    ) -> None:
        self.region = region
        self.side = side
        self.points = points
        self.weight = weight
        self.slope = slope

    def get_parts(self) -> list[Scheme]:
        region = Region(self.region)
        weight = check_number("weight", self.weight, at_least=0)
        if isinstance(self.points, str):
            check_choice("points, unless a number or the mesh,", self.points, ["all"])
            if weight not in (0, 1) or np.any(self.slope):
                raise InputError('points="all" holds without fail, so it takes no weight or slope.')
            return [WholeRegionRule(region, label_of(self.side))] if weight else []
        points = as_pandas(self.points, "points")
        if points is not None and np.ndim(points) == 0:
            check_count("points, unless the mesh itself,", points, at_most=_MAX_POINTS)
        if isinstance(self.slope, str):
            check_choice("slope, unless a number,", self.slope, ["learn"])
        else:
            for slope in np.array(self.slope, dtype=object).ravel():
                check_number("slope", slope, at_least=0)
        return [MeshRule(region, label_of(self.side), points, weight, self.slope)]


class Rule(ElementaryScheme):
    """The rows in a region are of the class `label`, which is +1 or −1."""

    region: Region
    label: int

    def get_name(self) -> str:
        return f"{self.region} implies {side_of(self.label)}"

    def describe(self, positive: str, negative: str) -> list[str]:
        asserted = positive if self.label > 0 else negative
        return [f"Where {self.region}, the expert expects {asserted}."]

    def check_data(self, test: HypothesisTest) -> str | None:
        """A rule stands if its class is the likelier one there, or the cheaper one to decide on."""
        rows = test.sample.X[self._covers(test.sample.X)]
        # A rate constraint can make any probability worth deciding on its class.
        if not len(rows) or any(c.label == self.label for c in test._scheme.all(RateLimit)):
            return None
        thresholds = np.append(test._scheme.cost_matrix(rows).break_even, 0.5)
        limit = np.nanmin(thresholds) if self.label > 0 else np.nanmax(thresholds)
        if not test.rejects_bound(self.region, self.label, limit):
            return None
        needs = "at least" if self.label > 0 else "at most"
        found = test.describe_rate(self.region)
        return f"{found}, where the rule needs {needs} {format_percent(limit)}"

    def _audit_entry(self, region: Region, table: Table) -> AuditEntry:
        return AuditEntry(region, side_of(self.label), asserts=self.label)


@dataclass(frozen=True, eq=False)
class MeshRule(Rule):
    """A rule, imposed on a mesh. As in `Mesh`, but `points` may be a count, or None."""

    region: Region
    label: int
    points: Any
    weight: float
    slope: ArrayLike | str

    def meshes(self, sample: Sample) -> list[Mesh]:
        require_features(self.get_name(), self.region, sample.X)
        points, weight = self.points, self.weight
        if np.ndim(points) == 0:
            # On a mesh that lies wholly inside the region, the best slope is always 0.
            learned = isinstance(self.slope, str)
            count = _DEFAULT_POINTS if points is None else points
            points = draw_mesh(self.region, sample.X, count, both_sides=learned)
        if self.points is None:
            # Near the rows, a heavy mesh outweighs them. Far off, a light one is ignored.
            weight *= min(1.0, _DEFAULT_SHARE * (1 + self._squared_distance(points, sample.X)))
        return [Mesh(points, self.label, weight, self.region, self.slope)]

    def check_data(self, test: HypothesisTest) -> str | None:
        return super().check_data(test) if self.weight else None

    def _mesh_density(self, table: Table) -> float:
        return 0.0  # a mesh of a fixed size is outweighed

    def _squared_distance(self, points: Table, rows: Table) -> float:
        """The points' mean squared distance from the rows' range, in standard deviations."""
        total = 0.0
        for name in self.region.columns:
            if name not in rows.categories and (std := rows[name].std()) > 0:
                beyond = points[name] - points[name].clip(rows[name].min(), rows[name].max())
                total += np.nansum((beyond / std) ** 2)
        return float(total / len(points))


@dataclass(frozen=True, eq=False)
class WholeRegionRule(Rule):
    """A rule that a linear model obeys at every point of its region."""

    region: Region
    label: int

    def knowledge(self, sample: Sample) -> list[Knowledge]:
        require_features(self.get_name(), self.region, sample.X)
        numeric, pieces = polyhedra_of(self.region, sample.X)
        if not pieces:
            raise RuleError(f"No point lies in the region {str(self.region)!r}. Check its limits.")
        points = draw_mesh(self.region, sample.X, _SPOT_CHECKS, both_sides=False)

        def review(decision: DecisionFunction) -> dict[str, float]:
            obeyed = (decision(points) >= 0) == (self.label > 0)
            return {"pieces": len(pieces), "points_obeyed": obeyed.mean()}

        at_points = Inequalities(self.label * sparse.eye_array(len(points)), np.ones(len(points)))
        knowledge = WholeRegionKnowledge(
            self.get_name(),
            points,
            at_points,
            review,
            label=self.label,
            numeric=numeric,
            pieces=pieces,
        )
        return [knowledge]


@dataclass(frozen=True, eq=False)
class WholeRegionKnowledge(Knowledge):
    """A rule on its whole region, as finitely many constraints on a linear F(z) = w·z + b.

    By linear programming duality, the least of y·w·z over a polyhedron {z : Az + c ≤ 0} is the
    largest c·u over the multipliers u ≥ 0 with Aᵀu + y·w = 0. So y·F reaches a margin on all of the
    polyhedron exactly if some such u shows it. A categorical column adds the least y·w among its
    allowed categories. The `points` serve only to check the result.
    """

    _: KW_ONLY
    label: int
    numeric: list[str]  # the columns of the pieces' limits
    pieces: list[Polyhedron]

    def _warn_if_ineffective(self, encoder: Encoder) -> None:
        # A column that is unbounded both ways inside the region must have a coefficient of 0.
        if free := [name for name in encoder.numeric_columns if name not in self.numeric]:
            warn(
                f"{self.name!r} is to hold for any value of {listing(free)}, so a linear model "
                "cannot use those columns. Limit them in the rule, or give a number of points.",
                KnowledgeWarning,
            )

    def _scope(self, kernels: Sequence[Kernel]) -> str:
        return EVERYWHERE

    def _constrains_scores(self, encoder: Encoder) -> bool:
        return False  # the policy keeps it under any costs

    def _formulate(self, problem: Problem, encoder: Encoder, policy: DecisionRule) -> ConvexTerm:
        import cvxpy as cp

        if not isinstance(problem.kernel, Linear):
            raise InputError(
                f'{self.name!r} has points="all", which needs kernel="linear". With another '
                "kernel, give a number of points."
            )
        width = len(encoder.scale)
        numbers = len(encoder.fill)
        origin = take_rows(0 * problem.rows.X[:1], np.zeros(width + 1, np.intp))
        # The linked variable holds b, and then each entry of w.
        linked = LinkedVariable(
            Functionals(origin, np.append(VALUE, np.arange(width))),
            cp.Variable(width + 1, name="w"),
        )
        signed = self.label * linked.variable
        b, w = signed[0], signed[1:]

        pieces = self.pieces
        least = b + np.zeros(len(pieces))  # of y·F on each piece
        constraints = []
        if numbers:
            limits = [_encoded_limits(piece, self.numeric, encoder) for piece in pieces]
            u = cp.Variable(sum(map(len, limits)), name="u", nonneg=True)
            A = sparse.block_diag([own[:, :-1] for own in limits], format="csr")
            c = sparse.block_diag([own[:, -1:] for own in limits], format="csr")
            for_each_piece = sparse.vstack([sparse.eye_array(numbers, width)] * len(pieces))
            constraints.append(A.T @ u + for_each_piece @ w == 0)
            least += c.T @ u
        if encoder.categories:
            indicators, owners, sums = _allowed_categories(pieces, encoder)
            lowest = cp.Variable(sums.shape[1], name="t")
            constraints.append(lowest[owners] <= indicators @ w)
            least += sums @ lowest - encoder.centre[numbers:] @ w[numbers:]
        constraints.append(least >= self._margin(policy.scheme, policy.has_proba))
        return ConvexTerm.of(self.name, (linked,), constraints)

    def _margin(self, scheme: CanonicalScheme, has_proba: bool) -> float:
        """What y·F must reach, for the policy to decide on the asserted class."""
        is_fixed = scheme.has_plain_costs and not (scheme.all(Guarantee) or scheme.actions)
        if has_proba:
            is_fixed &= scheme.has_constant_costs and not scheme.all(RateLimit)
        if not is_fixed:
            raise InputError(
                f"{self.name!r} could not be kept everywhere, since the scheme's costs or rate "
                "constraints move the threshold. Give a number of points, or fixed costs."
            )
        if not has_proba:
            return 1.0
        fp_cost, fn_cost = scheme.class_costs()
        label = self.label
        margin = _CLEARANCE - label * np.log(fn_cost / fp_cost)
        for bound in scheme.all(Bound):
            if bound.side != label and label * bound.limit < margin:
                raise InputError(
                    f"{bound.get_name()!r} would overrule {self.name!r} wherever both apply, so "
                    'points="all" cannot go with it. Loosen the bound, or give a number of points.'
                )
        return margin


def _encoded_limits(piece: Polyhedron, names: list[str], encoder: Encoder) -> np.ndarray:
    """The rows of [A, c], in the scaled columns. The first is 0 ≤ 0, so that there is one."""
    raw = np.array([np.zeros(len(names) + 1), *piece.limits])
    columns = [encoder.numeric_columns.index(name) for name in names]
    limits = np.zeros((len(raw), len(encoder.fill) + 1))
    limits[:, columns] = raw[:, :-1] * encoder.scale[columns]
    limits[:, -1] = raw[:, -1] + raw[:, :-1] @ encoder.centre[columns]
    lengths = np.linalg.norm(limits[:, :-1], axis=1, keepdims=True)
    # A far limit that the data is within would magnify the rounding in its multiplier.
    sizes = np.maximum(lengths, -limits[:, -1:])
    return np.divide(limits, sizes, np.zeros_like(limits), where=lengths > 0)


def _allowed_categories(
    pieces: list[Polyhedron], encoder: Encoder
) -> tuple[Matrix, np.ndarray, Matrix]:
    """Each different choice of a column gets a number.

    Returned are the indicator of every allowed category, the number of its choice, and which
    choices each piece makes.
    """
    numbers: dict[tuple[str, CategorySet], int] = {}
    made = [
        numbers.setdefault((name, piece.choices.get(name, CategorySet())), len(numbers))
        for piece in pieces
        for name in encoder.categories
    ]
    width = len(encoder.scale)
    places = []
    for name, choice in numbers:
        known, positions = encoder.categories[name], encoder.one_hot_positions[name]
        own = [positions[value] for value in known if choice.allows(value)]
        if choice.are_excluded or not choice.values <= set(known):  # a new category may come
            unseen = encoder.unknown_code(name)
            own.append(width if unseen is None else positions[known[unseen]])
        places.append(own)
    indicators = sparse.eye_array(width + 1, width, format="csr")[np.concatenate(places)]
    owners = np.repeat(np.arange(len(places)), list(map(len, places)))
    piece_of = np.repeat(np.arange(len(pieces)), len(encoder.categories))
    return indicators, owners, sparse.csr_array((np.ones(len(made)), (piece_of, made)))
