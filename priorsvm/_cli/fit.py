"""The `fit` command."""

import sys
from pathlib import Path
from typing import Any

import click
from sklearn.base import BaseEstimator

import priorsvm
from priorsvm._cli.messages import line_numbers
from priorsvm._cli.training_data import TrainingData
from priorsvm.schemes._registry import as_compiled


def run_fit(out: Path, loss: str, C: float | None, n_jobs: int | None, **options: Any) -> None:
    """Fit, save, and print a summary."""
    data = TrainingData.from_options(options)
    settings = {
        "loss": loss,
        "missing": options["missing"],
        "pos_label": data.pos_label,
        "ignore": data.ignored or None,
        "verbose": sys.stderr.isatty(),
    }
    model: BaseEstimator
    with line_numbers(data.X.index):
        if C is None:
            model = priorsvm.PriorSVCCV(data.scheme, n_jobs=n_jobs, **settings)
        else:
            model = priorsvm.PriorSVC(data.scheme, C=C, **settings)
        model.fit(data.X, data.y, **data.fit_params)
    model._file_columns = data.file_columns
    model._column_formats = data.formats
    priorsvm.save(model, out)
    counts = data.fit_params.get("counts")
    size, classes = f"{len(data.y):,} rows", f"there are {len(model.classes_)} classes"
    if counts is not None:
        size += f" ({counts.sum():,.0f} cases)"
    if data.pos_label is not None:
        is_positive = data.y == data.pos_label
        share = f"{is_positive.sum():,} rows"
        if counts is not None:
            share = f"{counts[is_positive].sum():,.0f} cases"
        classes = f"{share} are {data.pos_label!r}"
    columns = data.X.shape[1] - len(data.ignored)
    click.echo(f"Fitted on {size} and {columns} columns; {classes}.")
    for term in model.knowledge_:
        if "rows_held_out" in term:
            click.echo(f"Promised: {term['name']}. That rests on {term['rows_held_out']:,} rows.")
    if C is None:
        cost = -model.best_score_ * as_compiled(data.scheme).unit
        click.echo(
            f"Cost per row while tuning: {cost:.4g}. That is optimistic; `priorsvm compare` is not."
        )
    click.echo(f"Saved {out}. It holds training rows, so guard it like the data.")
