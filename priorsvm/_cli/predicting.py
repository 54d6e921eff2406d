"""The command that applies a saved model to a file of any length, a batch at a time."""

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
from priorsvm._cli.job import hints_of
from priorsvm._cli.lines import naming_lines
from priorsvm._cli.survey import require_column
from priorsvm._decision.choice import places_for, within
from priorsvm._inspection.words import reasons_in_words
from priorsvm._io.filesystem import atomic_write
from priorsvm._io.table_writer import to_csv, write_workbook
from priorsvm._io.tables.recall import NewRows, Recall, as_typed
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, InputError
from priorsvm.files import read_knowledge
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_compiled

_SECONDS_BEFORE_PROGRESS = 2


def predict(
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
    besides = as_compiled(costs).columns or [] if costs else []
    batches = Recall(model, hints_of(options), besides).batches(data, keep)
    shares: Iterable[tuple[NewRows, int | None]] = (
        (rows, None) for rows in _counted("Predicting", batches)
    )
    if capacity is not None:
        shares = _sharing_out(capacity, batches, model, costs)

    tables = (
        _beside_the_kept(_results(model, _cases(model, rows), costs, places, reasons), rows, keep)
        for rows, places in shares
    )
    ending = out.suffix.lower() if out else ""
    with _output(out) as stream:
        if ending == ".xlsx":
            write_workbook(tables, stream)
            return
        for number, table in enumerate(tables):
            text = to_csv(table, number == 0, "\t" if ending == ".tsv" else ",")
            stream.write(text.encode())  # UTF-8 in any locale


@contextmanager
def _output(path: Path | None) -> Iterator[IO[bytes]]:
    """A stream whose content shows only once it is complete, in the file or on standard output."""
    if path:
        with atomic_write(path) as stream:
            yield stream
        return
    with tempfile.TemporaryFile() as draft:
        yield draft
        draft.seek(0)
        shutil.copyfileobj(draft, sys.stdout.buffer)
        sys.stdout.flush()


def _counted(label: str, batches: Iterable[NewRows]) -> Iterator[NewRows]:
    """With a count of rows on standard error. A log gets a line now and then, not ten a second."""
    interval = 0.1 if sys.stderr.isatty() else 10
    timing = {"delay": _SECONDS_BEFORE_PROGRESS, "mininterval": interval}
    with tqdm(desc=label, unit=" rows", unit_scale=True, **timing) as bar:
        for rows in batches:
            yield rows
            bar.update(len(rows.cells))


def _cases(model: BaseEstimator, rows: NewRows) -> pd.DataFrame:
    """The rows to predict. Only a model that fills in gaps can say anything of an empty one."""
    if model._predictor.encoder.impute or not rows.is_empty.any():
        return rows.values
    message = (
        f"Line {rows.cells.index[rows.is_empty][0]} is empty, and so is its row of the output."
    )
    warn(message, DataWarning)
    return rows.values[~rows.is_empty]


def _sharing_out(
    capacity: float, batches: Iterable[NewRows], model: BaseEstimator, costs: Scheme | None
) -> Iterator[tuple[NewRows, int]]:
    """Each batch, with how many of its rows are among those that save most in the whole file."""
    savings = []
    with tempfile.TemporaryFile() as spool:  # a pipe cannot be read twice
        for rows in _counted("Ranking", batches):
            pickle.dump(rows, spool)
            savings.append(_savings(model, _cases(model, rows), costs))
        ends = np.cumsum([len(part) for part in savings])
        claims = np.concatenate(savings)
        is_chosen = within(places_for(capacity, len(claims)), claims > -np.inf, claims, False)
        best = np.flatnonzero(is_chosen)
        spool.seek(0)
        places = np.bincount(np.searchsorted(ends, best, "right"), minlength=len(ends))
        spooled = _counted("Predicting", (pickle.load(spool) for _ in ends))
        yield from zip(spooled, places.tolist(), strict=True)


def _savings(model: BaseEstimator, X: pd.DataFrame, costs: Scheme | None) -> np.ndarray:
    if X.empty:
        return np.empty(0)
    with naming_lines(X.index):
        policy, table, F = model._case(X, costs)
        return policy.savings(table, F)


def _results(
    model: BaseEstimator,
    X: pd.DataFrame,
    costs: Scheme | None,
    places: int | None,
    reasons: int | None,
) -> pd.DataFrame:
    with naming_lines(X.index):
        results = (
            _decisions(model, X, costs, places)
            if is_classifier(model)
            else {"prediction": model.predict(X)}
        )
        if reasons:
            results |= _reasons(model, X, results["prediction"], reasons)
    return pd.DataFrame(results, X.index)


def _beside_the_kept(results: pd.DataFrame, rows: NewRows, keep: tuple[str, ...]) -> pd.DataFrame:
    """A row for each of the file's, which starts with the kept cells as they were typed."""
    for name in keep:
        require_column("--keep", name, rows.cells)
        if name in results:
            raise InputError(
                f"--keep {name} would clash with the output column of that name. Rename it."
            )
    if len(results) < len(rows.cells):
        results = results.convert_dtypes()  # or the gaps would turn 1 into 1.0
    return as_typed(rows.cells[list(dict.fromkeys(keep))]).join(results)


def _decisions(
    model: BaseEstimator, X: pd.DataFrame, costs: Scheme | None, capacity: float | None
) -> dict[str, Any]:
    """A classifier's output columns. An action is added where a class does not say it all."""
    results = {"prediction": model.predict(X, costs=costs)}
    has_risks = hasattr(model, "predict_proba")
    if has_risks and model._labels.is_multiclass:
        risks = zip(model.classes_, model.predict_proba(X).T, strict=True)
        results |= {f"risk_{label}": risk for label, risk in risks}
    elif has_risks:
        results["risk"] = model.predict_proba(X)[:, model._labels.positive]
    stated = as_compiled(costs or model.scheme_)
    if capacity is not None or (has_risks and (stated.actions or not stated.has_plain_costs)):
        decided = model.decide(X, capacity, costs=costs)
        results |= {name: column.to_numpy() for name, column in decided.items()}
        if stated.actions is None:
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
