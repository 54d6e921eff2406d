"""The outcome of a comparison, and the statistics on it."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import stats

from priorsvm._data.checks import check_choice
from priorsvm._evaluation.audit import Audit
from priorsvm._evaluation.baselines import PLATT
from priorsvm._evaluation.held_out import HeldOut
from priorsvm._files.atomic import PathLike, write_text
from priorsvm._files.output import shown

_UPPER_TAIL = 0.975  # of a two-sided 95% interval


@dataclass(frozen=True, eq=False)
class Comparison:
    """The outcome of `compare`. Printing it gives the table.

    Attributes
    ----------
    folds : DataFrame
        The decision cost per row, with a row for each outer fold and a column for each model.
    mistakes : DataFrame
        As in `Evaluation`, for each model, counted over one pass through the data.
    audit : Audit
    """

    folds: pd.DataFrame
    mistakes: pd.DataFrame
    audit: Audit
    _overlap: float = field(repr=False)  # test rows per training row
    _held_out: HeldOut = field(repr=False)

    def table(self, reference: str = PLATT) -> pd.DataFrame:
        """Each model's cost per row, and its paired difference from the reference; cheapest first.

        Standard errors carry Nadeau and Bengio's correction, since folds share training rows. The
        verdict is "within noise" unless the 95% interval of the difference excludes 0.
        """
        check_choice("reference", reference, list(self.folds))
        differences = self.folds.sub(self.folds[reference], axis=0)
        table = pd.DataFrame({"cost": self.folds.mean(), "cost_se": self._error(self.folds)})
        table["difference"] = differences.mean()
        table["difference_se"] = self._error(differences)

        noise = self._quantile * table.difference_se
        table["verdict"] = "within noise"
        table.loc[table.difference < -noise, "verdict"] = "cheaper"
        table.loc[table.difference > noise, "verdict"] = "dearer"
        table.loc[reference, "verdict"] = "reference"

        overall = self.mistakes.xs(("all", "all"), level=("region", "where"))
        table[["misses", "false_alarms"]] = overall[["misses", "false_alarms"]]
        return table.rename_axis("model").sort_values("cost", kind="stable")

    def save_report(self, path: PathLike) -> None:
        """Write one self-contained HTML page for a domain expert. It holds no row of the data."""
        from priorsvm._report.page import render

        write_text(path, render(self))

    def __str__(self) -> str:
        table = self.table()
        parts = [f"Cost per row over {len(self.folds)} held-out folds", _text(table)]
        inside = self.mistakes.query("where == 'inside'").misses.droplevel("where")
        if len(inside):
            by_region = inside.unstack().loc[table.index].rename_axis(columns=None)
            parts += ["\nMisses inside each region", _text(by_region)]
        parts += [f"\nNote: {finding}" for finding in self.audit.findings]
        return "\n".join(parts)

    @property
    def _quantile(self) -> float:
        """How many standard errors a 95% interval reaches each way."""
        return float(stats.t.ppf(_UPPER_TAIL, len(self.folds) - 1))

    def _error(self, values: pd.DataFrame) -> pd.Series:
        """The standard error of each column's mean, with Nadeau and Bengio's correction."""
        return np.sqrt(values.var() * (1 / len(values) + self._overlap))


def _text(table: pd.DataFrame) -> str:
    return table.rename_axis(None).to_string(float_format=shown)
