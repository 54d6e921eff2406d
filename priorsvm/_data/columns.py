"""One column of raw values: whether it holds numbers or text, and how its categories are spelt."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from decimal import Decimal
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from priorsvm._data.frames import has_categorical_dtype
from priorsvm.exceptions import InputError

Spelling = Callable[[Any], str]  # gives a value's name as a category
_Categories = tuple[pd.CategoricalDtype, dict[str, int]]

DIGITS_OF_TRUTHS = {"False": "0", "True": "1"}
TRUTHS_OF_DIGITS = {"0": "False", "1": "True"}

_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty"}
_FEW_CELLS = 32
_MOST_REMEMBERED = 1000  # categories of one column


def holds_categories(values: pd.Series, column: str, name: str) -> bool:
    """True for text or categories, False for numbers. Anything else is an error."""
    if has_categorical_dtype(values):
        return True
    # Left in, a NaT would make a column of numbers count as mixed.
    kind = pd.api.types.infer_dtype(values.dropna() if values.dtype == object else values)
    if kind in _NUMBER_KINDS:
        return False
    if kind == "string" or all(isinstance(cell, str | Real | np.bool_) for cell in values.dropna()):
        return True
    raise InputError(
        f"Column {column!r} of {name} holds {kind} values, which are neither numbers nor "
        "text, nor all dates. Convert or drop it."
    )


def as_floats(values: pd.Series, column: str, name: str) -> np.ndarray:
    """A column that holds numbers, with NaN in each gap."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind != "O":
        return values.to_numpy(np.float64)
    try:
        return values.to_numpy(np.float64, na_value=np.nan)
    except OverflowError:
        raise InputError(
            f"{name} has an enormous value in column {column!r}. Correct it, or give the column a "
            "categorical type."
        ) from None


def text_as_floats(values: pd.Series, column: str, name: str) -> np.ndarray:
    """A column that came as text, though it held numbers in training."""
    cells = pd.Series([DIGITS_OF_TRUTHS.get(cell, cell) for cell in values], dtype=object)
    stray = (pd.to_numeric(cells, errors="coerce").isna() & cells.notna()).to_numpy()
    if stray.any():
        row = int(np.argmax(stray))
        raise InputError(
            f"Column {column!r} held numbers in training, but {name} has {cells[row]!r} in row "
            f"{row} (counting from 0). Correct that value."
        )
    return as_floats(cells, column, name)


def parsed(cells: np.ndarray) -> pd.Series:
    """Numbers, if all the cells spell one: in an array of text they had to become text."""
    present = pd.notna(cells)
    values = np.full(len(cells), None)
    spelt = [str(cell) for cell in cells[present]]
    if pd.notna(pd.to_numeric(spelt, errors="coerce")).all():
        values[present] = [_exact_number(cell) for cell in cells[present]]
    else:
        values[present] = cells[present]
    return pd.Series(values, dtype=object)


def _exact_number(cell: Any) -> int | float:
    """An integer keeps all its digits, since it may turn out to be a category."""
    is_integer = str(cell).removeprefix("-").isdecimal()
    return int(cell) if is_integer else float(cell)


def category_name(value: Any) -> str:
    """A number is the same category whether a reader made it 1, 1.0 or Decimal("1.00")."""
    if isinstance(value, Decimal):
        is_whole = value.is_finite() and value == int(value)
        value = int(value) if is_whole else float(value)
    if isinstance(value, Real) and not isinstance(value, Integral) and float(value).is_integer():
        return str(int(float(value)))
    return str(value)


def rounded_spelling(value: Any) -> str:
    """The spelling in models of release 0.1, where True and long integers went through a float."""
    if isinstance(value, Real | np.bool_) and float(value).is_integer():
        return str(int(float(value)))
    return str(value)


def normalised(text: str) -> str:
    """The text without the differences that a reader would overlook."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def narrow_type(dtype: object) -> str | None:
    """numpy's name for a type of floats that has less than double precision."""
    own = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    return own.name if isinstance(own, np.dtype) and own.kind == "f" and own.itemsize < 8 else None


def synonyms(known: Collection[str]) -> dict[str, str]:
    """Other names for known categories: True and False may come as 1 and 0, or the reverse."""
    has_truths = any(truth in known for truth in DIGITS_OF_TRUTHS)
    has_digits = any(digit in known for digit in TRUTHS_OF_DIGITS)
    if has_truths == has_digits:
        return {}
    return DIGITS_OF_TRUTHS if has_digits else TRUTHS_OF_DIGITS


def as_categorical(
    values: pd.Series, known: Collection[str] = (), spelling: Spelling = category_name
) -> pd.Categorical:
    """The values as sorted categories, among which the known ones stay, used or not."""
    codes, distinct = _factorized(values)
    known_as = synonyms(known)
    names = [known_as.get(spelt, spelt) for spelt in map(spelling, distinct)]
    dtype, places = _sorted_categories(frozenset((*names, *known)))
    recoded = np.array([*(places[name] for name in names), -1])  # a gap's code is −1
    return pd.Categorical.from_codes(recoded[codes], dtype=dtype, validate=False)


def match_spellings(values: pd.Categorical, known: Collection[str]) -> pd.Categorical:
    """What `as_categorical` gave, with each new text that looks like just one known text spelt as that."""
    if len(values.categories) == len(known):
        return values
    alike = defaultdict(list)
    for text in known:
        alike[normalised(text)].append(text)
    only = {key: texts[0] for key, texts in alike.items() if len(texts) == 1}
    cells = np.array(
        [*(only.get(normalised(text), text) for text in values.categories), None], object
    )
    return as_categorical(pd.Series(cells[values.codes], dtype=object), known)


def _factorized(values: pd.Series) -> tuple[np.ndarray, Iterable[Any]]:
    """Each cell's position among some values, or −1. For a few cells, repeats cost least."""
    if len(values) > _FEW_CELLS:
        return pd.factorize(values)
    cells = _cells(values)
    positions = [position for position, cell in enumerate(cells) if not pd.isna(cell)]
    codes = np.full(len(cells), -1)
    codes[positions] = range(len(positions))
    return codes, [cells[position] for position in positions]


def _cells(values: pd.Series) -> list[Any]:
    """As iterating gives them, which pandas does slowly for categories."""
    array = values.array
    if isinstance(array, pd.Categorical) and array.categories.inferred_type == "string":
        return [array.categories[code] if code >= 0 else None for code in array.codes.tolist()]
    return list(values)


def _sorted_categories(names: frozenset[str]) -> _Categories:
    """The type for these categories, and their codes. New rows ask for the same over and over."""
    return (_remembered_categories if len(names) <= _MOST_REMEMBERED else _categories)(names)


def _categories(names: frozenset[str]) -> _Categories:
    ordered = sorted(names)
    places = {name: place for place, name in enumerate(ordered)}
    return pd.CategoricalDtype(pd.Index(ordered, dtype=object)), places


_remembered_categories = lru_cache(maxsize=256)(_categories)
