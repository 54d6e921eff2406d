"""A model of every estimator, loss and scheme, and all that a user can read off one.

`python -m tests.io.fixtures_v1 FOLDER` stores them with the installed release. A folder is made
once, when a file format is released, and never again.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVCCV, PriorSVR, Region, make_scheme, save
from priorsvm.kernels import Gaussian, GaussianMixture, Linear, Polynomial, PowerSeries

SCHEMES = {
    "original": make_scheme("original"),
    "lin": make_scheme("lin", fp_cost=2, fn_cost=7, prevalence=0.2),
    "wu_srihari": make_scheme("wu_srihari", power=2),
    "mangasarian_wild": make_scheme("mangasarian_wild", region="age > 70", points=6, slope=0.1),
    "utility": make_scheme("utility", region="smoker == 'yes' and bmi > 26", fn_cost=3),
    "monotone": make_scheme("monotone", column="age"),
    "rate_limit": make_scheme("rate_limit", mistake="miss", cap=0.3, region="age > 30"),
}
SCHEMES["sum"] = SCHEMES["utility"] + SCHEMES["wu_srihari"] + SCHEMES["mangasarian_wild"]
NEED_ALL_ROWS = ("monotone", "rate_limit")
OTHER_COSTS = make_scheme("lin", fn_cost=5)
HUGE = 2**60


def patients(rows, seed):
    """Numeric and categorical columns with missing values, and boolean and huge categories."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": random.integers(20, 80, rows).astype(float),
            "smoker": random.choice(["yes", "no", "früher"], rows).astype(object),
            "bmi": random.normal(28, 5, rows).round(1),
            "insured": random.random(rows) < 0.6,
            "clinic": random.choice([7, HUGE + 1, HUGE + 2], rows),
        }
    )
    score = (X.age - 50) / 10 + (X.smoker == "yes") + random.logistic(size=rows)
    X.loc[1::7, "bmi"] = np.nan
    X.loc[2::9, "smoker"] = None
    return X, score.to_numpy()


def as_input(X, form):
    if form == "frame":
        return X.astype({"insured": "category", "clinic": "category"})
    numbers = X[["age", "bmi"]].to_numpy(float)
    return sparse.csr_array(numbers) if form == "sparse" else numbers


def estimators():
    """Each model's name, the form of its input, and the unfitted estimator."""
    for loss in ("hinge", "logistic"):
        for name, scheme in SCHEMES.items():
            settings = {"loss": loss, "pos_label": "ill"}
            yield f"svc-{loss}-{name}", "frame", PriorSVC(scheme, **settings)
            yield f"cv-{loss}-{name}", "frame", PriorSVCCV(scheme, Cs=[1, 10], **settings)
            if name not in NEED_ALL_ROWS:
                stream = OnlinePriorSVC(scheme, landmarks=8, **settings)
                yield f"online-{loss}-{name}", "frame", stream
    for loss in ("epsilon_insensitive", "squared"):
        yield f"svr-{loss}", "frame", PriorSVR(loss=loss)
    mesh = pd.DataFrame({"x0": [75.0, 40.0], "x1": [30.0, 25.0]})
    learned = make_scheme("mangasarian_wild", region=Region("x0 > 60"), points=mesh, slope="learn")
    printed = make_scheme("utility", region="x0 > 60", fn_cost=2, as_printed=True)
    algebra = 2 * Gaussian(0.5) * Polynomial(2, coef0=1.0) + Linear()
    variations = {
        "linear": {"kernel": "linear"},
        "poly": {"kernel": "poly", "coef0": 1.0},
        "laplacian": {"kernel": "laplacian"},
        "spline": {"kernel": "spline"},
        "mixture": {"kernel": GaussianMixture([0.1, 1], [1, 2])},
        "series": {"kernel": PowerSeries([1, 1, 0.5])},
        "algebra": {"kernel": algebra},
        "l1": {"penalty": "l1"},
        "landmarks": {"landmarks": 5, "fit_intercept": False},
        "squared": {"slack_power": 2},
        "hard": {"C": np.inf, "gamma": 30},
        "learned": {"scheme": learned},
        "printed": {"scheme": printed},
        "margins": {"scheme": make_scheme("wu_srihari", margin_power=1)},
    }
    for name, settings in variations.items():
        yield f"svc-{name}", "array", PriorSVC(**settings)
    yield "svc-sparse", "sparse", PriorSVC()


def fitted(model, form):
    X, score = patients(36, seed=0)
    X = as_input(X, form)
    model.set_params(missing="impute")
    if isinstance(model, PriorSVR):
        return model.fit(X, score)
    confidence = np.linspace(0.4, 1, len(score))
    return model.fit(X, np.where(score > 0, "ill", "well"), confidence=confidence)


def plain(value):
    """A value as JSON holds it."""
    if isinstance(value, pd.DataFrame):
        return {name: column.tolist() for name, column in value.items()}
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if hasattr(value, "get_params"):
        return {"class": type(value).__name__} | plain(value.get_params(deep=False))
    return str(value) if isinstance(value, Region) else value


def intercepts(model):
    """What releases 0.1 and 0.2 called `intercept_`. It differs only for a linear kernel."""
    if not hasattr(model, "coef_"):
        return model.intercept_
    return np.array([f.intercept for f in np.atleast_1d(model.expansion_)])


def outputs(model, X):
    """The parameters, fitted attributes and answers. A stream is also taken one batch further."""
    found = {name: value for name, value in vars(model).items() if not name.startswith("_")}
    found["intercept_"] = intercepts(model)
    for method in ("predict", "decision_function", "predict_proba"):
        if hasattr(model, method):
            found[method] = getattr(model, method)(X)
    if hasattr(model, "predict_proba"):
        found["under other costs"] = model.decision_function(X, costs=OTHER_COSTS)
    if hasattr(model, "partial_fit"):
        model.partial_fit(X, np.resize(["ill", "well"], len(X)))
        found["after another batch"] = model.decision_function(X)
    return plain(found)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[1])
    new_rows, _ = patients(6, seed=1)
    lines = [json.dumps(plain(new_rows))]
    for name, form, estimator in estimators():
        save(fitted(estimator, form), folder / f"{name}.priorsvm")
        lines.append(json.dumps([name, form, outputs(estimator, as_input(new_rows, form))]))
    (folder / "outputs.jsonl").write_text("\n".join(lines) + "\n")
