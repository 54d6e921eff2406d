"""Each command's options and help, and the checks of them that need no table.

A command imports its module only once the options have passed, so that help and usage errors do
not wait for scikit-learn and pandas to load. That module gets the options as one namespace.
"""

import atexit
import gc
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
from click import Choice, argument, option

from priorsvm import __version__, _importing
from priorsvm._cli.messages import CommandGroup, missing_target
from priorsvm.exceptions import FileError, InputError

_Command = Callable[..., None]
_Decorator = Callable[[_Command], _Command]

_SCHEME_PARAMS = ("region", "region_cost", "side", "fn_cost", "fp_cost", "tp_cost", "tn_cost")
_FILE = click.Path(dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)
_LOSS = Choice(["logistic", "hinge"])
_TABLE_SUFFIXES = (".csv", ".xlsx", ".md", ".tex")
# A model file is in none of these formats.
_NON_MODEL_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".xlsx", ".xls", ".parquet", ".json", ".toml", ".md", ".html"),
    *(".pdf", ".png", ".gz", ".pkl", ".pickle", ".joblib", ".onnx", ".pmml", ".npz", ".h5"),
)
_CONNECT_TIMEOUT = 10  # seconds
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000  # at Python's 700, finding no garbage takes 5% of a run


def _combine(*options: _Decorator) -> _Decorator:
    """One decorator for several options, which the help lists in this order."""
    return lambda command: reduce(lambda inner, add: add(inner), reversed(options), command)


def _repeatable(*names: str, help: str, metavar: str = "COL") -> _Decorator:
    return option(*names, metavar=metavar, multiple=True, help=f"{help} Repeatable.")


def share(text: str) -> float:
    """The type of a count such as 200, or a share such as 0.1 or 10%."""
    try:
        if (text := text.strip()).endswith("%"):
            return float(text[:-1]) / 100
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        message = f"{text!r} is neither a count such as 200 nor a share such as 10%."
        raise click.BadParameter(message) from None


_table_options = _combine(
    option("--header/--no-header", default=None, help="Whether the first row names the columns."),
    option("--separator", help="Between values; 'tab' for a tab."),
    option("--decimal", type=Choice([".", ","]), help="The decimal mark."),
    option("--date-order", type=Choice(["day-first", "month-first"]), help="For 01/02/2024."),
    _repeatable(
        "--na-values",
        metavar="[COL=]VALUES",
        help="Values that mean missing, such as -9,999999 or age=0.",
    ),
    option("--encoding", help="Such as cp1250."),
    option("--sheet", help="Of a workbook."),
)
_training_options = _combine(
    argument("data", type=_FILE),
    option("--target", metavar="COL", help="The column to predict, or a rule such as 'grade > 6'."),
    option(
        "--target-type",
        type=Choice(["classes", "ordered", "number"]),
        help="By default a number if it has fractions, a unit, or over 20 whole values.",
    ),
    option("--order", metavar="LABELS", help="Of ordered classes, such as low,mid,high."),
    option("--log-target", is_flag=True, help="Model the logarithm of a number."),
    option("--positive", metavar="LABEL", help="The class that costs and rules call positive."),
    option("--scheme", metavar="NAME", help="By default the one that the other options imply."),
    option("--region", metavar="RULE", help="Such as 'age > 40 and bmi > 30'."),
    option("--region-cost", type=float, help="The factor on an error's cost in the region."),
    option("--side", type=Choice(["positive", "negative"]), help="The class of the region."),
    option("--fn-cost", metavar="COST", help="Of a false negative: a number, or a formula."),
    option("--fp-cost", metavar="COST", help="Of a false positive."),
    option("--tp-cost", metavar="COST", help="Of a true positive; below 0 for a gain."),
    option("--tn-cost", metavar="COST", help="Of a true negative."),
    option("--knowledge", type=_FILE, help="A TOML file, in place of the eight options above."),
    _repeatable("--ignore", help="Learn nothing from a column; costs and rate limits see it."),
    _repeatable("--text", help="Read a column as categorical."),
    _repeatable("--number", help="Read 007 as 7 in a column."),
    option("--weight", metavar="COL", help="A column of sample weights, as in a survey."),
    option("--count", metavar="COL", help="A column of how many cases each row stands for."),
    option("--confidence", metavar="COL", help="A column of label confidences in (0, 1]."),
    option("--group", metavar="COL", help="A column whose equal values stay in one fold."),
    option(
        "--missing", type=Choice(["error", "impute"]), default="error", help="For missing values."
    ),
    _table_options,
)
_capacity_option = option(
    "--capacity",
    type=share,
    metavar="N",
    help="Act on at most N rows, or a share such as 10%: those that save most.",
)
_worker_options = _combine(
    option("--jobs", type=int, help="Worker processes; -1 for one per core."),
    option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
)


@click.group(cls=CommandGroup, context_settings={"show_default": True})
@click.version_option(__version__, prog_name="priorsvm")
def main() -> None:
    """Kernel models that use what experts know: costs, confidences and rules."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # a last search for garbage would take up to a second


@main.command()
@_training_options
@option("--out", type=_FILE, required=True, help="The model file to write.")
@option("--loss", type=_LOSS, help="For classes. Logistic, the default, gives probabilities.")
@option("--C", "C", type=float, help="Fit once, without tuning. For a number, C has its units.")
@_worker_options
def fit(**given: Any) -> None:
    """Tune and fit a model on the table DATA, and save it.

    It needs --target, unless --knowledge states beliefs and a prevalence. Those give a model even
    without labels. For a number, --fn-cost is per unit of an underestimate, and --fp-cost of an
    overestimate.
    """
    if given["target"] is None and not given["knowledge"]:
        raise missing_target()
    options = SimpleNamespace(scheme_params=_scheme_params(given), **given)
    _check_files(given, out=())
    if options.out.suffix.lower() in _NON_MODEL_SUFFIXES:
        raise InputError(
            f"--out names a model file, which is no {options.out.suffix} file. "
            f"Call it {options.out.stem}.priorsvm."
        )
    with _importing():
        from priorsvm._cli.training import run_fit

    with _workers(options) as n_jobs:
        run_fit(options, n_jobs)


@main.command()
@argument("model", type=_FILE)
@argument("data", type=_FILE)
@_repeatable("--keep", help="Copy a column, such as an id, to the output.")
@option("--knowledge", type=_FILE, help="Decide under this TOML file's costs, with no refit.")
@option(
    "--reasons",
    metavar="N",
    type=click.IntRange(min=0),
    help="Add the N columns, effects or scores that most support each result. "
    "By default 3, if the model gives probabilities and the table is small.",
)
@_capacity_option
@option("--out", type=_FILE, help="Write a .csv, .tsv or .xlsx file, and print nothing.")
@_table_options
def predict(**given: Any) -> None:
    """Print CSV with a prediction for each row of DATA, or its probability, action and reasons."""
    _check_files(given, out=(".xlsx", ".csv", ".tsv", ".txt", ".dat", ".out", ""))
    with _importing():
        from priorsvm._cli.predict import run_predict

    run_predict(SimpleNamespace(**given))


@main.command()
@_training_options
@option("--folds", default=5, help="Outer folds.")
@option("--repeats", default=2, help="How often to reshuffle them.")
@option("--holdout", type=share, help="Test once on this share, such as 0.3 or 30%.")
@option("--time", metavar="COL", help="Test only on rows that are later by this column.")
@_capacity_option
@option("--loss", type=_LOSS, help="For classes, compare only this loss, not both.")
@option("--published", is_flag=True, help="Compare the five published hinge models.")
@option("--baselines/--no-baselines", default=True, help="Whether to add standard baselines.")
@option("--reference", metavar="NAME", help="The model from which differences are taken.")
@option("--report", type=_FILE, help="Write an HTML page that says what to do, and why.")
@option("--out", type=_FILE, help="Write the table as .csv, .xlsx, .md or .tex.")
@option("--risks", type=_FILE, help="Write each model's held-out probabilities as .csv or .xlsx.")
@option("--predictions", type=_FILE, help="Write each model's held-out predictions, likewise.")
@option(
    "--check-knowledge",
    is_flag=True,
    help="Also print the gain from each belief, constraint and rule.",
)
@_worker_options
def compare(**given: Any) -> None:
    """Compare the model with standard baselines on DATA, by nested cross-validation.

    It needs --target. For a number, --fn-cost is per unit of an underestimate, and --fp-cost of an
    overestimate. Without costs, it is scored by the squared error.
    """
    if given["target"] is None:
        raise missing_target()
    options = SimpleNamespace(scheme_params=_scheme_params(given), **given)
    if options.published and options.loss == "logistic":
        raise InputError("The published models have the hinge loss. Drop --loss or --published.")
    tables = dict.fromkeys(["out", "predictions", "risks"], _TABLE_SUFFIXES)
    _check_files(given, report=(".html", ".htm", ""), **tables)
    with _importing():
        from priorsvm._cli.training import run_compare

    with _workers(options) as n_jobs:
        run_compare(options, n_jobs)


@main.command()
@argument("distribution", default="vee")
@_repeatable(
    "--scheme", "schemes", metavar="NAME", help="Also a plug-in. The six standard ones by default."
)
@option("--sizes", default="100,400,1600,6400", help="Sample sizes.")
@option("--seeds", default=10, help="Samples of each size.")
@option(
    "--kernel",
    type=Choice(["rbf", "region", "laplacian", "spline", "poly", "linear"]),
    default="rbf",
    help="region lets F jump at the edge of a scheme's region.",
)
@option(
    "--out",
    type=_FOLDER,
    help="Folder for the results. [default: study-DISTRIBUTION, then -KERNEL unless rbf]",
)
@_worker_options
def study(sizes: str, **given: Any) -> None:
    """Show which rule each scheme converges to. Run it again to resume.

    DISTRIBUTION is vee, wave, disc, ring, gaussians or checkerboard.
    """
    try:
        options = SimpleNamespace(sizes=[int(size) for size in sizes.split(",")], **given)
    except ValueError:
        message = f"--sizes must be whole numbers with commas, such as 100,400; got {sizes!r}."
        raise InputError(message) from None
    with _importing():
        from priorsvm._cli.experiments import run_study

    with _workers(options) as n_jobs:
        run_study(options, n_jobs)


@main.command()
@option("--out", type=_FILE, default="priorsvm-demo.png", help="The figure to write.")
def demo(out: Path) -> None:
    """Fit the five schemes on breast-cancer data, print a table and draw their boundaries."""
    _check_files({"out": out}, out=(".png", ".pdf", ".svg"))
    with _importing():
        from priorsvm._cli.experiments import run_demo

    run_demo(out)


def _check_files(given: dict[str, Any], **outputs: Sequence[str]) -> None:
    """The inputs must exist, and each output must be writable and overwrite no other file named.

    `outputs` has the suffixes that each option allows, or none if it allows any.
    """
    inputs = [given[name] for name in ("model", "data", "knowledge") if given.get(name)]
    for path in inputs:
        try:
            path.stat()
        except OSError as error:
            raise FileError(f"Cannot read {path}: {error.strerror}") from None
    taken = set()
    for name, suffixes in outputs.items():
        if (path := given[name]) is None:
            continue
        target = path.resolve()
        if not target.parent.is_dir():
            raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
        if not os.access(target.parent, os.W_OK):
            raise InputError(f"Cannot write {path}: the folder {path.parent} is read-only.")
        if path.exists() and any(map(path.samefile, inputs)):
            raise InputError(
                f"{path} is one of the inputs, and writing would destroy it. Name another file."
            )
        if suffixes and path.suffix.lower() not in suffixes:
            *others, last = filter(None, suffixes)
            raise InputError(
                f"--{name} must end in {', '.join(others)} or {last}; got {path.name!r}."
            )
        if target in taken:
            raise InputError(f"Two outputs would both go to {path}. Give each its own file.")
        taken.add(target)


def _scheme_params(given: dict[str, Any]) -> dict[str, Any]:
    """The scheme's parameters that were given as options, which a knowledge file excludes."""
    params = {key: given[key] for key in _SCHEME_PARAMS if given[key] is not None}
    if given["knowledge"] and (params or given["scheme"] is not None):
        raise InputError("Give the costs and rules either in --knowledge or as options, not both.")
    return params


@contextmanager
def _workers(options: SimpleNamespace) -> Iterator[int | None]:
    """The `n_jobs` to use, with joblib pointed at the cluster if one is named."""
    if (address := options.scheduler) is None:
        yield options.jobs
        return
    import joblib

    try:
        from distributed import Client

        client = Client(address, timeout=_CONNECT_TIMEOUT)
    except ImportError:
        raise InputError(
            "--scheduler needs Dask. Install priorsvm with its [dask] extra."
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        if not client.nthreads():
            raise InputError(f"The Dask scheduler at {address} has no workers. Start some.")
        with joblib.parallel_config(backend="dask"):
            yield options.jobs or -1
