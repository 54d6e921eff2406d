"""The command that compares a statement's model with usual practice."""

import sys
from pathlib import Path
from typing import Any

import click
import pandas as pd

import priorsvm
from priorsvm._cli.job import Job
from priorsvm._cli.workers import workers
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


def compare(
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
    jobs: int | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Print the comparison, and write the files that were asked for."""
    job = Job.of(options, time)
    if check_knowledge:
        require_knowledge(as_compiled(job.scheme))
    if report and job.positive is None:
        raise InputError("--report needs two classes. Give --target a rule that picks one out.")
    if len(job.y) > _MANY_ROWS and not (holdout and loss):
        click.echo("On so many rows, --holdout 0.3 --loss logistic is far quicker.", err=True)
    with workers(jobs, scheduler) as n_jobs:
        comparison = priorsvm.compare(
            published_models(job.scheme) if published else _candidates(job.scheme, loss),
            job.X.reset_index(drop=True),  # --risks counts rows from 0, and not the file's lines
            job.y.reset_index(drop=True),
            costs=job.scheme,
            pos_label=job.positive,
            cv=folds,
            repeats=repeats,
            holdout=holdout,
            time=job.time,
            capacity=capacity,
            baselines=baselines,
            reference=reference,
            ignore=job.ignored,
            missing=options["missing"],
            n_jobs=n_jobs,
            verbose=sys.stderr.isatty(),
            **job.per_row,
        )
        click.echo(str(comparison))
        if out:
            _write(comparison, out)
        if risks:
            write_table(_flat(comparison.risks), risks)
        if check_knowledge and (gains := comparison._inquiry.gains) is not None:
            click.echo("\nGain per held-out row from each direction, bound and rule")
            click.echo(gains.rename_axis(None).to_string(float_format=format_cell, na_rep=""))
        if report:
            comparison.save_report(report)
            click.echo(f"\nWrote {report}.")


def _write(comparison: Comparison, path: Path) -> None:
    """Every digit as CSV, and else a table for a paper."""
    for_a_paper = {".tex": comparison.to_latex, ".md": comparison.to_markdown}
    if path.suffix.lower() in for_a_paper:
        write_text(path, for_a_paper[path.suffix.lower()]())
    else:
        write_table(comparison.table(), path)


def _flat(risks: pd.DataFrame) -> pd.DataFrame:
    """With one line of headings, such as "priorsvm: setosa" if there are many classes."""
    if risks.columns.nlevels == 1:
        return risks
    return risks.set_axis([f"{model}: {label}" for model, label in risks.columns], axis=1)


def _candidates(scheme: Scheme, loss: str | None) -> dict[str, priorsvm.PriorSVCCV]:
    """The tuned model under this loss, or else each for which the scheme has a meaning."""
    if loss == "logistic":
        return {"priorsvm": priorsvm.PriorSVCCV(scheme)}
    hinge = {"priorsvm, hinge loss": priorsvm.PriorSVCCV(scheme, loss="hinge")}
    if loss == "hinge":
        return hinge
    try:
        as_compiled(scheme).check_loss("logistic")
    except InputError:
        return hinge
    try:
        as_compiled(scheme).check_loss("hinge")
    except InputError:
        return {"priorsvm": priorsvm.PriorSVCCV(scheme)}
    return {"priorsvm": priorsvm.PriorSVCCV(scheme), **hinge}
