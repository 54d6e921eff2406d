"""The prior mean m in F = m + f + b, built from the beliefs and the monotonic constraints.

A belief with a size adds its term times that size. The others are standardised, signed and summed,
and the sum is scaled to a fixed spread. So m is linear in the terms. f can correct each of them,
since the kernel has a linear part for each.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from priorsvm._data.encoder import Encoder
from priorsvm._data.matrices import dense, weighted_std
from priorsvm._data.table import Table
from priorsvm._expressions.formula import Formula, FormulaFeature
from priorsvm._model.settings import Settings
from priorsvm._problem.definition import Problem
from priorsvm._warnings import warn
from priorsvm.exceptions import InputError, KnowledgeWarning
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._expansion import Expansion
from priorsvm.kernels._learned import SoftBoxKernel
from priorsvm.kernels._standard import Linear, ProjectedLinear
from priorsvm.schemes._beliefs import Belief, FormulaBelief
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._knowledge import Sample
from priorsvm.schemes._monotone import MonotonicBelief, MonotonicConstraint
from priorsvm.schemes._rules import WholeRegionRule

# In log-odds, or in a regression's `target_unit`.
_SPREAD = 1.0  # the standard deviation of m from many beliefs without a size
_MIN_SPREAD = 0.3  # that is left to them, beside beliefs with a size
_CORRECTION = 0.3  # the standard deviation of f along one standardised term, at C = 1
_TRUST = 0.5  # and along a part of m, as a share of that part
_MAX_CHANGE = 25  # that one belief can plausibly state
_MIN_LEFT = 0.1  # of the spread of y, that a formula is taken to leave

_MANY_BELIEFS = 10
_SPREAD_POWER = 0.25  # of the number of beliefs, up to so many
_USUAL_STD = 0.3  # of a term, over its range
_STANDARDISATION = 0.6  # at 1, a rare condition would count as much as a common one
_MIN_STD = 0.2  # over its range


def prior_beliefs(settings: Settings, kernel: Kernel | None = None) -> list[Belief]:
    """The beliefs, each once, in a model with this kernel or by default with soft boxes.

    A monotonic constraint that has no region is also believed, if the kernel keeps it everywhere.
    A linear regression stays the plain constrained one.
    """
    scheme = settings.scheme
    constraints = [each for each in scheme.all(MonotonicConstraint) if each.region is None]
    is_line = isinstance(kernel, Linear) and not settings.is_regression
    if not (is_line or isinstance(kernel, SoftBoxKernel | None)):
        constraints = []
    implied = [MonotonicBelief(c.column, c.increasing, c.order, c.subject) for c in constraints]
    return list(dict.fromkeys([*scheme.all(Belief), *implied]))


def target_unit(settings: Settings, sample: Sample) -> float | None:
    """The change in y that stands for 1 in log-odds: half of what y has still to explain.

    The latent variable of a logistic model has a standard deviation of about 2 as well.
    """
    if not settings.is_regression:
        return None
    beliefs = dict.fromkeys(settings.scheme.all(FormulaBelief))
    sized = [each for each in beliefs if each.size is not None]
    spread = float(weighted_std(sample.y, sample.weight))
    if sized:
        stated = _stated_sizes(sized) @ [each.feature(sample.X) for each in sized]
        spread = np.clip(weighted_std(sample.y - stated, sample.weight), _MIN_LEFT * spread, spread)
    return (spread if np.ptp(sample.y) else 1.0) / 2


def _stated_sizes(beliefs: Sequence[Belief]) -> np.ndarray:
    sizes = np.array([belief.size or 0.0 for belief in beliefs])
    is_estimate = np.array([belief.is_score and belief.size is not None for belief in beliefs])
    sizes[is_estimate] /= is_estimate.sum()  # several estimates of F are averaged
    return sizes


def standardising_scale(std: np.ndarray, extent: np.ndarray | float = 1.0) -> np.ndarray:
    """What to divide a term by: between its standard deviation and a share of its range."""
    return std**_STANDARDISATION * (_USUAL_STD * extent) ** (1 - _STANDARDISATION)


def prior_coefficients(
    beliefs: list[Belief], terms: np.ndarray, weight: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """m's coefficients on the terms, split into a row for each part that is trusted as a whole.

    `terms` has a row for each belief, and 1 in it stands for `units` of the stated term. The parts
    are each belief with a size, and then all the others together.
    """
    sizes = _stated_sizes(beliefs) * units
    weights = np.array([belief.sign * belief.weight * (belief.size is None) for belief in beliefs])
    others = weights / _term_scales(terms, weight)

    spread = _SPREAD * min(np.abs(weights).sum() / _MANY_BELIEFS, 1) ** _SPREAD_POWER
    spread = np.sqrt(max(spread**2 - weighted_std(sizes @ terms, weight) ** 2, _MIN_SPREAD**2))
    parts = np.vstack(
        [np.diag(sizes), others * spread / max(weighted_std(others @ terms, weight), 1)]
    )
    return parts[parts.any(axis=1)]


def with_prior(
    problem: Problem,
    beliefs: list[Belief],
    encoder: Encoder,
    weight: np.ndarray,
    y_unit: float | None,
) -> Problem:
    """The problem with its prior mean. `weight` is that of its rows in the sample, or else 0.

    Soft boxes are learned together with their own. With any other kernel it is linear in the
    encoded columns, and the kernel gets a linear part for each term and for each part of m. A
    regression gives its `target_unit`.
    """
    kernel, unit = problem.kernel, problem.loss.log_odds_scale
    if isinstance(kernel, SoftBoxKernel) and kernel.prior_mean is not None:
        theta = kernel.prior_mean * (1 if y_unit else unit)
        return replace(problem, prior_mean=Expansion.from_box_weights(kernel, theta))
    if isinstance(kernel, SoftBoxKernel) or not beliefs:
        return replace(problem, prior_mean=None)

    loadings = np.zeros((len(beliefs), len(encoder.scale)))
    units = np.ones(len(beliefs))
    for at, belief in enumerate(beliefs):
        columns = belief.encoded_columns(encoder)
        loadings[at, columns] = np.linspace(1, 0, len(columns))[::-1]
        units[at] = encoder.scale[columns[0]] / (y_unit or 1)
    terms, weight = dense(problem.rows.X @ loadings.T)[weight > 0].T, weight[weight > 0]
    parts = prior_coefficients(beliefs, terms, weight, units) @ loadings
    if not isinstance(kernel, Linear):
        own = _CORRECTION * loadings / _term_scales(terms, weight)[:, None]
        # A regression's kernel is on the scale of y's standard deviation.
        of_kernel = y_unit / problem.y_scale if y_unit else unit
        kernel += ProjectedLinear(of_kernel * np.vstack([own, _TRUST * parts]))
    mean = Expansion.from_linear_weights(Linear(), (y_unit or unit) * parts.sum(axis=0))
    return replace(problem, kernel=kernel, prior_mean=mean)


def _term_scales(terms: np.ndarray, weight: np.ndarray) -> np.ndarray:
    extent = np.ptp(terms, axis=1)
    extent[extent == 0] = 1
    return standardising_scale(np.maximum(weighted_std(terms, weight), _MIN_STD * extent), extent)


# The columns of formulas


def with_formula_features(
    encoder: Encoder, settings: Settings, table: Table, y: np.ndarray, weight: np.ndarray
) -> Encoder:
    """The encoder with a standardised column for each effect and score. `table` is imputed."""
    scheme, features = settings.scheme, {}
    what, unit, hint = "the log-odds", 1.0, " A size is the log of an odds ratio."
    if settings.is_regression:
        what, unit, hint = settings.target_name, np.ptp(y) / 2 or np.inf, ""
    for belief in scheme.all(FormulaBelief):
        if scheme.all(WholeRegionRule):
            raise InputError(
                f'A rule with points="all" needs F to be linear in the columns, which with '
                f"{belief.get_name()!r} it is not. Give the rule a number of points."
            )
        if belief.size is not None and not settings.fit_intercept:
            raise InputError(
                f"{belief.get_name()!r} sets only the differences between rows, and leaves their "
                "level to the intercept. Set fit_intercept=True."
            )
        feature = _keeping_constraints(belief, scheme, table).fitted(table)
        if feature.binary_columns or feature.extrapolates or feature not in features:
            features[feature] = feature
        if feature.formula.is_condition and not np.ptp(feature(table)):
            warn(
                f"The condition {belief.formula.text!r} is the same in every training row, so the "
                "data cannot check it. Check its units and spelling.",
                KnowledgeWarning,
            )
        change = belief.size and abs(belief.size) * np.ptp(feature(table))
        if change and change > _MAX_CHANGE * unit:
            warn(
                f"{belief.get_name()!r} changes {what} by {change:.3g} between training rows, "
                f"which is implausibly much. Check its units and scale.{hint}",
                KnowledgeWarning,
            )
    return _with_standardised(encoder, list(features.values()), table, weight)


def with_cost_regions(
    encoder: Encoder, scheme: CanonicalScheme, table: Table, weight: np.ndarray
) -> Encoder:
    """The encoder with a column for each region in which the costs make F step.

    A step along a monotonic column could break its constraint, so such a region gets none.
    """
    free = set(table.columns) - {each.column for each in scheme.all(MonotonicConstraint)}
    rules = [
        r.rule for r in scheme.cost_regions if isinstance(r.rule, str) and free >= {*r.columns}
    ]
    features = [FormulaFeature(Formula(rule)).fitted(table) for rule in rules]
    new = [feature for feature in features if feature not in encoder.computed_features]
    return _with_standardised(encoder, new, table, weight)


def _with_standardised(
    encoder: Encoder, features: list[FormulaFeature], table: Table, weight: np.ndarray
) -> Encoder:
    """The encoder with these columns. Conditions are only centred, as one-hot columns are."""
    if not features:
        return encoder
    values = np.array([feature(table) for feature in features])
    mean = np.average(values, axis=1, weights=weight)
    variance = np.average((values - mean[:, None]) ** 2, axis=1, weights=weight)
    is_scaled = np.array([not each.formula.is_condition for each in features]) & (variance > 0)
    scale = np.sqrt(np.where(is_scaled, variance, 1))
    gamma = 1 / (1 / encoder.gamma + float(np.sum(variance / scale**2)))
    return replace(encoder.with_computed_features([*features], mean, scale), gamma=gamma)


def _keeping_constraints(
    belief: FormulaBelief, scheme: CanonicalScheme, table: Table
) -> FormulaFeature:
    """The belief's term, if a coefficient of its sign keeps every monotonic constraint."""
    formula = belief.formula
    flags: tuple[str, ...] = ()
    for constraint in scheme.all(MonotonicConstraint):
        if constraint.column not in formula.columns:
            continue
        agreeing = (0, belief.sign * constraint.sign)
        order = constraint.order_in(table)
        if formula.monotonicity(constraint.column, table, order) in agreeing:
            continue
        flags = _binary_columns(formula, table)
        ranges = dict.fromkeys(flags, (0.0, 1.0))
        found = formula.monotonicity(constraint.column, table, order, ranges)
        if found not in agreeing:
            verb = "cannot be shown to keep" if found is None else "goes against"
            raise InputError(
                f"{belief.get_name()!r} {verb} {constraint.get_name()!r}, which must hold "
                "everywhere. State that with hard=False, or write the term so that its signs are "
                "plain, as in max(debt, 0) / max(income, 1)."
            )
    return replace(belief.feature, binary_columns=flags)


def _binary_columns(formula: Formula, table: Table) -> tuple[str, ...]:
    numeric = [name for name in formula.columns if name not in table.categories]
    given = {name: table[name][~table.is_missing(name)] for name in numeric}
    return tuple(name for name in numeric if set(np.unique(given[name])) == {0, 1})
