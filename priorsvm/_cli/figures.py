"""Figures for the commands, which need no screen."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from priorsvm._io.atomic import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def new_figure(width: float, height: float) -> Figure:
    """An empty figure of this size in inches. matplotlib is imported only now."""
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def save_figure(figure: Figure, path: Path) -> None:
    """Write the figure whole or not at all, in the format that its name asks for."""
    with replacing(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=120)
