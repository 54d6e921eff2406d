"""A rule on its whole region, as finitely many constraints on a linear F(z) = w·z + b.

By linear programming duality, the least of y·w·z over a polyhedron {z : Az + c ≤ 0} is the largest
c·u over the multipliers u ≥ 0 with Aᵀu + y·w = 0. So y·F reaches a margin on all of the polyhedron
exactly if some such u shows it. A text column adds the least y·w among its allowed categories.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from priorsvm._data.checks import listing
from priorsvm._data.encoder import Encoder
from priorsvm._data.table import Matrix, take_rows
from priorsvm._decision.policy import Policy
from priorsvm._expressions.polyhedra import Choice, Piece
from priorsvm._problem.constraints import Probe, Term
from priorsvm._problem.definition import Problem
from priorsvm._statement.bounds import Bound
from priorsvm._statement.caps import Cap
from priorsvm._statement.promises import Promise
from priorsvm._statement.rules import WholeKnowledge
from priorsvm._warnings import warn
from priorsvm.exceptions import InputError, KnowledgeWarning
from priorsvm.kernels._families import Linear
from priorsvm.kernels._sites import VALUE, Sites

_CLEARANCE = 1e-3  # in log-odds, so that the solver's tolerance cannot reverse a decision


def whole_rule_term(
    knowledge: WholeKnowledge, problem: Problem, encoder: Encoder, policy: Policy
) -> Term:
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
    probe = Probe(
        Sites(origin, np.append(VALUE, np.arange(width))), cp.Variable(width + 1, name="w")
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
    constraints.append(least >= _margin(knowledge, policy))
    return Term.of(knowledge.name, (probe,), constraints)


def warn_of_silenced_columns(knowledge: WholeKnowledge, encoder: Encoder) -> None:
    """A column that can run off either way inside the region must have a coefficient of 0."""
    numeric = encoder.outputs[: len(encoder.fill)]
    if free := [name for name in numeric if name not in knowledge.numeric]:
        warn(
            f"{knowledge.name!r} is to hold for any value of {listing(free)}, so a linear model "
            "cannot use those columns. Limit them in the rule, or give a number of points.",
            KnowledgeWarning,
        )


def _margin(knowledge: WholeKnowledge, policy: Policy) -> float:
    """What y·F must reach, for the policy to decide on the asserted class."""
    statement = policy.statement
    is_fixed = statement.has_plain_costs and not (statement.all(Promise) or statement.actions)
    if policy.gives_risks:
        is_fixed &= statement.has_constant_costs and not statement.all(Cap)
    if not is_fixed:
        raise InputError(
            f"{knowledge.name!r} could not be kept everywhere, since the scheme's costs, caps or "
            "promises move the threshold. Give a number of points, or fixed costs."
        )
    if not policy.gives_risks:
        return 1.0
    false_alarm, miss = statement.class_costs
    label = knowledge.rule.label
    margin = _CLEARANCE - label * np.log(miss / false_alarm)
    for bound in statement.all(Bound):
        if bound.side != label and label * bound.log_odds < margin:
            raise InputError(
                f"{bound.name!r} would overrule {knowledge.name!r} wherever both apply, so "
                'points="all" cannot go with it. Loosen the bound, or give a number of points.'
            )
    return margin


def _encoded_limits(piece: Piece, names: list[str], encoder: Encoder) -> np.ndarray:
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


def _allowed_categories(pieces: list[Piece], encoder: Encoder) -> tuple[Matrix, np.ndarray, Matrix]:
    """Each different choice of a column gets a number.

    Returned are the indicator of every allowed category, the number of its choice, and which
    choices each piece makes.
    """
    numbers: dict[tuple[str, Choice], int] = {}
    made = [
        numbers.setdefault((name, piece.choices.get(name, Choice())), len(numbers))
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
            unseen = encoder.place_of_unseen(name)
            own.append(width if unseen is None else place[f"{name}={known[unseen]}"])
        places.append(own)
    indicators = sparse.eye_array(width + 1, width, format="csr")[np.concatenate(places)]
    owners = np.repeat(np.arange(len(places)), list(map(len, places)))
    piece_of = np.repeat(np.arange(len(pieces)), len(encoder.categories))
    return indicators, owners, sparse.csr_array((np.ones(len(made)), (piece_of, made)))
