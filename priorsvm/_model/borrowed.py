"""Another library's classifier as a function F, and its rows as rules and costs see them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from priorsvm._data.checks import listing
from priorsvm._data.columns import as_pandas
from priorsvm._data.conversion import as_frame, as_table, has_names, require_width
from priorsvm._data.encoder import Encoder
from priorsvm._data.ignored import ColumnRoles, Ignore, columns_of
from priorsvm._data.labels import Labels
from priorsvm._data.table import Table, TableLike, numeric_table, select_columns
from priorsvm.exceptions import InputError

_LEAST_RISK = 1e-30  # trees can say 0, whose log is no use


@dataclass(frozen=True, eq=False)
class Intake:
    """The caller's rows in two forms: as they came, for the classifier, and as a `Table`."""

    roles: ColumnRoles
    encoder: Encoder | None  # of the columns that are both learned from and read by the statement

    @classmethod
    def of(cls, X: TableLike, ignore: Ignore, read: Collection[str] | None, impute: bool) -> Intake:
        """`read` are the statement's columns, or None if it may read any."""
        given, named = columns_of(X)
        roles = ColumnRoles.of(X, ignore, read) or ColumnRoles(given, given, (), named)
        if not sparse.issparse(X):  # a classifier tells nothing of how it reads its columns
            roles = roles.with_types_of(X, given)
        bare = cls(roles, None)
        shared = [name for name in roles.learned if read is None or name in read]
        if not (impute and shared):
            return bare
        table = bare._columns(X, shared)
        return cls(roles, Encoder.imputing(table, np.ones(len(table))))

    def features(self, X: TableLike) -> TableLike:
        """What the classifier is given: its own columns, in the training order."""
        roles = self.roles
        X = as_pandas(X)
        if not roles.named and roles.learned == roles.given:
            require_width(len(columns_of(X)[0]), roles.given, "X")
            return sparse.csr_array(X) if sparse.issparse(X) else np.asarray(X)
        frame = as_frame(roles.features(X))
        if absent := [name for name in roles.learned if name not in frame]:
            raise InputError(f"X lacks the column(s) {listing(absent)} of the training data.")
        return frame

    def table(self, X: TableLike, read: Collection[str] | None) -> Table:
        """These columns, as far as X has them. Gaps are filled in those that the encoder knows."""
        wanted = list(self.roles.given if read is None else read)
        if self.encoder is None:
            return self._columns(X, wanted)
        return self.encoder.with_ignored(wanted).read(
            self._columns(X, [*self.encoder.columns, *wanted])
        )

    def _columns(self, X: TableLike, wanted: list[str]) -> Table:
        X = as_pandas(X)
        is_named = self.roles.named and has_names(X)
        given = columns_of(X)[0] if is_named else self.roles.given
        present = tuple(name for name in dict.fromkeys(wanted) if name in given)
        if sparse.issparse(X):
            return select_columns(replace(as_table(X), columns=given), present)
        frame = as_frame(X).set_axis(given, axis=1)
        if len(present) < len(set(wanted)):
            return as_table(frame)  # so that the rule's error can suggest a name
        if not present:
            return numeric_table((), np.empty((len(frame), 0)))
        return self.roles.ignored_types.read(frame[list(present)])


def take(X: TableLike, rows: np.ndarray) -> TableLike:
    """Some rows of what `Intake.features` gives."""
    return X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]


def borrowed_F(classifier: BaseEstimator, features: TableLike, labels: Labels) -> np.ndarray:
    """The log-odds of the positive class, or with more classes the log of each one's risk."""
    own = np.asarray(classifier.classes_).tolist()
    if set(own) != set(labels.classes.tolist()):
        raise InputError(
            f"The classifier knows the classes {listing(own)}, but y has {listing(labels.classes)}."
        )
    risks = np.asarray(classifier.predict_proba(features), dtype=float)
    if not np.isfinite(risks).all():
        raise InputError(f"{type(classifier).__name__}.predict_proba returned NaN or infinity.")
    in_order = risks[:, [own.index(label) for label in labels.outcomes.tolist()]]
    logs = np.log(np.maximum(in_order, _LEAST_RISK))
    return logs if labels.is_multiclass else logs[:, 1] - logs[:, 0]
