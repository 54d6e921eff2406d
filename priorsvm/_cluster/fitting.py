"""Fit and predict on Dask arrays and data frames.

Rows stay in their partitions. Every task is a function of its inputs, so Dask rebuilds the work of
a lost worker, and sums are taken in a fixed order, so it does not matter who does.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from priorsvm._cluster.partitions import Part, Reading, Survey, ask, labels_in
from priorsvm._data.checks import check_choice, check_count, check_flag, check_number
from priorsvm._data.encoder import Encoder
from priorsvm._data.labels import Labels, distinct_labels
from priorsvm._data.table import Table, as_table, is_dask
from priorsvm._language.mesh import POOL
from priorsvm._model.assembly import (
    MOST_LANDMARKS,
    MeshRows,
    join_rows,
    mesh_strata,
    read_kernel,
    read_landmarks,
    read_loss,
    with_C,
)
from priorsvm._model.fitting import mesh_records
from priorsvm._model.landmarks import mass_by_stratum
from priorsvm._model.predictor import Predictor
from priorsvm._model.training import (
    read_confidence,
    require_both_classes,
    warn,
    warn_of_guessed_positive,
)
from priorsvm._problem.definition import Solution
from priorsvm._runtime.threads import own_threads
from priorsvm._solvers import low_rank
from priorsvm._solvers.controls import Controls
from priorsvm._solvers.newton import Iterate, minimise
from priorsvm._solvers.row_blocks import LocalBlocks
from priorsvm.exceptions import InputError
from priorsvm.kernels._span import Basis, require_mercer
from priorsvm.schemes._base import Sample, Scheme
from priorsvm.schemes._registry import as_scheme


def _add(*answers: Any) -> Any:
    return reduce(operator.add, answers)


def _total(answers: Sequence[Any]) -> Any:
    while len(answers) > 1:
        answers = [dask.delayed(_add)(*answers[at : at + 8]) for at in range(0, len(answers), 8)]
    return answers[0].compute()


class _WorkerBlocks:
    """The workers' blocks, and the mesh rows, which are kept here."""

    def __init__(self, blocks: Sequence[Any], rows: int, mesh: LocalBlocks) -> None:
        self.blocks, self.mesh, self.n_rows = blocks, mesh, rows + mesh.n_rows

    def total(self, question: Any, *arguments: Any) -> Any:
        # As a second dependency, the arguments would draw blocks to the worker that holds them.
        task = dask.delayed(partial(ask, question, arguments))
        answer = _total([task(block) for block in self.blocks])
        return answer + self.mesh.total(question, *arguments) if self.mesh.n_rows else answer


def fit_on_workers(
    model: Any, X: Any, y: Any, sample_weight: Any, confidence: Any, controls: Controls
) -> None:
    scheme = as_scheme(model.scheme)
    loss = read_loss(scheme, model.loss, model.slack_power)
    _require_distributable(model, scheme)
    if confidence is None or not scheme.uses_confidence:
        read_confidence(scheme, None if confidence is None else 1.0, 1)  # for its warnings
        confidence = None
    partitions, labels = _partitions_with_rows(model, X, y, sample_weight, confidence)
    impute = check_choice("missing", model.missing, ["error", "impute"]) == "impute"
    reading = Reading(_layout(X), labels, scheme, impute)

    pool = POOL if scheme._defines("meshes") else 50
    survey = _total([dask.delayed(partial(Survey.of, reading, pool))(*p) for p in partitions])
    encoder = Encoder.of(
        survey.pool.table, survey.summary, check_flag("standardize", model.standardize), impute
    )
    share, pool = survey.positive_weight / survey.summary.total, survey.pool
    require_both_classes("sample_weight", labels, share, 1 - share)
    sample = Sample(encoder.filled(pool.table), pool.y, pool.weight, pool.confidence, share)
    warn_of_guessed_positive(model, scheme, labels, sample)
    meshes = [MeshRows.of(mesh, encoder, loss) for mesh in scheme.meshes(sample)]
    active = [mesh for mesh in meshes if mesh.mesh.weight]

    parts = dask.persist(
        *(dask.delayed(partial(Part.of, reading, encoder, loss, share))(*p) for p in partitions)
    )
    count = (
        check_count("landmarks", model.landmarks, at_most=MOST_LANDMARKS)
        if np.ndim(model.landmarks) == 0
        else 0
    )
    found = _total([dask.delayed(Part.candidates)(part, count) for part in parts])
    require_both_classes("The scheme's weight", labels, found.by_class[1], found.by_class[0])
    for region, matches in zip(scheme.regions(), found.matches, strict=True):
        for doubt in [] if matches else region._doubts(sample.X, 0):
            warn(doubt)
    strata, mass = [found.strata], dict(found.mass)
    for mesh, own in zip(meshes, mesh_strata(meshes), strict=True):
        if mesh in active:
            strata.append(own)
            mass |= mass_by_stratum(own, mesh.rows.cost)
    candidates = np.vstack([found.X, *(mesh.rows.X for mesh in active)])
    landmarks = read_landmarks(model.landmarks, encoder, candidates, np.concatenate(strata), mass)

    kernel, slopes = read_kernel(model, encoder), sum(mesh.rows.G.shape[1] for mesh in meshes)
    require_mercer(kernel, landmarks)
    with own_threads():
        basis, local = Basis.spanning(kernel, landmarks), LocalBlocks([])
        if active:
            rows = join_rows([mesh.rows for mesh in meshes])
            local = LocalBlocks.streamed(
                basis, with_C(rows.take(np.flatnonzero(rows.cost)), model.C), loss
            )
        build = dask.delayed(partial(Part.block, basis=basis, loss=loss, C=model.C, slopes=slopes))
        blocks = _WorkerBlocks(dask.persist(*map(build, parts)), found.rows, local)
        sizes = [dask.delayed(Part.largest_kernel_value)(part, kernel) for part in parts]
        del parts
        largest = max(*dask.compute(*sizes), kernel._diagonal(landmarks).max())
        del sizes
        kappa = largest**0.5 if model.fit_intercept else None
        start = Iterate.zero(len(basis), slopes)
        best = minimise(blocks, loss, kappa, start, controls.aim(blocks.n_rows) / 2, controls)

    solution = Solution(
        basis.expansion(best.theta),
        best.b,
        best.v,
        np.empty(0),
        best.objective,
        best.gap,
        low_rank.NAME,
        best.steps,
    )
    predictor = Predictor(encoder, [solution.f], solution.b)
    records = mesh_records(meshes, predictor, solution.v, sample.X, sample.weight)
    model._adopt_classifier(predictor, scheme, labels, loss.gives_risks)
    model._record(solution)
    model.knowledge_ = records


def _require_distributable(model: Any, scheme: Scheme) -> None:
    if model.landmarks is None:
        raise InputError(
            "A fit on Dask data needs landmarks=, such as 500. Or call X.compute() first."
        )
    check_choice("solver, on Dask data,", model.solver, ["auto", low_rank.NAME])
    check_choice("penalty, on Dask data,", model.penalty, ["l2"])
    check_number("C, on Dask data,", model.C, above=0)
    check_flag("fit_intercept", model.fit_intercept)
    if scheme._defines("knowledge"):
        raise InputError(
            "Convex constraints are solved by cvxpy on one machine. Call X.compute() first."
        )


def _by_rows(X: Any) -> Any:
    if X.ndim != 2:
        raise InputError(f"X must have two dimensions; it has {X.ndim}.")
    return X.rechunk({1: -1}) if isinstance(X, da.Array) and X.numblocks[1] > 1 else X


def _partitions_with_rows(
    model: Any, X: Any, y: Any, weight: Any, confidence: Any
) -> tuple[list[tuple[Any, ...]], Labels]:
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    X = _by_rows(X)
    pieces = _pieces(X)
    columns = [
        _aligned(name, values, X)
        for name, values in (("y", y), ("sample_weight", weight), ("confidence", confidence))
    ]
    partitions = list(zip(range(len(pieces)), pieces, *columns, strict=True))
    seen = dask.compute(
        *(dask.delayed(labels_in)(partition[2], partition[3]) for partition in partitions)
    )
    if all(labels is None for labels in seen):
        raise InputError("X has no rows, or sample_weight is zero in all of them.")
    classes = distinct_labels(np.concatenate([labels for labels in seen if labels is not None]))
    kept = [
        partition for partition, labels in zip(partitions, seen, strict=True) if labels is not None
    ]
    return kept, Labels.of(classes, model.pos_label)


def _pieces(collection: Any) -> list[Any]:
    if isinstance(collection, da.Array):
        return list(collection.to_delayed().ravel())
    # Optimising merges a file's partitions by the size of the chosen columns, so X and y part ways.
    return collection.to_delayed(optimize_graph=False)


def _aligned(name: str, values: Any, X: Any) -> list[Any]:
    if values is None:
        return [None] * X.npartitions
    sizes = X.chunks[0] if isinstance(X, da.Array) else (np.nan,)
    if np.isfinite(sizes).all() and (isinstance(values, da.Array) or not is_dask(values)):
        values = values if is_dask(values) else da.from_array(np.asarray(values))
        if values.shape == (sum(sizes),):
            values = values.rechunk((sizes,))
    if not is_dask(values) or values.ndim != 1 or values.npartitions != X.npartitions:
        raise InputError(f"{name} must be one Dask column with the same rows and partitions as X.")
    return _pieces(values)


def _layout(X: Any) -> Table:
    """One made-up row with X's columns, since a partition may not show which of them are text."""
    if isinstance(X, da.Array):
        return as_table(np.zeros((1, X.shape[1])))
    row = [
        "" if dtype.kind in "OUT" else 0.0 if dtype.kind in "fiub" else object()
        for dtype in X.dtypes
    ]
    return as_table(pd.DataFrame([row], columns=X.columns))


def predict_on_workers(model: Any, method: str, X: Any, arguments: dict[str, Any]) -> Any:
    """A lazy Dask collection with X's partitions."""
    X = _by_rows(X)
    empty = {
        "predict": model.classes_[:0],
        "decision_function": np.empty(0),
        "predict_proba": np.empty((0, 2)),
    }[method]
    apply = partial(_predict_partition, model, method, arguments, empty)
    if not isinstance(X, da.Array):
        return X.map_partitions(apply, meta=apply(pd.DataFrame()))
    if empty.ndim == 1:
        return X.map_blocks(apply, drop_axis=1, dtype=empty.dtype, meta=empty)
    return X.map_blocks(apply, chunks=(X.chunks[0], (2,)), dtype=float, meta=empty)


def _predict_partition(
    model: Any, method: str, arguments: dict[str, Any], empty: np.ndarray, X: Any
) -> Any:
    values = getattr(model, method)(X, **arguments) if len(X) else empty
    if not isinstance(X, pd.DataFrame):
        return values
    return (
        pd.Series(values, X.index, name=method)
        if values.ndim == 1
        else pd.DataFrame(values, X.index, model.classes_)
    )
