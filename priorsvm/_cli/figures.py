"""Figures for the commands, which need no screen."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def new_figure(width: float, height: float) -> Figure:
    """An empty figure of this size in inches. matplotlib is imported only now."""
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")
