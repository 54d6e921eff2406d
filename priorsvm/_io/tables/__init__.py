"""Read tables: `formats` and `grid` yield cells, `columns` parses them, and `reader` does both."""
