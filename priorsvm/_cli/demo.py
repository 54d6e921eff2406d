"""The `demo` command: the five schemes on scikit-learn's breast-cancer data."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import StratifiedKFold

from priorsvm import PriorSVC, Scheme, make_scheme
from priorsvm._io.filesystem import save_figure
from priorsvm._io.table_writer import ERROR_SUFFIX, PaperTable
from priorsvm.metrics import evaluate
from priorsvm.plots import plot_boundary

_REGION = "radius > 12 and texture > 20"
_FOLDS = 5
_DIFFERENCE = "difference"
_Z_SCORE = 2  # standard errors
_MAX_UNCERTAINTY = 0.7  # taken off the confidence of the tumour whose radius varies most
_LEGEND = ["boundary; the blue side is flagged", f"region: {_REGION}", "malignant", "benign"]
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


def run_demo(out: Path) -> None:
    """Print the table, and draw the boundaries in the file `out`."""
    tumours = _BreastCancerData.load()
    utility = make_scheme("utility", region=_REGION, region_cost=5, fn_cost=3)
    schemes = {
        "original": make_scheme("original"),
        "lin": make_scheme("lin", fn_cost=3),
        "wu_srihari": make_scheme("wu_srihari"),
        "mangasarian_wild": make_scheme("mangasarian_wild", region=_REGION, points=100),
        "utility": utility,
    }

    click.echo(_INTRODUCTION)
    predictions = {name: tumours.cross_val_predict(scheme) for name, scheme in schemes.items()}
    table = _score_table(tumours, utility, predictions)
    click.echo(PaperTable.of(table, decimals=3).text())
    click.echo(_significance_note(table))
    save_figure(_plot_boundaries(tumours, schemes, utility, table["misses in region"]), out)
    click.echo(f"\nThe five boundaries are in {out}.")


@dataclass(frozen=True, eq=False)
class _BreastCancerData:
    X: pd.DataFrame
    y: np.ndarray  # 1 if malignant
    confidence: np.ndarray

    @classmethod
    def load(cls) -> _BreastCancerData:
        measured, benign = load_breast_cancer(return_X_y=True, as_frame=True)
        X = pd.DataFrame({"radius": measured["mean radius"], "texture": measured["mean texture"]})
        variation = measured["radius error"] / X.radius
        confidence = 1 - _MAX_UNCERTAINTY * variation.rank(pct=True).to_numpy()
        return cls(X, 1 - benign.to_numpy(), confidence)

    def fit(self, scheme: Scheme, rows: np.ndarray | slice = slice(None)) -> PriorSVC:
        confidence = self.confidence[rows] if scheme.uses_confidence else None
        return PriorSVC(scheme).fit(self.X.iloc[rows], self.y[rows], confidence=confidence)

    def cross_val_predict(self, scheme: Scheme) -> np.ndarray:
        """Each tumour's prediction, by a model that has not seen it."""
        folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=0)
        predicted = np.empty_like(self.y)
        for train, test in folds.split(self.X, self.y):
            predicted[test] = self.fit(scheme, train).predict(self.X.iloc[test])
        return predicted


def _score_table(
    tumours: _BreastCancerData, utility: Scheme, predictions: dict[str, np.ndarray]
) -> pd.DataFrame:
    """A row for each scheme: means over the tumours with their standard errors, and counts."""
    scores = {name: _scores(tumours, utility, predicted) for name, predicted in predictions.items()}
    rows = {}
    for name, own in scores.items():
        own[_DIFFERENCE] = own["utility"] - scores["utility"]["utility"]
        mistakes = evaluate(utility, tumours.X, tumours.y, predictions[name]).mistakes
        overall = mistakes.iloc[0]
        inside = mistakes.iloc[1]
        rows[name] = {
            **own.mean(),
            **own.sem().add_suffix(ERROR_SUFFIX),
            "misses in region": int(inside.misses),
            "misses": int(overall.misses),
            "false alarms": int(overall.false_alarms),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("scheme")


def _scores(tumours: _BreastCancerData, utility: Scheme, predicted: np.ndarray) -> pd.DataFrame:
    """What each tumour adds to the error, the cost and the utility."""
    wrong = predicted != tumours.y
    malignant = tumours.y == 1
    class_fp_cost, class_fn_cost = utility.class_costs()
    fp_cost, fn_cost = utility.costs(tumours.X)
    return pd.DataFrame(
        {
            "error": wrong,
            "cost": wrong * np.where(malignant, class_fn_cost, class_fp_cost),
            "utility": wrong * np.where(malignant, -fn_cost, -fp_cost) / class_fp_cost,
        }
    )


def _significance_note(table: pd.DataFrame) -> str:
    """Name the schemes whose utility does not differ significantly from the utility SVM's."""
    others = table.drop("utility")
    is_near = others[_DIFFERENCE].abs() < _Z_SCORE * others[_DIFFERENCE + ERROR_SUFFIX]
    names = ", ".join(others.index[is_near]) or "none"
    return f"\nWithin {_Z_SCORE} standard errors of the utility SVM's utility: {names}."


def _plot_boundaries(
    tumours: _BreastCancerData, schemes: dict[str, Scheme], utility: Scheme, misses: pd.Series
) -> Figure:
    """A panel for each scheme, fitted on all tumours, and a last one for the legend."""
    figure = Figure((12, 7.5), layout="constrained")
    *panels, legend_ax = figure.subplots(2, 3, sharex=True, sharey=True).ravel()
    for (name, scheme), ax in zip(schemes.items(), panels, strict=True):
        plot_boundary(tumours.fit(scheme), X=tumours.X, y=tumours.y, scheme=utility, ax=ax)
        legend = ax.get_legend()
        legend.remove()
        ax.set_title(f"{name}\nheld-out misses in the region: {misses[name]}", fontsize=11)
        ax.tick_params(labelbottom=True)
    legend_ax.axis("off")
    legend_ax.legend(legend.legend_handles, _LEGEND, loc="center")
    return figure
