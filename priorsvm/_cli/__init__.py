"""The `priorsvm` command."""

from priorsvm._cli.commands import main

__all__ = ["main"]
