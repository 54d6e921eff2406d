"""Fit and predict on Dask arrays and data frames.

Rows stay in their partitions. Every task is a function of its inputs, so Dask rebuilds the work of
a lost worker, and sums are taken in a fixed order, so it does not matter who does.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, TypeAlias

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from sklearn.base import BaseEstimator

from priorsvm._data.categories import as_categorical
from priorsvm._data.checks import check_choice, check_number
from priorsvm._data.columns import as_pandas, as_times, holds_categories, is_dask, time_type_of
from priorsvm._data.conversion import as_frame, as_table, as_table_like
from priorsvm._data.diagnostics import refuse_stray_text, warn_of_column_outliers
from priorsvm._data.encoder import Encoder
from priorsvm._data.labels import Labels, as_column, distinct_labels
from priorsvm._data.matrices import Extremes
from priorsvm._data.outliers import Histogram, OutlierThresholds, columns_to_search
from priorsvm._data.summary import TableSummary
from priorsvm._data.table import Table, extremes_of, numeric_matrix, require_complete
from priorsvm._decision.policy import policy_for
from priorsvm._expressions.mesh import N_SUBSAMPLE
from priorsvm._model.diagnostics import (
    check_class_weights,
    warn_of_region,
    warn_of_small_C,
    warn_of_small_weights,
)
from priorsvm._model.fit_input import FitInput, confidence_for, read_fit_input, require_all_classes
from priorsvm._model.predictor import FitResult, Predictor
from priorsvm._model.rows import (
    MeshRows,
    drop_zero_costs,
    landmarks_for,
    mesh_records,
    mesh_rows,
    rank_within,
    resolve_kernel,
    scale_costs,
    stratum_costs,
    training_rows,
)
from priorsvm._model.settings import Settings
from priorsvm._parallel import single_threaded_blas
from priorsvm._problem.definition import ProblemRows
from priorsvm._solvers.dispatch import solve_row_blocks
from priorsvm._solvers.options import LOW_RANK
from priorsvm._solvers.row_blocks import LocalRowBlocks, RowBlock, StreamedFeatures
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import require_mercer
from priorsvm.kernels._expansion import NystromBasis
from priorsvm.schemes._clipping import checked_clipper
from priorsvm.schemes._knowledge import FitContext

DaskCollection = Any  # a Dask array, data frame or series; they have no common type
Partition: TypeAlias = np.ndarray | pd.DataFrame | pd.Series  # of one collection
Partitions = list[tuple[Any, ...]]  # for each, the arguments of `PartitionReader.read`

_SPLIT_EVERY = 8
_LABELS_REPORTED = 10  # enough to show that there are more than two
_FLOAT_BYTES = 8
_FLOATS_BESIDE_A_ROW = 8  # its label, cost and margin, and cached values of f
_ROWS_FOR_CHECKS = 500  # and for the background. They travel to the client if no mesh needs more
_SIGNS = np.array([-1, 1])


# A fit on landmarks, in passes over the partitions: summarise, encode, and then solve


def fit_on_workers(
    settings: Settings, X: DaskCollection, y: DaskCollection, per_row: dict[str, Any]
) -> FitResult:
    """The fit that one machine would make on the same landmarks."""
    scheme, loss = settings.scheme, settings.loss
    _require_distributable(settings, per_row["counts"])
    confidence = confidence_for(scheme, per_row["confidence"])
    partitions, classes = _align(X, y, per_row["sample_weight"], confidence)
    labels = Labels.of(classes, settings.pos_label)
    reader = PartitionReader(settings, template_of(X), labels)
    lows, highs = zip(*dask.compute(*_tasks(partitions, reader.find_extremes)), strict=True)
    reader = replace(reader, extremes=(np.min(lows, axis=0), np.max(highs, axis=0)))

    raw = _summarise(reader, partitions)
    pool = raw.pool
    encoder = Encoder.of(pool.table, raw.table, settings.standardize, settings.impute, True)
    encoder = replace(encoder, column_labels=reader.template.schema.column_labels)
    encoder = encoder.with_background(pool.table, pool.weight)
    positive_share = raw.class_weights[1] / raw.class_weights.sum()
    sample = pool.as_sample(encoder.imputed(pool.table), positive_share)
    check_class_weights(settings, labels, sample)
    meshes = mesh_rows(settings, encoder, sample)
    clipper = checked_clipper(scheme, encoder, sample.X)

    encoded = list(dask.persist(*_tasks(partitions, reader.encode, encoder, positive_share)))
    summary: EncodedRows = tree_sum(list(map(dask.delayed(EncodedRows.candidates), encoded)))
    require_all_classes("The scheme's weight", labels, _SIGNS, summary.class_costs)
    for region, n_matches in zip(scheme.regions(), summary.matches, strict=True):
        if not n_matches:
            warn_of_region(region, sample.X, 0)

    with single_threaded_blas():
        basis, local = _basis_and_mesh(settings, encoder, summary, meshes)
        largest = max(summary.largest_kernel_value, basis.kernel._diagonal(basis.centres).max())
        kappa = largest**0.5 if settings.fit_intercept else None
        n_slopes = sum(part.rows.G.shape[1] for part in meshes)
        build = partial(EncodedRows.block, settings=settings, basis=basis, n_slopes=n_slopes)
        remote = dask.persist(*map(dask.delayed(build), encoded))
        encoded.clear()  # the blocks have all that is needed, so the workers may free these
        blocks = _WorkerRowBlocks(remote, local, summary.n_samples + local.n_samples)
        solution = solve_row_blocks(blocks, basis, loss, kappa, n_slopes, settings.solver_options)

    predictor = Predictor(encoder, [solution.f], solution.b, clipper=clipper)
    policy = policy_for(scheme, loss.has_proba, labels, sample.X)
    context = FitContext(predictor.non_strict(), encoder, [basis.kernel], policy, sample)
    records = mesh_records(meshes, solution.v, context) + clipper.records(
        sample, predictor.unclipped
    )
    result = FitResult(settings.given_scheme, labels, predictor, policy, records, [solution])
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
    rows, labels = partitions_of(X), align_partitions("y", y, X)
    weights = align_partitions("sample_weight", weight, X)
    confidences = align_partitions("confidence", confidence, X)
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
    pool_size = N_SUBSAMPLE if reader.settings.scheme.defining("meshes") else _ROWS_FOR_CHECKS
    raw: RawSummary = tree_sum(_tasks(partitions, reader.summarise, pool_size, ()))
    require_all_classes("sample_weight", reader.labels, _SIGNS, raw.class_weights)
    table, ranges = raw.pool.table, raw.table.ranges
    suspect = columns_to_search(numeric_matrix(table), raw.pool.weight, (ranges.low, ranges.high))
    names = [table.numeric_columns[at] for at in suspect]
    if not names:
        return raw
    by_column = tree_sum(_tasks(partitions, reader.histograms, names))
    histograms = dict(zip(names, by_column, strict=True))
    thresholds = tuple(each for name, own in histograms.items() for each in own.thresholds(name))
    if thresholds:
        raw = tree_sum(_tasks(partitions, reader.summarise, pool_size, thresholds))
    for each in thresholds:
        values = histograms[each.column].values
        outliers = values[each.is_outlier(values)]
        warn_of_column_outliers(reader.template, raw.table.ranges, each.column, outliers)
    return raw


def _basis_and_mesh(
    settings: Settings, encoder: Encoder, summary: EncodedRows, meshes: list[MeshRows]
) -> tuple[NystromBasis, LocalRowBlocks]:
    """The landmarks' basis, and the meshes' rows, which stay on the client."""
    active = [part.rows for part in meshes if part.mesh.weight]
    costs = sum(map(stratum_costs, active), summary.stratum_costs)
    candidates = ProblemRows.stacked([summary.rows, *active])
    kernel = resolve_kernel(settings.kernel, encoder)
    landmarks = landmarks_for(settings, encoder, candidates, costs)
    require_mercer(kernel, landmarks)
    basis = NystromBasis.spanning(kernel, landmarks)
    if not active:
        return basis, LocalRowBlocks([])
    rows, _ = drop_zero_costs(ProblemRows.stacked([part.rows for part in meshes]))
    return basis, LocalRowBlocks.streamed(basis, scale_costs(rows, settings.C), settings.loss)


@dataclass(eq=False)
class _WorkerRowBlocks:
    """The workers' blocks and the client's, as one sum for the solver."""

    remote: Sequence[Delayed]
    local: LocalRowBlocks
    n_samples: int

    def total(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """The sum over all blocks of a method of `RowBlock`."""
        # As a second dependency, the arguments would draw blocks to the worker that holds them.
        task = dask.delayed(partial(_apply_to_block, method, arguments))
        answer = tree_sum([task(block) for block in self.remote])
        return answer + self.local.total(method, *arguments) if self.local.n_samples else answer


def _apply_to_block(method: Callable[..., Any], arguments: tuple[Any, ...], block: RowBlock) -> Any:
    with single_threaded_blas():
        return method(block, *arguments)


# What a worker does with one partition. Its summaries are small, and they add


@dataclass(frozen=True, eq=False)
class PartitionReader:
    """Reads every partition alike. Its tasks take what `read` does as their last arguments."""

    settings: Settings
    template: Table  # has the columns and their types
    labels: Labels
    extremes: Extremes | None = None  # of all rows, by which their hashes agree between partitions

    def read(
        self, number: int, X: Partition, y: Partition, weight: Any, confidence: Any
    ) -> tuple[FitInput, np.ndarray]:
        """The partition's distinct rows in hash order, and their hashes."""
        columns, schema = self.template.columns, self.template.schema
        converters = dict.fromkeys(self.template.categories, as_categorical)
        try:
            table = as_table_like(
                as_pandas(X), columns, converters, schema.time_types, schema.named
            )
            refuse_stray_text(X, table)
            if not self.settings.impute:
                require_complete(table)
            data = read_fit_input(table, y, weight, confidence=confidence, target=self.labels)
        except InputError as error:
            raise InputError(f"In partition {number}: {error}") from None
        rows, unique_rows = data.unique(self.extremes)
        return rows, unique_rows.keys

    def find_extremes(self, *partition: Any) -> Extremes:
        rows, _ = self.read(*partition)
        return extremes_of(rows.table, rows.weight)

    def histograms(self, names: list[str], *partition: Any) -> np.ndarray:
        """A thinned histogram of each of these columns, in an array so that they add."""
        rows, _ = self.read(*partition)
        return np.array([Histogram.of(rows.table[name], rows.weight).thinned() for name in names])

    def summarise(self, pool_size: int, outliers: OutlierThresholds, *partition: Any) -> RawSummary:
        rows, keys = self.read(*partition)
        first = np.arange(min(pool_size, len(rows)))
        table = TableSummary.of(rows.table, rows.weight, outliers)
        class_weights = np.bincount(rows.y > 0, rows.weight, 2)
        return RawSummary(table, class_weights, rows[first], keys[first], pool_size)

    def encode(self, encoder: Encoder, positive_share: float, *partition: Any) -> EncodedRows:
        settings = self.settings
        data, keys = self.read(*partition)
        sample = data.as_sample(encoder.imputed(data.table), positive_share)
        rows, kept = drop_zero_costs(training_rows(settings, encoder, sample))
        kernel = resolve_kernel(settings.kernel, encoder)
        return EncodedRows(
            rows,
            keys[kept],
            n_landmarks=settings.landmarks if np.ndim(settings.landmarks) == 0 else 0,
            n_samples=len(rows),
            stratum_costs=stratum_costs(rows),
            class_costs=np.bincount(rows.y > 0, rows.cost, 2),
            matches=np.array([each.contains(sample.X).sum() for each in settings.scheme.regions()]),
            largest_kernel_value=float(kernel._diagonal(rows.X).max()) if len(rows) else 0.0,
        )


def labels_in(y: Partition, weight: Partition | None) -> np.ndarray | None:
    """The partition's distinct labels, or None if it has nothing to learn from."""
    if len(y) == 0 or (weight is not None and not np.any(weight)):
        return None
    return distinct_labels(as_column(y, len(y)))[:_LABELS_REPORTED]


@dataclass(frozen=True, eq=False)
class RawSummary:
    """What is needed of the raw rows before any can be encoded."""

    table: TableSummary
    class_weights: np.ndarray  # of the negatives, and of the positives
    pool: FitInput  # the rows that come first in hash order, from which meshes start
    keys: np.ndarray
    pool_size: int

    def __add__(self, other: RawSummary) -> RawSummary:
        keys, first = np.unique(np.append(self.keys, other.keys), return_index=True)
        size = self.pool_size
        pool = (self.pool + other.pool)[first[:size]]
        class_weights = self.class_weights + other.class_weights
        return RawSummary(self.table + other.table, class_weights, pool, keys[:size], size)


@dataclass(frozen=True, eq=False)
class EncodedRows:
    """Rows of the canonical problem at C = 1, and totals over those that they were taken from.

    All of a partition's stay on its worker. Only the candidates for landmarks travel, and add.
    """

    rows: ProblemRows
    keys: np.ndarray
    n_landmarks: int
    n_samples: int
    stratum_costs: Counter[int]
    class_costs: np.ndarray
    matches: np.ndarray  # the number of rows in each of the scheme's regions
    largest_kernel_value: float

    def __sizeof__(self) -> int:
        return self.rows.X.nbytes + len(self.rows) * _FLOATS_BESIDE_A_ROW * _FLOAT_BYTES

    def __add__(self, other: EncodedRows) -> EncodedRows:
        keys, order = np.unique(np.append(self.keys, other.keys), return_index=True)
        return EncodedRows(
            ProblemRows.stacked([self.rows, other.rows]).take(order),
            keys,
            self.n_landmarks,
            self.n_samples + other.n_samples,
            self.stratum_costs + other.stratum_costs,
            self.class_costs + other.class_costs,
            self.matches + other.matches,
            max(self.largest_kernel_value, other.largest_kernel_value),
        ).candidates()

    def candidates(self) -> EncodedRows:
        """The first distinct rows of each stratum, in hash order."""
        first = np.flatnonzero(rank_within(np.asarray(self.rows.strata)) < self.n_landmarks)
        return replace(self, rows=self.rows.take(first), keys=self.keys[first])

    def block(self, settings: Settings, basis: NystromBasis, n_slopes: int) -> RowBlock:
        """The rows as Newton's method needs them. The features keep the only copy of X."""
        rows, n = scale_costs(self.rows, settings.C), len(self.rows)
        rows = replace(rows, X=np.empty((n, 0)), G=np.zeros((n, n_slopes)), strata=None)
        return _SizedRowBlock(StreamedFeatures(basis, self.rows.X), rows, settings.loss)


class _SizedRowBlock(RowBlock):
    """Dask moves small objects between workers freely, so it must know that this one is large."""

    features: StreamedFeatures

    def __sizeof__(self) -> int:
        n_features = self.features.basis.centres.shape[1]
        # The kernel loop holds each row twice: as it is, and packed for the registers.
        return len(self.rows) * (2 * n_features + _FLOATS_BESIDE_A_ROW) * _FLOAT_BYTES


# Collections as aligned partitions, and sums and predictions over those


def tree_sum(answers: Sequence[Delayed]) -> Any:
    """The sum of the tasks' results, taken on the workers in a fixed order."""
    while len(answers) > 1:
        starts = range(0, len(answers), _SPLIT_EVERY)
        answers = [dask.delayed(_add)(*answers[at : at + _SPLIT_EVERY]) for at in starts]
    return answers[0].compute()


def _add(*answers: Any) -> Any:
    return reduce(operator.add, answers)


def by_rows(X: DaskCollection) -> DaskCollection:
    """X with whole rows in each partition."""
    if X.ndim != 2:
        raise InputError(f"X must have two dimensions; it has {X.ndim}.")
    return X.rechunk({1: -1}) if isinstance(X, da.Array) and X.numblocks[1] > 1 else X


def partitions_of(collection: DaskCollection) -> list[Delayed]:
    """A task for each partition."""
    if isinstance(collection, da.Array):
        return list(collection.to_delayed().ravel())
    # Optimising merges a file's partitions by the size of the chosen columns, so X and y part ways.
    return collection.to_delayed(optimize_graph=False)


def align_partitions(
    name: str, values: DaskCollection | None, X: DaskCollection
) -> list[Delayed | None]:
    """A task for the part of a column that goes with each partition of X."""
    if values is None:
        return [None] * X.npartitions
    knows_sizes = isinstance(X, da.Array) and np.isfinite(X.chunks[0]).all()
    if knows_sizes and not is_dask(values):
        values = da.from_array(np.asarray(values))
    if knows_sizes and isinstance(values, da.Array) and values.shape == X.shape[:1]:
        values = values.rechunk(X.chunks[:1])
    if not is_dask(values) or values.ndim != 1 or values.npartitions != X.npartitions:
        raise InputError(f"{name} must be one Dask column with the same rows and partitions as X.")
    return list(partitions_of(values))


def template_of(X: DaskCollection) -> Table:
    """One made-up row with X's columns. One that is categorical in any partition is so in all."""
    is_array = isinstance(X, da.Array)
    dtypes = [X.dtype] * X.shape[1] if is_array else list(X.dtypes)
    names = range(X.shape[1]) if is_array else X.columns
    # Objects, and an array's strings, may be numbers, text or times: only their values tell.
    if any(isinstance(dtype, np.dtype) and dtype.kind in "OU" for dtype in dtypes):
        found = tree_sum(list(map(dask.delayed(_examples_in), partitions_of(by_rows(X)))))
    else:
        pairs = zip(names, dtypes, strict=True)
        found = _examples_for(pd.Series(dtype=dtype, name=name) for name, dtype in pairs)
    examples = dict(found)
    row = [examples.get(position, 0.0) for position in range(len(dtypes))]
    return as_table(pd.DataFrame([row], columns=names))


def _examples_in(partition: np.ndarray | pd.DataFrame) -> list[tuple[int, object]]:
    if not len(partition):
        return []
    return _examples_for(values for _, values in as_frame(partition).items())


def _examples_for(columns: Iterable[pd.Series]) -> list[tuple[int, object]]:
    """The position of each categorical or datetime column, with a made-up value of its kind."""
    examples: list[tuple[int, object]] = []
    for position, values in enumerate(columns):
        if time_type := time_type_of(values):
            examples.append((position, as_times(np.zeros(1), time_type)[0]))
        elif holds_categories(values, values.name, "X"):
            examples.append((position, ""))
    return examples


def map_method(
    model: BaseEstimator, name: str, X: DaskCollection, arguments: dict[str, Any]
) -> DaskCollection:
    """A fitted classifier's method on each partition, as a lazy collection."""
    X, classes = by_rows(X), model.classes_
    is_by_class = name == "predict_proba" or len(classes) > 2
    empty = classes[:0] if name == "predict" else np.empty((0, len(classes)) if is_by_class else 0)
    apply = partial(_apply, partial(getattr(model, name), **arguments), name, classes, empty)
    if not isinstance(X, da.Array):
        return X.map_partitions(apply, meta=apply(pd.DataFrame()))
    if empty.ndim == 1:
        return X.map_blocks(apply, drop_axis=1, dtype=empty.dtype, meta=empty)
    return X.map_blocks(apply, chunks=(X.chunks[0], empty.shape[1:]), dtype=empty.dtype, meta=empty)


def _apply(
    method: Callable[[Any], np.ndarray], name: str, classes: np.ndarray, empty: np.ndarray, X: Any
) -> np.ndarray | pd.Series | pd.DataFrame:
    values = method(X) if len(X) else empty
    if not isinstance(X, pd.DataFrame):
        return values
    if values.ndim == 1:
        return pd.Series(values, X.index, name=name)
    return pd.DataFrame(values, X.index, classes)
