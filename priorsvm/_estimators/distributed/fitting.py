"""A fit on landmarks, in three passes over the partitions: survey, assemble, and then solve."""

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
from priorsvm._data.outliers import Histogram, OutlierThreshold, columns_to_search
from priorsvm._data.table import numeric_matrix
from priorsvm._decision import policy_for
from priorsvm._estimators.distributed.collections import (
    Collection,
    aligned,
    by_rows,
    layout_of,
    pieces,
    total,
)
from priorsvm._estimators.distributed.partitions import (
    Census,
    Reading,
    Share,
    Survey,
    ask,
    extremes_in,
    histograms_in,
    labels_in,
)
from priorsvm._expressions.mesh import POOL
from priorsvm._model import doubts
from priorsvm._model.assembly import Assembly, MeshPart, Part, with_C
from priorsvm._model.bounding import for_drawn_points, review_bounds
from priorsvm._model.fit import Certificate, Fit
from priorsvm._model.fit_input import require_all_classes
from priorsvm._model.predictor import Predictor
from priorsvm._model.review import review_meshes
from priorsvm._model.settings import Settings
from priorsvm._parallel import single_threaded_blas
from priorsvm._solvers.dispatch import solve_row_blocks
from priorsvm._solvers.options import LOW_RANK
from priorsvm._solvers.row_blocks import LocalRowBlocks
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import require_mercer
from priorsvm.kernels._expansion import NystromBasis
from priorsvm.schemes._clamp import checked_clamp
from priorsvm.schemes._knowledge import Sample

Partition = tuple[int, Delayed, Delayed | None, Delayed | None, Delayed | None]  # for `Reading`

_ROWS_FOR_CHECKS = 500  # and for the background. They travel to the client if no mesh needs more
_CLASSES = np.array([-1, 1])


def fit_on_workers(
    settings: Settings,
    X: Collection,
    y: Collection,
    sample_weight: Collection | None,
    confidence: Collection | None,
) -> Fit:
    """The fit that one machine would make on the same landmarks."""
    scheme = settings.scheme
    _require_distributable(settings)
    doubts.warn_of_confidence(scheme, given=confidence is not None)
    if not scheme.uses_confidence:
        confidence = None
    partitions, classes = _partitions_with_rows(X, y, sample_weight, confidence)
    labels = Labels.of(classes, settings.pos_label)
    reading = Reading(layout_of(X), labels, scheme, settings.impute)
    lows, highs = zip(
        *dask.compute(*(dask.delayed(extremes_in)(reading, *p) for p in partitions)), strict=True
    )
    reading = replace(reading, extremes=(np.min(lows, axis=0), np.max(highs, axis=0)))

    encoder, sample, total_weight = _survey(settings, reading, partitions)
    assembly = Assembly(settings, encoder)
    meshes = assembly.meshes(sample)
    clamp = checked_clamp(scheme, encoder, sample.X)
    assemble = dask.delayed(partial(Share.of, reading, assembly, sample.positive_share))
    shares = list(dask.persist(*(assemble(*partition) for partition in partitions)))
    census = _census(settings, shares, labels, sample)

    with single_threaded_blas(), settings.controls() as controls:
        basis = _basis(assembly, census, meshes)
        largest = max(census.largest_kernel_value, basis.kernel._diagonal(basis.centres).max())
        kappa = largest**0.5 if settings.fit_intercept else None
        blocks = _WorkerRowBlocks.of(settings, basis, shares, census.rows, meshes)
        shares.clear()  # the blocks have all that is needed, so the workers may free these
        solution = solve_row_blocks(blocks, basis, settings.loss, kappa, blocks.slopes, controls)

    predictor = Predictor(encoder, [solution.f], solution.b, clamp=clamp)
    policy = policy_for(scheme, settings.loss.has_proba, labels, sample.X)
    if not doubts.warn_of_light_weights(total_weight / census.rows, settings.C):
        pull = settings.C * census.by_class.sum() / census.rows * largest
        flags = policy.predicts_positive(sample.X, predictor(sample.X))
        doubts.warn_of_small_C(settings.C, pull, census.rows, lambda: len(np.unique(flags)) == 1)
    reviews = review_meshes(meshes, solution.v, sample, for_drawn_points(predictor), policy)
    reviews += review_bounds(sample, predictor)
    return Fit(settings.given_scheme, labels, predictor, policy, Certificate.of(solution), reviews)


def _require_distributable(settings: Settings) -> None:
    if settings.landmarks is None:
        raise InputError(
            "A fit on Dask data needs landmarks=, such as 500. Or call X.compute() first."
        )
    check_choice("solver, on Dask data,", settings.solver, ["auto", LOW_RANK])
    check_choice("penalty, on Dask data,", "l1" if settings.one_norm else "l2", ["l2"])
    check_number("C, on Dask data,", settings.C, above=0)
    settings.scheme.check_batches(settings.loss.has_proba, "on Dask data")


def _partitions_with_rows(
    X: Collection, y: Collection, weight: Collection | None, confidence: Collection | None
) -> tuple[list[Partition], np.ndarray]:
    """The partitions that have something to learn from, and the classes in them."""
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    X = by_rows(X)
    rows = pieces(X)
    labels = aligned("y", y, X)
    weights = aligned("sample_weight", weight, X)
    confidences = aligned("confidence", confidence, X)
    seen = dask.compute(*map(dask.delayed(labels_in), labels, weights))
    kept = [at for at, found in enumerate(seen) if found is not None]
    if not kept:
        raise InputError("X has no rows, or sample_weight is zero in all of them.")
    partitions = [(at, rows[at], labels[at], weights[at], confidences[at]) for at in kept]
    return partitions, distinct_labels(np.concatenate([seen[at] for at in kept]))


def _survey(
    settings: Settings, reading: Reading, partitions: list[Partition]
) -> tuple[Encoder, Sample, float]:
    """The encoding that all rows give, a few of them for meshes and checks, and their weight."""
    pool_size = POOL if settings.scheme.defining("meshes") else _ROWS_FOR_CHECKS

    def surveyed(wild: tuple[OutlierThreshold, ...]) -> Survey:
        look = dask.delayed(partial(Survey.of, reading, pool_size, wild))
        return total([look(*partition) for partition in partitions])

    survey = surveyed(())
    require_all_classes("sample_weight", reading.labels, _CLASSES, survey.by_class)
    if histograms := _of_suspect_columns(reading, partitions, survey):
        found = tuple(wild for name, own in histograms.items() for wild in own.thresholds(name))
        survey = surveyed(found) if found else survey
        for wild in found:
            values = histograms[wild.column].values
            warn_of_column_outliers(
                reading.layout, survey.summary.ranges, wild.column, values[wild.is_outlier(values)]
            )
    summary = survey.summary
    encoder = Encoder.of(
        survey.pool.table, summary, settings.standardize, settings.impute, keep_dense=True
    )
    encoder = replace(encoder, labels=reading.layout.schema.labels)
    encoder = encoder.with_background(survey.pool.table, survey.pool.weight)
    sample = survey.pool.as_sample(
        encoder.filled(survey.pool.table), survey.by_class[1] / survey.by_class.sum()
    )
    doubts.warn_of_weightings(settings, sample)
    doubts.require_positive(settings.scheme, settings.pos_label, reading.labels, sample)
    return encoder, sample, survey.summary.total


def _of_suspect_columns(
    reading: Reading, partitions: list[Partition], survey: Survey
) -> dict[str, Histogram]:
    """A histogram of each column that may have outliers. Most tables need no such pass."""
    table, ranges = survey.pool.table, survey.summary.ranges
    found = columns_to_search(numeric_matrix(table), survey.pool.weight, (ranges.low, ranges.high))
    names = [table.numeric_columns[at] for at in found]
    if not names:
        return {}
    count = dask.delayed(partial(histograms_in, reading, names))
    return dict(zip(names, total([count(*partition) for partition in partitions]), strict=True))


def _census(settings: Settings, shares: list[Delayed], labels: Labels, sample: Sample) -> Census:
    """Totals over the assembled rows, checked as they would be on one machine."""
    count = settings.landmarks if np.ndim(settings.landmarks) == 0 else 0
    census: Census = total([dask.delayed(Share.census)(share, count) for share in shares])
    require_all_classes("The scheme's weight", labels, _CLASSES, census.by_class)
    for region, matches in zip(settings.scheme.regions(), census.matches, strict=True):
        if not matches:
            doubts.warn_of_region(region, sample.X, matches=0)
    return census


def _basis(assembly: Assembly, census: Census, meshes: list[MeshPart]) -> NystromBasis:
    active = [part for part in meshes if part.mesh.weight]
    X = np.vstack([census.X, *(part.rows.X for part in active)])
    strata = np.concatenate([census.strata, *(part.strata for part in active)])
    mass: dict[int, float] = dict(census.mass)
    for part in active:
        mass |= part.mass
    landmarks = assembly.landmarks(X, strata, mass)
    require_mercer(assembly.kernel, landmarks)
    return NystromBasis.spanning(assembly.kernel, landmarks)


@dataclass(eq=False)
class _WorkerRowBlocks:
    """The workers' blocks, and the mesh rows, which are kept here."""

    blocks: Sequence[Delayed]
    mesh: LocalRowBlocks
    n_samples: int
    slopes: int

    @classmethod
    def of(
        cls,
        settings: Settings,
        basis: NystromBasis,
        shares: list[Delayed],
        rows: int,
        meshes: list[MeshPart],
    ) -> _WorkerRowBlocks:
        mesh = LocalRowBlocks([])
        if any(part.mesh.weight for part in meshes):
            joined, _ = Part.joined([*meshes]).costly()
            mesh = LocalRowBlocks.streamed(basis, with_C(joined.rows, settings.C), settings.loss)
        slopes = sum(part.rows.G.shape[1] for part in meshes)
        build = partial(Share.block, basis=basis, loss=settings.loss, C=settings.C, slopes=slopes)
        blocks = dask.persist(*map(dask.delayed(build), shares))
        return cls(blocks, mesh, rows + mesh.n_samples, slopes)

    def total(self, question: Callable[..., Any], *arguments: Any) -> Any:
        """The sum over all blocks of a method of `RowBlock`."""
        # As a second dependency, the arguments would draw blocks to the worker that holds them.
        task = dask.delayed(partial(ask, question, arguments))
        answer = total([task(block) for block in self.blocks])
        return answer + self.mesh.total(question, *arguments) if self.mesh.n_samples else answer
