"""Options that several commands share, and the data and statement that they describe."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import click
import joblib
import numpy as np
import pandas as pd

from priorsvm._data.checks import listing, suggestion
from priorsvm._files.knowledge import read_knowledge
from priorsvm._files.tables import read_table
from priorsvm._language.region import Region
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import make_scheme, scheme_class

FILE = click.Path(dir_okay=False, path_type=Path)


def _together(*options: Any) -> Callable[[Any], Any]:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


table_options = _together(
    click.option(
        "--header/--no-header", default=None, help="Whether the first row names the columns."
    ),
    click.option("--separator", help="Between values; 'tab' for a tab."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--encoding", help="Such as cp1250."),
    click.option("--sheet", help="Of a workbook."),
)
training_options = _together(
    click.argument("data", type=FILE),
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
    click.option("--region-cost", type=float, help="The factor on a mistake's cost in the region."),
    click.option(
        "--side",
        type=click.Choice(["positive", "negative"]),
        help="The class that the region is about.",
    ),
    click.option("--fn-cost", type=float, help="The cost of a miss."),
    click.option("--fp-cost", type=float, help="The cost of a false alarm."),
    click.option(
        "--knowledge",
        type=FILE,
        help="A TOML file of costs and rules, in place of the six options above.",
    ),
    click.option("--ignore", metavar="COL", multiple=True, help="Leave a column out. Repeatable."),
    click.option(
        "--text", metavar="COL", multiple=True, help="Read a column as categories. Repeatable."
    ),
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
worker_options = _together(
    click.option("--jobs", type=int, help="Worker processes; -1 for one per core."),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
)


@contextmanager
def workers(jobs: int | None, scheduler: str | None) -> Iterator[int | None]:
    """The `n_jobs` to use, with joblib pointed at the cluster if one is named."""
    if scheduler is None:
        yield jobs
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "--scheduler needs Dask. Install priorsvm with its [dask] extra."
        ) from None
    try:
        client = Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from None
    with client:
        if not client.nthreads():
            raise InputError(f"The Dask scheduler at {scheduler} has no workers. Start some.")
        with joblib.parallel_config(backend="dask"):
            yield jobs or -1


def require_writable(path: Path, *inputs: Path | None) -> None:
    """Fail before the work, not after it."""
    if not path.resolve().parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if path.exists() and any(other and other.exists() and path.samefile(other) for other in inputs):
        raise InputError(
            f"{path} is one of the inputs, and writing would destroy it. Name another file."
        )


def open_table(path: Path, options: dict[str, Any], is_text: Callable[[str], bool]) -> pd.DataFrame:
    given = {
        name: options[name] for name in ("header", "separator", "decimal", "encoding", "sheet")
    }
    if given["separator"] in ("tab", r"\t"):
        given["separator"] = "\t"
    return read_table(path, text_columns=is_text, **given)


def require_column(flag: str, name: str, table: pd.DataFrame) -> None:
    if name not in table:
        raise InputError(
            f"{flag} names {name!r}, which is not a column. {suggestion(name, list(table))}"
        )


@dataclass(frozen=True, eq=False)
class Job:
    X: pd.DataFrame
    y: pd.Series
    positive: Any
    scheme: Scheme
    per_row: dict[str, Any]
    file_columns: int | None  # of a file without a header, whose names are only positions

    @classmethod
    def of(cls, options: dict[str, Any]) -> Job:
        scheme = _statement(options)
        roles = {f"--{role}": list(options[role]) for role in ("ignore", "text")}
        roles |= {f"--{role}": [options[role]] for role in ("confidence", "group") if options[role]}
        as_text = {*roles["--ignore"], *roles["--text"], options["group"]}
        table = open_table(options["data"], options, as_text.__contains__)
        for flag, names in roles.items():
            for name in names:
                require_column(flag, name, table)
        y, used = _target(options["target"], table)
        del roles["--text"]
        X = table.drop(columns=list({*used, *(name for names in roles.values() for name in names)}))
        for name in {name for region in scheme.regions() for name in region.columns} & (
            set(table) - set(X)
        ):
            raise InputError(
                f"A rule uses the column {name!r}, which is not a feature: it is the target, "
                "or is set aside."
            )
        per_row = {
            key: table[options[role]]
            for key, role in (("confidence", "confidence"), ("groups", "group"))
            if options[role]
        }
        width = table.shape[1] if table.attrs.get("layout") == "unnamed" else None
        name = options["target"] if options["target"] in table else f"({options['target']})"
        return cls(
            X, pd.Series(y, name=name), _positive(options["positive"], y), scheme, per_row, width
        )


def _target(target: str, table: pd.DataFrame) -> tuple[np.ndarray, tuple[str, ...]]:
    if target in table:
        if (absent := table[target].isna()).any():
            raise InputError(
                f"The target {target!r} is missing in row {np.argmax(absent)} (counting from 0). "
                "Drop that row."
            )
        return np.array(table[target].tolist()), (target,)
    if not any(sign in target for sign in ("<", ">", "=", "≤", "≥", " in ")):
        require_column("--target", target, table)
    rule = Region(target)
    return rule.contains(table).astype(int), rule.columns


def _positive(given: str | None, y: np.ndarray) -> Any:
    labels = np.unique(y).tolist()
    if len(labels) != 2:
        raise InputError(
            f"The target has {len(labels)} different value(s): {listing(labels, 6)}. It needs two; "
            "--target may also be a rule, such as 'quality >= 7'."
        )
    if given is None:
        if labels in ([0, 1], [-1, 1]):
            return labels[1]
        raise InputError(f"Say which label is positive with --positive: {listing(labels)}.")
    for label in labels:
        if isinstance(label, str):
            matches = given == label
        else:
            matches = (
                pd.to_numeric(
                    {"true": "1", "false": "0"}.get(given.lower(), given), errors="coerce"
                )
                == label
            )
        if matches:
            return label
    raise InputError(f"--positive {given!r} is not among the target's labels: {listing(labels)}.")


def _statement(options: dict[str, Any]) -> Scheme:
    given = {
        key: options[key]
        for key in ("region", "region_cost", "side", "fn_cost", "fp_cost")
        if options[key] is not None
    }
    if options["knowledge"]:
        if given or options["scheme"]:
            raise InputError(
                "Give the costs and rules either in --knowledge or as options, not both."
            )
        scheme = read_knowledge(options["knowledge"])
    else:
        scheme = _from_flags(options["scheme"], given)
    return (
        scheme + make_scheme("wu_srihari")
        if options["confidence"] and not scheme.uses_confidence
        else scheme
    )


def _from_flags(name: str | None, given: dict[str, Any]) -> Scheme:
    name = name or (
        "utility" if given.keys() - {"fn_cost", "fp_cost"} else "lin" if given else "original"
    )
    accepted = inspect.signature(scheme_class(name)).parameters
    # Class costs can be added to any scheme, except the one that is defined by having none.
    costs = {
        key: given.pop(key)
        for key in ("fn_cost", "fp_cost")
        if key in given and key not in accepted and name != "original"
    }
    for key in given.keys() - accepted.keys():
        raise InputError(
            f"The scheme {name!r} has no use for --{key.replace('_', '-')}. Drop it, "
            "or choose another --scheme."
        )
    for key, parameter in accepted.items():
        if parameter.default is parameter.empty and key not in given:
            raise InputError(
                f"The scheme {name!r} needs "
                f"{'--region' if key == 'region' else key + ', so state it in --knowledge'}."
            )
    return reduce(
        operator.add,
        [make_scheme(name, **given), *([make_scheme("lin", **costs)] if costs else [])],
    )
