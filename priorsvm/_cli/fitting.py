"""The command that fits a model to a table."""

import sys
from pathlib import Path
from typing import Any

import click
from sklearn.base import BaseEstimator

import priorsvm
from priorsvm._cli.job import Job
from priorsvm._cli.lines import naming_lines
from priorsvm._cli.workers import workers
from priorsvm.schemes._registry import as_compiled


def fit(
    out: Path, loss: str, C: float | None, jobs: int | None, scheduler: str | None, **options: Any
) -> None:
    """Fit, save, and say what was fitted."""
    job = Job.of(options)
    settings = {
        "loss": loss,
        "missing": options["missing"],
        "pos_label": job.positive,
        "ignore": job.ignored or None,
        "verbose": sys.stderr.isatty(),
    }
    model: BaseEstimator
    with workers(jobs, scheduler) as n_jobs, naming_lines(job.X.index):
        if C is None:
            model = priorsvm.PriorSVCCV(job.scheme, n_jobs=n_jobs, **settings)
        else:
            model = priorsvm.PriorSVC(job.scheme, C=C, **settings)
        model.fit(job.X, job.y, **job.per_row)
    model._file_columns = job.file_columns
    model._readings = job.readings
    priorsvm.save(model, out)
    counts = job.per_row.get("counts")
    size, classes = f"{len(job.y):,} rows", f"there are {len(model.classes_)} classes"
    if counts is not None:
        size += f" ({counts.sum():,.0f} cases)"
    if job.positive is not None:
        is_positive = job.y == job.positive
        share = f"{is_positive.sum():,} rows"
        if counts is not None:
            share = f"{counts[is_positive].sum():,.0f} cases"
        classes = f"{share} are {job.positive!r}"
    columns = job.X.shape[1] - len(job.ignored)
    click.echo(f"Fitted on {size} and {columns} columns; {classes}.")
    for record in model.knowledge_:
        if "rows_held_out" in record:
            click.echo(
                f"Promised: {record['name']}. That rests on {record['rows_held_out']:,} rows."
            )
    if C is None:
        cost = -model.best_score_ * as_compiled(job.scheme).unit
        click.echo(
            f"Cost per row while tuning: {cost:.4g}. That is optimistic; `priorsvm compare` is not."
        )
    click.echo(f"Saved {out}. It holds training rows, so guard it like the data.")
