"""The baseline of gradient-boosted trees, tuned as a careful user would."""

from __future__ import annotations

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from priorsvm._data.conversion import as_table
from priorsvm._data.matrices import dense
from priorsvm._data.sampling import SamplingUnits
from priorsvm._data.splits import Split, Splitter, Subset
from priorsvm._data.table import TableLike, numeric_matrix
from priorsvm._evaluation.encoded import encoder_for

_LEAVES = (3, 8, 31)
_FOLDS = 4
_MOST_TREES = 500
_MOST_CATEGORIES = 250  # the trees take 255; rarer ones count as gaps
_MOST_REPEATED_ROWS = 20_000
_LEAF_ROWS = 20
_LEAVES_THAT_FIT = 10  # a small table gets leaves small enough for it to fill this many


class BoostedTrees(ClassifierMixin, BaseEstimator):
    """The mean risks of a model for each fold, stopped early on that fold's held-out rows.

    The first fold chooses the trees' size. Gaps and categories go to the trees as they are.
    """

    def fit(
        self,
        X: TableLike,
        y: np.ndarray,
        sample_weight: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        counts: np.ndarray | None = None,
    ) -> BoostedTrees:
        self.classes_, outcome = np.unique(y, return_inverse=True)
        units = SamplingUnits.of(as_table(X), outcome, sample_weight, counts, groups)
        self.encoder_ = encoder_for(X, units.total_weight, standardize=False)
        cells = self._cells(X)
        is_text = np.arange(cells.shape[1]) >= len(self.encoder_.fill)

        def grown(leaves: int, split: Split) -> HistGradientBoostingClassifier:
            (inner, inner_weight), (held, held_weight) = (_in_full(part, units) for part in split)
            weights = {}
            if (units.total_weight != 1).any():
                weights = {"sample_weight": inner_weight, "sample_weight_val": held_weight}
            trees = HistGradientBoostingClassifier(
                max_iter=_MOST_TREES,
                max_leaf_nodes=leaves,
                min_samples_leaf=int(np.clip(len(inner) // _LEAVES_THAT_FIT, 1, _LEAF_ROWS)),
                categorical_features=is_text,
                early_stopping=True,
                random_state=0,
            )
            seen = _without_empty_columns(cells[inner])
            return trees.fit(
                seen, outcome[inner], X_val=cells[held], y_val=outcome[held], **weights
            )

        first, *others = Splitter(units, self.classes_).folds(_FOLDS)
        with threadpool_limits(1, "openmp"):  # its threads stall when the cores are shared
            sizes = (grown(leaves, first) for leaves in _LEAVES)
            best = max(sizes, key=lambda trees: trees.validation_score_.max())
            self.members_ = [best, *(grown(best.max_leaf_nodes, split) for split in others)]
        return self

    def predict_proba(self, X: TableLike) -> np.ndarray:
        cells = self._cells(X)
        with threadpool_limits(1, "openmp"):
            return np.mean([trees.predict_proba(cells) for trees in self.members_], axis=0)

    def _cells(self, X: TableLike) -> np.ndarray:
        """The numbers, and then a code for each text."""
        table = self.encoder_.read_unimputed(X)
        codes = [
            pd.Index(known[:_MOST_CATEGORIES], dtype=object).get_indexer(table[name])
            for name, known in self.encoder_.categories.items()
        ]
        texts = [np.where(column < 0, np.nan, column) for column in codes]
        return np.column_stack([dense(numeric_matrix(table)), *texts])


def _in_full(part: Subset, units: SamplingUnits) -> tuple[np.ndarray, np.ndarray]:
    """The rows repeated by their counts, and weights. A leaf's size is counted in rows."""
    scale = min(_MOST_REPEATED_ROWS / part.counts.sum(), 1)
    repeats = np.ceil(scale * part.counts).astype(int)
    weight = units.weight[part.rows] * part.counts / repeats
    return part.rows.repeat(repeats), weight.repeat(repeats)


def _without_empty_columns(cells: np.ndarray) -> np.ndarray:
    """A fold may lack all of a column's few values. Zeros say as little, and can be binned."""
    return np.where(np.isnan(cells).all(axis=0), 0, cells)
