"""The analyst's commands: fit and predict."""

import re
import sys
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier

import priorsvm
from priorsvm._cli.job import Job, open_table, require_column
from priorsvm._cli.options import (
    FILE,
    capacity_option,
    require_writable,
    table_options,
    training_options,
    worker_options,
    workers,
)
from priorsvm._files.atomic import write_text
from priorsvm._files.output import to_csv
from priorsvm._reasons.words import reasons_in_words
from priorsvm.exceptions import InputError
from priorsvm.files import read_knowledge
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_statement


@click.command()
@training_options
@click.option("--out", type=FILE, required=True, help="The model file to write.")
@click.option(
    "--loss",
    type=click.Choice(["logistic", "hinge"]),
    default="logistic",
    help="Logistic also gives risks.",
)
@click.option("--C", "C", type=float, help="Fit once with this C, without tuning.")
@worker_options
def fit(
    out: Path, loss: str, C: float | None, jobs: int | None, scheduler: str | None, **options: Any
) -> None:
    """Tune and fit a model on the table DATA, and save it."""
    require_writable(out, options["data"], options["knowledge"])
    job = Job.of(options)
    settings = {
        "loss": loss,
        "missing": options["missing"],
        "pos_label": job.positive,
        "ignore": job.ignored or None,
        "verbose": sys.stderr.isatty(),
    }
    model: BaseEstimator
    with workers(jobs, scheduler) as n_jobs:
        if C is None:
            model = priorsvm.PriorSVCCV(job.scheme, n_jobs=n_jobs, **settings)
        else:
            model = priorsvm.PriorSVC(job.scheme, C=C, **settings)
        model.fit(job.X, job.y, **job.per_row)
    model._file_columns = job.file_columns
    priorsvm.save(model, out)
    classes = f"there are {len(model.classes_)} classes"
    if job.positive is not None:
        classes = f"{(job.y == job.positive).sum():,} rows are {job.positive!r}"
    columns = job.X.shape[1] - len(job.ignored)
    click.echo(f"Fitted on {len(job.y):,} rows and {columns} columns; {classes}.")
    for record in model.knowledge_:
        if "rows_held_out" in record:
            click.echo(
                f"Promised: {record['name']}. That rests on {record['rows_held_out']:,} rows."
            )
    if C is None:
        cost = -model.best_score_ * as_statement(job.scheme).unit
        click.echo(
            f"Cost per row while tuning: {cost:.4g}. That is optimistic; `priorsvm compare` is not."
        )
    click.echo(f"Saved {out}. It holds training rows, so guard it like the data.")


@click.command()
@click.argument("model_file", metavar="MODEL", type=FILE)
@click.argument("data", type=FILE)
@click.option(
    "--keep",
    metavar="COL",
    multiple=True,
    help="Copy a column, such as an id, to the output. Repeatable.",
)
@click.option("--knowledge", type=FILE, help="Decide under this TOML file's costs, with no refit.")
@click.option(
    "--reasons",
    metavar="N",
    type=click.IntRange(min=1),
    help="Add the N columns that push each row most towards its prediction.",
)
@capacity_option
@click.option("--out", type=FILE, help="Write the CSV here, and not to standard output.")
@table_options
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
    """Print CSV with a prediction for each row of DATA, and its risk if the model gives one."""
    if out:
        require_writable(out, model_file, data, knowledge)
    model = priorsvm.load(model_file)
    encoder = model._predictor.encoder
    costs = read_knowledge(knowledge) if knowledge else None
    numeric = set(encoder.columns) - set(encoder.categories) | _read_besides(model, costs)
    table = open_table(data, options, lambda name: name not in numeric)
    X = _features(model, table, data)
    if reasons and isinstance(model, priorsvm.SupportVectorClustering):
        raise InputError("A clustering has no reasons to give. Leave out --reasons.")
    if is_classifier(model):
        results = _decisions(model, X, costs, capacity)
    elif knowledge or capacity is not None:
        raise InputError(
            "A regression model or a clustering has no use for --knowledge or --capacity."
        )
    else:
        results = {"prediction": model.predict(X)}
    if reasons:
        results |= _reasons(model, X, results["prediction"], reasons)
    for name in keep:
        require_column("--keep", name, table)
        if name in results:
            raise InputError(
                f"--keep {name} would clash with the output column of that name. Rename it."
            )
    text = to_csv(pd.DataFrame({name: table[name] for name in keep} | results))
    if out:
        write_text(out, text)
    else:
        click.echo(text.encode(), nl=False)  # UTF-8 in any locale


def _read_besides(model: BaseEstimator, costs: Scheme | None) -> set[str]:
    """The columns that only rules and costs read, and whose type the model does not know."""
    encoder = model._predictor.encoder
    later = [] if costs is None else as_statement(costs).columns or []
    return {*(encoder.roles.carried if encoder.roles else ()), *later} - set(encoder.columns)


def _decisions(
    model: BaseEstimator, X: pd.DataFrame, costs: Scheme | None, capacity: float | None
) -> dict[str, Any]:
    """A classifier's output columns. An action is added where a class does not say it all."""
    results = {"prediction": model.predict(X, costs=costs)}
    has_risks = hasattr(model, "predict_proba")
    if has_risks and model._labels.are_many:
        risks = zip(model.classes_, model.predict_proba(X).T, strict=True)
        results |= {f"risk_{label}": risk for label, risk in risks}
    elif has_risks:
        results["risk"] = model.predict_proba(X)[:, model._labels.positive]
    stated = as_statement(costs or model.scheme_)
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


def _features(model: BaseEstimator, table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """The table with the columns that the model expects, as far as its layout tells them."""
    encoder = model._predictor.encoder
    columns = list(encoder.given)
    layout = table.attrs.get("layout")
    if layout == "sparse":  # a LIBSVM file leaves out what is zero
        absent = [name for name in columns if name not in table and re.fullmatch(r"x\d+", name)]
        table = table.assign(**dict.fromkeys(absent, 0.0))

    if layout == "unnamed":  # either the features alone, or laid out like the training file
        training_width = model._file_columns
        trained_by_position = training_width or not encoder.named
        if trained_by_position and table.shape[1] == len(columns):
            return table.set_axis(columns, axis=1)
        if training_width and table.shape[1] != training_width:
            raise InputError(
                f"{path} has {table.shape[1]} unnamed columns. Give the {training_width} of the "
                f"training file, or its {len(columns)} features alone."
            )

    if not encoder.named and set(columns) <= set(table):  # such a model cannot pick them itself
        return table[columns]
    return table
