"""The `predict` command, which reads a file of any length in batches."""

import pickle
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from tqdm import tqdm

import priorsvm
from priorsvm._cli.diagnostics import require_column
from priorsvm._cli.messages import line_numbers
from priorsvm._cli.training_data import reader_options
from priorsvm._decision.choice import places_for, within
from priorsvm._inspection.words import reasons_in_words
from priorsvm._io.filesystem import atomic_write
from priorsvm._io.table_writer import to_csv, write_workbook
from priorsvm._io.tables.reader import PredictionBatch, PredictionReader, raw_to_categorical
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, InputError
from priorsvm.files import read_knowledge
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_compiled

_SECONDS_BEFORE_PROGRESS = 2


def run_predict(
    model_file: Path,
    data: Path,
    keep: tuple[str, ...],
    knowledge: Path | None,
    reasons: int | None,
    capacity: float | None,
    out: Path | None,
    **options: Any,
) -> None:
    """Write a row of results for each row of the file."""
    model = priorsvm.load(model_file)
    costs = read_knowledge(knowledge) if knowledge else None
    if reasons and isinstance(model, priorsvm.SupportVectorClustering):
        raise InputError("A clustering has no reasons to give. Leave out --reasons.")
    if not is_classifier(model) and (knowledge or capacity is not None):
        raise InputError(
            "A regression model or a clustering has no use for --knowledge or --capacity."
        )
    extra_columns = as_compiled(costs).columns or [] if costs else []
    batches = PredictionReader(model, reader_options(options), extra_columns).batches(data, keep)
    allocation: Iterable[tuple[PredictionBatch, int | None]] = (
        (rows, None) for rows in _with_progress("Predicting", batches)
    )
    if capacity is not None:
        allocation = _allocate_capacity(capacity, batches, model, costs)

    tables = (
        _join_kept_columns(
            _results(model, _rows_to_predict(model, rows), costs, places, reasons), rows, keep
        )
        for rows, places in allocation
    )
    suffix = out.suffix.lower() if out else ""
    with _open_output(out) as stream:
        if suffix == ".xlsx":
            write_workbook(tables, stream)
            return
        for number, table in enumerate(tables):
            text = to_csv(table, number == 0, "\t" if suffix == ".tsv" else ",")
            stream.write(text.encode())  # UTF-8 in any locale


@contextmanager
def _open_output(path: Path | None) -> Iterator[IO[bytes]]:
    """A stream whose content shows only once it is complete, in the file or on standard output."""
    if path:
        with atomic_write(path) as stream:
            yield stream
        return
    with tempfile.TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        shutil.copyfileobj(spool, sys.stdout.buffer)
        sys.stdout.flush()


def _with_progress(label: str, batches: Iterable[PredictionBatch]) -> Iterator[PredictionBatch]:
    """Count rows on standard error, less often if that is a log and not a terminal."""
    interval = 0.1 if sys.stderr.isatty() else 10
    timing = {"delay": _SECONDS_BEFORE_PROGRESS, "mininterval": interval}
    with tqdm(desc=label, unit=" rows", unit_scale=True, **timing) as bar:
        for rows in batches:
            yield rows
            bar.update(len(rows.cells))


def _rows_to_predict(model: BaseEstimator, rows: PredictionBatch) -> pd.DataFrame:
    """The rows to predict. Only a model that imputes can predict an empty one."""
    if model._predictor.encoder.impute or not rows.is_empty.any():
        return rows.values
    message = (
        f"Line {rows.cells.index[rows.is_empty][0]} is empty, and so is its row of the output."
    )
    warn(message, DataWarning)
    return rows.values[~rows.is_empty]


def _allocate_capacity(
    capacity: float, batches: Iterable[PredictionBatch], model: BaseEstimator, costs: Scheme | None
) -> Iterator[tuple[PredictionBatch, int]]:
    """Each batch, with how many of its rows are among those that save most in the whole file."""
    savings = []
    with tempfile.TemporaryFile() as spool:  # a pipe cannot be read twice
        for rows in _with_progress("Ranking", batches):
            pickle.dump(rows, spool)
            savings.append(_savings(model, _rows_to_predict(model, rows), costs))
        ends = np.cumsum([len(part) for part in savings])
        all_savings = np.concatenate(savings)
        is_chosen = within(
            places_for(capacity, len(all_savings)), all_savings > -np.inf, all_savings, False
        )
        best = np.flatnonzero(is_chosen)
        spool.seek(0)
        places = np.bincount(np.searchsorted(ends, best, "right"), minlength=len(ends))
        spooled = _with_progress("Predicting", (pickle.load(spool) for _ in ends))
        yield from zip(spooled, places.tolist(), strict=True)


def _savings(model: BaseEstimator, X: pd.DataFrame, costs: Scheme | None) -> np.ndarray:
    if X.empty:
        return np.empty(0)
    with line_numbers(X.index):
        policy, table, F = model._policy_inputs(X, costs)
        return policy.savings(table, F)


def _results(
    model: BaseEstimator,
    X: pd.DataFrame,
    costs: Scheme | None,
    places: int | None,
    reasons: int | None,
) -> pd.DataFrame:
    with line_numbers(X.index):
        results = (
            _decisions(model, X, costs, places)
            if is_classifier(model)
            else {"prediction": model.predict(X)}
        )
        if reasons:
            results |= _reasons(model, X, results["prediction"], reasons)
    return pd.DataFrame(results, X.index)


def _join_kept_columns(
    results: pd.DataFrame, rows: PredictionBatch, keep: tuple[str, ...]
) -> pd.DataFrame:
    """Put the kept columns, as they were typed, before the results of each row."""
    for name in keep:
        require_column("--keep", name, rows.cells)
        if name in results:
            raise InputError(
                f"--keep {name} would clash with the output column of that name. Rename it."
            )
    if len(results) < len(rows.cells):
        results = results.convert_dtypes()  # or missing values would turn 1 into 1.0
    return raw_to_categorical(rows.cells[list(dict.fromkeys(keep))]).join(results)


def _decisions(
    model: BaseEstimator, X: pd.DataFrame, costs: Scheme | None, capacity: float | None
) -> dict[str, Any]:
    """A classifier's output columns. An action is added where it may differ from the class."""
    results = {"prediction": model.predict(X, costs=costs)}
    has_proba = hasattr(model, "predict_proba")
    if has_proba and model._labels.is_multiclass:
        probabilities = zip(model.classes_, model.predict_proba(X).T, strict=True)
        results |= {f"risk_{label}": proba for label, proba in probabilities}
    elif has_proba:
        results["risk"] = model.predict_proba(X)[:, model._labels.positive]
    scheme = as_compiled(costs or model.scheme_)
    if capacity is not None or (has_proba and (scheme.actions or not scheme.has_plain_costs)):
        decided = model.decide(X, capacity, costs=costs)
        results |= {name: column.to_numpy() for name, column in decided.items()}
        if scheme.actions is None:
            results["prediction"] = results["action"]  # so that it keeps to the capacity too
    return results


def _reasons(
    model: BaseEstimator, X: pd.DataFrame, predictions: np.ndarray, count: int
) -> dict[str, list[str]]:
    """Why each row got its class, or why its number is above or below the usual one."""
    encoder = model._predictor.encoder
    explained = model.explain(X)
    if isinstance(model, priorsvm.PriorSVR):
        is_high = predictions >= explained.iloc[:, 0].to_numpy()
    else:
        is_high = predictions == model.classes_[1]
    count = min(count, len(encoder.columns))
    return reasons_in_words(explained, encoder, encoder.read(X), np.where(is_high, 1, -1), count)
