"""The decision tasks. A false positive costs 1, a false negative 3, or in the region 15 or 30.

The regions and costs are made up for these comparisons, and come from no expert.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from comparisons.command_line import read_labelled
from priorsvm import Scheme, make_scheme

PUBLIC = [
    ("german_credit.csv", "bad", "credit_amount > 4000"),
    ("magic_gamma.csv.gz", "hadron", "size > 3"),
    ("phoneme.csv", 1, "harmonic_2 > 1.5"),
    ("pima_diabetes.csv", 1, "age > 40 and bmi > 30"),
]
FURTHER = [
    ("adult_test.csv.gz", 1, "age > 45"),
    ("svmguide1_train.csv", 0, "feature_4 > 100"),
    ("wpbc_60_months.csv", 1, "tumor_size > 3"),
    ("skin.csv.gz", 1, "red > 200"),
]


@dataclass(frozen=True)
class DecisionTask:
    name: str
    X: pd.DataFrame
    y: np.ndarray
    scheme: Scheme
    training_rows: int

    def split(self, seed: int) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray, np.ndarray]:
        held_out = min(len(self.y) - self.training_rows, 5000)
        return train_test_split(
            self.X,
            self.y,
            train_size=self.training_rows,
            test_size=held_out,
            stratify=self.y,
            random_state=seed,
        )


def _task(
    name: str, X: pd.DataFrame, y: object, region: str, factor: int = 5, rows: int = 500
) -> DecisionTask:
    scheme = make_scheme("utility", region=region, region_cost=factor, fn_cost=3)
    return DecisionTask(name, X, np.asarray(y, int), scheme, min(rows, int(0.7 * len(X))))


def _synthetic(name: str, eta: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> DecisionTask:
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(50_000, 2)), columns=["x0", "x1"])
    return _task(
        name, X, random.random(len(X)) < eta(X.x0, X.x1), "x1 > 0.3 and x0 > -1.5", 10, 400
    )


def public_tasks(
    data: Path | None, listed: list[tuple[str, object, str]]
) -> Iterator[DecisionTask]:
    for file, positive, region in listed if data else []:
        X, y = read_labelled(data / file)
        complete = X.notna().all(axis=1)
        yield _task(file.split(".")[0], X[complete], y[complete] == positive, region)


def cancer_task() -> DecisionTask:
    X, benign = load_breast_cancer(return_X_y=True, as_frame=True)
    return _task("breast_cancer", X, 1 - benign, "`mean radius` > 12 and `mean texture` > 20")


def main_tasks(data: Path | None) -> Iterator[DecisionTask]:
    yield from public_tasks(data, PUBLIC)
    yield cancer_task()
    yield _synthetic("logit", lambda x0, x1: expit(-2 + 2 * x0 + np.sin(2 * x1)))
    yield _synthetic(
        "plateau", lambda x0, x1: 0.01 + 0.6 * expit(6 * (x0 - 0.3)) * expit(4 - 2 * x1**2)
    )
