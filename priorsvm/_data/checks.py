"""Validate single arguments, with messages that name the argument and the remedy.

scikit-learn's `check_scalar` is not used, because it accepts NaN and takes True for a number.
"""

import difflib
import math
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from priorsvm._data.columns import as_pandas
from priorsvm.exceptions import InputError

_MAX_CANDIDATES = 5000  # names, in the search for the nearest; sparse data can have millions


def check_number(
    name: str,
    value: object,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    infinite: bool = False,
) -> float:
    """The value as a float within the given bounds. `infinite` also admits +∞."""
    number = math.nan
    if isinstance(value, Real) and not isinstance(value, bool):
        with suppress(OverflowError):
            number = float(value)
    if (
        (math.isfinite(number) or (infinite and number == math.inf))
        and (above is None or number > above)
        and (at_least is None or number >= at_least)
        and (below is None or number < below)
    ):
        return number
    kind = "number" if infinite else "finite number"
    bounds = {"above": above, "of at least": at_least, "below": below}
    limits = " and".join(f" {word} {at:g}" for word, at in bounds.items() if at is not None)
    raise InputError(f"{name} must be a {kind}{limits}; got {value!r}.")


def check_numbers(name: str, values: object, **limits: Any) -> list[float]:
    """One or more floats, each within the limits that `check_number` takes."""
    listed = np.array(values, dtype=object)
    if listed.ndim != 1 or not len(listed):
        raise InputError(f"{name} must be a list of one or more numbers; got {values!r}.")
    return [check_number(f"Each of {name}", each, **limits) for each in listed]


def is_count(value: object) -> TypeGuard[int]:
    """Whether the value is an integer. True and False are not."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def check_count(name: str, value: object, *, at_least: int = 1, at_most: int | None = None) -> int:
    if is_count(value) and value >= at_least and (at_most is None or value <= at_most):
        return int(value)
    limit = f"of at least {at_least}"
    if at_most is not None:
        limit = f"from {at_least} to {at_most:,}"
    raise InputError(f"{name} must be a whole number {limit}; got {value!r}.")


def check_choice(name: str, value: object, choices: Sequence[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    raise InputError(f"{name} must be one of {listing(choices)}; got {value!r}.")


def check_bool(name: str, value: object) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise InputError(f"{name} must be True or False; got {value!r}.")


def check_per_row(name: str, values: ArrayLike, rows: int) -> np.ndarray:
    """One finite float for each row. A single number stands for all rows."""
    values = as_pandas(values, name)
    try:
        if (cells := np.asarray(values)).dtype == object:
            values = np.where(pd.isna(cells), np.nan, cells)
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers, one for each row: {error}.") from None
    if array.ndim == 0:
        array = np.full(rows, array)
    if array.shape != (rows,):
        raise InputError(
            f"{name} has shape {array.shape}, but there are {rows} rows. Give one value per row."
        )
    require_rows(name, array, np.isfinite(array), "a finite number")
    return array


def require_rows(name: str, values: np.ndarray, valid: np.ndarray, expected: str) -> None:
    """Raise for the first row that is not valid. `expected` completes "but must be …"."""
    if not valid.all():
        row = int(np.argmin(valid))
        raise InputError(
            f"{name} is {values[row]:g} in row {row} (counting from 0), but must be {expected}. "
            "Correct or drop that row."
        )


def check_sample_weight(sample_weight: ArrayLike | None, rows: int) -> np.ndarray:
    """A weight of 0 or more for each row; 1 if none are given."""
    if sample_weight is None:
        return np.ones(rows)
    weight = check_per_row("sample_weight", sample_weight, rows)
    require_rows("sample_weight", weight, weight >= 0, "0 or more")
    return weight


def require_column(subject: str, name: object, columns: Sequence[str]) -> None:
    """Refuse a name that is none of the columns. `subject` is the argument that gives it."""
    if not (isinstance(name, str) and name in columns):
        hint = suggestion(str(name), columns)
        raise InputError(f"{subject} names {name!r}, which is not a column. {hint}")


def missing_columns_message(subject: str, needed: Sequence[str], present: Collection[str]) -> str:
    absent = [column for column in needed if column not in present]
    return (
        f"{subject} lacks the column(s) {listing(absent)} of the training data. "
        f"It has {listing(present)}. Add or rename them."
    )


def format_percent(share: float) -> str:
    """A probability or a share for a message, to three digits."""
    return f"{100 * share:.3g}%"


def unused_name(name: str, taken: Collection[str]) -> str:
    """The name, in as many parentheses as it takes to differ from all of those."""
    while name in taken:
        name = f"({name})"
    return name


def listing(values: Iterable[object], most: int = 12) -> str:
    """Values for a message, as in "'a', 'b' and 3 more"."""
    shown = [repr(value.item() if isinstance(value, np.generic) else value) for value in values]
    text = ", ".join(shown[:most])
    if len(shown) > most:
        text += f" and {len(shown) - most} more"
    return text


def suggestion(name: str, known: Sequence[str]) -> str:
    """A sentence with the nearest known name, or else the known names."""
    folded = {str(option).casefold(): option for option in known[:_MAX_CANDIDATES]}
    nearest = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    if nearest:
        return f"Did you mean {folded[nearest[0]]!r}?"
    return f"Choose from {listing(known)}."
