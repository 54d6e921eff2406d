"""How many separate observations each distinct row stands for.

A row of weight 40 may be 40 people who happen to look alike, or one person entered 40 times. The
first kind must be shared among the folds: held out whole, a cell would lose all its positives at
once. The second must stay together, or a fold would be tested on rows that it has learned.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from priorsvm._data.distinct import Distinct, row_keys
from priorsvm._data.labels import as_column
from priorsvm._data.table import Table
from priorsvm._runtime.notices import warn
from priorsvm.exceptions import DataWarning, InputError

TAKEN_AS_COUNTS = "sample_weight is taken as a count"

_FEW_CELLS = 20  # with so few, holding out whole cells says nothing about new rows
_MIXED_SHARE = 0.1  # copies agree on the label, so this much disagreement rules them out
_LIKELY_COINCIDENCE = 0.05  # the chance that a row meets its like by accident
_SPLIT_SHARE_THAT_MATTERS = 0.1  # of a class's weight
_MOST_COLUMNS_EXAMINED = 200
_MOST_OBSERVATIONS = 1e8  # in all; numpy deals out no more than 1e9


def observations(table: Table, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A count for each row: 1, unless its weight comes from separate observations.

    A cell is the rows with the same values in all columns, whatever their labels.
    """
    one_observation = max(min(1.0, weight.min()), weight.sum() / _MOST_OBSERVATIONS)
    counts = np.maximum(np.rint(weight / one_observation), 1).astype(np.int64)
    if counts.max() == 1:
        return counts

    _, first_rows, cell = np.unique(row_keys(table), return_index=True, return_inverse=True)
    is_mixed = np.bincount(cell, y != y[first_rows][cell]) > 0
    is_repeated = np.bincount(cell, counts) > 1
    repeats_by_nature = (
        len(first_rows) <= _FEW_CELLS
        or is_mixed[is_repeated].mean() >= _MIXED_SHARE
        or _chance_of_coincidence(table[first_rows]) >= _LIKELY_COINCIDENCE
    )
    return counts if repeats_by_nature else np.where(is_mixed[cell], counts, 1)


def warn_if_weights_may_not_count(table: Table, y: np.ndarray, weight: np.ndarray) -> None:
    """Warn if rows will be shared among the folds, though this looks like no table of counts.

    Such a table lists each row once. A single case with a survey's weight, if shared, would be
    tested on itself.
    """
    if (weight == 1).all():
        return
    distinct = Distinct.of(table, weight, y.astype(float))
    listed = np.bincount(distinct.home[weight > 0])
    if listed.max() == 1:
        return
    labels = y[distinct.first]
    is_split = observations(table[distinct.first], labels, distinct.weight) > listed
    shares = (
        np.average(is_split[of_class], weights=distinct.weight[of_class])
        for of_class in labels == np.unique(labels)[:, None]
    )
    if max(shares) >= _SPLIT_SHARE_THAT_MATTERS:
        warn(
            f"{TAKEN_AS_COUNTS} of separate cases, which cross-validation shares among its folds. "
            "If each row is one case, as with survey or class weights, that rewards overfitting: "
            "pass groups= with a different value for each row.",
            DataWarning,
        )


def dealt_shares(counts: np.ndarray, outcome: np.ndarray, hands: int, seed: int = 0) -> np.ndarray:
    """Shuffle each class's observations and deal them into equal hands: each hand's share of a row.

    Even shares of each row would give every hand the same rates, and so hide their noise.
    """
    dealt = np.zeros((hands, len(counts)))
    for of_class in outcome == np.unique(outcome)[:, None]:
        random = np.random.default_rng(seed)
        left = counts[of_class]
        for hand in range(hands):
            drawn = random.multivariate_hypergeometric(left, left.sum() // (hands - hand))
            dealt[hand, of_class] = drawn
            left -= drawn
    return dealt / counts


def _chance_of_coincidence(cells: Table) -> float:
    """How many of the cells a new row would match, if the columns were independent."""
    if len(cells.columns) > _MOST_COLUMNS_EXAMINED:
        return 0.0
    return len(cells) * float(np.prod([_chance_of_match(cells[name]) for name in cells.columns]))


def _chance_of_match(column: np.ndarray) -> float:
    """The chance that two rows agree in this column."""
    counts = pd.Series(column).value_counts().to_numpy()
    is_measurement = column.dtype.kind == "f" and (column != np.rint(column)).any()
    if is_measurement:  # a value that was seen only once is not expected again
        return float(counts @ (counts - 1) / (len(column) * (len(column) - 1)))
    return float(counts @ counts / len(column) ** 2)


def read_groups(groups: ArrayLike | None, rows: int) -> np.ndarray | None:
    """A number for each row's group."""
    if isinstance(groups, str):
        raise InputError(f"groups takes a value for each row, such as X[{groups!r}], not a name.")
    return None if groups is None else pd.factorize(as_column(groups, rows, "groups"))[0]
