"""Tables in files: `formats` gives cells, `reader` makes values, and `recall` does it again."""
