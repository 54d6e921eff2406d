"""Held-out decision cost, relative to a tuned SVC with Platt scaling and per-row thresholds.

Without --data only the tasks that need no file are run.
"""

import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import gmean
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict, train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from comparisons.command_line import parse_options, publish, read_labelled
from comparisons.decision_tasks import FURTHER, DecisionTask, main_tasks, public_tasks
from priorsvm import PriorSVC, PriorSVCCV, make_scheme
from priorsvm.exceptions import DataWarning
from priorsvm.metrics import evaluate

METHODS = ["PriorSVCCV", "PriorSVCCV, hinge", "logistic regression"]


def platt_log_odds(train: np.ndarray, y: np.ndarray, test: np.ndarray) -> np.ndarray:
    """By scikit-learn alone, at the grid point with the least held-out log loss."""
    folds, candidates = StratifiedKFold(4, shuffle=True, random_state=0), []
    for width in (0.03, 0.2, 1, 4):
        for C in (0.5, 3, 20, 150):
            model = SVC(C=C, gamma=width / train.shape[1])
            scores = cross_val_predict(model, train, y, cv=folds, method="decision_function")[
                :, None
            ]
            scores *= 10  # which leaves the sigmoid's default penalty negligible
            sigmoid = LogisticRegression().fit(scores, y)
            candidates.append(
                (
                    np.logaddexp(0, (1 - 2 * y) * sigmoid.decision_function(scores)).mean(),
                    model,
                    sigmoid,
                )
            )
    _, model, sigmoid = min(candidates, key=lambda candidate: candidate[0])
    return sigmoid.decision_function(10 * model.fit(train, y).decision_function(test)[:, None])


def costs_on_split(task: DecisionTask, seed: int) -> dict[str, object]:
    train, test, y, truth = task.split(seed)
    columns = pd.get_dummies(train).columns
    encoded = [
        pd.get_dummies(rows).reindex(columns=columns, fill_value=0).astype(float)
        for rows in (train, test)
    ]
    scaled_train, scaled_test = map(StandardScaler().fit(encoded[0]).transform, encoded)
    fp_cost, fn_cost = task.scheme.costs(test)
    shift = np.log(fn_cost / fp_cost)
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # rare categories
        predictions = {
            "PriorSVCCV": PriorSVCCV(task.scheme).fit(train, y).predict(test),
            "PriorSVCCV, hinge": PriorSVCCV(task.scheme, loss="hinge").fit(train, y).predict(test),
            "logistic regression": LogisticRegression(max_iter=2000)
            .fit(scaled_train, y)
            .decision_function(scaled_test)
            + shift
            >= 0,
            "Platt": platt_log_odds(scaled_train, y, scaled_test) + shift >= 0,
        }
    costs = {
        name: evaluate(task.scheme, test, truth, predicted.astype(int)).cost
        for name, predicted in predictions.items()
    }
    return {"task": task.name, **costs}


def report(tasks: Iterable[DecisionTask], name: str) -> None:
    jobs = [
        delayed(costs_on_split)(task, seed)
        for task in tasks
        for seed in range(1 if args.quick else 24)
    ]
    if not jobs:
        return
    splits = pd.DataFrame(Parallel(args.jobs)(jobs)).set_index("task")
    means = splits.groupby("task", sort=False).mean()
    ratios = means[METHODS].div(means.Platt, axis=0)
    ax = ratios.plot.barh(xlabel="cost relative to Platt + threshold", figsize=(7, 5))
    ax.axvline(1, color="black", lw=1)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, fontsize="small")
    ax.figure.set_layout_engine("constrained")
    ratios.loc["geometric mean"] = gmean(ratios)
    table = ratios.round(3)
    table.insert(0, "Platt's cost", means.Platt.round(3))
    publish(table, args.out, name, ax.figure)


def errors_with_reversed_rules(X: pd.DataFrame, y: pd.Series, seed: int) -> dict[str, float]:
    train, test, labels, truth = train_test_split(
        X, y, train_size=200, stratify=y, random_state=seed
    )
    reversed_rules = make_scheme(
        "mangasarian_wild", region="bmi >= 30 and glucose >= 126", side="negative", points=100
    )
    reversed_rules += make_scheme(
        "mangasarian_wild", region="bmi <= 25 and glucose <= 100", points=100
    )
    models = {
        "untuned": PriorSVC(),
        "tuned": PriorSVCCV(),
        "tuned, hinge": PriorSVCCV(loss="hinge"),
    }
    return {
        (name, rules): 1 - model.set_params(scheme=scheme).fit(train, labels).score(test, truth)
        for name, model in models.items()
        for rules, scheme in (("no rules", "original"), ("reversed rules", reversed_rules))
    }


def report_reversed_rules() -> None:
    X, y = read_labelled(args.data / "pima_diabetes.csv")
    errors = pd.DataFrame(
        Parallel(args.jobs)(
            delayed(errors_with_reversed_rules)(X, y, seed)
            for seed in range(1 if args.quick else 24)
        )
    )
    table = (
        errors.mean()
        .set_axis(pd.MultiIndex.from_tuples(errors.columns))
        .unstack()
        .rename_axis("model")
    )
    ax = table.plot.barh(xlabel="error on Pima, 200 training rows")
    ax.figure.set_layout_engine("constrained")
    table["rise, in points"] = 100 * (table["reversed rules"] - table["no rules"])
    publish(table.round(3), args.out, "reversed_rules", ax.figure)


if __name__ == "__main__":
    args = parse_options(__doc__, ["main", "further", "reversed"])
    if "main" in args.only:
        report(list(main_tasks(args.data))[-1 if args.quick else 0 :], "decision_cost")
    if "further" in args.only:
        report(public_tasks(args.data, FURTHER), "decision_cost_further")
    if "reversed" in args.only and args.data:
        report_reversed_rules()
