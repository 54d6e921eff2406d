"""Numbers as people write them: with either decimal mark, thousands marks, a unit or brackets."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MISSING = {"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>", r"\n"}
NO_NUMBER = MISSING | {"-", "--", "–", "—", ".", "none", "missing"}  # among words, some are words
EXACT = 2**53  # from here on, floats skip whole numbers
UNITS = "$€£¥%"
_UNIT = f"[{UNITS}]"
_GAP = "[ \u00a0\u202f\u2009]"


def _pattern(point: str, group: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:[{group}'’]|{_GAP})[0-9]{{3}})+(?:[{point}][0-9]*)?"
    ungrouped = rf"(?:[0-9]+(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    digits = f"(?:{grouped}|{ungrouped})"
    amount = rf"(?:{_UNIT}{_GAP}*{digits}|{digits}(?:{_GAP}*{_UNIT})?)"
    signed = rf"[-+−]?{amount}|{amount}-|\({amount}\)"
    return rf"(?:{signed}|{_UNIT}{_GAP}*(?:-|[-−]{digits}|\({digits}\))|\({digits}\){_GAP}*{_UNIT})"


PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}  # by decimal mark
WHOLE = "-?[1-9][0-9]{0,14}|0"  # neither a code nor too long for a float
EITHER = "|".join(PATTERNS.values())


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(EITHER, cell))


def matching(cells: pd.Series, pattern: str) -> np.ndarray:
    """Whether each cell matches as a whole."""
    found = pc.match_substring_regex(pa.array(cells), f"^(?:{pattern})$")
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def replaced(cells: pd.Series, pattern: str, replacement: str) -> pd.Series:
    """By Arrow's own rules for patterns, which pandas follows in some versions only."""
    changed = pc.replace_substring_regex(pa.array(cells), pattern, replacement)
    return pd.Series(changed, cells.index, cells.dtype, cells.name)


def proven_marks(cells: pd.Series) -> set[str]:
    """The decimal marks that some cell can only be read with. "1.234" proves neither."""
    point, comma = (matching(cells, pattern) for pattern in PATTERNS.values())
    return {mark for mark, only in ((".", point > comma), (",", comma > point)) if only.any()}


def dressed_numbers(cells: pd.Series, mark: str) -> np.ndarray:
    """The values, with NaN for whatever is no number under this decimal mark."""
    bare = replaced(cells, rf"^[^0-9{mark}]+|[^-+0-9eE{mark}]|-$", "")
    bare = bare.str.replace(",", ".").replace("", "0")  # accountants write "$ -" for nothing
    bare = bare.where(matching(cells, PATTERNS[mark]))
    values = bare.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
    return np.where(matching(cells, "[^0-9]*[-−(].*|.*-"), -values, values)
