"""Every scheme against every target on four distributions, and the exact values of the targets."""

import sys

import matplotlib.pyplot as plt
import pandas as pd

from comparisons.command_line import parse_options, publish, study_settings
from priorsvm import PriorSVC
from priorsvm.plots import plot_boundary
from priorsvm.theory import (
    Target,
    convergence_study,
    make_distribution,
    population_risks,
    standard_schemes,
)

# At m = 6,400: the corrected scheme's largest excess utility, the printed one's least, and the
# largest disagreement of any scheme with its own target.
ACCEPTED = {
    "vee": (0.003, 0.025, 0.04),
    "wave": (0.002, 0.045, 0.05),
    "disc": (0.009, 0.025, 0.07),
    "ring": (0.018, 0.05, 0.11),
}


def exact_values() -> None:
    risks = {
        (name, label): vars(
            population_risks(Target(name, scheme), name, points=2**12 if args.quick else 2**22)
        )
        for name in ACCEPTED
        for label, scheme in standard_schemes(name).items()
    }
    table = (
        pd.DataFrame(risks).T.drop(columns="hinge_risk").rename_axis(["distribution", "target of"])
    )
    figure, axes = plt.subplots(2, 3, figsize=(11, 7.4), layout="constrained")
    m = 200 if args.quick else 6400
    X, y, confidence = make_distribution("disc").sample(m, seed=0)
    for (label, scheme), ax in zip(standard_schemes("disc").items(), axes.ravel(), strict=True):
        model = PriorSVC(scheme, C=2 * m**-0.25, gamma=3 * (m / 100) ** (1 / 3), standardize=False)
        model.fit(X, y, confidence=confidence if scheme.uses_confidence else None)
        plot_boundary(model, "disc", ax=ax).set(title=label, aspect="equal")
    publish(table, args.out, "targets_exact", figure)


def distances() -> bool:
    settings = study_settings(args, (100, 400, 1600, 6400))
    sizes = settings["sizes"]
    figure, axes = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")
    tables, checks = {}, {}
    for (name, limits), ax in zip(ACCEPTED.items(), axes.ravel(), strict=True):
        summary = convergence_study(name, **settings).summary()
        last = summary.xs(sizes[-1], level="m")
        matrix = last[[f"distance_{scheme}" for scheme in last.index]].set_axis(last.index, axis=1)
        tables[name] = (
            last[["excess_utility", "excess_utility_se", "limit"]]
            .join(matrix.add_prefix("to "))
            .round(4)
        )
        draw_matrix(matrix, ax, name)
        corrected, printed = last.excess_utility[["utility", "utility_printed"]]
        fall = summary.excess_utility["utility", sizes[0]] / corrected
        furthest = last.distance_own.max()
        accepted = (
            corrected <= limits[0]
            and printed >= limits[1]
            and furthest <= limits[2]
            and fall >= 2.5
        )
        checks[name] = {
            "corrected": corrected,
            "printed": printed,
            "furthest from own target": furthest,
            "fall of corrected": fall,
            "accepted": accepted,
        }
    figure.suptitle(f"Probability that a fit on {sizes[-1]:,} rows disagrees with each target")
    publish(pd.concat(tables, names=["distribution"]), args.out, "targets", figure)
    publish(
        pd.DataFrame.from_dict(checks, orient="index").rename_axis("distribution"),
        args.out,
        "targets_acceptance",
    )
    return all(check["accepted"] for check in checks.values())


def draw_matrix(matrix: pd.DataFrame, ax: plt.Axes, title: str) -> None:
    ax.imshow(matrix, cmap="cividis_r", vmin=0, vmax=0.4, aspect="auto")
    ax.set_xticks(range(len(matrix)), matrix.columns, rotation=25, ha="right")
    ax.set_yticks(range(len(matrix)), matrix.index)
    ax.set(title=title, xlabel="target of", ylabel="fitted")
    for row, values in enumerate(matrix.to_numpy()):
        for column, value in enumerate(values):
            ax.text(
                column,
                row,
                f"{value:.2f}",
                ha="center",
                va="center",
                color="white" if value > 0.2 else "black",
            )


if __name__ == "__main__":
    args = parse_options(__doc__)
    exact_values()
    if not distances() and not args.quick:
        sys.exit("A study missed its acceptance limits.")
