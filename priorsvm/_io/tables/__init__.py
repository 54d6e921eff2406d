"""Read tables: `formats` yields rows of text cells, `columns` parses them, `reader` does both."""
