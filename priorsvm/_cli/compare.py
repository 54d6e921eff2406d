"""The `compare` command."""

import sys
from pathlib import Path
from typing import Any

import click
import pandas as pd

import priorsvm
from priorsvm._cli.training_data import TrainingData
from priorsvm._evaluation.comparison import Comparison
from priorsvm._evaluation.knowledge_check import require_knowledge
from priorsvm._io.filesystem import write_text
from priorsvm._io.table_writer import format_cell
from priorsvm.exceptions import InputError
from priorsvm.files import write_table
from priorsvm.metrics import published_models
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_compiled

_MANY_ROWS = 10_000


def run_compare(
    folds: int,
    repeats: int,
    holdout: float | None,
    time: str | None,
    capacity: float | None,
    loss: str | None,
    published: bool,
    baselines: bool,
    reference: str | None,
    report: Path | None,
    out: Path | None,
    risks: Path | None,
    check_knowledge: bool,
    n_jobs: int | None,
    **options: Any,
) -> None:
    """Print the comparison, and write the files that were asked for."""
    data = TrainingData.from_options(options, time)
    if check_knowledge:
        require_knowledge(as_compiled(data.scheme))
    if report and data.pos_label is None:
        raise InputError("--report needs two classes. Give --target a rule that picks one out.")
    if len(data.y) > _MANY_ROWS and not (holdout and loss):
        click.echo("On so many rows, --holdout 0.3 --loss logistic is far quicker.", err=True)
    comparison = priorsvm.compare(
        published_models(data.scheme) if published else _candidates(data.scheme, loss),
        data.X.reset_index(drop=True),  # --risks counts rows from 0, and not the file's lines
        data.y.reset_index(drop=True),
        costs=data.scheme,
        pos_label=data.pos_label,
        cv=folds,
        repeats=repeats,
        holdout=holdout,
        time=data.time,
        capacity=capacity,
        baselines=baselines,
        reference=reference,
        ignore=data.ignored,
        missing=options["missing"],
        n_jobs=n_jobs,
        verbose=sys.stderr.isatty(),
        **data.fit_params,
    )
    click.echo(str(comparison))
    if out:
        _write_comparison(comparison, out)
    if risks:
        write_table(_flatten_columns(comparison.risks), risks)
    if check_knowledge and (gains := comparison._inquiry.gains) is not None:
        click.echo("\nGain per held-out row from each direction, bound and rule")
        click.echo(gains.rename_axis(None).to_string(float_format=format_cell, na_rep=""))
    if report:
        comparison.save_report(report)
        click.echo(f"\nWrote {report}.")


def _write_comparison(comparison: Comparison, path: Path) -> None:
    """Write a table for a paper as LaTeX or Markdown, and else every digit."""
    writers = {".tex": comparison.to_latex, ".md": comparison.to_markdown}
    if path.suffix.lower() in writers:
        write_text(path, writers[path.suffix.lower()]())
    else:
        write_table(comparison.table(), path)


def _flatten_columns(proba: pd.DataFrame) -> pd.DataFrame:
    """Join the two levels of multiclass headings, as in "priorsvm: setosa"."""
    if proba.columns.nlevels == 1:
        return proba
    return proba.set_axis([f"{model}: {label}" for model, label in proba.columns], axis=1)


def _candidates(scheme: Scheme, loss: str | None) -> dict[str, priorsvm.PriorSVCCV]:
    """The tuned model under this loss, or else under each loss that the scheme supports."""
    models = {
        "logistic": ("priorsvm", priorsvm.PriorSVCCV(scheme)),
        "hinge": ("priorsvm, hinge loss", priorsvm.PriorSVCCV(scheme, loss="hinge")),
    }
    if loss:
        return dict([models[loss]])
    for checked, other in [("logistic", "hinge"), ("hinge", "logistic")]:
        try:
            as_compiled(scheme).check_loss(checked)
        except InputError:
            return dict([models[other]])
    return dict(models.values())
