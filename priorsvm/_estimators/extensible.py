"""What the estimators with `formulate` share: a fit with additions is never repeated without."""

from __future__ import annotations

from typing import Self

from sklearn.base import BaseEstimator

from priorsvm._data.checks import listing
from priorsvm.exceptions import InputError


class Extensible(BaseEstimator):
    """An estimator that `Model.solve` may return."""

    additions_: list[str]

    def __sklearn_clone__(self) -> Self:
        self._require_no_additions()
        return super().__sklearn_clone__()

    def _require_no_additions(self) -> None:
        if additions := getattr(self, "additions_", None):
            raise InputError(
                f"This model was solved with {listing(additions)}, which cloning or refitting "
                "would drop. To cross-validate, compare or tune with that knowledge, state it in "
                "the method `knowledge` of a Scheme subclass. To fit without it, make a new "
                f"{type(self).__name__}."
            )
