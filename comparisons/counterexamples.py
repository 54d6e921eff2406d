"""Two limits of the hinge loss: it can miss the best line, and its intercept is unstable."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from comparisons.command_line import parse_options, publish
from priorsvm import PriorSVC

POINTS = np.array([[-1], [-0.1], [0.1]])
LABELS = np.array([1, -1, 1])
MASS = np.array([0.1, 0.4, 0.5])


def linear_kernel() -> None:
    """The sign of x errs on a tenth of the mass, but the hinge's minimiser errs on four tenths."""
    figure, ax = plt.subplots(figsize=(6.5, 3.8), layout="constrained")
    rows, line = [], np.array([[-1.1], [1.0]])
    for fit_intercept in (True, False):
        for C in (1, 100, 10_000):
            model = PriorSVC(
                kernel="linear", C=C, standardize=False, fit_intercept=fit_intercept
            ).fit(POINTS, LABELS, MASS)
            b, at_one = model.decision_function([[0], [1]]).round(6)
            rows.append(
                {
                    "offset": fit_intercept,
                    "C": C,
                    "slope": at_one - b,
                    "b": b,
                    "error": MASS @ (model.predict(POINTS) != LABELS),
                }
            )
            if fit_intercept and C == 100:
                ax.plot(
                    line, model.decision_function(line), label="the SVM, for every C: error 0.4"
                )
    ax.plot(line, line, "k--", label="F = x: error 0.1")
    for x, label, mass in zip(POINTS[:, 0], LABELS, MASS, strict=True):
        ax.scatter(
            x,
            0,
            600 * mass,
            marker="P" if label > 0 else "o",
            color="C1" if label > 0 else "C3",
            zorder=3,
        )
        ax.annotate(
            f"{label:+d}\nmass {mass:g}", (x, 0.25 if label > 0 and x > 0 else -0.55), ha="center"
        )
    ax.set(xlabel="x", ylabel="F")
    ax.legend(loc="lower right")
    publish(pd.DataFrame(rows), args.out, "counterexample_linear", figure)


def unstable_intercept() -> None:
    """Two samples that differ in one point. With an intercept, the change in F never shrinks."""
    changes = {}
    for m in (11, 101, 1001, 10_001):
        for name, fit_intercept in (("with offset", True), ("without", False)):
            model = PriorSVC(
                kernel="linear", C=1 / m, standardize=False, fit_intercept=fit_intercept
            )
            first, second = (
                model.fit(
                    [[0.5], [-0.5]], [1, -1], [m // 2 + extra, m // 2 + 1 - extra]
                ).decision_function([[-0.5], [0.5]])
                for extra in (0, 1)
            )
            changes[m, name] = np.abs(first - second).max().round(6)
    table = pd.Series(changes).unstack().rename_axis("m")
    ax = table.plot(
        logx=True,
        style=["o-", "s--"],
        ylabel="change in F when one point is replaced",
        figsize=(6.5, 3.8),
    )
    ax.figure.set_layout_engine("constrained")
    publish(table, args.out, "counterexample_offset", ax.figure)


if __name__ == "__main__":
    args = parse_options(__doc__)
    linear_kernel()
    unstable_intercept()
