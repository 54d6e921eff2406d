"""A rule on its whole region, as finitely many constraints on a linear F(z) = w·z + b.

By linear programming duality, the least of y·w·z over a polyhedron {z : Az + c ≤ 0} is the largest
c·u over the multipliers u ≥ 0 with Aᵀu + y·w = 0. So y·F reaches a margin on all of the polyhedron
exactly if some such u shows it. A text column adds the least y·w among its allowed categories.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from priorsvm._data.checks import listing
from priorsvm._data.encoder import Encoder
from priorsvm._data.matrices import Matrix, take_rows
from priorsvm._expressions.mesh import draw_mesh
from priorsvm._expressions.polyhedra import CategorySet, Polyhedron, polyhedra_of
from priorsvm._expressions.region import Region
from priorsvm._problem.constraints import ConvexTerm, LinkedVariable
from priorsvm._problem.definition import Problem
from priorsvm._warnings import warn
from priorsvm.exceptions import InputError, KnowledgeWarning, RuleError
from priorsvm.kernels._expansion import VALUE, Functionals
from priorsvm.kernels._standard import Linear
from priorsvm.schemes._bounds.bound import Bound
from priorsvm.schemes._compiled import CompiledScheme
from priorsvm.schemes._knowledge import Decision, Inequalities, Knowledge, Sample
from priorsvm.schemes._rate_constraints import Guarantee, RateLimit
from priorsvm.schemes._rules.base import Rule

_SPOT_CHECKS = 50

_CLEARANCE = 1e-3  # in log-odds, so that the solver's tolerance cannot reverse a decision


@dataclass(frozen=True, eq=False)
class WholeRegionRule(Rule):
    """A rule that a linear model obeys at every point of its region."""

    region: Region
    label: int

    def knowledge(self, sample: Sample) -> list[Knowledge]:
        numeric, pieces = polyhedra_of(self.region, sample.X)
        if not pieces:
            raise RuleError(f"No point lies in the region {str(self.region)!r}. Check its limits.")
        points = draw_mesh(self.region, sample.X, _SPOT_CHECKS, both_sides=False)

        def review(decision: Decision) -> dict[str, float]:
            obeyed = (decision(points) >= 0) == (self.label > 0)
            return {"pieces": len(pieces), "points_obeyed": obeyed.mean()}

        at_points = Inequalities(self.label * sparse.eye_array(len(points)), np.ones(len(points)))
        return [
            WholeRegionKnowledge(
                self.get_name(),
                points,
                at_points,
                review,
                rule=self,
                numeric=numeric,
                pieces=pieces,
            )
        ]


@dataclass(frozen=True, eq=False, kw_only=True)
class WholeRegionKnowledge(Knowledge):
    """The pieces of a rule's region. Its points serve only to check the result."""

    rule: WholeRegionRule
    numeric: list[str]  # the columns of the pieces' limits
    pieces: list[Polyhedron]


def whole_rule_term(
    knowledge: WholeRegionKnowledge,
    problem: Problem,
    encoder: Encoder,
    scheme: CompiledScheme,
    has_proba: bool,
) -> ConvexTerm:
    """The constraints, on a probe that holds b and then each entry of w."""
    import cvxpy as cp

    if not isinstance(problem.kernel, Linear):
        raise InputError(
            f'{knowledge.name!r} has points="all", which needs kernel="linear". With another '
            "kernel, give a number of points."
        )
    width = len(encoder.scale)
    numbers = len(encoder.fill)
    origin = take_rows(0 * problem.rows.X[:1], np.zeros(width + 1, np.intp))
    probe = LinkedVariable(
        Functionals(origin, np.append(VALUE, np.arange(width))), cp.Variable(width + 1, name="w")
    )
    signed = knowledge.rule.label * probe.variable
    b, w = signed[0], signed[1:]

    pieces = knowledge.pieces
    least = b + np.zeros(len(pieces))  # of y·F on each piece
    constraints = []
    if numbers:
        limits = [_encoded_limits(piece, knowledge.numeric, encoder) for piece in pieces]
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
    constraints.append(least >= _margin(knowledge, scheme, has_proba))
    return ConvexTerm.of(knowledge.name, (probe,), constraints)


def warn_of_silenced_columns(knowledge: WholeRegionKnowledge, encoder: Encoder) -> None:
    """A column that can run off either way inside the region must have a coefficient of 0."""
    numeric = encoder.outputs[: len(encoder.fill)]
    if free := [name for name in numeric if name not in knowledge.numeric]:
        warn(
            f"{knowledge.name!r} is to hold for any value of {listing(free)}, so a linear model "
            "cannot use those columns. Limit them in the rule, or give a number of points.",
            KnowledgeWarning,
        )


def _margin(knowledge: WholeRegionKnowledge, scheme: CompiledScheme, has_proba: bool) -> float:
    """What y·F must reach, for the policy to decide on the asserted class."""
    is_fixed = scheme.has_plain_costs and not (scheme.all(Guarantee) or scheme.actions)
    if has_proba:
        is_fixed &= scheme.has_constant_costs and not scheme.all(RateLimit)
    if not is_fixed:
        raise InputError(
            f"{knowledge.name!r} could not be kept everywhere, since the scheme's costs, caps or "
            "promises move the threshold. Give a number of points, or fixed costs."
        )
    if not has_proba:
        return 1.0
    false_alarm, miss = scheme.class_costs()
    label = knowledge.rule.label
    margin = _CLEARANCE - label * np.log(miss / false_alarm)
    for bound in scheme.all(Bound):
        if bound.side != label and label * bound.limit < margin:
            raise InputError(
                f"{bound.get_name()!r} would overrule {knowledge.name!r} wherever both apply, so "
                'points="all" cannot go with it. Loosen the bound, or give a number of points.'
            )
    return margin


def _encoded_limits(piece: Polyhedron, names: list[str], encoder: Encoder) -> np.ndarray:
    """The rows of [A, c], in the scaled columns. The first is 0 ≤ 0, so that there is one."""
    raw = np.array([np.zeros(len(names) + 1), *piece.limits])
    columns = [encoder.outputs.index(name) for name in names]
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
    place = {output: at for at, output in enumerate(encoder.outputs)}
    places = []
    for name, choice in numbers:
        known = encoder.categories[name]
        own = [place[f"{name}={value}"] for value in known if choice.allows(value)]
        if choice.are_excluded or not choice.values <= set(known):  # a new category may come
            unseen = encoder.unknown_code(name)
            own.append(width if unseen is None else place[f"{name}={known[unseen]}"])
        places.append(own)
    indicators = sparse.eye_array(width + 1, width, format="csr")[np.concatenate(places)]
    owners = np.repeat(np.arange(len(places)), list(map(len, places)))
    piece_of = np.repeat(np.arange(len(pieces)), len(encoder.categories))
    return indicators, owners, sparse.csr_array((np.ones(len(made)), (piece_of, made)))
