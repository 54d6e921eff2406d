"""The five schemes on scikit-learn's breast-cancer data."""

from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from priorsvm import PriorSVC, Scheme, make_scheme
from priorsvm._cli.figures import new_figure, save_figure
from priorsvm._cli.options import FILE, require_writable
from priorsvm.metrics import evaluate

_REGION = "radius > 12 and texture > 20"
_INTRODUCTION = f"""\
Breast cancer: 569 tumours, 212 malignant (Wolberg, Street and Mangasarian; ships with
scikit-learn). Only mean radius and texture are used, so that the boundaries can be drawn.

The tumours are real. These inputs are illustrative, and are no clinical advice:
  costs        a false alarm costs 1, a miss 3, and a miss in the region 15
  region       {_REGION}; mangasarian_wild takes it to mean malignant
  confidences  from 1 down to 0.3, as the radius varies more within a sample

Five-fold cross-validation. Cost counts every miss as 3; utility counts the region too.
"""


@click.command()
@click.option("--out", type=FILE, default="priorsvm-demo.png", help="The figure to write.")
def demo(out: Path) -> None:
    """Fit the five schemes on breast-cancer data, print a table and draw their boundaries."""
    from sklearn.datasets import load_breast_cancer

    from priorsvm.plots import plot_boundary

    require_writable(out)
    measured, benign = load_breast_cancer(return_X_y=True, as_frame=True)
    X = pd.DataFrame({"radius": measured["mean radius"], "texture": measured["mean texture"]})
    y = 1 - benign.to_numpy()
    confidence = 1 - 0.7 * (measured["radius error"] / X.radius).rank(pct=True).to_numpy()
    statement = make_scheme("utility", region=_REGION, region_cost=5, fn_cost=3)
    schemes = {
        "original": make_scheme("original"),
        "lin": make_scheme("lin", fn_cost=3),
        "wu_srihari": make_scheme("wu_srihari"),
        "mangasarian_wild": make_scheme("mangasarian_wild", region=_REGION),
        "utility": statement,
    }

    def fitted(scheme: Scheme, rows: Any) -> PriorSVC:
        return PriorSVC(scheme).fit(
            X.iloc[rows], y[rows], confidence=confidence[rows] if scheme.uses_confidence else None
        )

    click.echo(_INTRODUCTION)
    figure, table = new_figure(12, 7.5), {}
    *panels, key = figure.subplots(2, 3, sharex=True, sharey=True).ravel()
    for (name, scheme), ax in zip(schemes.items(), panels, strict=True):
        predicted = np.empty_like(y)
        for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
            predicted[test] = fitted(scheme, train).predict(X.iloc[test])
        result = evaluate(statement, X, y, predicted)
        overall, inside = result.mistakes.iloc[0], result.mistakes.iloc[1]
        table[name] = {"error": result.error, "cost": result.cost, "utility": result.utility}
        table[name] |= {
            "misses in region": int(inside.misses),
            "all misses": int(overall.misses),
            "false alarms": int(overall.false_alarms),
        }
        plot_boundary(fitted(scheme, slice(None)), X=X, y=y, scheme=statement, ax=ax)
        legend = ax.get_legend()
        legend.remove()
        ax.set_title(f"{name}\nheld-out misses in the region: {inside.misses:.0f}", fontsize=11)
        ax.tick_params(labelbottom=True)
    key.axis("off")
    key.legend(
        legend.legend_handles,
        ["boundary; the blue side is flagged", f"region: {_REGION}", "malignant", "benign"],
        loc="center",
    )
    click.echo(
        pd.DataFrame.from_dict(table, orient="index").to_string(float_format="{:.3f}".format)
    )
    save_figure(figure, out)
    click.echo(f"\nThe five boundaries are in {out}.")
