"""The sweep's problems whose labels are noise. Any held-out figure that beats chance is a leak."""

from typing import Any

import numpy as np
import pandas as pd
import sweep_judges as judges
from sklearn.base import BaseEstimator
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeClassifier
from sweep_families import Case
from sweep_trial import Trial

from priorsvm import PriorSVC, PriorSVCCV, compare, make_scheme

TUNED_SHARE = 0.15
BASELINES_SHARE = 0.05  # they take most of the time


class Compared(BaseEstimator):
    """`compare` as an estimator, with two models that learn their rows by heart."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options

    def fit(self, X: pd.DataFrame, y: np.ndarray, **per_row: np.ndarray) -> "Compared":
        models = {
            "narrow": PriorSVC(gamma=30, C=10 / np.mean(per_row.get("sample_weight", 1))),
            "tree": DecisionTreeClassifier(random_state=0),
        }
        costs = make_scheme("original")
        self.table_ = compare(models, X, y, costs=costs, **self.options, **per_row).table()
        return self


def noise(random: np.random.Generator) -> Trial:
    """The figures of `compare` and of tuning, however the rows are weighted, copied or sorted."""
    case = Case(random, scale=2, noise=True)
    if case.chance(TUNED_SHARE):
        trial = case.trial(PriorSVCCV(missing="impute", loss=case.pick("logistic", "hinge")))
        trial.add(judges.no_better_than_chance, _error_in_tuning, case.train)
        case.judge_risks(trial)
        return trial

    options = {"cv": 3, "repeats": 1, "missing": "impute"}
    options["baselines"] = case.chance(BASELINES_SHARE)
    has_own_splits = not case.population.traits & {"counts", "groups"} and case.chance(0.2)
    if has_own_splits:
        options["cv"] = KFold(4, shuffle=True, random_state=0)
    trial = case.trial(Compared(options))
    trial.add(judges.no_better_than_chance, lambda fitted: fitted.table_.cost, case.train)
    if not has_own_splits:  # which go by position
        convert = case.conversion("")
        trial.add(judges.same_figures, _figures, lambda: _figures(case.refitted(trial, convert)))
    return trial


def _error_in_tuning(model: PriorSVCCV) -> pd.Series:
    return pd.Series({"best_score_": -model.best_score_})


def _figures(compared: Compared) -> np.ndarray:
    """Without scikit-learn's own trees, which choose among equal splits by rounding errors."""
    table = compared.table_.sort_index()
    return table.loc[~table.index.str.contains("tree"), ["cost", "cost_se"]].to_numpy()
