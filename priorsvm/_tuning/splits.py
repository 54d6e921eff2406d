"""Cross-validation splits of whole rows, which keep groups together."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv

from priorsvm._data.checks import check_count, is_count
from priorsvm.exceptions import InputError

Split = tuple[np.ndarray, np.ndarray]


def make_splits(
    folds: int, outcome: np.ndarray, groups: np.ndarray | None, seed: int = 0
) -> list[Split]:
    """Stratified folds: as many as asked for, or as the rarer class can fill."""
    units = np.arange(len(outcome)) if groups is None else groups
    scarce = min(len(np.unique(units[outcome == each])) for each in np.unique(outcome))
    if scarce < 2:
        raise InputError(
            "Cross-validation needs each class in at least two "
            f"{'distinct rows' if groups is None else 'groups'}, but one class has only one. Add "
            "data, or fit PriorSVC without tuning."
        )
    kind = StratifiedKFold if groups is None else StratifiedGroupKFold
    count = min(check_count("cv", folds, at_least=2), scarce)
    splitter = kind(count, shuffle=True, random_state=seed)
    return _usable(splitter.split(outcome, outcome, groups), outcome)


def caller_splits(
    cv: Any, X: Any, outcome: np.ndarray, groups: np.ndarray | None, seed: int = 0
) -> list[Split]:
    """Splits of the caller's rows, from a count, a scikit-learn splitter or a list."""
    if is_count(cv):
        return make_splits(cv, outcome, groups, seed)
    try:
        given = list(check_cv(cv, classifier=True).split(X, outcome, groups))
    except (TypeError, ValueError) as error:
        raise InputError(f"cv cannot split the rows: {error}") from None
    rows = np.arange(len(outcome))  # indexing these turns masks and lists into positions
    splits = _usable(((rows[np.asarray(a)], rows[np.asarray(b)]) for a, b in given), outcome)
    if groups is not None and any(np.isin(groups[b], groups[a]).any() for a, b in splits):
        raise InputError(
            "cv puts rows of one group on both sides of a split. Use a number, or a group splitter."
        )
    return splits


def _usable(splits: Iterable[Split], outcome: np.ndarray) -> list[Split]:
    classes = len(np.unique(outcome))
    splits = [(train, test) for train, test in splits if len(test)]
    if not splits or any(len(np.unique(outcome[train])) < classes for train, _ in splits):
        raise InputError(
            "cv leaves a training fold with one class, or without some class. Use stratified "
            "folds, or fewer."
        )
    return splits
