"""Fit thousands of awkward random problems, natively and through cvxpy, and compare.

A silent fault is a fit with no warning whose objective is above Clarabel's by more than tol, is
below Clarabel's certified lower bound, or is below the loss of its own predictions.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from common import options, publish
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning

from priorsvm import PriorSVC, make_scheme
from priorsvm.exceptions import PriorSVMError

KINDS = [
    "plain",
    "opposite duplicates",
    "constant columns",
    "one positive",
    "wide",
    "far from 0",
    "larger",
]


def random_table(kind: str, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = int(random.integers(6, 90)), int(random.integers(1, 6))
    if kind == "wide":
        rows, columns = int(random.integers(4, 25)), int(random.integers(30, 300))
    elif kind == "larger":
        rows = int(random.integers(410, 700))
    elif kind == "one positive":
        rows = 10_000
    X = random.normal(size=(rows, columns))
    y = (X[:, 0] + random.choice([0, 0.3, 2]) * random.normal(size=rows) > 0).astype(int)
    y[:2] = 0, 1
    if kind == "opposite duplicates":
        X, y = np.vstack([X, X[::2]]), np.append(y, 1 - y[::2])
    elif kind == "constant columns":
        X[:, int(random.random() < 0.8) :] = random.choice([0, 7.3])
    elif kind == "one positive":  # on a coarse grid, so that cvxpy sees few distinct rows
        X, y = X[:, :2].round(0 if columns > 1 else 1), (np.arange(rows) == 0).astype(int)
    elif kind == "far from 0":
        X = X * 10 ** random.uniform(-2, 2) + 10 ** random.uniform(1, 5)
    return X, y


def random_problem(
    seed: int,
) -> tuple[str, PriorSVC, np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    random = np.random.default_rng(seed)
    kind = str(random.choice(KINDS, p=[0.3, 0.16, 0.12, 0.12, 0.12, 0.14, 0.04]))
    X, y = random_table(kind, random)
    ratio = 10 ** random.uniform(-6, 6) if random.random() < 0.25 else 10 ** random.uniform(-1, 1)
    region = f"x0 >= {float(np.median(X[:, 0]))!r}"
    loss = [{}, {}, {}, {"slack_power": 2}, {"slack_power": 1.5}, {"loss": "logistic"}][
        random.integers(6)
    ]
    schemes = [
        make_scheme("original"),
        make_scheme("lin", fn_cost=ratio),
        make_scheme("wu_srihari", margin_power=0 if "loss" in loss else random.integers(2)),
        make_scheme(
            "mangasarian_wild",
            region=region,
            points=12,
            slope=[0, 0.5, "learn"][random.integers(3)],
        ),
        make_scheme("utility", region=region, region_cost=ratio, fn_cost=2),
    ]
    scheme = schemes[random.integers(5)]
    model = PriorSVC(
        scheme + schemes[random.integers(5)]
        if random.random() < 0.15 and 0.1 < ratio < 10
        else scheme,
        C=10 ** random.uniform(-3, 6),
        kernel=str(random.choice(["rbf", "rbf", "rbf", "linear", "poly", "laplacian"])),
        gamma="scale" if random.random() < 0.6 else 10 ** random.uniform(-5, 4),
        coef0=1.0,
        fit_intercept=bool(random.random() < 0.7),
        standardize=bool(random.random() < 0.6),
        landmarks=15 if random.random() < 0.1 else None,
        **loss,
    )
    extra = (
        {"confidence": random.integers(1, 5, len(y)) / 4} if model.scheme.uses_confidence else {}
    )
    return kind, model, X, y, extra


def attempt(model: PriorSVC, X: np.ndarray, y: np.ndarray, extra: dict[str, np.ndarray]) -> str:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model.fit(X, y, **extra)
        except PriorSVMError:
            return "refused"
    return "warned" if any(w.category is ConvergenceWarning for w in caught) else "certified"


def judge(seed: int) -> dict[str, object]:
    kind, model, X, y, extra = random_problem(seed)
    start = time.perf_counter()
    outcome = attempt(model, X, y, extra)
    row = {"seed": seed, "kind": kind, "outcome": outcome, "seconds": time.perf_counter() - start}
    reference = random_problem(seed)[1].set_params(solver="clarabel")
    row["cvxpy"] = attempt(reference, X, y, extra)
    row["solver"], row["silent fault"] = getattr(model, "solver_", None), False
    if outcome == "certified" and row["cvxpy"] != "refused":
        slack = 1.01 * model.tol * model.objective_
        too_high = model.objective_ > reference.objective_ + slack and reference.duality_gap_ < 0.5
        too_low = model.objective_ < reference.objective_ * (1 - reference.duality_gap_) - slack
        loss = 0.0
        if repr(model.scheme) == "Original()" and model.loss == "hinge":
            loss = model.C * np.sum(
                np.maximum(1 - (2 * y - 1) * model.decision_function(X), 0) ** model.slack_power
            )
        row["silent fault"] = bool(too_high or too_low or loss > model.objective_ + slack)
    return row


if __name__ == "__main__":
    args = options(__doc__)
    results = pd.DataFrame(Parallel(-1)(map(delayed(judge), range(12 if args.quick else 5000))))
    results.to_csv(args.out / "sweep_fits.csv", index=False)
    counts = pd.DataFrame(
        {outcome: results.outcome == outcome for outcome in ("certified", "warned", "refused")}
    )
    counts["left to cvxpy"] = results.solver == "clarabel"
    counts["cvxpy alone certified"] = results.cvxpy == "certified"
    counts["silent faults"] = results["silent fault"]
    table = counts.groupby(results.kind).sum()
    table.loc["all"] = table.sum()
    publish(table, args.out, "sweep")
    if results["silent fault"].any():
        sys.exit(f"Silent faults at seeds {results.seed[results['silent fault']].tolist()}")
