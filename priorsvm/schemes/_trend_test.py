"""The trend of the probability, or of a number, in one column, with the others held fixed.

One regression serves all monotonic constraints of a region. Each ordered column enters by its
rank, and by nonlinear terms that are uncorrelated with the rank. The rank's coefficient is then
the trend of the column's whole effect, and a monotonic effect of any shape gives it the right sign.
The nonlinear terms keep one column's curvature from being attributed to another that is correlated
with it, and a few interaction terms do the same for the joint effect of two.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from priorsvm._data.columns import format_value
from priorsvm._data.matrices import weighted_std
from priorsvm._data.sampling import t_quantile
from priorsvm._data.table import Table, categorical_column

TestedColumn = tuple[str, int, tuple[str, ...] | None]  # a column, its sign, and any order

_MAX_WIDTH = 400  # columns and categories; more are too slow to test at every fit
_MAX_ROWS = 20_000
_MAX_FLOPS = 4e8  # rows × terms², the work of one Newton step
_MAX_NONLINEAR_COLUMNS = 50
_NONLINEAR_TERMS = 4  # at most, for one column
_PRIOR_STD = 1.5  # of a coefficient, in log-odds for a standard deviation of its term
_RIDGE = 0.01  # only settles what collinear terms leave open
_COLLINEAR = 0.98  # ranks that correlate so well are collinear
_CONFOUNDED = 0.3  # the correlation at which a column might stand in for a product of two others
_CLIP = 5.0  # standard deviations, at which a raw value is clipped
_ROUNDING = 1e-6
_MAX_ITER = 50
_NOISE_ITERATIONS = 4
_TOL = 1e-3  # in log-likelihood
_QUANTILES = (0.1, 0.9)  # the quantiles between which a trend is described


@dataclass(frozen=True)
class Trend:
    """The effect of a standard deviation of a column's rank, and an example in raw units."""

    slope: float  # in log-odds, or in half standard deviations of y
    error: float
    fitted: float  # the same slope in a model's F if that was given, or else `slope`
    per_unit: float  # what turns these into a slope for each unit of the column, or each step
    values: tuple[str, str]  # a low and a high one
    means: tuple[float, float]  # of y, or the log-odds of that, if every row had that value


def trends(
    stated: Sequence[TestedColumn],
    table: Table,
    y: np.ndarray,
    weight: np.ndarray,
    F: np.ndarray | None = None,
    derived: Mapping[str, np.ndarray] | None = None,
) -> dict[str, Trend]:
    """The trend of each stated column that can be estimated. `weight` counts observations.

    `y` is numbers for a linear regression. For a logistic one it is boolean, with a column for each
    threshold between classes, of which `means` describes the first. `F` is a model's fit on the
    same scale, and `derived` are further columns, which enter linearly.
    """
    derived = derived or {}
    width = len(derived) + _width(table)
    if width > _MAX_WIDTH:
        return {}
    is_nonlinear = len(table.numeric_columns) <= _MAX_NONLINEAR_COLUMNS
    if is_nonlinear:
        width += _NONLINEAR_TERMS * len(table.numeric_columns)
    rows = slice(min(_MAX_ROWS, int(_MAX_FLOPS / width**2 / max(y[:1].size, 1))))
    table, y, weight = table[rows], y[rows], weight[rows]
    if not len(y) or (y == y[0]).all():
        return {}
    orders = {name: order for name, _, order in stated if order}
    columns = _ordered_columns(table, weight, orders)
    for name, values in derived.items():
        if np.ptp(values[rows]):
            columns[name] = _RankedColumn(values[rows], _standardised(values[rows], weight))
    proxy = _collinear_representatives(
        [each for each in stated if each[0] in columns], columns, weight
    )
    if not proxy:
        return {}
    kept = [name for name in columns if proxy.get(name, name) == name]

    terms = [columns[name].rank for name in kept]
    if is_nonlinear:
        for name in kept:
            if name not in derived:
                terms += columns[name].nonlinear_terms(weight)
        ranked = {name: columns[name] for name in kept}
        terms += _interactions(ranked, proxy.keys() - derived, weight)
    terms += _indicators(table, orders)
    design = np.column_stack([*terms, np.ones(len(table))])
    precision = np.append(np.full(len(terms), _PRIOR_STD**-2), _ROUNDING)  # a free intercept
    is_logistic, level, unit = y.dtype == bool, 0.0, 1.0
    if is_logistic:
        coefficients, variances = _proportional_odds(design, y, weight, precision)
    else:
        level = np.average(y, weights=weight)
        unit = float(weighted_std(y, weight)) / 2
        coefficients, variances = _ridge_linear(design, (y - level) / unit, weight, precision)
    fitted = design @ coefficients
    of_model = coefficients
    if F is not None:  # the coefficients nearest to F, with the rows weighted as in the regression
        curvature = expit(fitted) * expit(-fitted) if is_logistic else 1
        weighted = design.T * (weight * curvature)
        gram = weighted @ design + _RIDGE * np.eye(len(weighted))
        of_model = np.linalg.solve(gram, weighted @ ((F[rows] - level) / unit))

    def mean(values: np.ndarray) -> float:
        if is_logistic:
            return float(np.log(weight @ expit(values)) - np.log(weight @ expit(-values)))
        return float(level + unit * np.average(values, weights=weight))

    found = {}
    for name in proxy:
        column = columns[name]
        place = kept.index(proxy[name])
        sign = np.sign(weight @ (column.rank * design[:, place]))
        slope = float(coefficients[place] * sign)
        error = float(np.sqrt(variances[place]))
        ends = column.low_and_high(weight)
        time_type = table.schema.time_types.get(name)
        low, high = (
            "" if name in derived else format_value(table[name][row], time_type) for row in ends
        )
        at_low, at_high = (mean(fitted + slope * (column.rank[row] - column.rank)) for row in ends)
        spread = np.average(column.rank * (column.values - column.values[0]), weights=weight)
        in_model = of_model[place] * sign
        found[name] = Trend(slope, error, in_model, unit / spread, (low, high), (at_low, at_high))
    return found


def pilot_design(table: Table, weight: np.ndarray) -> np.ndarray:
    """The terms of a regression that only ranks rows, for as many of the first as are quick."""
    if not len(table) or (width := _width(table)) > _MAX_WIDTH:
        return np.empty((0, 0))
    rows = slice(min(_MAX_ROWS, int(_MAX_FLOPS / (3 * width) ** 2)))
    table, weight = table[rows], weight[rows]
    terms = [*_indicators(table, {}), np.ones(len(table))]
    for column in _ordered_columns(table, weight, {}).values():
        terms += [column.rank, column.raw(weight), column.rank**2 / 3]  # a curve is less likely
    design = np.column_stack(terms)
    return design - np.average(design, axis=0, weights=weight)


def _width(table: Table) -> int:
    return len(table.columns) + sum(map(len, table.categories.values()))


@dataclass(frozen=True, eq=False)
class _RankedColumn:
    """The values of an ordered column that is not constant, and their ranks."""

    values: np.ndarray
    rank: np.ndarray  # standardised; ties share theirs

    def raw(self, weight: np.ndarray) -> np.ndarray:
        """The standardised values, with outliers clipped."""
        unit_values = self.values / np.abs(self.values).max()  # whose squares cannot overflow
        return np.clip(_standardised(unit_values, weight), -_CLIP, _CLIP)

    def nonlinear_terms(self, weight: np.ndarray) -> list[np.ndarray]:
        """What the rank leaves unexplained of some powers of itself and of the raw value."""
        raw = self.raw(weight)
        square = self.rank**2
        terms = []
        for curve in (square, square * self.rank, raw, raw**2):
            term = curve - np.average(curve, weights=weight)
            term -= self.rank * np.average(term * self.rank, weights=weight)
            if np.abs(term).max() > _ROUNDING:
                terms.append(term)
        return terms

    def low_and_high(self, weight: np.ndarray) -> np.ndarray:
        """Two rows with different values: typical ones, or else the extremes."""
        rising = np.argsort(self.values)
        shares = np.cumsum(weight[rising]) / weight.sum()
        low, high = typical = rising[np.searchsorted(shares, _QUANTILES)]
        return typical if self.values[low] < self.values[high] else rising[[0, -1]]


def _ordered_columns(
    table: Table, weight: np.ndarray, orders: dict[str, tuple[str, ...]]
) -> dict[str, _RankedColumn]:
    """The numeric columns and the categorical ones with these orders, unless they are constant."""
    numbers = {name: table[name].astype(float) for name in table.numeric_columns}
    for name, order in orders.items():
        numbers[name] = categorical_column(table, name).set_categories(list(order)).codes * 1.0
    columns = {}
    for name, values in numbers.items():
        levels, level = np.unique(values, return_inverse=True)
        if len(levels) > 1:
            at_level = np.bincount(level, weight)
            middle = (np.cumsum(at_level) - at_level / 2) / at_level.sum()
            columns[name] = _RankedColumn(values, _standardised(middle[level], weight))
    return columns


def _collinear_representatives(
    hypotheses: list[TestedColumn], columns: dict[str, _RankedColumn], weight: np.ndarray
) -> dict[str, str]:
    """The column that stands for each tested one: itself, or an earlier one collinear with it.

    Collinear columns would hide each other's effect. That is right if one of them is unconstrained
    and may have the effect, but not if their constraints say the same.
    """
    proxy: dict[str, str] = {}
    stated: dict[str, np.ndarray] = {}  # each proxy's rank, times its stated sign
    for name, sign, _ in hypotheses:
        if name in proxy:
            continue
        rank = sign * columns[name].rank
        collinear = (c for c in stated if np.average(rank * stated[c], weights=weight) > _COLLINEAR)
        proxy[name] = next(collinear, name)
        if proxy[name] == name:
            stated[name] = rank
    return proxy


def _interactions(
    columns: dict[str, _RankedColumn], tested: set[str], weight: np.ndarray
) -> list[np.ndarray]:
    """For each tested column, the product of two others that it most resembles, if it does."""
    listed = list(columns.values())
    ranks = np.column_stack([column.rank for column in listed])
    share = weight / weight.sum()
    sizes = np.sqrt((ranks.T**2 * share) @ ranks**2 + _ROUNDING)  # of each pair's product
    pairs = set()
    for place, name in enumerate(columns):
        if name in tested:
            correlation = np.triu(np.abs((ranks.T * share * ranks[:, place]) @ ranks) / sizes, 1)
            correlation[place] = correlation[:, place] = 0
            if correlation.max() > _CONFOUNDED:
                pairs.add(np.unravel_index(correlation.argmax(), correlation.shape))
    products = []
    for first, second in sorted(pairs):
        products.append(listed[first].rank * listed[second].rank)
        products.append(listed[first].raw(weight) * listed[second].raw(weight))
    return products


def _indicators(table: Table, orders: dict[str, tuple[str, ...]]) -> list[np.ndarray]:
    """A term for each category that has no order, and for each column's missing values."""
    indicators = [table.is_missing(name) for name in table.columns]
    for name in table.categories:
        if name not in orders:
            codes = categorical_column(table, name).codes
            indicators += [codes == code for code in np.unique(codes)]
    return [indicator for indicator in indicators if indicator.any()]


def _proportional_odds(
    design: np.ndarray, is_above: np.ndarray, counts: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One logistic regression for all thresholds, each with its own intercept.

    A row's outcomes at the thresholds are correlated, so its count is divided by the design effect.
    """
    n_samples, n_thresholds = is_above.shape
    variance = sum(weighted_std(1.0 * each, counts) ** 2 for each in is_above.T)
    design_effect = weighted_std(1.0 * is_above.sum(axis=1), counts) ** 2 / variance
    intercepts = np.repeat(np.eye(n_thresholds)[:, 1:], n_samples, axis=0)
    coefficients, variances = ridge_logistic(
        np.hstack([np.tile(design, (n_thresholds, 1)), intercepts]),
        is_above.T.ravel(),
        np.tile(counts / design_effect, n_thresholds),
        np.pad(precision, (0, n_thresholds - 1), constant_values=_ROUNDING),
    )
    return coefficients[: len(precision)], variances[: len(precision)]


def ridge_logistic(
    design: np.ndarray, positive: np.ndarray, counts: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients and their posterior variances, by Newton's method.

    The posterior, unlike the sampling variance, stays wide where collinear terms leave a
    coefficient open. scikit-learn's solver takes several times as long on a small table.
    """
    signs = np.where(positive, 1.0, -1.0)

    def objective(trial: np.ndarray) -> float:
        return float(counts @ np.logaddexp(0, -signs * (design @ trial)) + precision @ trial**2 / 2)

    coefficients = np.zeros(design.shape[1])
    for _ in range(_MAX_ITER):
        proba = expit(design @ coefficients)
        gradient = design.T @ (counts * (proba - positive)) + precision * coefficients
        scaled = design * np.sqrt(counts * proba * (1 - proba))[:, None]
        hessian = scaled.T @ scaled + np.diag(precision)
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < _TOL:
            break
        before = objective(coefficients)
        while objective(coefficients - step) > before:
            step /= 2
        coefficients -= step
    return coefficients, np.linalg.inv(hessian).diagonal()


def _ridge_linear(
    design: np.ndarray, y: np.ndarray, counts: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same for a number. Where the noise varies, the sandwich variance may be the larger."""
    weighted, noise = design.T * counts, float(np.average(y**2, weights=counts))
    gram = weighted @ design
    for _ in range(_NOISE_ITERATIONS):
        inverse = np.linalg.inv(gram + noise * np.diag(precision))
        coefficients = inverse @ (weighted @ y)
        squares = counts * (y - design @ coefficients) ** 2
        degrees_of_freedom = max(counts.sum() - np.sum(inverse * gram), 1)
        noise = max(squares.sum() / degrees_of_freedom, _ROUNDING)
    sandwich = (inverse @ design.T) ** 2 @ squares * counts.sum() / degrees_of_freedom
    for_few_rows = (t_quantile(degrees_of_freedom) / t_quantile(np.inf)) ** 2
    return coefficients, for_few_rows * np.maximum(noise * inverse.diagonal(), sandwich)


def _standardised(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    centred = values - np.average(values, weights=weight)
    return centred / (weighted_std(values, weight) or 1.0)
