"""The `study` command."""

from pathlib import Path

import click
from matplotlib.figure import Figure

from priorsvm._io.filesystem import save_figure, write_text
from priorsvm._io.table_writer import format_cell, write_table
from priorsvm.plots import plot_convergence
from priorsvm.theory import convergence_study

_COLUMNS_SHOWN = [
    "excess_utility",
    "excess_utility_se",
    "limit",
    "distance_own",
    "distance_f_c",
    "distance_f_q",
]
_TABLES_FOR_A_PAPER = ["excess_utility", "distance_own", "rates"]


def run_study(
    distribution: str,
    schemes: tuple[str, ...],
    sizes: list[int],
    seeds: int,
    kernel: str,
    out: Path | None,
    n_jobs: int | None,
) -> None:
    """Run or resume the study, and write its tables and its figure."""
    out = out or Path(f"study-{distribution}" + ("" if kernel == "rbf" else f"-{kernel}"))
    result = convergence_study(
        distribution,
        schemes or None,
        sizes=sizes,
        seeds=seeds,
        kernel=kernel,
        folder=out,
        n_jobs=n_jobs,
        verbose=True,
    )

    summary = result.summary()
    rates = result.rates()
    write_table(result.results, out / "results.csv")
    write_table(summary, out / "summary.csv")
    write_table(rates, out / "rates.csv")
    for measure in _TABLES_FOR_A_PAPER:
        write_text(out / f"{measure}.tex", result.to_latex(measure))
        write_text(out / f"{measure}.md", result.to_markdown(measure))
    figure = Figure((7, 4.5), layout="constrained")
    plot_convergence(result, ax=figure.subplots()).set_title(distribution)
    save_figure(figure, out / "convergence.png")

    click.echo(summary[_COLUMNS_SHOWN].to_string(float_format=format_cell, na_rep="unknown"))
    click.echo("\nFitted exponents of m")
    click.echo(rates.to_string(float_format="{:.2f}".format))
    click.echo(f"\nTables in CSV, LaTeX and Markdown, and convergence.png, are in {out}.")
