"""The command that compares a statement's model with usual practice."""

import sys
from pathlib import Path
from typing import Any

import click

import priorsvm
from priorsvm import metrics
from priorsvm._cli.job import Job
from priorsvm._cli.options import (
    FILE,
    require_writable,
    training_options,
    worker_options,
    workers,
)
from priorsvm._files.output import shown
from priorsvm.exceptions import InputError
from priorsvm.files import write_table
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_statement


@click.command()
@training_options
@click.option("--folds", default=5, help="Outer folds.")
@click.option("--repeats", default=2, help="How often to reshuffle them.")
@click.option("--report", type=FILE, help="Write an HTML page for a domain expert.")
@click.option("--out", type=FILE, help="Write the table as .csv, .md or .tex.")
@click.option(
    "--check-knowledge",
    is_flag=True,
    help="Also print what each direction, bound and rule gains.",
)
@worker_options
def compare(
    folds: int,
    repeats: int,
    report: Path | None,
    out: Path | None,
    check_knowledge: bool,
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
    models = _candidates(job.scheme)
    with workers(jobs, scheduler) as n_jobs:
        settings: dict[str, Any] = {
            "pos_label": job.positive,
            "cv": folds,
            "repeats": repeats,
            "missing": options["missing"],
            "n_jobs": n_jobs,
            "verbose": sys.stderr.isatty(),
            **job.per_row,
        }
        if check_knowledge:  # first, since it refuses a scheme with nothing to check
            gains = metrics.check_knowledge(next(iter(models.values())), job.X, job.y, **settings)
            click.echo("Gain per held-out row from each direction, bound and rule")
            click.echo(gains.rename_axis(None).to_string(float_format=shown, na_rep="") + "\n")
        comparison = priorsvm.compare(models, job.X, job.y, costs=job.scheme, **settings)
    click.echo(comparison)
    if out:
        write_table(comparison.table(), out)
    if report:
        comparison.save_report(report)
        click.echo(f"\nWrote {report}.")


def _candidates(scheme: Scheme) -> dict[str, priorsvm.PriorSVCCV]:
    """The tuned model under each loss for which the scheme has a meaning."""
    hinge = {"priorsvm, hinge loss": priorsvm.PriorSVCCV(scheme, loss="hinge")}
    try:
        as_statement(scheme).require_meaning_for_risks()
    except InputError:
        return hinge
    try:
        as_statement(scheme).require_meaning_without_risks()
    except InputError:
        return {"priorsvm": priorsvm.PriorSVCCV(scheme)}
    return {"priorsvm": priorsvm.PriorSVCCV(scheme), **hinge}
