"""Read tables and knowledge files, and write tables of results."""

from priorsvm._io.knowledge import read_knowledge
from priorsvm._io.table_writer import write_table
from priorsvm._io.tables.reader import read_table

__all__ = ["read_knowledge", "read_table", "write_table"]
