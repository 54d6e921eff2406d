"""The peer of the benchmarks on held-out error: LightGBM, tuned as a careful analyst would."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from lightgbm import LGBMModel, early_stopping
from sklearn.base import clone

MonotonicConstraints = dict[str, int | list[str]]  # +1, −1, or categories from low to high


def encode(X: pd.DataFrame, constraints: MonotonicConstraints) -> tuple[pd.DataFrame, list[int]]:
    """The table with ordered categories as ranks, and its `monotone_constraints`."""
    coded = X.copy()
    for column in coded.select_dtypes(exclude=["number", "bool"]):
        if order := constraints.get(column):
            coded[column] = coded[column].map({value: at for at, value in enumerate(order)})
        else:
            coded[column] = coded[column].astype("category")
    signs = [constraints.get(column, 0) for column in coded]
    return coded, [1 if isinstance(sign, list) else sign for sign in signs]


def tuned_models(
    estimator: LGBMModel,
    X: pd.DataFrame,
    y: pd.Series,
    folds: Iterable[tuple[np.ndarray, np.ndarray]],
) -> list[LGBMModel]:
    """A model for each fold, stopped early, with the best of three sizes of tree."""

    def fitted(leaves: int, train: np.ndarray, test: np.ndarray) -> LGBMModel:
        model = clone(estimator).set_params(
            num_leaves=leaves,
            learning_rate=0.05,
            n_estimators=1000,
            colsample_bytree=0.5,
            subsample=0.8,
            subsample_freq=1,
            min_child_samples=10,
            reg_lambda=1,
            n_jobs=1,
            verbose=-1,
        )
        validation, stopping = (X.iloc[test], y.iloc[test]), early_stopping(40, verbose=False)
        return model.fit(X.iloc[train], y.iloc[train], eval_set=[validation], callbacks=[stopping])

    def held_out_loss(models: list[LGBMModel]) -> float:
        return sum(sum(model.best_score_["valid_0"].values()) for model in models)

    folds = list(folds)
    by_size = [[fitted(leaves, *fold) for fold in folds] for leaves in (3, 8, 31)]
    return min(by_size, key=held_out_loss)
