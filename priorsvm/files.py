"""Read tables as people save them and statements of knowledge, and write result tables."""

from priorsvm._files.knowledge import read_knowledge
from priorsvm._files.output import write_table
from priorsvm._files.tables.reader import read_table

__all__ = ["read_knowledge", "read_table", "write_table"]
