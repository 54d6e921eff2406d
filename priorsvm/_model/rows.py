"""Build the rows of the canonical problem, at C = 1, and choose landmarks among them.

Fits in memory, on a stream and on Dask data all build their rows here.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from priorsvm._data.checks import check_count, check_number
from priorsvm._data.encoder import Encoder
from priorsvm._data.labels import Labels
from priorsvm._data.matrices import Matrix, take_rows
from priorsvm._data.table import Table
from priorsvm._expressions.region import RegionIndicator
from priorsvm._model.fit_input import SIGNS, require_all_classes
from priorsvm._model.settings import MAX_LANDMARKS, Settings
from priorsvm._problem.definition import Problem, ProblemRows
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._standard import Regional, RegionIndicatorKernel
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._knowledge import FitContext, KnowledgeRecord, Mesh, Sample
from priorsvm.schemes._weights import cost_unit, row_weights

# The power of the costs in the logistic loss's weights. Any value gives true probabilities.
COST_EXPONENT = 0.5
_MAX_LOG_COST_RATIO = np.log(100)  # of the class costs, in those weights
_COST_LIMITS = (1e-100, 1e100)
_EQUAL_SHARE = 0.25  # of the landmarks goes to all strata alike, and the rest by their total cost
_N_MAGNITUDES = 64  # of a weight, that a stratum's number can hold
_MAX_MAGNITUDE = 30
_MAX_ORDINAL_VALUES = 2e8  # of X and G, with a row for each point and threshold


@dataclass(frozen=True, eq=False)
class MeshRows:
    """A mesh, its points in raw units, and its rows of the problem."""

    mesh: Mesh
    points: Table
    rows: ProblemRows


def training_rows(
    settings: Settings, encoder: Encoder, sample: Sample, labels: Labels = SIGNS
) -> ProblemRows:
    """A row for each row of the sample, some perhaps of cost 0, or one such block after another."""
    scheme = settings.scheme
    X, y = encoder.for_training(sample.X), sample.y
    if settings.is_regression:
        return _regression_rows(scheme, X, sample, settings.epsilon)
    if labels.is_ordinal:
        return _ordinal_rows(settings, X, sample, len(labels.classes) - 1)

    margin, costs = scheme.margins(sample), scheme
    if settings.loss.has_proba:
        if (margin != 1).any():
            raise InputError(
                'The logistic loss has no margins, but the scheme sets some. Use loss="hinge".'
            )
        costs = weighting_costs(scheme, sample)
    weight = row_weights(scheme, costs, sample)
    strata = _strata(y, weight, sample.weight)
    if settings.loss.has_proba:
        # Costly rows get more weight, and the margins undo the bias of that.
        matrix = costs.cost_matrix(sample.X)
        error_cost = matrix.error_costs(y > 0) / costs.utility_unit
        factor, offset = positive_weight_and_offset(costs, scheme.prevalence_offset(sample))
        weight = scheme.without_prevalence.frequency_weights(sample) * error_cost**COST_EXPONENT
        weight *= np.where(y > 0, factor, 1)
        margin = -y * (COST_EXPONENT * matrix.log_ratio + offset)
    return ProblemRows(X, y, weight * sample.weight, margin, np.empty((len(y), 0)), strata)


def positive_weight_and_offset(costs: CanonicalScheme, offset: float) -> tuple[float, float]:
    """Under the logistic loss, a factor on the positives' weights, and what is added to F.

    Unequal weights waste rows, so the factor only ever brings the classes' weights closer: by as
    much as the sample, whose log-odds are F − `offset`, favours the costlier class already.
    """
    fp, fn = costs.class_costs()
    stated = np.log(fn / fp)
    limit = np.clip(stated, -_MAX_LOG_COST_RATIO, _MAX_LOG_COST_RATIO)
    log_factor = COST_EXPONENT * (np.clip(stated + offset, min(limit, 0), max(limit, 0)) - stated)
    return float(np.exp(log_factor)), float(log_factor - offset)


def _regression_rows(
    scheme: CanonicalScheme, X: Matrix, sample: Sample, epsilon: float
) -> ProblemRows:
    """The rows that ask for F ≥ y − epsilon, then those that ask for F ≤ y + epsilon.

    So the first are charged for an underestimate, as positives are for a false negative.
    """
    matrix, y = scheme.cost_matrix(sample.X), np.repeat([1.0, -1.0], len(sample.y))
    error_cost = np.concatenate([matrix.fn, matrix.fp]) / cost_unit(scheme, sample)
    cost = error_cost * np.tile(sample.weight * scheme.frequency_weights(sample), 2)
    margin = y * np.tile(sample.y, 2) - epsilon
    return _repeated_rows(X, y, cost, margin, np.empty((len(y), 0)))


def _ordinal_rows(settings: Settings, X: Matrix, sample: Sample, n_thresholds: int) -> ProblemRows:
    """For each threshold, the binary problem of the classes above it against those below.

    The first threshold is 0, and the slopes are the steps to the others. This is the all-threshold
    loss of Rennie and Srebro (2005), and under the hinge that of Chu and Keerthi (2007).
    """
    scheme, n_samples = settings.scheme, len(sample.y)
    if n_thresholds * (n_samples * n_thresholds + X.size) > _MAX_ORDINAL_VALUES:
        raise InputError(
            f"{n_thresholds + 1} ordered classes on {n_samples:,} distinct rows are too many to "
            "fit. Merge neighbouring classes, or predict their rank with PriorSVRCV."
        )
    threshold = np.repeat(np.arange(n_thresholds), n_samples)
    y = np.where(np.tile(sample.y, n_thresholds) > threshold, 1.0, -1.0)
    G = -y[:, None] * (np.arange(n_thresholds - 1) < threshold[:, None])
    cost = np.tile(sample.weight * scheme.frequency_weights(sample), n_thresholds)
    margin = np.tile(settings.loss.default_margin * scheme.margins(sample), n_thresholds)
    return _repeated_rows(X, y, cost, margin, G)


def _repeated_rows(
    X: Matrix, y: np.ndarray, cost: np.ndarray, margin: np.ndarray, G: np.ndarray
) -> ProblemRows:
    """Blocks of rows, each of which has every point of X."""
    point = np.arange(len(y)) % X.shape[0]
    strata = _strata(np.ones(len(y)), 1.0, np.bincount(point, cost)[point] + (cost == 0))
    return ProblemRows(take_rows(X, point), y, cost, margin, G, strata, point)


def require_costs(rows: ProblemRows, labels: Labels, sample: Sample, is_regression: bool) -> None:
    """Refuse training rows of which one class, or one side of the targets, costs nothing."""
    if not is_regression:
        require_all_classes("The scheme's weight", labels, sample.y, rows.cost[: len(sample.y)])
    elif not rows.cost.reshape(2, -1).any(axis=1).all():
        raise InputError(
            "The scheme's weight or one of its costs is zero in every row, so there is nothing to "
            "fit."
        )


def weighting_costs(scheme: CanonicalScheme, sample: Sample) -> CanonicalScheme:
    """The costs that a fit of the probabilities may use. The policy alone has the others.

    A cost of 0 would take rows out of the fit, and one that reads an ignored column would leak it.
    """
    ignored = set(sample.X.schema.ignored)

    def may_weight(term: Scheme) -> bool:
        costs = CanonicalScheme((term,))
        read = costs.columns
        return costs.has_plain_costs and ignored.isdisjoint(ignored if read is None else read)

    return scheme.costs_only().only(may_weight)


def mesh_rows(
    settings: Settings, encoder: Encoder, sample: Sample, labels: Labels = SIGNS
) -> list[MeshRows]:
    """The rows of each of the scheme's meshes."""
    meshes = settings.scheme.meshes(sample)
    if (factors := settings.rule_weights) is not None:
        if len(factors) != len(meshes):
            raise InputError(
                f"rule_weights has {len(factors)} entries, but needs one for each of the scheme's "
                f"{len(meshes)} rules, bounds and invariances."
            )
        meshes = [replace(m, weight=m.weight * f) for m, f in zip(meshes, factors, strict=True)]
    parts = []
    for number, mesh in enumerate(meshes, start=1):
        if mesh._virtual_sample is not None:  # it costs what training rows would in its place
            points = encoder.imputed(mesh.points)
            rows = training_rows(settings, encoder, replace(mesh._virtual_sample, X=points), labels)
            strata = _strata(rows.y, 1.0, 1.0, number)
            rows = replace(rows, cost=mesh.weight * rows.cost, strata=strata)
        elif labels.is_ordinal:
            raise InputError("A mesh has one of two labels, so ordered classes cannot use it.")
        else:
            if mesh.label not in (1, -1):
                raise InputError(f"A mesh's label must be 1 or -1; got {mesh.label!r}.")
            points = encoder.read(mesh.points, "points")
            y = np.full(len(points), float(mesh.label))
            weight = check_number("A mesh's weight", mesh.weight, at_least=0)
            weight *= mesh._factor_under(settings.scheme.prevalence_offset(sample))
            cost = np.full(len(y), weight * settings.weight_scale)
            fixed, G = _slope_terms(mesh, points)
            margin = (settings.loss.default_margin if mesh.margin is None else mesh.margin) - fixed
            rows = ProblemRows(encoder(points), y, cost, margin, G, _strata(y, cost, 1.0, number))
        parts.append(MeshRows(mesh, points, rows))
    return parts


def _slope_terms(mesh: Mesh, points: Table) -> tuple[np.ndarray, np.ndarray]:
    """v·g at each point if v is fixed, and the matrix G of g's components if v is learned."""
    zeros, no_slopes = np.zeros(len(points)), np.empty((len(points), 0))
    is_learned = isinstance(mesh.slope, str)
    if not is_learned and not np.any(mesh.slope):
        return zeros, no_slopes
    if mesh.region is None:
        raise InputError("A mesh with a slope needs a region, which gives g.")
    g = mesh.region.g(points)
    if is_learned:
        return zeros, g
    slope = np.asarray(mesh.slope, dtype=float)
    if slope.ndim and slope.shape != g.shape[1:]:
        raise InputError(
            f"slope has {slope.size} values, but g of {str(mesh.region)!r} has "
            f"{g.shape[1]} component(s). Give one number, or one for each."
        )
    return (g * slope).sum(axis=1), no_slopes


def mesh_records(
    meshes: list[MeshRows], slopes: np.ndarray, context: FitContext
) -> list[KnowledgeRecord]:
    """Their entries in `knowledge_`. `slopes` are the learned ones, of one mesh after another."""
    records = []
    for part in meshes:
        own, slopes = np.split(slopes, [part.rows.G.shape[1]])
        shortfall = np.zeros(0)
        if part.mesh.margin is None and not part.mesh._is_virtual:
            shortfall = part.rows.shortfall(context.F(part.points), 0.0, own)
        records.append(part.mesh._record(context, part.points, shortfall, own))
    return [record for record in records if record is not None]


def drop_zero_costs(
    rows: ProblemRows, factor: np.ndarray | float = 1.0
) -> tuple[ProblemRows, np.ndarray]:
    """The rows with their costs times `factor`, and their positions. Solvers take no cost of 0."""
    rows = replace(rows, cost=rows.cost * factor)
    kept = np.flatnonzero(rows.cost)
    return rows if len(kept) == len(rows) else rows.take(kept), kept


def scale_costs(rows: ProblemRows, C: float) -> ProblemRows:
    """The rows with every cost multiplied by C."""
    with np.errstate(over="ignore"):
        cost = C * rows.cost
    used = cost[rows.cost > 0]
    if len(used) and not _COST_LIMITS[0] < used.min() <= used.max() < _COST_LIMITS[1]:
        raise InputError(
            f"C times the weights runs from {used.min():.3g} to {used.max():.3g}, which is beyond "
            "floating point. Bring C, the costs and sample_weight closer to 1."
        )
    return replace(rows, cost=cost)


def problem_at_C(problem: Problem, C: float) -> Problem:
    """A problem that was built at C = 1, at another C."""
    if np.isinf(C):
        return replace(problem, hard_margin=True)
    return replace(problem, rows=scale_costs(problem.rows, C))


def build_problem(settings: Settings, encoder: Encoder, rows: ProblemRows) -> Problem:
    """The problem on these rows, without convex knowledge."""
    landmarks = None if settings.landmarks is None else landmarks_for(settings, encoder, rows)
    kernel = resolve_kernel(settings.kernel, encoder)
    return Problem(
        rows, kernel, settings.loss, settings.fit_intercept, settings.one_norm, landmarks
    )


def resolve_kernel(kernel: Kernel, encoder: Encoder) -> Kernel:
    """The kernel with every parameter a number. Only `Regional` reads the regions' indicators."""
    n_regions = sum(isinstance(each, RegionIndicator) for each in encoder.computed_features)
    n_features = len(encoder.scale) - n_regions
    if isinstance(kernel, Regional):
        if not n_regions:
            raise InputError(
                'The kernel "region" needs a scheme with a region, in columns that the model '
                'learns from, and no learned kernel beside it. Use "rbf".'
            )
        return kernel._with_regions(encoder.gamma, n_features, n_regions)
    resolved = kernel._resolved(encoder.gamma, n_features)
    return RegionIndicatorKernel(resolved, n_regions, 0.0) if n_regions else resolved


def landmarks_for(
    settings: Settings, encoder: Encoder, rows: ProblemRows, totals: Counter[int] | None = None
) -> Matrix:
    """The points that the settings give, or their number chosen from the rows."""
    if np.ndim(settings.landmarks) == 0:
        return choose_landmarks(rows, settings.landmarks, totals)
    points = encoder(encoder.read(settings.landmarks, "landmarks"))
    check_count("The number of landmarks", points.shape[0], at_most=MAX_LANDMARKS)
    return points


def choose_landmarks(rows: ProblemRows, count: int, totals: Counter[int] | None = None) -> Matrix:
    """A stratified sample, so that rare costly rows and mesh points are among the landmarks.

    It takes the first rows of each stratum, however light that is. They are in hash order, so any
    machine would agree on them. `totals` are the strata's costs, if the rows are only a part.
    """
    totals = totals or stratum_costs(rows)
    rows = rows.take(rows.points.first)
    assert rows.strata is not None
    names = np.array(sorted(totals))
    costs = np.array([totals[name] for name in names])
    share = _EQUAL_SHARE / len(names) + (1 - _EQUAL_SHARE) * costs / (costs.sum() or 1)
    share = np.round(share, 9)  # sums in another order must give the same choice
    turn = rank_within(rows.strata) / share[np.searchsorted(names, rows.strata)]
    return take_rows(rows.X, np.lexsort((rows.strata, turn))[:count])


def stratum_costs(rows: ProblemRows) -> Counter[int]:
    """The total cost of each stratum."""
    names, inverse = np.unique(np.asarray(rows.strata), return_inverse=True)
    return Counter(dict(zip(names.tolist(), np.bincount(inverse, rows.cost).tolist(), strict=True)))


def rank_within(strata: np.ndarray) -> np.ndarray:
    """How many earlier rows share each row's stratum."""
    order = np.argsort(strata, kind="stable")
    ranks = np.empty(len(strata), np.intp)
    ranks[order] = np.arange(len(strata)) - np.searchsorted(strata[order], strata[order])
    return ranks


def _strata(
    y: np.ndarray, scheme_weight: np.ndarray | float, weight: np.ndarray | float, mesh: int = 0
) -> np.ndarray:
    """One integer for each combination of mesh, class and rough magnitude of the two weights."""
    # The small shifts keep round weights off the edges, where rounding would decide.
    octave = np.log2(np.maximum(scheme_weight, np.finfo(float).tiny)) + 0.49
    decade = np.log10(weight) + 0.01
    strata = 2 * mesh + (y > 0)
    for logarithm in (octave, decade):
        magnitude = np.floor(logarithm).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        strata = strata * _N_MAGNITUDES + magnitude + _N_MAGNITUDES // 2
    return strata.astype(np.int64)
