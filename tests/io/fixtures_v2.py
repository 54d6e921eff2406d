"""Files that between them use every part of model format 2, and what each must give.

`python -m tests.io.fixtures_v2 FOLDER` stores them beside the knowledge files in the folder.
As with `fixtures_v1.py`, that is done once, when the format is released.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm import (
    OnlinePriorSVC,
    PriorSVC,
    PriorSVCCV,
    PriorSVR,
    SupportVectorClustering,
    load,
    make_scheme,
    save,
)
from priorsvm.files import read_knowledge, read_table
from priorsvm.kernels import (
    Boxes,
    ColumnScales,
    Gaussian,
    GaussianMixture,
    Laplacian,
    Linear,
    Polynomial,
    PowerSeries,
    Regional,
    Spline,
)
from priorsvm.theory import convergence_study
from tests.io.fixtures_v1 import as_input, intercepts, patients, plain

ROWS = 60
FORMAT_1 = Path(__file__).parents[1] / "stored" / "v1"
GRADES = pd.CategoricalDtype(["low", "middle", "high"], ordered=True)
CAPACITY = 2


def records(rows, seed):
    """The patients as JSON holds them, with an ordered grade, a date, a duration and a cost."""
    X, score = patients(rows, seed)
    random = np.random.default_rng(seed)
    more = {
        "grade": random.choice(GRADES.categories, rows),
        "seen": [f"2024-03-{day:02} 08:30" for day in random.integers(1, 29, rows)],
        "stay": random.integers(1, 99, rows),
        "fee": random.integers(1, 6, rows),
    }
    return X.assign(**more), score


def in_form(X, form):
    """The rows as one kind of model takes them."""
    if form in ("frame", "array", "sparse"):
        return as_input(X[["age", "smoker", "bmi", "insured", "clinic"]], form)
    if form == "gram":
        return np.outer(X.age, np.linspace(20, 80, ROWS)) / 2500
    if form == "bands":
        return in_form(X, "rich").assign(grade=X.fee.map({1: "1", 2: "2"}).fillna("3+"))
    if form == "towns":
        return pd.DataFrame({"age": X.age, "town": [f"t{hours - 1}" for hours in X.stay * X.fee]})
    return X.drop(columns=["insured", "clinic"]).assign(
        grade=X.grade.astype(GRADES),
        seen=pd.to_datetime(X.seen).dt.tz_localize("Europe/Berlin"),
        stay=pd.to_timedelta(X.stay, "h"),
    )


def as_file(X, path):
    """Write the rows with decimal commas, percent signs, and dates whose day comes first."""
    days = pd.to_datetime(X.seen).dt.strftime("%d/%m/%Y")
    shown = X[["age", "bmi", "smoker"]].assign(share=X.stay.astype(str) + "%", seen=days)
    shown.to_csv(path, sep=";", decimal=",", index=False)
    return path


def without_a_header(X, y, path):
    X.assign(y=y)[["y", "age", "stay"]].astype(int).to_csv(path, index=False, header=False)
    return path


def fitted_models(folder, scratch):
    """Each model's name, the form of its input, and the fitted estimator."""
    X, score = records(ROWS, seed=0)
    y = np.where(score > 0, "ill", "well")
    three = np.digitize(score, [-1, 1])
    rich = in_form(X, "rich")
    array = in_form(X, "array")
    knowledge = {path.stem: read_knowledge(path) for path in folder.glob("*.toml")}
    imputing = {"missing": "impute"}
    ill = {"loss": "logistic", "pos_label": "ill", **imputing}

    tuned = PriorSVCCV(knowledge["risks"], Cs=[1], rule_weights=[1], cv=2, ignore=["fee"], **ill)
    yield "tuned", "rich", tuned.fit(rich, y)
    boxes = PriorSVC(knowledge["actions"] + knowledge["promises"], kernel=Boxes(), **ill)
    yield "actions", "rich", boxes.fit(rich, y)
    yield "scales", "rich", PriorSVC(kernel=ColumnScales(), **ill).fit(rich, y)
    late = make_scheme("utility", region="seen > '2024-03-15' or grade == '3+'", region_cost=3)
    ignoring = PriorSVC(late, ignore=["seen", "grade"], **ill)
    yield "ignoring", "bands", ignoring.fit(in_form(X, "bands"), y)
    whole = PriorSVC(knowledge["rules"], kernel="linear", pos_label="ill", **imputing)
    yield "rules", "rich", whole.fit(rich, y)
    regressor = PriorSVR(knowledge["quantity"], kernel="linear", **imputing)
    yield "regressor", "rich", regressor.fit(rich, score)

    mesh = make_scheme("mangasarian_wild", region="age > 60", points=rich.dropna()[:2])
    region = make_scheme("utility", region="bmi > 28", region_cost=3) + mesh
    yield "regional", "rich", PriorSVC(region, kernel=Regional(), **ill).fit(rich, y)
    yield "young-stream", "rich", OnlinePriorSVC(region, landmarks=6, **ill).fit(rich[:20], y[:20])
    at = np.arange(1020) % ROWS
    stream = OnlinePriorSVC(knowledge["actions"], landmarks=6, **ill)
    yield "stream", "rich", stream.partial_fit(rich.iloc[at], y[at])

    table = {"home": {0: 0, 1: 2, 2: 9}, "ward": {0: 1, 1: 0, 2: "x0 / 20"}, 7: {0: 4, 1: 2, 2: 0}}
    actions = make_scheme("actions", table=table, default="home")
    yield "pairs", "array", PriorSVC(**imputing).fit(array, three)
    yield "class-risks", "array", PriorSVC(actions, loss="logistic", **imputing).fit(array, three)
    one_against_rest = PriorSVCCV(Cs=[1], kernels=["linear"], cv=2, **imputing)
    yield "tuned-classes", "array", one_against_rest.fit(array, three)
    yield "clustering", "array", SupportVectorClustering(**imputing).fit(array)

    algebra = 2 * Gaussian(0.5) * Polynomial(2, coef0=1.0) + Linear() + Laplacian() + Spline()
    algebra += GaussianMixture([0.1, 1], [1, 2]) + PowerSeries([1, 1, 0.5])
    yield "algebra", "array", PriorSVC(kernel=algebra, **imputing).fit(array, y)
    hard = PriorSVC(C=np.inf, gamma=30, **imputing)
    yield "sparse", "sparse", hard.fit(sparse.csr_array(array[:20]), y[:20])
    ages = np.linspace(20, 80, ROWS)
    yield "gram", "gram", PriorSVC(kernel="precomputed").fit(np.outer(ages, ages) / 2500, ages > 45)
    towns = pd.DataFrame({"age": np.resize(X.age, 2400)})
    towns["town"] = [f"t{row % (60 if row < 1200 else 1200)}" for row in towns.index]
    yield "pooled", "towns", PriorSVC(kernel="linear").fit(towns, np.resize(y, 2400))
    model = PriorSVC(**imputing).formulate(array, y)
    model.add(model.slope(array[:1], "x0") <= -0.1)
    yield "slope", "array", model.solve()

    from_file = read_table(as_file(X, scratch / "rows.csv"), dates=True, text_columns=["smoker"])
    yield "read", "file", PriorSVC(kernel="linear", **imputing).fit(from_file, y)
    bare = without_a_header(X, three > 0, scratch / "bare.csv")
    command = ["fit", bare, "--target", "x0", "--C", "1", "--out", scratch / "m"]
    subprocess.run([sys.executable, "-m", "priorsvm", *command], check=True)
    yield "headless", "bare file", load(scratch / "m")
    yield "from-format-1", "frame", load(FORMAT_1 / "catalogue" / "cv-logistic-original.priorsvm")


def new_rows(model, X, form, scratch):
    if form == "file":  # in which only the model can tell that the day comes first
        return read_table(as_file(X.assign(seen="2024-03-04"), scratch / "new.csv"), like=model)
    if form == "bare file":
        return read_table(without_a_header(X, 0, scratch / "new.csv"), like=model)
    return in_form(X, form)


def answers(model, X):
    """The parameters, fitted attributes and answers. A stream is also taken one batch further."""
    found = {name: value for name, value in vars(model).items() if not name.startswith("_")}
    found["intercept_"] = intercepts(model)
    for method in ("predict", "decision_function", "predict_proba"):
        if hasattr(model, method):
            found[method] = getattr(model, method)(X)
    if hasattr(model, "predict_proba"):
        found["decide"] = model.decide(X)
        if len(model.classes_) == 2 and "guarantee" not in repr(model.scheme).lower():
            found["within a capacity"] = model.decide(X, capacity=CAPACITY)
    if getattr(model, "kernel", None) == "linear":
        found["explain"] = model.explain(X)
    if hasattr(model, "partial_fit"):
        model.partial_fit(X, np.resize(["ill", "well"], len(X)))
        found["after another batch"] = model.decision_function(X)
    return as_json(found)


def as_json(value):
    return json.loads(json.dumps(plain(value), default=str))


def study(folder, seeds):
    bound = make_scheme("risk", region="x0 > 0.5", at_least=0.3)
    schemes = {
        "bounded": PriorSVC(bound + make_scheme("lin", fn_cost="2 + x0"), loss="logistic"),
        "mirrored": make_scheme("invariance", transform={"x0": "-x0"}),
    }
    settings = {"sizes": [50], "points": 2**10, "kernel": "region"}
    return convergence_study("vee", schemes, seeds=seeds, folder=folder, **settings)


def store(folder, scratch):
    rows, _ = records(6, seed=1)
    schemes = {path.name: as_json(read_knowledge(path)) for path in sorted(folder.glob("*.toml"))}
    results = study(folder / "study", seeds=1).results
    lines = [plain(rows), schemes, as_json(results)]
    for name, form, model in fitted_models(folder, scratch):
        save(model, folder / f"{name}.priorsvm")
        lines.append([name, form, answers(model, new_rows(model, rows, form, scratch))])
    (folder / "outputs.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as temporary:
        store(Path(sys.argv[1]), Path(temporary))
