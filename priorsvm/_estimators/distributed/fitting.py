"""A fit on landmarks, in passes over the partitions: summarise, encode, and then solve."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed

from priorsvm._data.checks import check_choice, check_number
from priorsvm._data.diagnostics import warn_of_column_outliers
from priorsvm._data.encoder import Encoder
from priorsvm._data.labels import Labels, distinct_labels
from priorsvm._data.outliers import columns_to_search
from priorsvm._data.table import numeric_matrix
from priorsvm._decision import policy_for
from priorsvm._estimators.distributed.collections import (
    DaskCollection,
    aligned,
    by_rows,
    partitions_of,
    template_of,
    total,
)
from priorsvm._estimators.distributed.partitions import (
    EncodedPartition,
    EncodedSummary,
    PartitionReader,
    RawSummary,
    labels_in,
)
from priorsvm._expressions.mesh import POOL
from priorsvm._model.diagnostics import (
    check_class_weights,
    warn_of_region,
    warn_of_small_C,
    warn_of_small_weights,
)
from priorsvm._model.fit_input import confidence_for, require_all_classes
from priorsvm._model.predictor import FitResult, Predictor, SolverStats
from priorsvm._model.rows import (
    MeshRows,
    drop_zero_costs,
    landmarks_for,
    mesh_records,
    mesh_rows,
    resolve_kernel,
    stratum_costs,
    with_C,
)
from priorsvm._model.settings import Settings
from priorsvm._parallel import single_threaded_blas
from priorsvm._problem.definition import ProblemRows
from priorsvm._solvers.dispatch import solve_row_blocks
from priorsvm._solvers.options import LOW_RANK
from priorsvm._solvers.row_blocks import LocalRowBlocks, RowBlock
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import require_mercer
from priorsvm.kernels._expansion import NystromBasis
from priorsvm.schemes._clamp import checked_clamp
from priorsvm.schemes._knowledge import ReviewContext

Partitions = list[tuple[Any, ...]]  # for each, the arguments of `PartitionReader.read`

_ROWS_FOR_CHECKS = 500  # and for the background. They travel to the client if no mesh needs more
_SIGNS = np.array([-1, 1])


def fit_on_workers(
    settings: Settings,
    X: DaskCollection,
    y: DaskCollection,
    sample_weight: DaskCollection | None,
    confidence: DaskCollection | None,
    counts: object,
) -> FitResult:
    """The fit that one machine would make on the same landmarks."""
    scheme, loss = settings.scheme, settings.loss
    _require_distributable(settings, counts)
    partitions, classes = _align(X, y, sample_weight, confidence_for(scheme, confidence))
    labels = Labels.of(classes, settings.pos_label)
    reader = PartitionReader(settings, template_of(X), labels)
    lows, highs = zip(*dask.compute(*_tasks(partitions, reader.find_extremes)), strict=True)
    reader = replace(reader, extremes=(np.min(lows, axis=0), np.max(highs, axis=0)))

    raw = _summarise(reader, partitions)
    pool = raw.pool
    encoder = Encoder.of(pool.table, raw.table, settings.standardize, settings.impute, True)
    encoder = replace(encoder, labels=reader.template.schema.labels)
    encoder = encoder.with_background(pool.table, pool.weight)
    positive_share = raw.class_weights[1] / raw.class_weights.sum()
    sample = pool.as_sample(encoder.imputed(pool.table), positive_share)
    check_class_weights(settings, labels, sample)
    meshes = mesh_rows(settings, encoder, sample)
    clamp = checked_clamp(scheme, encoder, sample.X)

    encoded = list(dask.persist(*_tasks(partitions, reader.encode, encoder, positive_share)))
    count = settings.landmarks if np.ndim(settings.landmarks) == 0 else 0
    summary = total([dask.delayed(EncodedPartition.summarise)(each, count) for each in encoded])
    require_all_classes("The scheme's weight", labels, _SIGNS, summary.class_costs)
    for region, n_matches in zip(scheme.regions(), summary.head.matches, strict=True):
        if not n_matches:
            warn_of_region(region, sample.X, 0)

    with single_threaded_blas(), settings.solver_options() as options:
        basis, local = _basis_and_mesh(settings, encoder, summary, meshes)
        largest = max(
            summary.head.largest_kernel_value, basis.kernel._diagonal(basis.centres).max()
        )
        kappa = largest**0.5 if settings.fit_intercept else None
        n_slopes = sum(part.rows.G.shape[1] for part in meshes)
        build = partial(EncodedPartition.block, settings=settings, basis=basis, n_slopes=n_slopes)
        remote = dask.persist(*map(dask.delayed(build), encoded))
        encoded.clear()  # the blocks have all that is needed, so the workers may free these
        blocks = _WorkerRowBlocks(remote, local, summary.n_samples + local.n_samples)
        solution = solve_row_blocks(blocks, basis, loss, kappa, n_slopes, options)

    predictor = Predictor(encoder, [solution.f], solution.b, clamp=clamp)
    policy = policy_for(scheme, loss.has_proba, labels, sample.X)
    context = ReviewContext(predictor.lenient(), encoder, [basis.kernel], policy, sample)
    records = mesh_records(meshes, solution.v, context) + clamp.records(sample, predictor.unclamped)
    stats = SolverStats.of(solution)
    result = FitResult(settings.given_scheme, labels, predictor, policy, stats, records)
    if not warn_of_small_weights(raw.table.total / summary.n_samples, settings.C):
        effect = settings.C * summary.class_costs.sum() / summary.n_samples * largest
        warn_of_small_C(settings.C, effect, summary.n_samples, result, sample.X)
    return result


def _require_distributable(settings: Settings, counts: object) -> None:
    if counts is not None:
        raise InputError("A fit on Dask data holds out no rows. Give counts as sample_weight.")
    if settings.landmarks is None:
        raise InputError(
            "A fit on Dask data needs landmarks=, such as 500. Or call X.compute() first."
        )
    check_choice("solver, on Dask data,", settings.solver, ["auto", LOW_RANK])
    check_choice("penalty, on Dask data,", "l1" if settings.one_norm else "l2", ["l2"])
    check_number("C, on Dask data,", settings.C, above=0)
    settings.scheme.check_batches(settings.loss.has_proba, "on Dask data")


def _align(
    X: DaskCollection, y: Any, weight: Any, confidence: Any
) -> tuple[Partitions, np.ndarray]:
    """The partitions that have something to learn from, and the classes in them."""
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    X = by_rows(X)
    rows, labels = partitions_of(X), aligned("y", y, X)
    weights, confidences = aligned("sample_weight", weight, X), aligned("confidence", confidence, X)
    seen = dask.compute(*map(dask.delayed(labels_in), labels, weights))
    kept = [at for at, found in enumerate(seen) if found is not None]
    if not kept:
        raise InputError("X has no rows, or sample_weight is zero in all of them.")
    partitions: Partitions = [(k, rows[k], labels[k], weights[k], confidences[k]) for k in kept]
    return partitions, distinct_labels(np.concatenate([seen[at] for at in kept]))


def _tasks(partitions: Partitions, method: Callable[..., Any], *arguments: Any) -> list[Delayed]:
    task = dask.delayed(partial(method, *arguments))
    return [task(*partition) for partition in partitions]


def _summarise(reader: PartitionReader, partitions: Partitions) -> RawSummary:
    """Of all rows, without their outliers. Only suspect columns need further passes."""
    pool_size = POOL if reader.settings.scheme.defining("meshes") else _ROWS_FOR_CHECKS
    raw: RawSummary = total(_tasks(partitions, reader.summarise, pool_size, ()))
    require_all_classes("sample_weight", reader.labels, _SIGNS, raw.class_weights)
    table, ranges = raw.pool.table, raw.table.ranges
    suspect = columns_to_search(numeric_matrix(table), raw.pool.weight, (ranges.low, ranges.high))
    names = [table.numeric_columns[at] for at in suspect]
    if not names:
        return raw
    histograms = dict(zip(names, total(_tasks(partitions, reader.histograms, names)), strict=True))
    thresholds = tuple(each for name, own in histograms.items() for each in own.thresholds(name))
    if thresholds:
        raw = total(_tasks(partitions, reader.summarise, pool_size, thresholds))
    for each in thresholds:
        values = histograms[each.column].values
        outliers = values[each.is_outlier(values)]
        warn_of_column_outliers(reader.template, raw.table.ranges, each.column, outliers)
    return raw


def _basis_and_mesh(
    settings: Settings, encoder: Encoder, summary: EncodedSummary, meshes: list[MeshRows]
) -> tuple[NystromBasis, LocalRowBlocks]:
    """The landmarks' basis, and the meshes' rows, which stay on the client."""
    active = [part.rows for part in meshes if part.mesh.weight]
    costs = sum(map(stratum_costs, active), summary.stratum_costs)
    candidates = ProblemRows.stacked([summary.head.rows, *active])
    kernel = resolve_kernel(settings.kernel, encoder)
    landmarks = landmarks_for(settings, encoder, candidates, costs)
    require_mercer(kernel, landmarks)
    basis = NystromBasis.spanning(kernel, landmarks)
    if not active:
        return basis, LocalRowBlocks([])
    rows, _ = drop_zero_costs(ProblemRows.stacked([part.rows for part in meshes]))
    return basis, LocalRowBlocks.streamed(basis, with_C(rows, settings.C), settings.loss)


@dataclass(eq=False)
class _WorkerRowBlocks:
    """The workers' blocks and the client's, as one sum for the solver."""

    remote: Sequence[Delayed]
    local: LocalRowBlocks
    n_samples: int

    def total(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """The sum over all blocks of a method of `RowBlock`."""
        # As a second dependency, the arguments would draw blocks to the worker that holds them.
        task = dask.delayed(partial(evaluate, method, arguments))
        answer = total([task(block) for block in self.remote])
        return answer + self.local.total(method, *arguments) if self.local.n_samples else answer


def evaluate(method: Callable[..., Any], arguments: tuple[Any, ...], block: RowBlock) -> Any:
    with single_threaded_blas():
        return method(block, *arguments)
