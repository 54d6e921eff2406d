"""Plots. Each draws on `ax` or on a new figure, and returns the axes.

Colours are Okabe and Ito's, and each series also has its own marker or dashes.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from priorsvm._data.checks import check_choice, check_number
from priorsvm._data.table import as_table
from priorsvm._problem.losses import Hinge, Logistic
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.theory._distributions import Distribution, as_distribution
from priorsvm.theory._population import decision_values
from priorsvm.theory._study import Study
from priorsvm.theory._targets import Target

__all__ = ["plot_boundary", "plot_convergence", "plot_losses"]

_BLUE, _ORANGE, _GREY = "#0072B2", "#D55E00", "#DDDDDD"
_COLOURS = ["#000000", "#E69F00", "#009E73", "#CC79A7", _ORANGE, _BLUE, "#56B4E9"]
_MARKERS = "os^Dvp*"
_DASHES = ["-", "--", "-.", ":"]
_GRID = 300


def plot_boundary(
    model: Any,
    distribution: str | Distribution | None = None,
    *,
    target: str | Scheme | None = None,
    X: Any = None,
    y: Any = None,
    scheme: Scheme | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A model's boundary in one or two dimensions, against a target, with the region shaded.

    In one dimension the whole decision function is drawn.

    Parameters
    ----------
    model : fitted classifier
    distribution : str or Distribution, optional
        Gives the box and the target. Without it, `X` gives the box.
    target : str or Scheme, optional
        A rule as for `Target`; by default the model's own scheme, or f_q.
    X, y : optional
        Rows to show, and their labels.
    scheme : Scheme, optional
        Whose regions to shade; by default the distribution's, or else the model's.
    ax : Axes, optional
    """
    law = None if distribution is None else as_distribution(distribution)
    if law is None and X is None:
        raise InputError("Give a distribution or the rows X, so that the plot has a range.")
    rows = as_table(law._spread(2) if law and X is None else X)
    if len(rows.columns) > 2 or rows._texts:
        raise InputError(
            f"A boundary needs one or two numeric columns; there are {len(rows.columns)} columns."
        )
    box = law.bounds if law else [(rows[name].min(), rows[name].max()) for name in rows.columns]
    axes = [np.linspace(low, high, _GRID if len(box) == 2 else _GRID * 10) for low, high in box]
    coordinates = np.meshgrid(*axes)
    grid = np.column_stack([values.ravel() for values in coordinates])
    frame = rows[np.zeros(len(grid), int)].assign(**dict(zip(rows.columns, grid.T, strict=True)))
    shown = frame.to_frame() if rows._named else grid
    own = getattr(model, "scheme_", None)
    positive = getattr(model, "pos_label_", getattr(model, "classes_", [-1, 1])[1])
    F = (
        decision_values(model, shown)
        if own is None
        else model.decision_function(shown) * model._labels.orientation
    )
    best = Target(law, target or own or "f_q").decision_function(grid) if law else None
    stated = scheme or (law.scheme if law else own)
    inside = (
        np.any([region.contains(frame) for region in stated.regions()], axis=0) if stated else False
    )

    ax = ax or plt.subplots(layout="constrained")[1]
    draw = _draw_line if len(box) == 1 else _draw_plane
    draw(ax, coordinates, F, best, np.broadcast_to(inside, len(grid)))
    handles: list[Any] = [Line2D([], [], color=_BLUE, lw=2, label="fitted")]
    handles += [Line2D([], [], color="black", ls="--", label="target")] * (best is not None)
    handles += [Patch(color=_GREY, label="region")] * bool(np.any(inside))
    if X is not None and y is not None:
        is_positive, size = np.asarray(y) == positive, 18 if len(rows) > 200 else 45
        heights = rows[rows.columns[1]] if len(box) == 2 else np.where(is_positive, 1.25, -1.25)
        for label, chosen, colour, marker in (
            ("positive", is_positive, _ORANGE, "+"),
            ("negative", ~is_positive, "#555555", "."),
        ):
            across = rows[rows.columns[0]][chosen]
            handles.append(
                ax.scatter(
                    across,
                    heights[chosen],
                    size,
                    colour,
                    marker=marker,
                    lw=0.7,
                    alpha=0.6,
                    label=label,
                )
            )
    ax.set(
        xlabel=rows.columns[0],
        ylabel=rows.columns[1] if len(box) == 2 else "decision value",
        xlim=box[0],
    )
    ax.locator_params(nbins=5)
    ax.legend(
        handles=handles, fontsize="small", loc="lower right" if len(box) == 1 else "upper right"
    )
    return ax


def _draw_line(
    ax: Axes, coordinates: Any, F: np.ndarray, best: np.ndarray | None, inside: np.ndarray
) -> None:
    x = coordinates[0]
    ax.fill_between(
        x, 0, 1, where=inside.tolist(), color=_GREY, lw=0, transform=ax.get_xaxis_transform()
    )
    ax.axhline(0, color="#888888", lw=0.6)
    ax.plot(x, F, color=_BLUE, lw=2)
    if best is not None:
        ax.plot(x, best, "k--", lw=1.2)


def _draw_plane(
    ax: Axes, coordinates: Any, F: np.ndarray, best: np.ndarray | None, inside: np.ndarray
) -> None:
    shape = coordinates[0].shape
    ax.contourf(*coordinates, inside.reshape(shape), [0.5, 1.5], colors=[_GREY])
    ax.contourf(
        *coordinates, F.reshape(shape), [0, np.abs(F).max() + 1], colors=[_BLUE], alpha=0.13
    )
    for values, colour, dashes, width in ((F, _BLUE, "solid", 2), (best, "black", "dashed", 1.2)):
        if values is not None and values.min() < 0 < values.max():
            ax.contour(
                *coordinates,
                values.reshape(shape),
                [0],
                colors=colour,
                linestyles=dashes,
                linewidths=width,
                zorder=3,
            )


def plot_convergence(
    study: Study, measure: str = "excess_utility", *, ax: Axes | None = None
) -> Axes:
    """Each scheme's mean against the sample size, in a band of one standard error.

    Parameters
    ----------
    study : Study
    measure : str
        "excess_utility", for which dotted lines mark each scheme's limit, or a `distance_` column.
    ax : Axes, optional
    """
    summary = study.summary()
    check_choice("measure", measure, [name for name in summary if f"{name}_se" in summary])
    ax = ax or plt.subplots(layout="constrained")[1]
    for (name, rows), colour, marker in zip(
        summary.groupby("scheme", sort=False), cycle(_COLOURS), cycle(_MARKERS)
    ):
        m = rows.index.get_level_values("m")
        mean = rows[measure]
        error = rows[f"{measure}_se"].fillna(0)
        ax.plot(m, mean, color=colour, marker=marker, ms=5, label=str(name).replace("$", r"\$"))
        ax.fill_between(
            m, np.maximum(mean - error, mean / 10), mean + error, color=colour, alpha=0.2, lw=0
        )
        if measure == "excess_utility" and rows["limit"].iloc[0] > 1e-9:
            ax.axhline(rows["limit"].iloc[0], color=colour, ls=":", lw=1)
    words = {"excess_utility": "excess utility", "distance_own": "disagreement with own target"}
    label = words.get(measure, measure.replace("distance_", "disagreement with "))
    ax.set(xscale="log", yscale="log", xlabel="training rows m", ylabel=label)
    ax.legend(fontsize="small")
    return ax


def plot_losses(
    slack_powers: Sequence[float] = (1, 2), *, logistic: bool = True, ax: Axes | None = None
) -> Axes:
    """The losses as functions of y·F, over the mistake that they bound.

    The logistic loss is drawn in bits, so that it too passes through (0, 1).
    """
    ax = ax or plt.subplots(layout="constrained")[1]
    margin = np.linspace(-2, 2.5, 901)
    curves = {
        f"hinge, q = {power:g}": Hinge(
            check_number("Each of slack_powers", power, at_least=1)
        ).value(1 - margin)
        for power in slack_powers
    }
    if logistic:
        curves["logistic"] = Logistic().value(-margin) / np.log(2)
    ax.fill_between(margin, margin < 0, color=_GREY, label="mistake")
    for (name, values), colour, dashes in zip(
        curves.items(), cycle(_COLOURS[::-1][1:]), cycle(_DASHES)
    ):
        ax.plot(margin, values, color=colour, ls=dashes, lw=2, label=name)
    ax.set(xlabel="y·F", ylabel="loss", xlim=(-2, 2.5), ylim=(-0.03, 4))
    ax.legend()
    return ax
