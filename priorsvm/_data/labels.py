"""Class labels, and which of them the costs and rules call positive."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from priorsvm._data.checks import listing
from priorsvm._data.columns import as_pandas
from priorsvm.exceptions import InputError

MAX_CLASSES = 100  # there is a fit for each pair
_BOOLEANS = {"true": "1", "false": "0"}
_CONVENTIONS = ((0, 1), (-1, 1), ("no", "yes"))  # each has the negative label first


def as_column(y: ArrayLike | None, rows: int, name: str = "y") -> np.ndarray:
    """One value of any kind for each row, with none missing."""
    if y is None:
        raise InputError(f"fit requires {name} to be passed, but the target {name} is None.")
    column = _one_dimensional(y, name)
    if len(column) != rows:
        raise InputError(
            f"{name} has {len(column)} values, but X has {rows} rows. Give one per row."
        )
    missing = ~np.isfinite(column) if column.dtype.kind == "f" else pd.isna(column)
    if column.dtype.kind == "U" and isinstance(y, list | tuple):
        missing = pd.isna(np.array(y, dtype=object)).ravel()  # numpy has turned NaN into "nan"
    if missing.any():
        raise InputError(
            f"{name} is missing, NaN or infinite in row {np.argmax(missing)} (counting from 0). "
            "Drop that row."
        )
    return column


def _one_dimensional(y: ArrayLike, name: str) -> np.ndarray:
    y = as_pandas(y, name)
    if isinstance(y, pd.Series):
        # Categories and nullable types go by way of objects, so that integers stay integers.
        y = (y if isinstance(y.dtype, np.dtype) else y.astype(object).infer_objects()).to_numpy()
    if type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind != "c":
        return y  # scikit-learn's check would only cost time
    try:
        return column_or_1d(y, warn=True)
    except ValueError as error:
        raise InputError(f"{name} must be one column. {error}") from None


def distinct_labels(y: np.ndarray) -> np.ndarray:
    """The labels in sorted order. Numbers that were held as objects get a numeric type."""
    try:
        if y.dtype.kind in "iufb":
            return np.unique(y)
        classes = np.sort(pd.unique(y.astype(object))).astype(y.dtype)
    except TypeError:
        raise InputError("y mixes text and numbers. Give labels of one kind.") from None
    if y.dtype == object and not all(isinstance(label, str) for label in classes):
        return np.array(classes.tolist())
    return classes


def stated_order(y: ArrayLike | None) -> list[Hashable] | None:
    """The categories from low to high, if y is an ordered categorical."""
    y = as_pandas(y, "y")
    dtype = y.dtypes.iloc[0] if isinstance(y, pd.DataFrame) else getattr(y, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        return dtype.categories.tolist()
    return None


def outcomes_of(targets: np.ndarray) -> np.ndarray:
    """Positions in `Labels.outcomes`, from what `Labels.targets` gives."""
    return np.maximum(targets, 0).astype(np.intp)


def as_number(stated: Hashable) -> Hashable:
    """Text as the number or the truth value that it spells, or else NaN. The rest stays."""
    if not isinstance(stated, str):
        return stated
    return pd.to_numeric(_BOOLEANS.get(stated.lower(), stated), errors="coerce")


def matches_label(stated: Hashable, label: Hashable) -> bool:
    """Whether it is this label, or text for it, as a knowledge file or a command gives it."""
    return bool((stated if isinstance(label, str) else as_number(stated)) == label)


def conventional_positive(labels: list[Hashable]) -> int | None:
    """Which of two labels anyone would take as positive: 1, true or yes, in any letter case."""
    lowered = [label.lower() if isinstance(label, str) else label for label in labels]
    for pair in _CONVENTIONS:
        for at in (1, 0):
            if matches_label(lowered[1 - at], pair[0]) and matches_label(lowered[at], pair[1]):
                return at
    return None


@dataclass(frozen=True, eq=False)
class Labels:
    """The classes in sorted order, and which is positive. Among three or more, none is."""

    classes: np.ndarray
    positive: int  # position in `classes`; 1 if there are more than two
    order: np.ndarray | None = None  # of three or more ordered classes, their positions, low first
    positive_is_lower: bool = False  # of two classes, in an order that names more

    def in_order(self, categories: list[Hashable] | None) -> Labels:
        """With this order, if there is one and there are more than two classes."""
        if categories is None or len(set(categories)) <= 2:
            return self
        order = np.argsort([categories.index(label) for label in self.classes.tolist()])
        if self.is_multiclass:
            return replace(self, order=order)
        return replace(self, positive_is_lower=bool(order[0] == self.positive))

    @classmethod
    def of_any(cls, classes: np.ndarray, pos_label: Hashable) -> Labels:
        """As `of`, but there may be more than two classes."""
        if len(classes) <= 2:
            return cls.of(classes, pos_label)
        if isinstance(classes[0], pd.Interval):
            raise InputError("y holds intervals. Name the classes, as with labels= in pandas.cut.")
        if len(classes) > MAX_CLASSES or type_of_target(classes) != "multiclass":
            raise InputError(  # scikit-learn's checks look for the first words
                f"Unknown label type: continuous or too fine. y has {len(classes):,} different "
                f"values: {listing(classes, 6)}. A classifier takes up to {MAX_CLASSES} classes, "
                "as text or whole numbers. To predict a quantity, use PriorSVRCV."
            )
        if pos_label is not None:
            raise InputError(
                f"pos_label names one of two classes, but y has {len(classes)} labels: "
                f"{listing(classes, 6)}. Only binary classification is supported with it. Leave "
                "pos_label out to fit them all, or recode y to two."
            )
        return cls(classes, 1)

    @classmethod
    def of(cls, classes: np.ndarray, pos_label: Hashable) -> Labels:
        """From two sorted labels. By default the conventional one is positive, or else the last."""
        if len(classes) > 2:
            cls.of_any(classes, None)  # refuses a quantity
            raise InputError(  # scikit-learn's checks look for the words about binary
                f"y has {len(classes)} labels: {listing(classes, 6)}. Only binary classification "
                "is supported here, where one function is fitted, with one threshold. More classes "
                "need the method fit of PriorSVC or PriorSVCCV, and rows in memory."
            )
        if len(classes) < 2:
            raise InputError(
                f"y has only one class, {listing(classes)}. A classifier needs rows of two."
            )
        if pos_label is None:
            conventional = conventional_positive(classes.tolist())
            return cls(classes, 1 if conventional is None else conventional)
        if np.asarray(pos_label).ndim or pos_label not in classes.tolist():
            raise InputError(
                f"pos_label={pos_label!r} is not among the labels seen: {listing(classes)}. Use "
                "one of those. If a wrapper recodes the labels, recode y to 0 and 1 yourself, with "
                "1 as positive, and leave pos_label out."
            )
        return cls(classes, classes.tolist().index(pos_label))

    @property
    def positive_label(self) -> Hashable:
        return None if self.is_multiclass else self.classes.tolist()[self.positive]

    @property
    def is_multiclass(self) -> bool:
        return len(self.classes) > 2

    @property
    def is_ordinal(self) -> bool:
        return self.order is not None

    @property
    def is_nominal(self) -> bool:
        """Whether there are three or more classes with no order, which no one F can tell apart."""
        return self.is_multiclass and not self.is_ordinal

    @property
    def outcomes(self) -> np.ndarray:
        """The classes in the order of a cost table: the negative or the lowest one first."""
        return self.classes[:: self.orientation] if self.order is None else self.classes[self.order]

    def by_class(self, by_outcome: np.ndarray) -> np.ndarray:
        """Columns that are in the order of `outcomes`, in that of `classes`."""
        columns = np.s_[:: self.orientation] if self.order is None else np.argsort(self.order)
        return np.ascontiguousarray(by_outcome[:, columns])

    @property
    def orientation(self) -> int:
        """The factor between F, which points to the positive class, and `decision_function`."""
        return 1 if self.positive else -1

    @property
    def are_conventional(self) -> bool:
        """Whether everyone would take the same label as positive."""
        if self.is_multiclass or self.positive_is_lower:
            return False
        return conventional_positive(self.classes.tolist()) is not None

    def require_positive(self, pos_label: object) -> None:
        """Refuse to guess the positive class, for something that treats the two differently."""
        if pos_label is None and not (self.is_multiclass or self.are_conventional):
            doubt = "and their order disagree" if self.positive_is_lower else "do not tell"
            raise InputError(
                f"It matters here which of {listing(self.classes)} is the positive class, and the "
                f"labels {doubt}. Set pos_label to say which."
            )

    def signs(self, y: np.ndarray, name: str = "y") -> np.ndarray:
        """Of two classes, +1 for the positive one and −1 for the other."""
        return 2.0 * self.codes(y, name) - 1

    def targets(self, y: np.ndarray) -> np.ndarray:
        """What a fit calls y: `signs` for two classes, and `codes` for more."""
        return self.codes(y).astype(float) if self.is_multiclass else self.signs(y)

    def codes(self, y: np.ndarray, name: str = "y") -> np.ndarray:
        """Each label's position in `outcomes`. Any other label is an error."""
        codes = np.full(len(y), -1)
        for code, label in enumerate(self.outcomes):
            codes[y == label] = code
        known = codes >= 0
        if not known.all():
            row = int(np.argmin(known))
            raise InputError(
                f"{name} has the label {listing(y[row : row + 1])} in row {row} (counting from 0), "
                f"but the classes are {listing(self.classes)}."
            )
        return codes
