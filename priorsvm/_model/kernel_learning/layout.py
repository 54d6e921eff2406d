"""The axes of a table, and which way the directions allow F to go along each. No label is read.

A direction that is limited to a region is kept in two ways. Limits on its own column cut that
column into pieces, each an axis of its own. Conditions on other columns form a gate: where that is
shut, features may ignore the direction. Whatever else a region says is left out, so that the
direction then holds on more than was asked.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import norm as sparse_norm

from priorsvm._data.encoder import Encoder, Indicator
from priorsvm._data.table import Table, numeric_matrix
from priorsvm._expressions.region import ConditionIndicator, MissingIndicator, stated_range
from priorsvm.schemes._knowledge import Sample
from priorsvm.schemes._monotone import MonotonicConstraint

FREE = 0
FORBIDDEN = 2  # both directions were asked, so F must not move along the axis at all

_MOST_KNOTS = 64
_TAIL = 0.005  # of the rows at each end, whose values count by their rank alone
_TIE_POWER = 0.5  # a value that most rows share takes less of an axis than its share of them
_RARE = (3, 10)  # rows that a category or a gap needs to get an axis: in a small table, a large one
_ROWS_PER_RARE_ROW = 50
_RECURS = 1.5  # rows: more than one, with room for unequal weights
_FAIR_SHARE = 0.1
_MOST_AXES = 400  # of numeric columns, and of indicators; the commonest are kept


@dataclass(frozen=True, eq=False)
class Axis:
    """A weighted sum of encoded columns, a map of that to [0, 1], and the directions along it."""

    weights: dict[int, float]
    knots: np.ndarray
    directions: tuple[MonotonicConstraint, ...] = ()


@dataclass(frozen=True, eq=False)
class Context:
    """Where a gate is shut, or everywhere, and the sign that each axis must have there."""

    gate: int | None  # its axis
    signs: np.ndarray


@dataclass(frozen=True, eq=False)
class Layout:
    """The arguments of `on_axes`, and the contexts. The first context is everywhere."""

    mix: sparse.csr_array
    knots: list[np.ndarray]
    contexts: list[Context]
    directions: list[MonotonicConstraint]
    flattened: list[str]  # columns whose opposite directions could not be kept apart

    @classmethod
    def of(cls, encoder: Encoder, sample: Sample, directions: list[MonotonicConstraint]) -> Layout:
        axes = [
            *_numeric_axes(encoder, sample, directions),
            *_text_axes(encoder, sample, directions),
        ]
        first_flag = len(axes)
        for column in range(len(encoder.scale) - len(encoder.indicators), len(encoder.scale)):
            axes.append(Axis({column: 1.0}, _straight(0, 1 / encoder.scale[column])))
        axes = axes or [Axis({0: 0.0}, _straight(0, 1))]  # every column is constant

        contexts = [Context(None, _signs(axes, None))]
        for at, flag in enumerate(encoder.indicators, start=first_flag):
            if isinstance(flag, ConditionIndicator):
                contexts.append(Context(at, _signs(axes, flag)))
        entries = [(at, *entry) for at, axis in enumerate(axes) for entry in axis.weights.items()]
        rows, columns, weights = zip(*entries, strict=True)
        mix = sparse.csr_array((weights, (rows, columns)), (len(axes), len(encoder.scale)))
        knots = [axis.knots for axis in axes]
        return cls(mix, knots, contexts, directions, _flattened(axes, contexts))


def flags_for(
    table: Table, weight: np.ndarray, directions: list[MonotonicConstraint]
) -> list[Indicator]:
    """The gaps that are common enough to learn from, and the gates of the directions."""
    names = () if table.is_sparse else table.columns
    least = _least_weight(weight)
    gaps = [MissingIndicator(name) for name in names if weight @ table.is_missing(name) >= least]
    directed = {direction.column for direction in directions}
    gates = dict.fromkeys(
        ConditionIndicator(d.region, d.column) for d in directions if d.region is not None
    )
    # A gate that moved with a directed column would itself break that direction.
    usable = set(names or table.columns) - directed
    return [*gaps, *(gate for gate in gates if gate.columns and usable.issuperset(gate.columns))]


def has_many_rare_categories(encoder: Encoder, sample: Sample) -> bool:
    """Whether a fair share of the rows have a category that recurs, but may get no axis."""
    least = _least_weight(sample.weight)
    total = sample.weight.sum()
    one_row = total / max(total, len(sample.weight))
    for name in encoder.categories:
        masses = np.sort(np.bincount(encoder.codes(sample.X, name), sample.weight))[::-1]
        is_rare = (masses < least) | (np.arange(len(masses)) >= _MOST_AXES)
        if masses[is_rare & (masses > _RECURS * one_row)].sum() > _FAIR_SHARE * total:
            return True
    return False


def _least_weight(weight: np.ndarray) -> float:
    rows = max(weight.sum(), len(weight))
    return float(np.clip(rows // _ROWS_PER_RARE_ROW, *_RARE) * weight.sum() / rows)


def _signs(axes: list[Axis], shut: ConditionIndicator | None) -> np.ndarray:
    signs = np.full(len(axes), FREE)
    for at, axis in enumerate(axes):
        asked = {
            direction.sign
            for direction in axis.directions
            if shut is None or (direction.region, direction.column) != (shut.region, shut.column)
        }
        if asked:
            signs[at] = asked.pop() if len(asked) == 1 else FORBIDDEN
    return signs


def _flattened(axes: list[Axis], contexts: list[Context]) -> list[str]:
    """The columns along which F may never move, on all or part of their range."""
    is_stuck = np.all([context.signs == FORBIDDEN for context in contexts], axis=0)
    stuck = [axis.directions for axis, stuck in zip(axes, is_stuck, strict=True) if stuck]
    return sorted({own[0].column for own in stuck})


def _straight(low: float, high: float) -> np.ndarray:
    return np.array([[low, high], [0.0, 1.0]])


def _numeric_axes(
    encoder: Encoder, sample: Sample, directions: list[MonotonicConstraint]
) -> list[Axis]:
    numbers = numeric_matrix(sample.X.features)
    names = encoder.outputs[: numbers.shape[1]]
    chosen = np.arange(len(names))
    if sparse.issparse(numbers):
        commonest = np.argsort(-sparse_norm(numbers, 0, axis=0), kind="stable")[:_MOST_AXES]
        directed = [names.index(d.column) for d in directions]
        chosen = np.union1d(commonest, directed).astype(int)

    axes = []
    usual = encoder.outliers.mask_sentinels(sample.X)
    for column in chosen.tolist():
        values = usual[names[column]]
        raw = _knots(values[~np.isnan(values)], sample.weight[~np.isnan(values)])
        if raw is not None:
            own = [direction for direction in directions if direction.column == names[column]]
            for axis in _pieces(Axis({column: 1.0}, raw), own):
                encoded = (axis.knots[0] - encoder.centre[column]) / encoder.scale[column]
                axes.append(replace(axis, knots=np.array([encoded, axis.knots[1]])))
    return axes


def _knots(column: np.ndarray, weight: np.ndarray) -> np.ndarray | None:
    """The mean of a value's rank and its size, both on [0, 1]. None for a constant column."""
    values, position = np.unique(column, return_inverse=True)
    if len(values) < 2:
        return None
    mass = np.bincount(position, weight)
    room = mass**_TIE_POWER
    ranks = np.cumsum(room) - room / 2
    low, high = values[np.searchsorted(np.cumsum(mass) / mass.sum(), [_TAIL, 1 - _TAIL])]
    sizes = values if low == high else np.clip(values, low, high)
    outputs = (_from_0_to_1(ranks) + _from_0_to_1(sizes)) / 2
    wanted = np.searchsorted(outputs, np.linspace(0, 1, _MOST_KNOTS)).clip(max=len(values) - 1)
    kept = np.unique([*wanted, *(wanted - 1).clip(min=0)])  # both sides of any jump
    return np.array([values[kept], outputs[kept]])


def _from_0_to_1(rising: np.ndarray) -> np.ndarray:
    return (rising - rising[0]) / (rising[-1] - rising[0])


def _pieces(whole: Axis, directions: list[MonotonicConstraint]) -> list[Axis]:
    """The axis, cut wherever a direction's region begins or ends."""
    inputs, outputs = whole.knots
    extents = [stated_range(direction.region, direction.column) for direction in directions]
    cuts = np.unique(np.clip([-np.inf, np.inf, *np.ravel(extents)], inputs[0], inputs[-1]))
    pieces = []
    for start, end in pairwise(cuts):
        within = np.array([start, *inputs[(inputs > start) & (inputs < end)], end])
        own = tuple(
            direction
            for direction, (low, high) in zip(directions, extents, strict=True)
            if low <= start and end <= high
        )
        pieces.append(
            Axis(whole.weights, np.array([within, np.interp(within, inputs, outputs)]), own)
        )
    return pieces


def _text_axes(
    encoder: Encoder, sample: Sample, directions: list[MonotonicConstraint]
) -> list[Axis]:
    """An axis along each order, and one for each common category of a column with no direction."""
    ordered = []
    indicators = []
    least = _least_weight(sample.weight)
    start = len(encoder.fill)
    for name, categories in encoder.categories.items():
        columns = dict(zip(categories, range(start, start + len(categories)), strict=True))
        start += len(categories)
        own = tuple(direction for direction in directions if direction.column == name)
        order = own[0].order if own else encoder.orders.get(name)
        if order is not None:
            ordered.append(_along_order(encoder, columns, order, own))
        if not own:
            masses = np.bincount(encoder.codes(sample.X, name), sample.weight, len(categories))
            # The second of two indicators would only repeat the first.
            for at in range(1 if len(categories) == 2 else len(categories)):
                if least <= masses[at] and np.count_nonzero(masses) > 1:
                    indicators.append((masses[at], _indicator(encoder, columns, categories[at])))
    indicators.sort(key=lambda pair: -round(pair[0], 6))
    return ordered + [axis for _, axis in indicators[:_MOST_AXES]]


def _indicator(encoder: Encoder, columns: dict[str, int], category: str) -> Axis:
    """1 for this category and 0 for others. Of two categories, a new value is halfway between."""
    if len(columns) == 2:
        return _along_order(encoder, columns, tuple(reversed(columns)), ())
    off = -encoder.centre[columns[category]]
    return Axis({columns[category]: 1.0}, _straight(off, off + 1))


def _along_order(
    encoder: Encoder,
    columns: dict[str, int],
    order: tuple[str, ...],
    own: tuple[MonotonicConstraint, ...],
) -> Axis:
    """Even steps from the first value to the last."""
    steps = zip(order, np.linspace(-0.5, 0.5, len(order)), strict=True)
    weights = {columns[value]: float(step) for value, step in steps if value in columns}
    halfway = -sum(step * encoder.centre[column] for column, step in weights.items())
    return Axis(weights, _straight(halfway - 0.5, halfway + 0.5), own)
