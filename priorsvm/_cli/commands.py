"""Each command's options and help, and the checks of them that need no table.

A command imports its module only once the options have passed, so that help and usage errors do
not wait for scikit-learn and pandas to load.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from priorsvm.exceptions import FileError, InputError

_Command = Callable[..., None]
_Decorator = Callable[[_Command], _Command]

_SCHEME_PARAMS = ("region", "region_cost", "side", "fn_cost", "fp_cost", "tp_cost", "tn_cost")
_FILE = click.Path(dir_okay=False, path_type=Path)
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".out", "")
# A model file is in none of these formats.
_NON_MODEL_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".xlsx", ".xls", ".parquet", ".json", ".toml", ".md", ".html"),
    *(".pdf", ".png", ".gz", ".pkl", ".pickle", ".joblib", ".onnx", ".pmml", ".npz", ".h5"),
)
_CONNECT_TIMEOUT = 10  # seconds


def _combine(*options: _Decorator) -> _Decorator:
    """One decorator for several options, which the help lists in this order."""

    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


table_options = _combine(
    click.option(
        "--header/--no-header", default=None, help="Whether the first row names the columns."
    ),
    click.option("--separator", help="Between values; 'tab' for a tab."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option(
        "--date-order", type=click.Choice(["day-first", "month-first"]), help="For 01/02/2024."
    ),
    click.option(
        "--na-values",
        metavar="[COL=]VALUES",
        multiple=True,
        help="Values that mean missing, such as -9,999999 or age=0. Repeatable.",
    ),
    click.option("--encoding", help="Such as cp1250."),
    click.option("--sheet", help="Of a workbook."),
)
training_options = _combine(
    click.argument("data", type=_FILE),
    click.option(
        "--target",
        required=True,
        metavar="COL",
        help="The label column, or a rule such as 'quality >= 7'.",
    ),
    click.option(
        "--positive", metavar="LABEL", help="The class that costs and rules call positive."
    ),
    click.option(
        "--scheme", metavar="NAME", help="By default the one that the other options imply."
    ),
    click.option("--region", metavar="RULE", help="Such as 'age > 40 and bmi > 30'."),
    click.option("--region-cost", type=float, help="The factor on an error's cost in the region."),
    click.option(
        "--side",
        type=click.Choice(["positive", "negative"]),
        help="The class that the region is about.",
    ),
    click.option(
        "--fn-cost",
        metavar="COST",
        help="Of a false negative: a number, or a formula of columns.",
    ),
    click.option("--fp-cost", metavar="COST", help="Of a false positive."),
    click.option("--tp-cost", metavar="COST", help="Of a true positive; below 0 for a gain."),
    click.option("--tn-cost", metavar="COST", help="Of a true negative."),
    click.option(
        "--knowledge",
        type=_FILE,
        help="A TOML file of costs and rules, in place of the eight options above.",
    ),
    click.option(
        "--ignore",
        metavar="COL",
        multiple=True,
        help="Learn nothing from a column; rules and costs still see it. Repeatable.",
    ),
    click.option(
        "--text", metavar="COL", multiple=True, help="Read a column as categorical. Repeatable."
    ),
    click.option(
        "--number", metavar="COL", multiple=True, help="Read 007 as 7 in a column. Repeatable."
    ),
    click.option("--weight", metavar="COL", help="A column of sample weights, as in a survey."),
    click.option("--count", metavar="COL", help="A column of how many cases each row stands for."),
    click.option("--confidence", metavar="COL", help="A column of label confidences in (0, 1]."),
    click.option("--group", metavar="COL", help="A column whose equal values stay in one fold."),
    click.option(
        "--missing",
        type=click.Choice(["error", "impute"]),
        default="error",
        help="For missing values.",
    ),
    table_options,
)


class _CountOrFraction(click.ParamType):
    """A count such as 200, or a share such as 0.1 or 10%."""

    name = "share"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        text = str(value).strip()
        try:
            if text.endswith("%"):
                return float(text[:-1]) / 100
            return int(text) if text.isdecimal() else float(text)
        except ValueError:
            self.fail(f"{text!r} is neither a count such as 200 nor a share such as 10%.")


_COUNT_OR_FRACTION = _CountOrFraction()
capacity_option = click.option(
    "--capacity",
    type=_COUNT_OR_FRACTION,
    metavar="N",
    help="Act on at most N rows, or a share such as 10%: those that save most.",
)
worker_options = _combine(
    click.option("--jobs", type=int, help="Worker processes; -1 for one per core."),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
)


@click.command()
@training_options
@click.option("--out", type=_FILE, required=True, help="The model file to write.")
@click.option(
    "--loss",
    type=click.Choice(["logistic", "hinge"]),
    default="logistic",
    help="Logistic also gives probabilities.",
)
@click.option("--C", "C", type=float, help="Fit once with this C, without tuning.")
@worker_options
def fit(jobs: int | None, scheduler: str | None, **options: Any) -> None:
    """Tune and fit a model on the table DATA, and save it."""
    options["scheme_params"] = _scheme_params(options)
    _check_files(inputs=[options["data"], options["knowledge"]], outputs=[options["out"]])
    _check_model_name(options["out"])
    from priorsvm._cli.fit import run_fit

    with _workers(jobs, scheduler) as n_jobs:
        run_fit(n_jobs=n_jobs, **options)


@click.command()
@click.argument("model_file", metavar="MODEL", type=_FILE)
@click.argument("data", type=_FILE)
@click.option(
    "--keep",
    metavar="COL",
    multiple=True,
    help="Copy a column, such as an id, to the output. Repeatable.",
)
@click.option("--knowledge", type=_FILE, help="Decide under this TOML file's costs, with no refit.")
@click.option(
    "--reasons",
    metavar="N",
    type=click.IntRange(min=1),
    help="Add the N columns that contribute most to each prediction.",
)
@capacity_option
@click.option("--out", type=_FILE, help="Write a .csv, .tsv or .xlsx file, and print nothing.")
@table_options
def predict(**options: Any) -> None:
    """Print CSV with a prediction for each row of DATA, and its probability if there is one."""
    inputs = [options["model_file"], options["data"], options["knowledge"]]
    _check_files(inputs, outputs=[options["out"]])
    _check_suffix("--out", options["out"], (".xlsx", *_TEXT_SUFFIXES))
    from priorsvm._cli.predict import run_predict

    run_predict(**options)


@click.command()
@training_options
@click.option("--folds", default=5, help="Outer folds.")
@click.option("--repeats", default=2, help="How often to reshuffle them.")
@click.option(
    "--holdout", type=_COUNT_OR_FRACTION, help="Test once on this share, such as 0.3 or 30%."
)
@click.option("--time", metavar="COL", help="Test only on rows that are later by this column.")
@capacity_option
@click.option(
    "--loss", type=click.Choice(["logistic", "hinge"]), help="Compare only this loss, not both."
)
@click.option("--published", is_flag=True, help="Compare the five published hinge models.")
@click.option("--baselines/--no-baselines", default=True, help="Whether to add standard baselines.")
@click.option("--reference", metavar="NAME", help="The model from which differences are taken.")
@click.option("--report", type=_FILE, help="Write an HTML page for a domain expert.")
@click.option("--out", type=_FILE, help="Write the table as .csv, .xlsx, .md or .tex.")
@click.option(
    "--risks", type=_FILE, help="Write each model's held-out probabilities as .csv or .xlsx."
)
@click.option(
    "--check-knowledge",
    is_flag=True,
    help="Also print the gain from each monotonic constraint, bound and rule.",
)
@worker_options
def compare(jobs: int | None, scheduler: str | None, **options: Any) -> None:
    """Compare the model with standard baselines on DATA, by nested cross-validation."""
    options["scheme_params"] = _scheme_params(options)
    _check_compare_options(options)
    outputs = [options["report"], options["out"], options["risks"]]
    _check_files([options["data"], options["knowledge"]], outputs)
    from priorsvm._cli.compare import run_compare

    with _workers(jobs, scheduler) as n_jobs:
        run_compare(n_jobs=n_jobs, **options)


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
def study(sizes: str, jobs: int | None, scheduler: str | None, **options: Any) -> None:
    """Show which rule each scheme converges to. Run it again to resume.

    DISTRIBUTION is vee, wave, disc, ring, gaussians or checkerboard.
    """
    counts = _parse_sizes(sizes)
    from priorsvm._cli.study import run_study

    with _workers(jobs, scheduler) as n_jobs:
        run_study(sizes=counts, n_jobs=n_jobs, **options)


@click.command()
@click.option("--out", type=_FILE, default="priorsvm-demo.png", help="The figure to write.")
def demo(out: Path) -> None:
    """Fit the five schemes on breast-cancer data, print a table and draw their boundaries."""
    _check_files(inputs=[], outputs=[out])
    _check_suffix("--out", out, (".png", ".pdf", ".svg"))
    from priorsvm._cli.demo import run_demo

    run_demo(out)


COMMANDS = [compare, demo, fit, predict, study]


def _check_suffix(option: str, path: Path | None, suffixes: Sequence[str]) -> None:
    """A file's suffix must match the format that it will hold."""
    if path and path.suffix.lower() not in suffixes:
        *others, last = filter(None, suffixes)
        raise InputError(f"{option} must end in {', '.join(others)} or {last}; got {path.name!r}.")


def _check_model_name(path: Path) -> None:
    if path.suffix.lower() in _NON_MODEL_SUFFIXES:
        raise InputError(
            f"--out names a model file, which is no {path.suffix} file. "
            f"Call it {path.with_suffix('.priorsvm').name}."
        )


def _check_files(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """The inputs must exist, and each output must be writable and overwrite no other file named."""
    sources = list(filter(None, inputs))
    for path in sources:
        try:
            path.stat()
        except OSError as error:
            raise FileError(f"Cannot read {path}: {error.strerror}") from None
    taken = set()
    for path in filter(None, outputs):
        target = path.resolve()
        if not target.parent.is_dir():
            raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
        if not os.access(target.parent, os.W_OK):
            raise InputError(f"Cannot write {path}: the folder {path.parent} is read-only.")
        if path.exists() and any(map(path.samefile, sources)):
            raise InputError(
                f"{path} is one of the inputs, and writing would destroy it. Name another file."
            )
        if target in taken:
            raise InputError(f"Two outputs would both go to {path}. Give each its own file.")
        taken.add(target)


def _scheme_params(options: dict[str, Any]) -> dict[str, Any]:
    """The scheme's parameters that were given as options, which a knowledge file excludes."""
    given = {key: options[key] for key in _SCHEME_PARAMS if options[key] is not None}
    if options["knowledge"] and (given or options["scheme"] is not None):
        raise InputError("Give the costs and rules either in --knowledge or as options, not both.")
    return given


def _check_compare_options(options: dict[str, Any]) -> None:
    """The options that only `compare` has."""
    for option in ("out", "risks"):
        _check_suffix(f"--{option}", options[option], (".csv", ".xlsx", ".md", ".tex"))
    _check_suffix("--report", options["report"], (".html", ".htm", ""))
    if options["published"] and options["report"] and not options["baselines"]:
        raise InputError(
            "--report needs probabilities, which hinge models lack. Keep the baselines."
        )
    if options["published"] and options["loss"] == "logistic":
        raise InputError("The published models have the hinge loss. Drop --loss or --published.")


def _parse_sizes(text: str) -> list[int]:
    try:
        return [int(size) for size in text.split(",")]
    except ValueError:
        raise InputError(
            f"--sizes must be whole numbers with commas, such as 100,400; got {text!r}."
        ) from None


@contextmanager
def _workers(jobs: int | None, scheduler: str | None) -> Iterator[int | None]:
    """The `n_jobs` to use, with joblib pointed at the cluster if one is named."""
    if scheduler is None:
        yield jobs
        return
    import joblib

    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "--scheduler needs Dask. Install priorsvm with its [dask] extra."
        ) from None
    try:
        client = Client(scheduler, timeout=_CONNECT_TIMEOUT)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from None
    with client:
        if not client.nthreads():
            raise InputError(f"The Dask scheduler at {scheduler} has no workers. Start some.")
        with joblib.parallel_config(backend="dask"):
            yield jobs or -1
