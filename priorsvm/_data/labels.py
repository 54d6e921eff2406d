"""Two class labels, and which of them the costs and rules call positive."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from priorsvm._data.checks import listing
from priorsvm.exceptions import InputError


def as_column(y: Any, rows: int, name: str = "y") -> np.ndarray:
    if y is None:
        raise InputError(f"fit requires {name} to be passed, but the target {name} is None.")
    if isinstance(y, pd.Series):
        y = y.astype(object).infer_objects() if not isinstance(y.dtype, np.dtype) else y
        y = y.to_numpy()
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind != "c"):
        try:
            y = column_or_1d(y, warn=True)
        except ValueError as error:
            raise InputError(f"{name} must be one column. {error}") from None
    if len(y) != rows:
        raise InputError(f"{name} has {len(y)} values, but X has {rows} rows. Give one per row.")
    absent = ~np.isfinite(y) if y.dtype.kind == "f" else pd.isna(y)
    if absent.any():
        raise InputError(
            f"{name} is missing, NaN or infinite in row {np.argmax(absent)} (counting from 0). "
            "Drop that row."
        )
    return y


def distinct_labels(y: np.ndarray) -> np.ndarray:
    try:
        if y.dtype.kind in "iufb":
            return np.sort(pd.unique(y))
        classes = np.sort(pd.unique(y.astype(object))).astype(y.dtype)
    except TypeError:
        raise InputError("y mixes text and numbers. Give labels of one kind.") from None
    if y.dtype == object and not all(isinstance(label, str) for label in classes):
        return np.array(classes.tolist())
    return classes


@dataclass(frozen=True, eq=False)
class Labels:
    classes: np.ndarray
    positive: int  # position in `classes`

    @classmethod
    def of(cls, classes: np.ndarray, pos_label: Any) -> Labels:
        if len(classes) > 2:
            kind = type_of_target(classes)
            raise InputError(
                f"{'Unknown label type: ' + kind + '. ' if kind != 'multiclass' else ''}"
                f"Only binary classification is supported. y has {len(classes)} labels: "
                f"{listing(classes, 6)}. Recode it to two, "
                "or wrap the model in OneVsRestClassifier."
            )
        if len(classes) < 2:
            raise InputError(
                f"y has only one class, {listing(classes)}. A classifier needs rows of two."
            )
        if pos_label is None:
            return cls(classes, 1)
        if np.ndim(pos_label) or pos_label not in classes.tolist():
            raise InputError(
                f"pos_label={pos_label!r} is not among the labels seen: {listing(classes)}. Use "
                "one of those. If a wrapper recodes the labels, recode y to 0 and 1 yourself, with "
                "1 as positive, and leave pos_label out."
            )
        return cls(classes, classes.tolist().index(pos_label))

    @property
    def positive_label(self) -> Any:
        return self.classes.tolist()[self.positive]

    @property
    def orientation(self) -> int:
        """The factor between F, which points to the positive class, and `decision_function`."""
        return 1 if self.positive else -1

    @property
    def are_conventional(self) -> bool:
        """Whether everyone would take the larger label as positive."""
        return self.classes.tolist() in ([0, 1], [-1, 1])

    def signs(self, y: np.ndarray, name: str = "y") -> np.ndarray:
        positive = y == self.classes[self.positive]
        known = positive | (y == self.classes[1 - self.positive])
        if not known.all():
            row = int(np.argmin(known))
            raise InputError(
                f"{name} has the label {listing(y[row : row + 1])} in row {row} (counting from 0), "
                f"but the classes are {listing(self.classes)}."
            )
        return 2.0 * positive - 1

    def from_flags(self, flagged: np.ndarray) -> np.ndarray:
        return self.classes[np.where(flagged, self.positive, 1 - self.positive)]
