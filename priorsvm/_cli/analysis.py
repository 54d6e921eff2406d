"""The analyst's commands: fit, predict and compare."""

import re
import sys
from pathlib import Path
from typing import Any

import click
import pandas as pd

import priorsvm
from priorsvm._cli.options import (
    FILE,
    Job,
    open_table,
    require_column,
    require_writable,
    table_options,
    training_options,
    worker_options,
    workers,
)
from priorsvm._files.atomic import write_text
from priorsvm._files.output import to_csv
from priorsvm.exceptions import InputError
from priorsvm.files import read_knowledge, write_table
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
        "verbose": sys.stderr.isatty(),
    }
    model: Any
    with workers(jobs, scheduler) as n_jobs:
        if C is None:
            model = priorsvm.PriorSVCCV(job.scheme, n_jobs=n_jobs, **settings).fit(
                job.X, job.y, **job.per_row
            )
        else:
            model = priorsvm.PriorSVC(job.scheme, C=C, **settings).fit(
                job.X, job.y, confidence=job.per_row.get("confidence")
            )
    model._file_columns = job.file_columns
    priorsvm.save(model, out)
    positives = int((job.y == job.positive).sum())
    click.echo(
        f"Fitted on {len(job.y):,} rows and {job.X.shape[1]} columns; {positives:,} rows are "
        f"{job.positive!r}."
    )
    if C is None:
        click.echo(
            f"Cost per row while tuning: {-model.best_score_ * job.scheme.class_costs()[0]:.4g}. "
            "That is optimistic; `priorsvm compare` is not."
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
@click.option("--out", type=FILE, help="Write the CSV here, and not to standard output.")
@table_options
def predict(
    model_file: Path,
    data: Path,
    keep: tuple[str, ...],
    knowledge: Path | None,
    out: Path | None,
    **options: Any,
) -> None:
    """Print CSV with a prediction for each row of DATA, and its risk if the model gives one."""
    if out:
        require_writable(out, model_file, data, knowledge)
    model = priorsvm.load(model_file)
    encoder = model._predictor.encoder
    numeric = set(encoder.columns) - set(encoder.categories)
    table = open_table(data, options, lambda name: name not in numeric)
    X = _features(model, table, data)
    if knowledge and isinstance(model, priorsvm.PriorSVR):
        raise InputError("--knowledge states costs, which a regression model has no use for.")
    results = {
        "prediction": model.predict(
            X, **({"costs": read_knowledge(knowledge)} if knowledge else {})
        )
    }
    if hasattr(model, "predict_proba"):
        results["risk"] = model.predict_proba(X)[:, model._labels.positive]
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


def _features(model: Any, table: pd.DataFrame, path: Path) -> pd.DataFrame:
    encoder, layout = model._predictor.encoder, table.attrs.get("layout")
    if layout == "sparse":  # a LIBSVM file leaves out what is zero
        absent = [
            name for name in encoder.columns if name not in table and re.fullmatch(r"x\d+", name)
        ]
        table = table.assign(**dict.fromkeys(absent, 0.0))
    expected = model._file_columns
    if (
        layout == "unnamed"
        and table.shape[1] == len(encoder.columns)
        and (expected or not encoder.named)
    ):
        table = table.set_axis(encoder.columns, axis=1)
    elif layout == "unnamed" and expected and table.shape[1] != expected:
        raise InputError(
            f"{path} has {table.shape[1]} unnamed columns. Give the {expected} of the training "
            f"file, or its {len(encoder.columns)} features alone."
        )
    elif not encoder.named and set(encoder.columns) <= set(table):
        table = table[list(encoder.columns)]
    return table


@click.command()
@training_options
@click.option("--folds", default=5, help="Outer folds.")
@click.option("--repeats", default=2, help="How often to reshuffle them.")
@click.option("--report", type=FILE, help="Write an HTML page for a domain expert.")
@click.option("--out", type=FILE, help="Write the table as .csv, .md or .tex.")
@worker_options
def compare(
    folds: int,
    repeats: int,
    report: Path | None,
    out: Path | None,
    jobs: int | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Compare the stated model with usual practice on DATA, by nested cross-validation."""
    for path in filter(None, (report, out)):
        require_writable(path, options["data"], options["knowledge"])
    if out and out.suffix.lower() not in (".csv", ".md", ".tex"):
        raise InputError(f"--out must end in .csv, .md or .tex; got {out.name!r}.")
    job = Job.of(options)
    models = {
        "priorsvm": priorsvm.PriorSVCCV(job.scheme),
        "priorsvm, hinge loss": priorsvm.PriorSVCCV(job.scheme, loss="hinge"),
    }
    try:
        as_statement(job.scheme).require_meaning_for_risks()
    except InputError:
        del models["priorsvm"]
    with workers(jobs, scheduler) as n_jobs:
        comparison = priorsvm.compare(
            models,
            job.X,
            job.y,
            costs=job.scheme,
            pos_label=job.positive,
            cv=folds,
            repeats=repeats,
            missing=options["missing"],
            n_jobs=n_jobs,
            verbose=sys.stderr.isatty(),
            **job.per_row,
        )
    click.echo(comparison)
    if out:
        write_table(comparison.table(), out)
    if report:
        comparison.save_report(report)
        click.echo(f"\nWrote {report}.")
