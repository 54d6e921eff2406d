"""Figures for the commands, which need no screen."""

from pathlib import Path
from typing import Any

from priorsvm._files.atomic import replacing
from priorsvm.exceptions import InputError


def new_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def save_figure(figure: Any, path: Path) -> None:
    kind = path.suffix.lower().lstrip(".")
    if kind not in ("png", "pdf", "svg"):
        raise InputError(f"A figure's name must end in .png, .pdf or .svg; got {path.name!r}.")
    with replacing(path) as stream:
        figure.savefig(stream, format=kind, dpi=120)
