"""Plots. Each draws on `ax`, if it takes one, or on a new figure, and returns the axes.

Colours are Okabe and Ito's, and each series also has its own marker or dashes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from priorsvm._data.checks import check_choice, check_number, suggestion
from priorsvm._data.columns import DURATION, as_times
from priorsvm._data.conversion import as_table
from priorsvm._data.table import Table
from priorsvm._problem.losses import Hinge, Logistic
from priorsvm._warnings import ExtrapolationWarning, ignore_warnings
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.theory._distributions import Distribution, as_distribution
from priorsvm.theory._limits import UnknownLimit
from priorsvm.theory._population import Rule, decision_values
from priorsvm.theory._study import Study
from priorsvm.theory._targets import Target

__all__ = ["plot_boundary", "plot_convergence", "plot_effects", "plot_losses"]

_BLUE = "#0072B2"
_ORANGE = "#D55E00"
_GREY = "#DDDDDD"
_MID_GREY = "#888888"
_DARK_GREY = "#555555"
_COLOURS = ["#000000", "#E69F00", "#009E73", "#CC79A7", _ORANGE, _BLUE, "#56B4E9"]
_LOSS_COLOURS = _COLOURS[-2::-1]  # from blue backwards
_MARKERS = "os^Dvp*"
_DASHES = ["-", "--", "-.", ":"]

_GRID_STEPS = {1: 3000, 2: 300}  # along each axis, by the number of dimensions
_MANY_ROWS = 200  # beyond this, their markers are drawn small
_ROW_HEIGHT = 1.25  # in one dimension, rows stand just outside the margins at ±1

_NO_LIMIT = 1e-9  # a limit of 0, up to rounding, has no place on a logarithmic axis
_DEEPEST_BAND = 10  # nor has a band that reaches 0, so it ends this factor below its mean
_MEASURES = {"excess_utility": "excess utility", "distance_own": "disagreement with own target"}

_MARGIN_RANGE = (-2, 2.5)
_MARGIN_STEPS = 901  # which puts points on the corners at 0 and 1

_MOST_PANELS = 12
_PANELS_ACROSS = 3
_PANEL_INCHES = (3.4, 2.6)
_MOST_CATEGORIES = 12  # in a panel; rarer ones share a place
_LONGEST_LABEL = 18


def plot_boundary(
    model: Rule,
    distribution: str | Distribution | None = None,
    *,
    target: str | Scheme | None = None,
    X: Any = None,
    y: ArrayLike | None = None,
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
        A rule as for `Target`; by default the model's own scheme, if its limit is known. For a
        model without a scheme, it is the rule of greatest utility.
    X, y : optional
        Rows to show, and their labels.
    scheme : Scheme, optional
        Whose regions to shade; by default the distribution's, or else the model's.
    ax : Axes, optional
    """
    law = None if distribution is None else as_distribution(distribution)
    rows = _rows_to_draw(law, X)
    box = law.bounds if law else [(rows[name].min(), rows[name].max()) for name in rows.columns]
    grid = _Grid.over(box, rows)

    own_scheme = getattr(model, "scheme_", None)
    with ignore_warnings(ExtrapolationWarning):
        F = _values_on(grid, model)
    best = None
    if law:
        try:
            best = Target(law, target or own_scheme or "f_q").decision_function(grid.points)
        except UnknownLimit:
            if target:
                raise
        scheme = scheme or law.scheme
    inside = _in_any_region(grid, scheme or own_scheme)

    ax = _given_or_new(ax)
    if len(box) == 1:
        _draw_line(ax, grid, F, best, inside)
        vertical = "decision value"
    else:
        _draw_plane(ax, grid, F, best, inside)
        vertical = rows.columns[1]

    handles: list[Artist] = [Line2D([], [], color=_BLUE, lw=2, label="fitted")]
    if best is not None:
        handles.append(Line2D([], [], color="black", ls="--", label="target"))
    if inside.any():
        handles.append(Patch(color=_GREY, label="region"))
    if X is not None and y is not None:
        handles += _draw_rows(ax, rows, np.asarray(y) == _positive_label(model))
    ax.set_xlabel(rows.columns[0], parse_math=False)
    ax.set_ylabel(vertical, parse_math=False)
    ax.set_xlim(box[0])
    ax.locator_params(nbins=5)
    ax.legend(
        handles=handles, fontsize="small", loc="lower right" if len(box) == 1 else "upper right"
    )
    return ax


@dataclass(frozen=True, eq=False)
class _Grid:
    """Evenly spaced points in a box, in three forms."""

    coordinates: Sequence[np.ndarray]  # as `meshgrid` gives them
    points: np.ndarray
    table: Table

    @classmethod
    def over(cls, box: Sequence[tuple[float, float]], like: Table) -> _Grid:
        """The table has the columns of `like`."""
        steps = _GRID_STEPS[len(box)]
        coordinates = np.meshgrid(*(np.linspace(low, high, steps) for low, high in box))
        points = np.column_stack([values.ravel() for values in coordinates])
        blank = like[np.zeros(len(points), int)]
        table = blank.assign(**dict(zip(like.columns, points.T, strict=True)))
        return cls(coordinates, points, table)

    def shaped(self, values: np.ndarray) -> np.ndarray:
        """A value for each point, laid out like the coordinates."""
        return values.reshape(self.coordinates[0].shape)


def _given_or_new(ax: Axes | None) -> Axes:
    if ax is None:
        _, ax = plt.subplots(layout="constrained")
    return ax


def _rows_to_draw(law: Distribution | None, X: Any) -> Table:
    """X or, just to give the columns, two points of the distribution."""
    if X is None:
        if law is None:
            raise InputError("Give a distribution or the rows X, so that the plot has a range.")
        X = law._spread(2)
    rows = as_table(X)
    if len(rows.columns) > 2 or rows.categories:
        raise InputError(
            f"A boundary needs one or two numeric columns; there are {len(rows.columns)} columns."
        )
    return rows


def _values_on(grid: _Grid, model: BaseEstimator) -> np.ndarray:
    """F, with the positive class on the positive side."""
    X = grid.table.to_frame() if grid.table.schema.named else grid.points
    if getattr(model, "scheme_", None) is None:
        return decision_values(model, X)
    return model.decision_function(X) * model._labels.orientation


def _in_any_region(grid: _Grid, scheme: Scheme | None) -> np.ndarray:
    inside = np.zeros(len(grid.points), bool)
    if scheme is not None:
        for region in scheme.regions():
            inside |= region.contains(grid.table)
    return inside


def _positive_label(model: Rule) -> object:
    classes = getattr(model, "classes_", [-1, 1])
    return getattr(model, "pos_label_", classes[1])


def _draw_line(
    ax: Axes, grid: _Grid, F: np.ndarray, best: np.ndarray | None, inside: np.ndarray
) -> None:
    """F and the target as curves, over the shaded region."""
    (x,) = grid.coordinates
    full_height = ax.get_xaxis_transform()
    ax.fill_between(x, 0, 1, where=inside.tolist(), color=_GREY, lw=0, transform=full_height)
    ax.axhline(0, color=_MID_GREY, lw=0.6)
    ax.plot(x, F, color=_BLUE, lw=2)
    if best is not None:
        ax.plot(x, best, "k--", lw=1.2)


def _draw_plane(
    ax: Axes, grid: _Grid, F: np.ndarray, best: np.ndarray | None, inside: np.ndarray
) -> None:
    """Shade the region and the flagged side, and draw where F and the target change sign."""

    def draw_boundary(values: np.ndarray, **style: Any) -> None:
        if values.min() < 0 < values.max():
            ax.contour(*grid.coordinates, grid.shaped(values), [0], zorder=3, **style)

    where_true = [0.5, 1.5]
    where_flagged = [0, np.abs(F).max() + 1]
    ax.contourf(*grid.coordinates, grid.shaped(inside), where_true, colors=[_GREY])
    ax.contourf(*grid.coordinates, grid.shaped(F), where_flagged, colors=[_BLUE], alpha=0.13)
    draw_boundary(F, colors=_BLUE, linestyles="solid", linewidths=2)
    if best is not None:
        draw_boundary(best, colors="black", linestyles="dashed", linewidths=1.2)


def _draw_rows(ax: Axes, rows: Table, positive: np.ndarray) -> list[Artist]:
    """Mark the rows of each class. Returns the legend's handles."""
    across = rows[rows.columns[0]]
    if len(rows.columns) == 2:
        up = rows[rows.columns[1]]
    else:
        up = np.where(positive, _ROW_HEIGHT, -_ROW_HEIGHT)
    size = 18 if len(rows) > _MANY_ROWS else 45

    def draw(chosen: np.ndarray, colour: str, marker: str, label: str) -> Artist:
        return ax.scatter(
            across[chosen], up[chosen], size, colour, marker=marker, lw=0.7, alpha=0.6, label=label
        )

    return [draw(positive, _ORANGE, "+", "positive"), draw(~positive, _DARK_GREY, ".", "negative")]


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
    ax = _given_or_new(ax)
    lines = []
    by_scheme = summary.groupby("scheme", sort=False)
    for (name, rows), colour, marker in zip(by_scheme, cycle(_COLOURS), cycle(_MARKERS)):
        m = rows.index.get_level_values("m")
        mean = rows[measure]
        error = rows[f"{measure}_se"].fillna(0)
        lines += ax.plot(m, mean, color=colour, marker=marker, ms=5, label=str(name))
        lower = np.maximum(mean - error, mean / _DEEPEST_BAND)
        ax.fill_between(m, lower, mean + error, color=colour, alpha=0.2, lw=0)
        limit = rows["limit"].iloc[0]
        if measure == "excess_utility" and limit > _NO_LIMIT:
            ax.axhline(limit, color=colour, ls=":", lw=1)
    label = _MEASURES.get(measure, measure.replace("distance_", "disagreement with "))
    ax.set(xscale="log", yscale="log", xlabel="training rows m")
    ax.set_ylabel(label, parse_math=False)
    # The names go in afterwards, since a legend leaves out any that start with an underscore.
    legend = ax.legend(lines, [""] * len(lines), fontsize="small")
    for text, line in zip(legend.get_texts(), lines, strict=True):
        text.set(text=line.get_label(), parse_math=False)
    return ax


def plot_losses(
    slack_powers: Sequence[float] = (1, 2), *, logistic: bool = True, ax: Axes | None = None
) -> Axes:
    """The losses against the margin y·F (label times score), over the mistake that they bound.

    The logistic loss is drawn in bits, so that it too passes through (0, 1).
    """
    ax = _given_or_new(ax)
    margin = np.linspace(*_MARGIN_RANGE, _MARGIN_STEPS)
    curves = {}
    for given in slack_powers:
        power = check_number("Each of slack_powers", given, at_least=1)
        curves[f"hinge, q = {power:g}"] = Hinge(power).value(1 - margin)
    if logistic:
        curves["logistic"] = Logistic().value(-margin) / np.log(2)
    ax.fill_between(margin, margin < 0, color=_GREY, label="mistake")
    for (name, values), colour, dashes in zip(curves.items(), cycle(_LOSS_COLOURS), cycle(_DASHES)):
        ax.plot(margin, values, color=colour, ls=dashes, lw=2, label=name)
    ax.set(xlabel="y·F", ylabel="loss", xlim=_MARGIN_RANGE, ylim=(-0.03, 4))
    ax.legend()
    return ax


def plot_effects(model: BaseEstimator, X: Any, columns: Sequence[str] | None = None) -> list[Axes]:
    """Each column's term in `model.explain(X)` against its value, in panels of a new figure.

    A dot is a row. Dots spread at one value where the effect depends on other columns. Rows with a
    missing value are drawn as crosses, beside the rest.

    Parameters
    ----------
    model : fitted estimator
    X : array, data frame or sparse matrix
    columns : list of str, optional
        By default the 12 most important, in that order.
    """
    explained = model.explain(X) * model._sign  # upwards is towards the positive class
    table = model._predictor.encoder.read(X).features
    if columns is None:
        sizes = explained[list(table.columns)].abs().mean()
        columns = sizes.nlargest(_MOST_PANELS).index
    names = [columns] if isinstance(columns, str) else list(columns)
    if not names:
        raise InputError("columns is empty. Name at least one, or leave it out.")
    for name in names:
        if name not in table.columns:
            raise InputError(f"There is no column {name!r}. {suggestion(name, table.columns)}")

    across = min(len(names), _PANELS_ACROSS)
    down = -(-len(names) // across)
    size = np.multiply(_PANEL_INCHES, (across, down))
    figure = plt.figure(figsize=tuple(size), layout="constrained")
    panels: list[Axes] = []
    for place, name in enumerate(names, start=1):
        ax = figure.add_subplot(down, across, place, sharey=panels[0] if panels else None)
        draw = _draw_category_effect if name in table.categories else _draw_number_effect
        draw(ax, table, name, explained[name].to_numpy())
        ax.axhline(0, color=_MID_GREY, lw=0.8, zorder=0)
        ax.set_xlabel(
            name + " (days)" * (table.schema.time_types.get(name) == DURATION), parse_math=False
        )
        panels.append(ax)
    label = "effect on the prediction"
    if hasattr(model, "classes_"):
        label = f"push towards {model.pos_label_}"
    figure.supylabel(label, fontsize="medium", parse_math=False)
    return panels


def _draw_number_effect(ax: Axes, table: Table, name: str, terms: np.ndarray) -> None:
    gaps = table.is_missing(name)
    values: Any = table[name][~gaps]
    if (clock := table.schema.time_types.get(name, DURATION)) != DURATION:
        values = as_times(values, clock).tz_localize(None).to_numpy()
        locator = AutoDateLocator(minticks=3, maxticks=6)
        ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    else:
        ax.locator_params(axis="x", nbins=4)
    ax.plot(values, terms[~gaps], ".", color=_BLUE, alpha=0.4)
    if gaps.any():
        edge = ax.get_yaxis_transform()  # x is a share of the panel's width
        ax.margins(x=0.1)
        at_edge = np.full(gaps.sum(), 0.03)
        ax.plot(at_edge, terms[gaps], "x", color=_ORANGE, transform=edge, label="missing")
        ax.legend(fontsize="small")


def _draw_category_effect(ax: Axes, table: Table, name: str, terms: np.ndarray) -> None:
    gaps = table.is_missing(name)
    values = table[name]
    common = pd.Series(values[~gaps]).value_counts().index[:_MOST_CATEGORIES]
    order = [value for value in table.schema.orders.get(name, ()) if value in common]
    if len(order) < len(common):
        order = sorted(common, key=lambda value: terms[~gaps & (values == value)].mean())
    groups = [(value, ~gaps & (values == value)) for value in order]
    groups += [("(the rest)", ~gaps & ~np.isin(values, order)), ("(missing)", gaps)]
    groups = [(label, rows) for label, rows in groups if rows.any()]

    for place, (_, rows) in enumerate(groups):
        spread = np.linspace(place - 0.25, place + 0.25, rows.sum() + 2)[1:-1]
        marker, colour = ("x", _ORANGE) if rows is gaps else (".", _BLUE)
        ax.plot(spread, terms[rows], marker, color=colour, alpha=0.4)
    labels = [
        label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…"
        for label, _ in groups
    ]
    ax.set_xticks(
        range(len(groups)),
        labels,
        rotation=50,
        ha="right",
        rotation_mode="anchor",
        parse_math=False,
    )
