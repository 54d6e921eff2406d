"""Read tables as people save them, and write result tables."""

from priorsvm._files.output import write_table

__all__ = ["write_table"]
