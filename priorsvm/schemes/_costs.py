"""What decisions cost under a scheme."""

import numpy as np

from priorsvm._data.table import Table
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme, checked_costs


def log_cost_ratio(scheme: Scheme, table: Table) -> np.ndarray:
    """What turns log-odds into a decision: flag where log-odds + this ≥ 0."""
    false_positive, false_negative = checked_costs(scheme, table)
    return np.log(false_negative / false_positive)


def population_shares(scheme: Scheme, positive: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Row weights that sum to 1, with the classes in the population's proportion."""
    if not weight.any():
        raise InputError("sample_weight is zero in every row, so there is nothing to score.")
    if (prevalence := scheme._prevalence()) is None:
        return weight / weight.sum()
    positives, negatives = weight @ positive, weight @ ~positive
    if not (positives and negatives):
        raise InputError("Scoring under a stated prevalence needs rows of both classes.")
    return weight * np.where(positive, prevalence / positives, (1 - prevalence) / negatives)


def row_costs(
    scheme: Scheme, table: Table, positive: np.ndarray, flagged: np.ndarray
) -> np.ndarray:
    false_positive, false_negative = checked_costs(scheme, table)
    return np.where(positive, false_negative, false_positive) * (positive != flagged)
