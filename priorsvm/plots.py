"""Plots. Each draws on `ax`, if it takes one, or on a new figure, and returns the axes.

Colours are Okabe and Ito's, and each series also has its own marker or dashes.
"""

import textwrap
from collections.abc import Sequence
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
from sklearn.base import BaseEstimator, RegressorMixin

from priorsvm._data.checks import check_choice, check_number, require_column
from priorsvm._data.columns import DURATION, as_times
from priorsvm._data.conversion import as_table
from priorsvm._data.table import Table, TableLike
from priorsvm._inspection.explanation import ExplainedFormula
from priorsvm._problem.losses import Hinge, Logistic
from priorsvm._warnings import ExtrapolationWarning, ignore_warnings
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.theory._distributions import Distribution, as_distribution
from priorsvm.theory._risks import ClassifierLike, decision_values
from priorsvm.theory._study import Study
from priorsvm.theory._targets import Target, UnknownLimitError

__all__ = ["plot_boundary", "plot_convergence", "plot_effects", "plot_losses"]

_BLUE = "#0072B2"
_ORANGE = "#D55E00"
_GREY = "#DDDDDD"
_MID_GREY = "#888888"
_DARK_GREY = "#555555"
_COLOURS = ["#000000", "#E69F00", "#009E73", "#CC79A7", _ORANGE, _BLUE, "#56B4E9"]
_MARKERS = "os^Dvp*"
_DASHES = ["-", "--", "-.", ":"]

_MEASURES = {"excess_utility": "excess utility", "distance_own": "disagreement with own target"}
_MAX_PANELS = 12
_PANELS_PER_ROW = 3
_MAX_CATEGORIES = 12  # in a panel; rarer ones are pooled
_MAX_LABEL_LENGTH = 18
_AXIS_LABEL_WIDTH = 36  # characters


def plot_boundary(
    model: ClassifierLike,
    distribution: str | Distribution | None = None,
    *,
    target: str | Scheme | None = None,
    X: TableLike = None,
    y: ArrayLike | None = None,
    scheme: Scheme | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a decision boundary in one or two dimensions, against a target, with regions shaded.

    In one dimension the whole decision function is drawn.

    Parameters
    ----------
    model : fitted classifier, Target or callable
        A function takes X and returns the decision values.
    distribution : str or Distribution, default=None
        Gives the range of the plot and the target. Without it, `X` gives the range.
    target : str or Scheme, default=None
        A rule as for `Target`. None means the model's own scheme, if its limit is known, or f_q for
        a model without a scheme.
    X : array-like or DataFrame of shape (n_samples, n_features), default=None
        Rows with one or two numeric columns.
    y : array-like of shape (n_samples,), default=None
        Their labels. If given, the rows are drawn.
    scheme : Scheme, default=None
        Whose regions to shade. None means the distribution's, or else the model's.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    if isinstance(model, RegressorMixin) or len(getattr(model, "classes_", ())) > 2:
        raise InputError("A boundary lies between two classes. For this model, use plot_effects.")
    if distribution is not None:
        distribution = as_distribution(distribution)
        rows = as_table(np.transpose(distribution.bounds) if X is None else X)
    elif X is not None:
        rows = as_table(X)
    else:
        raise InputError("Give a distribution or the rows X, so that the plot has a range.")
    names = rows.columns
    if len(names) > 2 or rows.categories:
        raise InputError(
            f"A boundary needs one or two numeric columns; there are {len(names)} columns."
        )
    box = distribution.bounds if distribution else [(rows[n].min(), rows[n].max()) for n in names]
    is_line = len(box) == 1
    grid = np.meshgrid(*(np.linspace(low, high, 3000 if is_line else 300) for low, high in box))
    points = np.column_stack([values.ravel() for values in grid])
    table = rows[np.zeros(len(points), int)].assign(**dict(zip(names, points.T, strict=True)))

    own_scheme = getattr(model, "scheme_", None)
    F = _oriented_values(model, table.to_frame() if table.schema.named else points)
    best = None
    if distribution:
        try:
            best = Target(distribution, target or own_scheme or "f_q").decision_function(points)
        except UnknownLimitError:
            if target:
                raise
        scheme = scheme or distribution.scheme
    inside = np.zeros(len(points), bool)
    for region in (scheme or own_scheme or Scheme()).regions():
        inside |= region.contains(table)

    ax = ax or _new_axes()
    (_draw_line if is_line else _draw_plane)(ax, grid, F, best, inside)
    handles: list[Artist] = [Line2D([], [], color=_BLUE, lw=2, label="fitted")]
    if best is not None:
        handles.append(Line2D([], [], color="black", ls="--", label="target"))
    if inside.any():
        handles.append(Patch(color=_GREY, label="region"))
    if X is not None and y is not None:
        handles += _draw_rows(ax, rows, np.asarray(y) == _positive_label(model))
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel("decision value" if is_line else names[1], parse_math=False)
    ax.set_xlim(box[0])
    ax.locator_params(nbins=5)
    ax.legend(handles=handles, fontsize="small", loc="lower right" if is_line else "upper right")
    return ax


def _new_axes() -> Axes:
    return plt.subplots(layout="constrained")[1]


def _positive_label(model: ClassifierLike) -> object:
    return getattr(model, "pos_label_", getattr(model, "classes_", [-1, 1])[1])


def _orientation(model: BaseEstimator) -> int:
    """The factor that makes `decision_function` and `explain` rise towards the positive class."""
    return -1 if hasattr(model, "classes_") and _positive_label(model) == model.classes_[0] else 1


def _oriented_values(model: BaseEstimator, X: TableLike) -> np.ndarray:
    with ignore_warnings(ExtrapolationWarning):
        if getattr(model, "scheme_", None) is None:
            return decision_values(model, X)
        return model.decision_function(X) * _orientation(model)


def _draw_line(
    ax: Axes, grid: Sequence[np.ndarray], F: np.ndarray, best: np.ndarray | None, inside: np.ndarray
) -> None:
    """Draw F and the target as curves, over the shaded region."""
    (x,) = grid
    full_height = ax.get_xaxis_transform()
    ax.fill_between(x, 0, 1, where=inside.tolist(), color=_GREY, lw=0, transform=full_height)
    ax.axhline(0, color=_MID_GREY, lw=0.6)
    ax.plot(x, F, color=_BLUE, lw=2)
    if best is not None:
        ax.plot(x, best, "k--", lw=1.2)


def _draw_plane(
    ax: Axes, grid: Sequence[np.ndarray], F: np.ndarray, best: np.ndarray | None, inside: np.ndarray
) -> None:
    """Shade the region and the positive side, and draw where F and the target change sign."""
    shape = grid[0].shape
    ax.contourf(*grid, inside.reshape(shape), [0.5, 1.5], colors=[_GREY])
    ax.contourf(*grid, F.reshape(shape), [0, np.abs(F).max() + 1], colors=[_BLUE], alpha=0.13)
    for values, colour, dashes, width in (F, _BLUE, "solid", 2), (best, "black", "dashed", 1.2):
        if values is not None and values.min() < 0 < values.max():
            Z = values.reshape(shape)
            ax.contour(*grid, Z, [0], colors=colour, linestyles=dashes, linewidths=width, zorder=3)


def _draw_rows(ax: Axes, rows: Table, positive: np.ndarray) -> list[Artist]:
    """Mark the rows of each class, in one dimension just outside the margins at ±1."""
    x = rows[rows.columns[0]]
    y = rows[rows.columns[1]] if len(rows.columns) == 2 else np.where(positive, 1.25, -1.25)
    size = 18 if len(rows) > 200 else 45
    classes = (positive, _ORANGE, "+", "positive"), (~positive, _DARK_GREY, ".", "negative")
    return [
        ax.scatter(x[at], y[at], size, colour, marker=marker, lw=0.7, alpha=0.6, label=label)
        for at, colour, marker, label in classes
    ]


def plot_convergence(
    study: Study, measure: str = "excess_utility", *, ax: Axes | None = None
) -> Axes:
    """Plot each scheme's mean against the sample size, in a band of one standard error.

    Parameters
    ----------
    study : Study
        The result of `convergence_study`.
    measure : str, default="excess_utility"
        "excess_utility", for which dotted lines mark each scheme's limit, or a `distance_` column.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    summary = study.summary()
    check_choice("measure", measure, [name for name in summary if f"{name}_se" in summary])
    ax = ax or _new_axes()
    lines = []
    by_scheme = summary.groupby("scheme", sort=False)
    for (name, rows), colour, marker in zip(by_scheme, cycle(_COLOURS), cycle(_MARKERS)):
        m = rows.index.get_level_values("m")
        mean = rows[measure]
        error = rows[f"{measure}_se"].fillna(0)
        lines += ax.plot(m, mean, color=colour, marker=marker, ms=5, label=str(name))
        # The axis is logarithmic, so neither a band nor a limit can be drawn at 0.
        lower = np.maximum(mean - error, mean / 10)
        ax.fill_between(m, lower, mean + error, color=colour, alpha=0.2, lw=0)
        limit = rows["limit"].iloc[0]
        if measure == "excess_utility" and limit > 1e-9:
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
    """Plot the losses against the margin y·F, over the zero-one loss that they bound.

    Parameters
    ----------
    slack_powers : sequence of float, default=(1, 2)
        The exponents of the hinge losses to draw, each at least 1.
    logistic : bool, default=True
        Whether to draw the logistic loss. It is in bits, so that it too passes through (0, 1).
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    ax = ax or _new_axes()
    margin = np.linspace(-2, 2.5, 901)  # includes the corners at 0 and 1
    curves = {}
    for given in slack_powers:
        power = check_number("Each of slack_powers", given, at_least=1)
        curves[f"hinge, q = {power:g}"] = Hinge(power).value(1 - margin)
    if logistic:
        curves["logistic"] = Logistic().value(-margin) / np.log(2)
    ax.fill_between(margin, margin < 0, color=_GREY, label="mistake")
    colours = cycle(_COLOURS[-2::-1])  # from blue backwards
    for (name, values), colour, dashes in zip(curves.items(), colours, cycle(_DASHES)):
        ax.plot(margin, values, color=colour, ls=dashes, lw=2, label=name)
    ax.set(xlabel="y·F", ylabel="loss", xlim=(-2, 2.5), ylim=(-0.03, 4))
    ax.legend()
    return ax


def plot_effects(
    model: BaseEstimator, X: TableLike, columns: Sequence[str] | None = None
) -> list[Axes]:
    """Plot each column's Shapley value in `model.explain(X)` against its value, in a new figure.

    A dot is a row. Dots spread at one value where the effect depends on other columns. Rows with a
    missing value are drawn as crosses, beside the rest. An effect or a score has a panel too.

    Parameters
    ----------
    model : fitted estimator
        A priorsvm classifier of two classes or of ordered ones, or a regressor.
    X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
        The rows to explain.
    columns : list of str, default=None
        What to draw, by its name in `explain`. None means the 12 most important, in that order.

    Returns
    -------
    list of matplotlib.axes.Axes
        A panel for each column.

    References
    ----------
    .. [1] S. M. Lundberg and S.-I. Lee, "A Unified Approach to Interpreting Model Predictions",
       Advances in Neural Information Processing Systems 30, 2017.
    """
    explained = model.explain(X) * _orientation(model)
    if explained.columns.nlevels > 1:
        raise InputError(
            "plot_effects draws one score, and this model has one for each class. Plot "
            "model.explain(X)[label] against the columns of X."
        )
    table = model._predictor.encoder.read(X).features
    terms = model._terms
    known = [*table.columns, *terms]
    if columns is None:
        columns = explained[known].abs().mean().nlargest(_MAX_PANELS).index
    names = [columns] if isinstance(columns, str) else list(columns)
    if not names:
        raise InputError("columns is empty. Name at least one, or leave it out.")
    for name in names:
        require_column("columns", name, known)

    n_cols = min(len(names), _PANELS_PER_ROW)
    n_rows = -(-len(names) // n_cols)
    figure = plt.figure(figsize=(3.4 * n_cols, 2.6 * n_rows), layout="constrained")
    panels: list[Axes] = []
    for position, name in enumerate(names, start=1):
        ax = figure.add_subplot(n_rows, n_cols, position, sharey=panels[0] if panels else None)
        if name in terms:
            _draw_term(ax, table, terms[name], explained[name].to_numpy())
        else:
            draw = _draw_categorical if name in table.categories else _draw_numeric
            draw(ax, table, name, explained[name].to_numpy())
            is_duration = table.schema.time_types.get(name) == DURATION
            ax.set_xlabel(f"{name} (days)" if is_duration else name, parse_math=False)
        ax.axhline(0, color=_MID_GREY, lw=0.8, zorder=0)
        panels.append(ax)
    if hasattr(model, "classes_"):
        label = (
            f"SHAP value for {'a higher class' if model._labels.is_ordinal else model.pos_label_}"
        )
    else:
        label = f"effect on the {'log of the ' * getattr(model, '_is_log', False)}prediction"
    figure.supylabel(label, fontsize="medium", parse_math=False)
    return panels


def _draw_term(ax: Axes, table: Table, term: ExplainedFormula, contributions: np.ndarray) -> None:
    formula = term.feature.formula
    ax.plot(formula(table), contributions, ".", color=_BLUE, alpha=0.4)
    if formula.is_condition:
        ax.set(xticks=[0, 1], xticklabels=["no", "yes"], xlim=(-0.5, 1.5))
    else:
        ax.locator_params(axis="x", nbins=4)
    ax.set_xlabel(textwrap.fill(term.label, _AXIS_LABEL_WIDTH, max_lines=3), parse_math=False)


def _draw_numeric(ax: Axes, table: Table, name: str, contributions: np.ndarray) -> None:
    missing = table.is_missing(name)
    values: Any = table[name][~missing]
    if (time_type := table.schema.time_types.get(name, DURATION)) != DURATION:
        values = as_times(values, time_type).tz_localize(None).to_numpy()
        locator = AutoDateLocator(minticks=3, maxticks=6)
        ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    else:
        ax.locator_params(axis="x", nbins=4)
    ax.plot(values, contributions[~missing], ".", color=_BLUE, alpha=0.4)
    if missing.any():
        edge = ax.get_yaxis_transform()  # x is a share of the panel's width
        ax.margins(x=0.1)
        at_edge = np.full(missing.sum(), 0.03)
        ax.plot(
            at_edge, contributions[missing], "x", color=_ORANGE, transform=edge, label="missing"
        )
        ax.legend(fontsize="small")


def _draw_categorical(ax: Axes, table: Table, name: str, contributions: np.ndarray) -> None:
    missing = table.is_missing(name)
    values = table[name]
    common = pd.Series(values[~missing]).value_counts().index[:_MAX_CATEGORIES]
    order = [value for value in table.schema.orders.get(name, ()) if value in common]
    if len(order) < len(common):
        order = sorted(common, key=lambda value: contributions[~missing & (values == value)].mean())
    groups = [(value, ~missing & (values == value)) for value in order]
    groups += [("(the rest)", ~missing & ~np.isin(values, order)), ("(missing)", missing)]
    groups = [(label, rows) for label, rows in groups if rows.any()]

    for position, (_, rows) in enumerate(groups):
        jitter = np.linspace(position - 0.25, position + 0.25, rows.sum() + 2)[1:-1]
        marker, colour = ("x", _ORANGE) if rows is missing else (".", _BLUE)
        ax.plot(jitter, contributions[rows], marker, color=colour, alpha=0.4)
    positions = range(len(groups))
    labels = [
        label if len(label) <= _MAX_LABEL_LENGTH else label[: _MAX_LABEL_LENGTH - 1] + "…"
        for label, _ in groups
    ]
    ax.set_xticks(
        positions, labels, rotation=50, ha="right", rotation_mode="anchor", parse_math=False
    )
