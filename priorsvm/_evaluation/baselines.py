"""Usual practice, which any new method has to beat."""

from __future__ import annotations

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression

from priorsvm._data.table import Table
from priorsvm._decision.policy import Policy
from priorsvm._evaluation.boosted import BoostedTrees
from priorsvm._evaluation.encoded import Encoded
from priorsvm._evaluation.platt import CalibratedSVM
from priorsvm.schemes._compiled import CompiledScheme

FLAG_ALL = "flag all"
FLAG_REGION = "flag the region"
ONE_ACTION = "one action for all"
LOGISTIC = "logistic regression"
PLATT = "Platt + threshold"
BOOSTED = "boosted trees"

_LOGISTIC_ITERATIONS = 2000  # the default of 100 can be too few on correlated columns
_MOST_COLUMNS_MADE_DENSE = 1000  # scikit-learn's trees take no sparse rows
_ROUNDING = 1e-12  # by which a row's cost ratio may differ from the classes' and be the same


def names_of_baselines(table: Table, policy: Policy) -> list[str]:
    without_a_model = [FLAG_ALL, FLAG_REGION] if policy.action_costs is None else [ONE_ACTION]
    return [*without_a_model, *risk_models(table)]


def risk_models(table: Table) -> dict[str, BaseEstimator]:
    """The baselines that give risks, for the statement's policy to decide by."""
    models = {
        LOGISTIC: Encoded(LogisticRegression(max_iter=_LOGISTIC_ITERATIONS), "scaled"),
        PLATT: Encoded(CalibratedSVM(), "scaled"),
    }
    if not table.is_sparse or len(table.columns) <= _MOST_COLUMNS_MADE_DENSE:
        models[BOOSTED] = Encoded(BoostedTrees(), "raw")
    return models


def flag_the_region(costs: CompiledScheme, table: Table) -> np.ndarray:
    """Flag the regions where misses are made dearer or a rule asserts the positive class."""
    outside = costs.costs_outside_regions(table)
    flagged = costs.cost_matrix(table).log_ratio > outside.log_ratio + _ROUNDING
    flagged &= np.any([region.contains(table) for region in costs.regions()], axis=0)
    for claim in costs._audit_entries(table):
        if claim.asserts > 0:
            flagged |= claim.region.contains(table)
    return flagged
