"""Tables that compare the schemes. Make each with `python -m comparisons.NAME`."""
