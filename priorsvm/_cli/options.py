"""Options that several commands share. `job` reads those that describe data and statement."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Options = dict[str, Any]  # as click passes them, by name
_Command = Callable[..., None]
_Decorator = Callable[[_Command], _Command]

CLASS_COSTS = ("fn_cost", "fp_cost", "tp_cost", "tn_cost")
SCHEME_OPTIONS = ("region", "region_cost", "side", *CLASS_COSTS)
FILE = click.Path(dir_okay=False, path_type=Path)


def _together(*options: _Decorator) -> _Decorator:
    """One decorator for several options, which the help lists in this order."""

    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


table_options = _together(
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
    click.option(
        "--fn-cost",
        metavar="COST",
        help="Of a miss: a number, or a formula of columns.",
    ),
    click.option("--fp-cost", metavar="COST", help="Of a false alarm."),
    click.option("--tp-cost", metavar="COST", help="Of flagging a positive; below 0 for a gain."),
    click.option("--tn-cost", metavar="COST", help="Of passing a negative."),
    click.option(
        "--knowledge",
        type=FILE,
        help="A TOML file of costs and rules, in place of the eight options above.",
    ),
    click.option(
        "--ignore",
        metavar="COL",
        multiple=True,
        help="Learn nothing from a column; rules and costs still see it. Repeatable.",
    ),
    click.option(
        "--text", metavar="COL", multiple=True, help="Read a column as categories. Repeatable."
    ),
    click.option(
        "--number", metavar="COL", multiple=True, help="Read 007 as 7 in a column. Repeatable."
    ),
    click.option(
        "--weight", metavar="COL", help="A column of how much each row matters, as in a survey."
    ),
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


class _Amount(click.ParamType):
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


SHARE = _Amount()
capacity_option = click.option(
    "--capacity",
    type=SHARE,
    metavar="N",
    help="Act on at most N rows, or a share such as 10%: those that save most.",
)
worker_options = _together(
    click.option("--jobs", type=int, help="Worker processes; -1 for one per core."),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
)
