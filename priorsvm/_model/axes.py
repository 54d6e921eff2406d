"""The axes that kernels are learned on, and the sign of F along each. No label is read.

A monotonic constraint that is limited to a region is kept in two ways. Limits on its own column cut
that column into pieces, each an axis of its own. Where its conditions on other columns are false,
features may ignore the constraint. Whatever else a region says is left out, so that the constraint
then holds on more than was asked.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import compress, pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import norm as sparse_norm

from priorsvm._data.checks import unused_name
from priorsvm._data.encoder import ComputedFeature, Encoder
from priorsvm._data.table import Table, numeric_matrix
from priorsvm._expressions.formula import FormulaFeature, formula_features
from priorsvm._expressions.region import ConditionIndicator, MissingIndicator, stated_range
from priorsvm.schemes._beliefs import Belief, FormulaBelief
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._knowledge import Sample
from priorsvm.schemes._monotone import MonotonicConstraint, sign_constrained_beliefs

FREE = 0
FORBIDDEN = 2  # both signs were asked, so F must not move along the axis at all

_MAX_KNOTS = 64
_RANK_SHARE = 0.25  # of an axis; the rest goes by the value itself
_TAIL = 0.005  # of the rows at each end, whose values count by their rank alone
_TIE_POWER = 0.5  # a value that most rows share takes less of an axis than its share of them
_RARE = (2, 10)  # rows that a category or a missing value needs for an axis: small table, large
_ROWS_PER_RARE_ROW = 50
_RECURS = 1.5  # rows: more than one, with room for unequal weights
_NOTABLE_SHARE = 0.1
_EXTRAPOLATION = 1e5  # times its range, to either side
MAX_AXES = 400  # of numeric columns, and of indicators; the commonest are kept


@dataclass(frozen=True, eq=False)
class WarpedAxis:
    """A weighted sum of encoded columns, a map of that to [0, 1], and the constraints along it."""

    source: str  # the raw column, or the name of an indicator that is more than one
    weights: dict[int, float]
    knots: np.ndarray
    constraints: tuple[MonotonicConstraint, ...] = ()
    is_trend: bool = True  # whether it rises along its column, unlike an indicator


@dataclass(frozen=True, eq=False)
class SignPattern:
    """Where a condition is false, or everywhere, and the sign that each axis must have there."""

    condition: int | None  # its axis
    signs: np.ndarray


class AxisLayout:
    """The axes, as the arguments of `warp_inputs`, and their patterns. The first is everywhere."""

    def __init__(
        self,
        encoder: Encoder,
        sample: Sample,
        scheme: CanonicalScheme,
        constraints: list[MonotonicConstraint],
        beliefs: list[Belief],
    ) -> None:
        self.constraints, self.beliefs = constraints, beliefs
        axes = [
            *_numeric_axes(encoder, sample, constraints),
            *_categorical_axes(encoder, sample, constraints),
        ]
        computed = encoder.computed_features_by_position
        axis_at = {column: at for at, column in enumerate(computed, start=len(axes))}
        column_of: dict[Belief, int] = {
            each: each.encoded_columns(encoder)[0] for each in scheme.all(FormulaBelief)
        }
        axis_of = {each: axis_at[column] for each, column in column_of.items()}
        ranked = {*axis_of.values()} - {at for each, at in axis_of.items() if each.size is not None}
        for column, feature in computed.items():
            axes.append(_computed_axis(encoder, sample, column, feature, len(axes) in ranked))
        for belief in sign_constrained_beliefs(scheme):
            at = axis_of[belief]
            sign_constraint = MonotonicConstraint(belief.formula.text, belief.increasing, None)
            axes[at] = replace(axes[at], constraints=(*axes[at].constraints, sign_constraint))
        axes = axes or [WarpedAxis("", {0: 0.0}, _linear_knots(0, 1))]  # every column is constant

        entries = [(at, *entry) for at, axis in enumerate(axes) for entry in axis.weights.items()]
        rows, columns, weights = zip(*entries, strict=True)
        self.mix = sparse.csr_array((weights, (rows, columns)), (len(axes), len(encoder.scale)))
        self.knots = [axis.knots for axis in axes]

        self.patterns = [SignPattern(None, _signs(axes, None))]
        for column, feature in computed.items():
            if isinstance(feature, ConditionIndicator):
                self.patterns.append(SignPattern(axis_at[column], _signs(axes, feature)))
        is_constant = np.all([pattern.signs == FORBIDDEN for pattern in self.patterns], axis=0)
        # The columns whose opposite constraints could not be kept apart.
        self.constant_columns = sorted(
            {axis.constraints[0].column for axis in compress(axes, is_constant)}
        )

        sources = np.array([axis.source for axis in axes], object)
        features = formula_features(encoder)
        is_formula = np.isin(np.arange(len(axes)), [axis_at[column] for column in features])
        self.columns = np.unique(sources, return_inverse=True)[1]  # the number of each one's source
        self.is_column = np.isin(sources, encoder.columns)
        self.is_splittable = ~is_formula  # by the trees, so that a formula's effect stays apart
        # A stated size is to stay linear, so its axis gets no steps.
        self.is_linear = is_formula & ~np.isin(np.arange(len(axes)), [*ranked])

        self.belief_axes = np.zeros((len(beliefs), len(axes)))  # 1 at those that add up to its term
        self.belief_units = np.ones(len(beliefs))  # the change in its term along the whole axis
        for at, belief in enumerate(beliefs):
            if belief in axis_of:
                self.belief_axes[at, axis_of[belief]] = 1
                self.belief_units[at] = np.ptp(features[column_of[belief]].limits)
            else:
                is_own = np.isin(sources, belief.get_columns() or [])
                self.belief_axes[at] = is_own & [axis.is_trend for axis in axes]
        self.cost_regions = np.flatnonzero(is_formula & ~self.belief_axes.any(axis=0))

    def new_signs(self) -> list[tuple[SignPattern, np.ndarray]]:
        """Each pattern, and the axes that it adds: all, or those that a false condition frees."""
        everywhere = self.patterns[0]
        return [(p, (p.signs != everywhere.signs) | (p is everywhere)) for p in self.patterns]


def _computed_axis(
    encoder: Encoder, sample: Sample, column: int, feature: ComputedFeature, is_ranked: bool
) -> WarpedAxis:
    """Linear between the feature's limits, or warped as a numeric column is."""
    source, knots = unused_name(feature.name, encoder.columns), _linear_knots(0, 1)
    if isinstance(feature, FormulaFeature):
        warped = _knots(feature(sample.X), sample.weight) if is_ranked else None
        knots = _linear_knots(*feature.limits) if warped is None else warped
        if feature.extrapolates:
            knots += np.diff(knots) * [-_EXTRAPOLATION, _EXTRAPOLATION]
    elif len(feature.columns) == 1:
        (source,) = feature.columns
    knots[0] = (knots[0] - encoder.centre[column]) / encoder.scale[column]
    return WarpedAxis(source, {column: 1.0}, knots, is_trend=False)


def indicators_for(
    table: Table, weight: np.ndarray, scheme: CanonicalScheme
) -> list[ComputedFeature]:
    """Of the missing values that are common enough to learn from, and of the conditions."""
    constraints = scheme.all(MonotonicConstraint)
    names = () if table.is_sparse else table.columns
    min_weight = _min_weight(weight)
    missing = [
        MissingIndicator(name) for name in names if weight @ table.is_missing(name) >= min_weight
    ]
    monotonic = {constraint.column for constraint in constraints}
    conditions = dict.fromkeys(
        ConditionIndicator(c.region, c.column) for c in constraints if c.region is not None
    )
    # A condition that moved with a monotonic column would itself break that constraint.
    usable = set(names or table.columns) - monotonic
    readable = [each for each in conditions if each.columns and usable.issuperset(each.columns)]
    return [*missing, *readable]


def has_many_rare_categories(encoder: Encoder, sample: Sample) -> bool:
    """Whether a notable share of the rows have a category that recurs, but may get no axis."""
    min_weight = _min_weight(sample.weight)
    total = sample.weight.sum()
    one_row = total / max(total, len(sample.weight))
    for name in encoder.categories:
        masses = np.sort(np.bincount(encoder.codes(sample.X, name), sample.weight))[::-1]
        is_rare = (masses < min_weight) | (np.arange(len(masses)) >= MAX_AXES)
        if masses[is_rare & (masses > _RECURS * one_row)].sum() > _NOTABLE_SHARE * total:
            return True
    return False


def _min_weight(weight: np.ndarray) -> float:
    rows = max(weight.sum(), len(weight))
    return float(np.clip(rows // _ROWS_PER_RARE_ROW, *_RARE) * weight.sum() / rows)


def _signs(axes: list[WarpedAxis], unmet: ConditionIndicator | None) -> np.ndarray:
    signs = np.full(len(axes), FREE)
    for at, axis in enumerate(axes):
        asked = {
            constraint.sign
            for constraint in axis.constraints
            if unmet is None
            or (constraint.region, constraint.column) != (unmet.region, unmet.column)
        }
        if asked:
            signs[at] = asked.pop() if len(asked) == 1 else FORBIDDEN
    return signs


def _linear_knots(low: float, high: float) -> np.ndarray:
    return np.array([[low, high], [0.0, 1.0]])


def _numeric_axes(
    encoder: Encoder, sample: Sample, constraints: list[MonotonicConstraint]
) -> list[WarpedAxis]:
    numbers = numeric_matrix(sample.X.features)
    names = encoder.numeric_columns
    chosen = np.arange(len(names))
    if sparse.issparse(numbers):
        commonest = np.argsort(-sparse_norm(numbers, 0, axis=0), kind="stable")[:MAX_AXES]
        monotonic = [names.index(c.column) for c in constraints]
        chosen = np.union1d(commonest, monotonic).astype(int)

    axes = []
    usual = encoder.outliers.mask_sentinels(sample.X)
    for column in chosen.tolist():
        values = usual[names[column]]
        raw = _knots(values[~np.isnan(values)], sample.weight[~np.isnan(values)])
        if raw is not None:
            own = [constraint for constraint in constraints if constraint.column == names[column]]
            for axis in _pieces(WarpedAxis(names[column], {column: 1.0}, raw), own):
                encoded = (axis.knots[0] - encoder.centre[column]) / encoder.scale[column]
                axes.append(replace(axis, knots=np.array([encoded, axis.knots[1]])))
    return axes


def _knots(column: np.ndarray, weight: np.ndarray) -> np.ndarray | None:
    """A weighted mean of a value's rank and size, both on [0, 1]. None for a constant column."""
    values, position = np.unique(column, return_inverse=True)
    if len(values) < 2:
        return None
    mass = np.bincount(position, weight)
    room = mass**_TIE_POWER
    ranks = np.cumsum(room) - room / 2
    low, high = values[np.searchsorted(np.cumsum(mass) / mass.sum(), [_TAIL, 1 - _TAIL])]
    sizes = values if low == high else np.clip(values, low, high)
    outputs = _RANK_SHARE * _from_0_to_1(ranks) + (1 - _RANK_SHARE) * _from_0_to_1(sizes)
    wanted = np.searchsorted(outputs, np.linspace(0, 1, _MAX_KNOTS)).clip(max=len(values) - 1)
    kept = np.unique([*wanted, *(wanted - 1).clip(min=0)])  # both sides of any jump
    return np.array([values[kept], outputs[kept]])


def _from_0_to_1(rising: np.ndarray) -> np.ndarray:
    return (rising - rising[0]) / (rising[-1] - rising[0])


def _pieces(whole: WarpedAxis, constraints: list[MonotonicConstraint]) -> list[WarpedAxis]:
    """The axis, cut wherever a constraint's region begins or ends."""
    inputs, outputs = whole.knots
    extents = [stated_range(constraint.region, constraint.column) for constraint in constraints]
    cuts = np.unique(np.clip([-np.inf, np.inf, *np.ravel(extents)], inputs[0], inputs[-1]))
    pieces = []
    for start, end in pairwise(cuts):
        within = np.array([start, *inputs[(inputs > start) & (inputs < end)], end])
        own = tuple(
            constraint
            for constraint, (low, high) in zip(constraints, extents, strict=True)
            if low <= start and end <= high
        )
        knots = np.array([within, np.interp(within, inputs, outputs)])
        pieces.append(replace(whole, knots=knots, constraints=own))
    return pieces


def _categorical_axes(
    encoder: Encoder, sample: Sample, constraints: list[MonotonicConstraint]
) -> list[WarpedAxis]:
    """An axis along each order, and one for each common category of a column with no constraint."""
    ordered = []
    indicators = []
    min_weight = _min_weight(sample.weight)
    for name, categories in encoder.categories.items():
        columns = encoder.one_hot_positions[name]
        own = tuple(constraint for constraint in constraints if constraint.column == name)
        order = own[0].order if own else encoder.orders.get(name)
        if order is not None:
            ordered.append(_along_order(encoder, name, columns, order, own))
        # Of two ordered categories, an indicator would only repeat the axis.
        if own or (order is not None and len(order) <= 2):
            continue
        masses = np.bincount(encoder.codes(sample.X, name), sample.weight, len(categories))
        is_common = (masses >= min_weight) & (np.count_nonzero(masses) > 1)
        if len(categories) != 2:
            for mass, column in compress(zip(masses, columns.values(), strict=True), is_common):
                knots = _linear_knots(-encoder.centre[column], 1 - encoder.centre[column])
                indicators.append((mass, WarpedAxis(name, {column: 1.0}, knots, is_trend=False)))
        elif is_common[0]:  # one indicator serves both, and a new value is halfway between
            axis = _along_order(encoder, name, columns, tuple(reversed(categories)), ())
            indicators.append((masses[0], replace(axis, is_trend=False)))
    indicators.sort(key=lambda pair: -round(pair[0], 6))
    return ordered + [axis for _, axis in indicators[:MAX_AXES]]


def _along_order(
    encoder: Encoder,
    name: str,
    columns: dict[str, int],
    order: tuple[str, ...],
    own: tuple[MonotonicConstraint, ...],
) -> WarpedAxis:
    """Even steps from the first value to the last."""
    steps = zip(order, np.linspace(-0.5, 0.5, len(order)), strict=True)
    weights = {columns[value]: float(step) for value, step in steps if value in columns}
    halfway = -sum(step * encoder.centre[column] for column, step in weights.items())
    return WarpedAxis(name, weights, _linear_knots(halfway - 0.5, halfway + 0.5), own)
