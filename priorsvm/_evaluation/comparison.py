"""The outcome of a comparison, and the statistics on it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from priorsvm._data.checks import check_choice
from priorsvm._evaluation.audit import Audit
from priorsvm._evaluation.baselines import FLAG_REGION
from priorsvm._evaluation.held_out import HeldOut
from priorsvm._evaluation.inquiry import Inquiry
from priorsvm._evaluation.judge import OVERALL
from priorsvm._evaluation.noise import Losses
from priorsvm._io.filesystem import PathLike, write_text
from priorsvm._io.table_writer import PaperTable, format_cell
from priorsvm.exceptions import InputError


@dataclass(frozen=True, eq=False)
class Comparison:
    """The outcome of `compare`. Printing it gives the table.

    Attributes
    ----------
    folds : DataFrame
        The decision cost per row, with a row for each outer fold and a column for each model.
    mistakes : DataFrame
        As in `Evaluation`, for each model, counted over one pass through the held-out rows.
    audit : Audit
    """

    folds: pd.DataFrame
    mistakes: pd.DataFrame
    audit: Audit
    _costs: Losses = field(repr=False)
    _reference: str = field(repr=False)
    _breakers: list[str] = field(repr=False)
    _risks: pd.DataFrame = field(repr=False)
    _notes: list[str] = field(repr=False)
    _held_out: HeldOut | None = field(repr=False)  # only with two classes, and some risks
    _inquiry: Inquiry = field(repr=False)

    @property
    def risks(self) -> pd.DataFrame:
        """The held-out risks, with a column for each model that gives any.

        The index is (`fold`, `row`), where `row` is from the index of X. With more than two
        classes, the columns are (`model`, `class`).
        """
        return self._risks

    @property
    def notes(self) -> list[str]:
        """How the rows were split and filled in, and whatever may mislead."""
        return self._notes

    def table(self, reference: str | None = None) -> pd.DataFrame:
        """Each model's cost per row, and its paired difference from the reference; cheapest first.

        By default the reference is that of `compare`, or else "Platt + threshold", or else the
        first model. Standard errors carry Nadeau and Bengio's correction, since folds share
        training rows. They are never below those from the spread among rows or groups. The verdict
        is "within noise" unless the 95% interval of the difference excludes 0. Models that
        clearly break a stated promise come last, whatever they cost.
        """
        if reference is None:
            reference = self._reference
        check_choice("reference", reference, list(self.folds))
        differences = self._costs.less(reference)
        table = pd.DataFrame({"cost": self._costs.mean, "cost_se": self._costs.error})
        table["difference"] = differences.mean
        table["difference_se"] = differences.error

        noise = self._quantile * table.difference_se
        table["verdict"] = "within noise"
        table.loc[table.difference < -noise, "verdict"] = "cheaper"
        table.loc[table.difference > noise, "verdict"] = "dearer"
        table.loc[reference, "verdict"] = "reference"
        table.loc[self._breakers, "verdict"] = "breaks a promise"

        overall = self.mistakes.xs(OVERALL, level=("region", "where"))
        if self._inquiry.rounds.entries.labels.is_multiclass:
            table["mistakes"] = overall.misses
        else:
            table[["misses", "false_alarms"]] = overall[["misses", "false_alarms"]]
        order = np.lexsort((table.cost, table.index.isin(self._breakers)))
        return table.rename_axis("model").iloc[order]

    def to_latex(self, reference: str | None = None, *, decimals: int | None = None) -> str:
        """`table` as a `tabular` of mean ± standard error. It needs the package booktabs.

        By default the decimals show two digits of a typical standard error.
        """
        return self._for_a_paper(reference, decimals).latex()

    def to_markdown(self, reference: str | None = None, *, decimals: int | None = None) -> str:
        """The table of `to_latex`, in Markdown."""
        return self._for_a_paper(reference, decimals).markdown()

    def _for_a_paper(self, reference: str | None, decimals: int | None) -> PaperTable:
        table = self.table(reference)
        reference = self._reference if reference is None else reference
        table.loc[reference, ["difference", "difference_se"]] = np.nan
        headings: dict[Hashable, str] = {
            "cost": "Cost per row",
            "difference": f"Difference from {reference}",
        }
        return PaperTable.of(table, headings, decimals)

    def save_report(self, path: PathLike, *, check_knowledge: bool = True) -> None:
        """Write one self-contained HTML page for a domain expert. It holds no row of the data.

        To say whether each direction, bound and rule helped, it refits the model without each of
        them in every fold. `check_knowledge=False` saves that time.
        """
        from priorsvm._evaluation.report.page import render

        if self._held_out is None:
            raise InputError(
                "The report is about the risk of one class against another. It needs two classes, "
                'and the baselines or a model with loss="logistic".'
            )
        held_out = self._held_out
        if self._inquiry.is_of_the_reported:
            gains = self._inquiry.gains if check_knowledge else None
            held_out = replace(held_out, importances=self._inquiry.importances, gains=gains)
        write_text(path, render(replace(self, _held_out=held_out)))

    def __str__(self) -> str:
        table = self.table()
        names = {FLAG_REGION: "flag none"} if self._flags_none(FLAG_REGION) else {}
        rounds = len(self.folds)
        where = f"over {rounds} held-out folds" if rounds > 1 else "on the held-out rows"
        parts = [f"Cost per row {where}", _text(table.rename(names))]
        inside = self.mistakes.query("where == 'inside'").misses.droplevel("where")
        if len(inside):
            by_region = inside.unstack().loc[table.index].rename(names).rename_axis(columns=None)
            parts += ["\nMisses inside each region", _text(by_region)]
        parts += [f"\nNote: {note}" for note in (*self.notes, *self.audit.findings)]
        return "\n".join(parts)

    def _flags_none(self, name: str) -> bool:
        if name not in self.folds:
            return False
        counts = self.mistakes.loc[(name, *OVERALL)]
        return not counts.false_alarms and counts.misses == counts.positives

    @property
    def _quantile(self) -> float:
        """How many standard errors a 95% interval reaches each way."""
        return self._costs.quantile


def _text(table: pd.DataFrame) -> str:
    return table.rename_axis(None).to_string(float_format=format_cell)
