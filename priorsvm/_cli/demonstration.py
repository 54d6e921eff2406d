"""The five schemes on scikit-learn's breast-cancer data."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click
import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from priorsvm import PriorSVC, Scheme, make_scheme
from priorsvm._cli.figures import new_figure
from priorsvm._io.filesystem import save_figure
from priorsvm._io.table_writer import ERROR_SUFFIX, PaperTable
from priorsvm.metrics import evaluate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_REGION = "radius > 12 and texture > 20"
_FOLDS = 5
_DIFFERENCE = "difference"
_NOISE = 2  # standard errors
_MOST_DOUBT = 0.7  # taken off the confidence of the tumour whose radius varies most
_KEY = ["boundary; the blue side is flagged", f"region: {_REGION}", "malignant", "benign"]
_INTRODUCTION = f"""\
Breast cancer: 569 tumours, 212 malignant (Wolberg, Street and Mangasarian; ships with
scikit-learn). Only mean radius and texture are used, so that the boundaries can be drawn.

The tumours are real. These inputs are illustrative, and are no clinical advice:
  costs        a false alarm costs 1, a miss 3, and a miss in the region 15
  region       {_REGION}; mangasarian_wild takes it to mean malignant
  confidences  from 1 down to 0.3, as the radius varies more within a sample

Five-fold cross-validation: means ± standard errors over the held-out tumours. Cost counts every
miss as 3. Utility counts the region too, and higher is better. The difference is a scheme's
utility minus the utility SVM's, on the same tumours.
"""


def demo(out: Path) -> None:
    """Print the table, and draw the boundaries in the file `out`."""
    tumours = _Tumours.load()
    statement = make_scheme("utility", region=_REGION, region_cost=5, fn_cost=3)
    schemes = {
        "original": make_scheme("original"),
        "lin": make_scheme("lin", fn_cost=3),
        "wu_srihari": make_scheme("wu_srihari"),
        "mangasarian_wild": make_scheme("mangasarian_wild", region=_REGION, points=100),
        "utility": statement,
    }

    click.echo(_INTRODUCTION)
    predictions = {name: tumours.held_out(scheme) for name, scheme in schemes.items()}
    table = _table(tumours, statement, predictions)
    click.echo(PaperTable.of(table, decimals=3).text())
    click.echo(_verdict(table))
    save_figure(_boundaries(tumours, schemes, statement, table["misses in region"]), out)
    click.echo(f"\nThe five boundaries are in {out}.")


@dataclass(frozen=True, eq=False)
class _Tumours:
    X: pd.DataFrame
    y: np.ndarray  # 1 if malignant
    confidence: np.ndarray

    @classmethod
    def load(cls) -> _Tumours:
        from sklearn.datasets import load_breast_cancer

        measured, benign = load_breast_cancer(return_X_y=True, as_frame=True)
        X = pd.DataFrame({"radius": measured["mean radius"], "texture": measured["mean texture"]})
        variation = measured["radius error"] / X.radius
        confidence = 1 - _MOST_DOUBT * variation.rank(pct=True).to_numpy()
        return cls(X, 1 - benign.to_numpy(), confidence)

    def fitted(self, scheme: Scheme, rows: np.ndarray | slice = slice(None)) -> PriorSVC:
        confidence = self.confidence[rows] if scheme.uses_confidence else None
        return PriorSVC(scheme).fit(self.X.iloc[rows], self.y[rows], confidence=confidence)

    def held_out(self, scheme: Scheme) -> np.ndarray:
        """Each tumour's prediction, by a model that has not seen it."""
        folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=0)
        predicted = np.empty_like(self.y)
        for train, test in folds.split(self.X, self.y):
            predicted[test] = self.fitted(scheme, train).predict(self.X.iloc[test])
        return predicted


def _table(
    tumours: _Tumours, statement: Scheme, predictions: dict[str, np.ndarray]
) -> pd.DataFrame:
    """A line for each scheme: means over the tumours with their standard errors, and counts."""
    scores = {name: _scores(tumours, statement, flags) for name, flags in predictions.items()}
    lines = {}
    for name, own in scores.items():
        own[_DIFFERENCE] = own["utility"] - scores["utility"]["utility"]
        mistakes = evaluate(statement, tumours.X, tumours.y, predictions[name]).mistakes
        overall = mistakes.iloc[0]
        inside = mistakes.iloc[1]
        lines[name] = {
            **own.mean(),
            **own.sem().add_suffix(ERROR_SUFFIX),
            "misses in region": int(inside.misses),
            "misses": int(overall.misses),
            "false alarms": int(overall.false_alarms),
        }
    return pd.DataFrame.from_dict(lines, orient="index").rename_axis("scheme")


def _scores(tumours: _Tumours, statement: Scheme, predicted: np.ndarray) -> pd.DataFrame:
    """What each tumour adds to the error, the cost and the utility."""
    wrong = predicted != tumours.y
    malignant = tumours.y == 1
    usual_alarm, usual_miss = statement.class_costs()
    alarm, miss = statement.costs(tumours.X)
    return pd.DataFrame(
        {
            "error": wrong,
            "cost": wrong * np.where(malignant, usual_miss, usual_alarm),
            "utility": wrong * np.where(malignant, -miss, -alarm) / usual_alarm,
        }
    )


def _verdict(table: pd.DataFrame) -> str:
    """Which schemes these tumours cannot tell from the utility SVM."""
    others = table.drop("utility")
    is_near = others[_DIFFERENCE].abs() < _NOISE * others[_DIFFERENCE + ERROR_SUFFIX]
    names = ", ".join(others.index[is_near]) or "none"
    return f"\nWithin {_NOISE} standard errors of the utility SVM's utility: {names}."


def _boundaries(
    tumours: _Tumours, schemes: dict[str, Scheme], statement: Scheme, misses: pd.Series
) -> Figure:
    """A panel for each scheme, fitted on all tumours, and a last one for the key."""
    from priorsvm.plots import plot_boundary

    figure = new_figure(12, 7.5)
    *panels, key = figure.subplots(2, 3, sharex=True, sharey=True).ravel()
    for (name, scheme), ax in zip(schemes.items(), panels, strict=True):
        plot_boundary(tumours.fitted(scheme), X=tumours.X, y=tumours.y, scheme=statement, ax=ax)
        legend = ax.get_legend()
        legend.remove()
        ax.set_title(f"{name}\nheld-out misses in the region: {misses[name]}", fontsize=11)
        ax.tick_params(labelbottom=True)
    key.axis("off")
    key.legend(legend.legend_handles, _KEY, loc="center")
    return figure
