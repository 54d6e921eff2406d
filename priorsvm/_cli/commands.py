"""Each command's options and help.

A command imports its work only once the options have passed, so that help and the message for a
mistake do not wait for scikit-learn and pandas to load.
"""

from pathlib import Path
from typing import Any

import click

from priorsvm._cli.options import (
    FILE,
    SHARE,
    capacity_option,
    table_options,
    training_options,
    worker_options,
)
from priorsvm._cli.slips import (
    TEXT_ENDINGS,
    check_comparison,
    check_ending,
    check_files,
    check_model_name,
    check_statement,
    read_sizes,
)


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
def fit(**options: Any) -> None:
    """Tune and fit a model on the table DATA, and save it."""
    check_statement(options)
    check_files(inputs=[options["data"], options["knowledge"]], outputs=[options["out"]])
    check_model_name(options["out"])
    from priorsvm._cli import fitting

    fitting.fit(**options)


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
@click.option("--out", type=FILE, help="Write a .csv, .tsv or .xlsx file, and print nothing.")
@table_options
def predict(**options: Any) -> None:
    """Print CSV with a prediction for each row of DATA, and its risk if the model gives one."""
    inputs = [options["model_file"], options["data"], options["knowledge"]]
    check_files(inputs, outputs=[options["out"]])
    check_ending("--out", options["out"], (".xlsx", *TEXT_ENDINGS))
    from priorsvm._cli import predicting

    predicting.predict(**options)


@click.command()
@training_options
@click.option("--folds", default=5, help="Outer folds.")
@click.option("--repeats", default=2, help="How often to reshuffle them.")
@click.option("--holdout", type=SHARE, help="Test once on this share, such as 0.3 or 30%.")
@click.option("--time", metavar="COL", help="Test only on rows that are later by this column.")
@capacity_option
@click.option(
    "--loss", type=click.Choice(["logistic", "hinge"]), help="Enter only this model, and not both."
)
@click.option("--published", is_flag=True, help="Enter the five published hinge models.")
@click.option("--baselines/--no-baselines", default=True, help="Whether to add usual practice.")
@click.option("--reference", metavar="NAME", help="The model from which differences are taken.")
@click.option("--report", type=FILE, help="Write an HTML page for a domain expert.")
@click.option("--out", type=FILE, help="Write the table as .csv, .xlsx, .md or .tex.")
@click.option("--risks", type=FILE, help="Write each model's held-out risks as .csv or .xlsx.")
@click.option(
    "--check-knowledge",
    is_flag=True,
    help="Also print what each direction, bound and rule gains.",
)
@worker_options
def compare(**options: Any) -> None:
    """Compare the stated model with usual practice on DATA, by nested cross-validation."""
    check_statement(options)
    check_comparison(options)
    outputs = [options["report"], options["out"], options["risks"]]
    check_files([options["data"], options["knowledge"]], outputs)
    from priorsvm._cli import comparing

    comparing.compare(**options)


@click.command()
@click.argument("distribution", default="vee")
@click.option(
    "--scheme", "schemes", metavar="NAME", multiple=True, help="Repeatable. All six by default."
)
@click.option("--sizes", default="100,400,1600,6400", help="Sample sizes.")
@click.option("--seeds", default=10, help="Samples of each size.")
@click.option(
    "--kernel",
    type=click.Choice(["rbf", "region", "laplacian", "spline", "poly", "linear"]),
    default="rbf",
    help="region lets F jump at the edge of a scheme's region.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Folder for the results. [default: study-DISTRIBUTION, then -KERNEL unless rbf]",
)
@worker_options
def study(sizes: str, **options: Any) -> None:
    """Show which rule each scheme converges to. Run it again to resume.

    DISTRIBUTION is vee, wave, disc, ring, gaussians or checkerboard.
    """
    counts = read_sizes(sizes)
    from priorsvm._cli import studying

    studying.study(sizes=counts, **options)


@click.command()
@click.option("--out", type=FILE, default="priorsvm-demo.png", help="The figure to write.")
def demo(out: Path) -> None:
    """Fit the five schemes on breast-cancer data, print a table and draw their boundaries."""
    check_files(inputs=[], outputs=[out])
    check_ending("--out", out, (".png", ".pdf", ".svg"))
    from priorsvm._cli import demonstration

    demonstration.demo(out)
