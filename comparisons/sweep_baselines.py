"""Simple estimates of the risks, which owe nothing to the library."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sweep_statements import AMOUNT
from sweep_tables import WILD, Rows

Baseline = Callable[[Rows, pd.DataFrame], np.ndarray]  # training rows and new ones, to risks

ROWS_PER_CELL = 10  # on average; with fewer, nobody would tabulate the rates
FLOOR = 1e-12  # under a risk, so that one row cannot make a loss infinite


def base_rate(train: Rows, X: pd.DataFrame) -> np.ndarray:
    return np.tile(_counts(train).sum(axis=0) / train.effective_size, (len(X), 1))


def logistic_regression(train: Rows, X: pd.DataFrame) -> np.ndarray:
    """scikit-learn's, at its default C, on standardised numbers and indicators of text."""
    both = pd.get_dummies(_features(train, X))
    is_number = (both.dtypes != "bool").to_numpy()
    values = both.to_numpy(float)
    seen = values[: len(train.X)]
    spread = np.where(is_number, np.nanstd(seen, axis=0), 1)
    values = np.nan_to_num((values - np.nanmean(seen, axis=0)) / np.where(spread, spread, 1))
    fitted = LogisticRegression().fit(values[: len(seen)], train.outcome, _weight(train))
    risks = np.zeros((len(X), train.risks.shape[1]))
    risks[:, fitted.classes_] = fitted.predict_proba(values[len(seen) :])
    return risks


def cell_rates(train: Rows, X: pd.DataFrame) -> np.ndarray:
    """The rates among equal rows, with two more rows at the base rate. Else just the base rate."""
    both = _features(train, X)
    cell = both.groupby(list(both), dropna=False).ngroup().to_numpy()
    if (cell.max() + 1) * ROWS_PER_CELL > train.effective_size:
        return base_rate(train, X)
    counts = 2 * base_rate(train, X[:1]).repeat(cell.max() + 1, axis=0)
    np.add.at(counts, cell[: len(train.X)], _counts(train))
    return (counts / counts.sum(axis=1, keepdims=True))[cell[len(train.X) :]]


def excess_log_loss(risks: np.ndarray, true: np.ndarray) -> float:
    """The expected log loss per row, less that of the true risks."""
    log_ratio = np.log(np.maximum(true, FLOOR) / np.maximum(risks, FLOOR))
    return float(np.mean(np.sum(true * log_ratio, axis=1)))


def _features(train: Rows, X: pd.DataFrame) -> pd.DataFrame:
    """The training rows and then the new ones, without wild values or what only costs read."""
    both = pd.concat([train.X, X]).drop(columns=AMOUNT, errors="ignore")
    return both.replace([-WILD, WILD], np.nan)


def _counts(train: Rows) -> np.ndarray:
    return np.eye(train.risks.shape[1])[train.outcome] * _weight(train)[:, None]


def _weight(train: Rows) -> np.ndarray:
    """Scaled to the evidence that the rows are."""
    return train.weight * train.effective_size / train.weight.sum()
