"""How the risk moves with one column while the others are held fixed.

One logistic regression serves all directions of a region. Each ordered column enters by
its rank, and by bends that are uncorrelated with the rank. The rank's coefficient is then the
trend of the column's whole effect, and a monotone effect of any shape gives it the right sign. The
bends keep one column's curve from being blamed on another that is correlated with it, and a
few products do the same for the joint effect of two.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from priorsvm._data.columns import as_times
from priorsvm._data.table import Table, categorical_column
from priorsvm.schemes._hypothesis_test import EffectiveSample

Hypothesis = tuple[
    str, int, tuple[str, ...] | None
]  # a column, its sign, and any order of its text

_WIDEST = 400  # columns and categories; more are too slow to test at every fit
_MOST_ROWS = 20_000
_MOST_PRODUCTS = 4e8  # rows × terms², the work of one Newton step
_MOST_BENT_COLUMNS = 50
_BENDS = 4  # at most, for one column
_PRIOR_SPREAD = 1.5  # of a coefficient, in log-odds for a standard deviation of its term
_TWINS = 0.98  # ranks that correlate so well are one measurement
_RESEMBLES = 0.3  # the correlation at which a column might stand in for a product of two others
_FAR = 5.0  # standard deviations, at which a raw value is cut off
_ROUNDING = 1e-6
_MOST_STEPS = 50
_LAST_GAIN = 1e-3  # in log-likelihood
_LOW_AND_HIGH = (0.1, 0.9)  # the quantiles between which a trend is described


@dataclass(frozen=True)
class Trend:
    """The effect of a direction's column, and an example of it in the caller's units."""

    slope: float  # in log-odds, for a standard deviation of the rank
    error: float
    values: tuple[str, str]  # a low and a high one
    log_odds: tuple[float, float]  # of the mean risk, if every row had that value


def trends(stated: list[Hypothesis], rows: EffectiveSample) -> dict[str, Trend]:
    """The trend of each stated column that these rows can speak of."""
    table = rows.table
    width = len(table.columns) + sum(map(len, table.categories.values()))
    if width > _WIDEST:
        return {}
    has_bends = len(table.numeric_columns) <= _MOST_BENT_COLUMNS
    if has_bends:
        width += _BENDS * len(table.numeric_columns)
    rows = rows[: min(_MOST_ROWS, int(_MOST_PRODUCTS / width**2))]
    if rows.positive.all() or not rows.positive.any():
        return {}
    orders = {name: order for name, _, order in stated if order}
    columns = _ordered_columns(rows, orders)
    leader = _leaders([each for each in stated if each[0] in columns], columns, rows.weight)
    if not leader:
        return {}
    kept = [name for name in columns if leader.get(name, name) == name]

    terms = [columns[name].rank for name in kept]
    if has_bends:
        terms += [bend for name in kept for bend in columns[name].bends(rows.weight)]
        terms += _products({name: columns[name] for name in kept}, set(leader), rows.weight)
    terms += _indicators(rows.table, orders)
    design = np.column_stack([*terms, np.ones(len(rows))])
    coefficients, covariance = _ridge_logistic(design, rows.positive, rows.counts)
    fitted = design @ coefficients

    found = {}
    for name in leader:
        column = columns[name]
        place = kept.index(leader[name])
        slope = float(coefficients[place] * np.sign(rows.weight @ (column.rank * design[:, place])))
        error = float(np.sqrt(covariance[place, place]))
        ends = column.low_and_high(rows.weight)
        low, high = (_shown(rows.table, name, row) for row in ends)
        at_low, at_high = (
            _mean_log_odds(fitted + slope * (column.rank[row] - column.rank), rows.weight)
            for row in ends
        )
        found[name] = Trend(slope, error, (low, high), (at_low, at_high))
    return found


@dataclass(frozen=True, eq=False)
class _Column:
    """A column that has an order and varies."""

    values: np.ndarray
    rank: np.ndarray  # standardised; ties share theirs

    def raw(self, weight: np.ndarray) -> np.ndarray:
        """The standardised values, with far ones cut off."""
        unit_values = self.values / np.abs(self.values).max()  # whose squares cannot overflow
        return np.clip(_standardised(unit_values, weight), -_FAR, _FAR)

    def bends(self, weight: np.ndarray) -> list[np.ndarray]:
        """What the rank leaves unexplained of some powers of itself and of the raw value."""
        raw = self.raw(weight)
        square = self.rank**2
        bends = []
        for curve in (square, square * self.rank, raw, raw**2):
            bend = curve - np.average(curve, weights=weight)
            bend -= self.rank * np.average(bend * self.rank, weights=weight)
            if np.abs(bend).max() > _ROUNDING:
                bends.append(bend)
        return bends

    def low_and_high(self, weight: np.ndarray) -> np.ndarray:
        """Two rows with different values: typical ones, or else the extremes."""
        rising = np.argsort(self.values)
        shares = np.cumsum(weight[rising]) / weight.sum()
        low, high = typical = rising[np.searchsorted(shares, _LOW_AND_HIGH)]
        return typical if self.values[low] < self.values[high] else rising[[0, -1]]


def _ordered_columns(
    rows: EffectiveSample, orders: dict[str, tuple[str, ...]]
) -> dict[str, _Column]:
    """The numeric columns and the text columns with these orders, unless they are constant."""
    table = rows.table
    numbers = {name: table[name].astype(float) for name in table.numeric_columns}
    for name, order in orders.items():
        numbers[name] = categorical_column(table, name).set_categories(list(order)).codes * 1.0
    columns = {}
    for name, values in numbers.items():
        levels, level = np.unique(values, return_inverse=True)
        if len(levels) > 1:
            at_level = np.bincount(level, rows.weight)
            middle = (np.cumsum(at_level) - at_level / 2) / at_level.sum()
            columns[name] = _Column(values, _standardised(middle[level], rows.weight))
    return columns


def _leaders(
    hypotheses: list[Hypothesis], columns: dict[str, _Column], weight: np.ndarray
) -> dict[str, str]:
    """The column that stands for each direction's in the regression: itself, or an earlier twin.

    Twins cannot vary apart, so each would hide the other's effect. That is right if one of them is
    free to carry it, but not if their directions say the same.
    """
    leader: dict[str, str] = {}
    stated: dict[str, np.ndarray] = {}  # each leader's rank, turned to rise with the stated risk
    for name, sign, _ in hypotheses:
        if name in leader:
            continue
        rank = sign * columns[name].rank
        twins = (c for c in stated if np.average(rank * stated[c], weights=weight) > _TWINS)
        leader[name] = next(twins, name)
        if leader[name] == name:
            stated[name] = rank
    return leader


def _products(
    columns: dict[str, _Column], tested: set[str], weight: np.ndarray
) -> list[np.ndarray]:
    """For each tested column, the product of two others that it most resembles, if it does."""
    listed = list(columns.values())
    ranks = np.column_stack([column.rank for column in listed])
    share = weight / weight.sum()
    sizes = np.sqrt((ranks.T**2 * share) @ ranks**2 + _ROUNDING)  # of each pair's product
    pairs = set()
    for place, name in enumerate(columns):
        if name in tested:
            likeness = np.triu(np.abs((ranks.T * share * ranks[:, place]) @ ranks) / sizes, 1)
            likeness[place] = likeness[:, place] = 0
            if likeness.max() > _RESEMBLES:
                pairs.add(np.unravel_index(likeness.argmax(), likeness.shape))
    products = []
    for first, second in sorted(pairs):
        products.append(listed[first].rank * listed[second].rank)
        products.append(listed[first].raw(weight) * listed[second].raw(weight))
    return products


def _indicators(table: Table, orders: dict[str, tuple[str, ...]]) -> list[np.ndarray]:
    """A term for each category of the texts without an order, and for each column's gaps."""
    marks = [table.is_missing(name) for name in table.columns]
    for name in table.categories:
        if name not in orders:
            codes = categorical_column(table, name).codes
            marks += [codes == code for code in np.unique(codes)]
    return [mark for mark in marks if mark.any()]


def _ridge_logistic(
    design: np.ndarray, positive: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients and their posterior covariance, by Newton's method.

    The posterior, unlike the sampling variance, stays wide where collinear terms leave a
    coefficient open. The last term is the intercept, which is all but free.
    """
    precision = np.full(design.shape[1], _PRIOR_SPREAD**-2)
    precision[-1] = _ROUNDING
    signs = np.where(positive, 1.0, -1.0)

    def objective(trial: np.ndarray) -> float:
        return float(counts @ np.logaddexp(0, -signs * (design @ trial)) + precision @ trial**2 / 2)

    coefficients = np.zeros(design.shape[1])
    for _ in range(_MOST_STEPS):
        risk = expit(design @ coefficients)
        gradient = design.T @ (counts * (risk - positive)) + precision * coefficients
        scaled = design * np.sqrt(counts * risk * (1 - risk))[:, None]
        hessian = scaled.T @ scaled + np.diag(precision)
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < _LAST_GAIN:
            break
        before = objective(coefficients)
        while objective(coefficients - step) > before:
            step /= 2
        coefficients -= step
    return coefficients, np.linalg.inv(hessian)


def _standardised(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    centred = values - np.average(values, weights=weight)
    return centred / (np.sqrt(np.average(centred**2, weights=weight)) or 1.0)


def _mean_log_odds(log_odds: np.ndarray, weight: np.ndarray) -> float:
    """The log-odds of the mean risk."""
    return float(np.log(weight @ expit(log_odds)) - np.log(weight @ expit(-log_odds)))


def _shown(table: Table, name: str, row: int) -> str:
    """One cell, as the caller would write it."""
    value = table[name][row]
    if name in table.categories:
        return repr(str(value))
    if name in table.schema.time_types:
        return str(as_times(np.array([value]), table.schema.time_types[name])[0])
    return f"{value:.6g}"
