"""What `fit` and `compare` are to learn from: a table's columns in their roles."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from priorsvm._cli.options import Options
from priorsvm._cli.stating import stated_by
from priorsvm._cli.survey import Finding, findings_in, findings_of_rules, report, require_column
from priorsvm._cli.target import labels_of, named_by, positive_of
from priorsvm._data.readings import CODE, DATE, NUMBER, ColumnFormat
from priorsvm._io.tables.columns import Problem
from priorsvm._io.tables.formats import Hints
from priorsvm._io.tables.reader import Contents, read_whole
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._registry import as_compiled

_PER_ROW_OPTIONS = {  # and their names in `fit`
    "weight": "sample_weight",
    "count": "counts",
    "confidence": "confidence",
    "group": "groups",
}
_FEW_CATEGORIES = 20
_FEW_TYPOS = 5


@dataclass(frozen=True, eq=False)
class Job:
    """What `fit` and `compare` are to learn from."""

    X: pd.DataFrame
    y: pd.Series
    positive: object  # None if there are more than two classes
    scheme: Scheme
    per_row: dict[str, pd.Series]  # further arguments of `fit`
    file_columns: int | None  # of a file without a header, whose names are only positions
    ignored: list[str]  # the columns of X that only rules and costs may read
    time: pd.Series | None
    readings: dict[str, ColumnFormat]  # of the columns of X

    @classmethod
    def of(cls, options: Options, time: str | None = None) -> Job:
        """`time` names a column that orders the rows, and is not learned from.

        The index of X holds the line numbers. All that is wrong with the table is one error.
        """
        scheme = stated_by(options)
        read = as_compiled(scheme).columns
        unlearned = list(dict.fromkeys([*options["ignore"], *([time] if time else [])]))
        ignored = [name for name in unlearned if read is None or name in read]
        needed = {*(read or []), *filter(None, [time, options["weight"], options["count"]])}
        contents, findings = _training_table(
            options, set(unlearned) - {*ignored, time}, needed, time
        )
        table = contents.frame
        if time:
            require_column("--time", time, table)
            if table[time].hasnans:
                line = table[time].isna().idxmax()
                findings.append(
                    Finding(f"The time {time!r} is missing in line {line}. Drop that row.")
                )
        y, target_columns = labels_of(options["target"], table)
        per_row = {
            argument: table[options[option]]
            for option, argument in _PER_ROW_OPTIONS.items()
            if options[option]
        }
        per_row_columns = [column.name for column in per_row.values()]
        set_aside = {*target_columns, *unlearned, *per_row_columns}.difference(ignored)
        set_aside |= set(target_columns)
        _require_readable(read or [], set_aside)
        X = table.drop(columns=list(set_aside))

        known_to_fail = [found.column for found in findings if "--text" not in found.remedy]
        features = X.drop(columns=[*ignored, *known_to_fail], errors="ignore")
        findings += findings_in(features, options["text"], imputes=options["missing"] == "impute")
        positive, of_the_target = positive_of(options["positive"], y)
        findings += of_the_target
        # The fit would find these too, but only once the rest had been put right.
        if any(found.stops for found in findings) and not needed.intersection(known_to_fail):
            findings += findings_of_rules(scheme.regions(), X)
        report(findings)
        return cls(
            X=X,
            y=pd.Series(np.array(y.tolist()), y.index, name=y.name),
            positive=positive,
            scheme=scheme,
            per_row=per_row,
            file_columns=table.shape[1] if contents.is_unnamed else None,
            ignored=[name for name in ignored if name not in target_columns],
            time=table[time] if time else None,
            readings={name: how for name, how in contents.readings.items() if name in X},
        )


def hints_of(options: Options) -> Hints:
    """What the `table_options` say."""
    given = {hint.name: options[hint.name] for hint in fields(Hints) if hint.name in options}
    if given["separator"] in ("tab", r"\t"):
        given["separator"] = "\t"
    given["na_values"] = {}
    for text in options["na_values"]:
        name, values = text.split("=", 1) if "=" in text else (None, text)
        given["na_values"].setdefault(name, []).extend(values.split(","))
    return Hints(**given)


def _training_table(
    options: Options, unread: set[str], needed: set[str], time: str | None
) -> tuple[Contents, list[Finding]]:
    """The table, and the columns that cannot be read.

    Those are read again as the remedies say, so that what else is wrong shows in the same run.
    No remedy helps with a column that is `needed` as it stands.
    """
    named = {name: option for option in ("ignore", "text", "number") for name in options[option]}
    named |= {options[option]: option for option in _PER_ROW_OPTIONS if options[option]}
    named |= {name: "na-values" for name in hints_of(options).na_values if name}
    kinds = dict.fromkeys([*options["number"], options["weight"], options["count"]], NUMBER)
    kinds |= dict.fromkeys([*unread, *options["text"], options["group"]], CODE)
    targets = named_by(options["target"])
    expected = {*named, *needed, *targets}
    findings: list[Finding] = []
    guesses: dict[str, str] = {}
    while True:
        hints = hints_of(options)
        contents = read_whole(
            options["data"], hints, lambda name: ColumnFormat(kinds.get(name)), expected
        )
        for name, option in named.items():
            require_column(f"--{option}", name, contents.frame)
        if time and time in contents.frame and time not in kinds and _is_text(contents, time):
            kinds[time] = DATE  # so that Feb-21 is a month
            continue
        if not contents.problems:
            return contents, findings

        for name, problem in contents.problems.items():
            remedy: tuple[str, ...] = ()
            if problem.guess:
                option, value = problem.guess
                options = options | {option: guesses.setdefault(option, value)}
                remedy = (f"--{option.replace('_', '-')}", guesses[option])
            elif name in targets:
                report([*findings, Finding(str(problem))])  # without labels there is no going on
            elif name != time and _has_typos(contents.frame[name], problem):
                remedy = ("--na-values", f"{name}={','.join(problem.cells)}")
                options = options | {"na_values": (*options["na_values"], remedy[1])}
            else:
                kinds[name] = CODE
                if name not in needed:
                    are_few = contents.frame[name].nunique() <= _FEW_CATEGORIES
                    remedy = ("--text" if are_few or problem.cells == ["NA"] else "--ignore", name)
            findings.append(
                Finding(str(problem), remedy, column=name if kinds.get(name) == CODE else None)
            )


def _is_text(contents: Contents, name: str) -> bool:
    return name not in contents.problems and contents.frame[name].dtype.kind not in "iufmM"


def _has_typos(cells: pd.Series, problem: Problem) -> bool:
    """Whether a few cells spoil a column of quantities, and --na-values can spell them."""
    can_be_named = "=" not in str(cells.name) and not any("," in cell for cell in problem.cells)
    are_few = len(problem.cells) <= _FEW_TYPOS and cells.isin(problem.cells).any()
    return can_be_named and are_few and cells.nunique() > _FEW_CATEGORIES


def _require_readable(read: list[str], set_aside: set[str]) -> None:
    for name in read:
        if name in set_aside:
            raise InputError(
                f"A rule or a cost uses the column {name!r}, which is not a feature: it is the "
                "target, or holds weights, counts, confidences or groups."
            )
