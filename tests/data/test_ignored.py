"""Columns that rules and costs see, but that no model learns from."""

import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from priorsvm import PriorClassifier, PriorSVC, PriorSVCCV, load, make_scheme, save
from priorsvm.exceptions import InputError
from priorsvm.plots import plot_effects

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*target leakage")
IGNORED = ["id", "loss", "branch"]
SCHEME = make_scheme("lin", fn_cost="loss") + make_scheme("utility", region="branch == 'north'")


@pytest.fixture
def rows(patients):
    """The ignored columns give the label away."""
    X, y = patients
    y = (y == "ill").astype(int)
    loss = 1 + y + np.arange(len(y)) % 7 / 10
    X = X.assign(id=[f"p{at}" for at in X.index], loss=loss, branch=np.where(y, "north", "south"))
    return X[["id", "age", "loss", "smoker", "branch", "bmi"]], y


@pytest.mark.parametrize("model", [PriorSVC(loss="logistic"), PriorSVCCV(cv=2, missing="impute")])
@pytest.mark.slow
def test_the_probabilities_are_those_of_a_model_that_never_had_the_columns(rows, model, tmp_path):
    X, y = rows
    features = X.drop(columns=IGNORED)
    probabilities = (
        model.set_params(scheme="original", ignore=None).fit(features, y).predict_proba(features)
    )
    save(model.set_params(scheme=SCHEME, ignore=IGNORED).fit(X, y), tmp_path / "model")
    model = load(tmp_path / "model")
    assert list(model.feature_names_in_) == list(X)
    np.testing.assert_allclose(model.predict_proba(features), probabilities, atol=1e-9)

    is_positive = probabilities[:, 1] * X.loss * np.where(y, 2, 1) >= probabilities[:, 0]
    assert (model.predict(X.drop(columns="id").iloc[:, ::-1]) == is_positive).all()
    assert (model.predict(pl.from_pandas(X)) == is_positive).all()
    explained = model.explain(X)
    assert list(explained) == ["base", "age", "smoker", "bmi", "(costs)"]
    np.testing.assert_allclose(explained.sum(axis=1), model.decision_function(X))
    assert len(plot_effects(model, X)) == 3


def test_a_hinge_model_takes_its_weights_from_an_ignored_column(noisy):
    X, y = noisy
    loss = 1 + np.arange(len(y)) % 5
    both = np.column_stack([loss, X])
    model = PriorSVC(make_scheme("lin", fn_cost="x0"), ignore=[0]).fit(both, y)
    weighted = PriorSVC(standardize=False, gamma=1 / 3)
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    weighted.fit(scaled, y, np.where(y, loss, 1))
    np.testing.assert_allclose(
        model.decision_function(both), weighted.decision_function(scaled), atol=1e-5
    )
    with pytest.raises(InputError, match="expecting 4 features"):
        model.predict(X)


def test_later_costs_may_read_any_column_of_the_new_rows(rows):
    X, y = rows
    model = PriorSVC(loss="logistic", ignore=IGNORED).fit(X, y)
    risk = model.predict_proba(X)[:, 1]
    costs = make_scheme("lin", fn_cost="loss", fp_cost="fee")
    assert (model.predict(X.assign(fee=3), costs=costs) == (risk * X.loss >= (1 - risk) * 3)).all()


def test_a_cost_column_is_never_imputed_and_is_missed_by_name(rows):
    X, y = rows
    model = PriorSVC(SCHEME, loss="logistic", missing="impute", ignore=IGNORED).fit(X, y)
    with pytest.raises(InputError, match="'loss' is undefined in row 3 .* loss is missing"):
        model.predict(X.assign(loss=X.loss.mask(X.index == 3)))
    with pytest.raises(InputError, match="names 'loss', which is not a column"):
        model.predict(X.drop(columns="loss"))


@pytest.mark.filterwarnings("ignore:The data contradicts")
@pytest.mark.slow
def test_monotonic_constraints_and_functions_see_ignored_columns(rows):
    X, y = rows
    X = X.assign(id=X.id.mask(X.index == 0), when=pd.date_range("2020-01-01", periods=len(X)))
    scheme = (
        make_scheme("mangasarian_wild", region="smoker == 'yes' and age > 70", points=20)
        + make_scheme("monotone", column="age", region="when > '2020-02-01'")
        + make_scheme("utility", region=lambda X: 2 - X["loss"])
        + make_scheme("risk", region="age > 75", at_least=0.7)
    )
    with pytest.raises(InputError, match="depend on 'when', which is ignored"):
        PriorSVCCV(scheme, ignore=[*IGNORED, "when"]).fit(X, y)
    model = PriorSVCCV(scheme.first, cv=2, rule_weights=[1], ignore=[*IGNORED, "when"]).fit(X, y)
    scrambled = X.assign(branch="south", loss=0, when=X.when[0])
    np.testing.assert_array_equal(model.predict_proba(scrambled), model.predict_proba(X))
    assert (model.predict_proba(X.assign(age=X.age + 1)) >= model.predict_proba(X))[:, 1].all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ignore": ["idd"]}, "Did you mean 'id'"),
        ({"ignore": range(6)}, "every column"),
        ({"ignore": IGNORED, "scheme": make_scheme("monotone", column="loss")}, "is ignored"),
    ],
)
def test_bad_ignore_arguments_are_named(rows, settings, message):
    with pytest.raises(InputError, match=message):
        PriorSVC(**settings).fit(*rows)


def test_sparse_rows_are_refused(noisy):
    with pytest.raises(InputError, match="dense rows"):
        PriorSVC(ignore="x0").fit(sparse.csr_array(noisy[0]), noisy[1])


MIDNIGHT_IN_TOKYO = pd.Timestamp("2020-01-02", tz="Asia/Tokyo")
HOUR = pd.Timedelta(hours=1)
# The training values outside and inside the region, its rule, and the same two in another form.
OTHER_FORMS = {
    "another time zone": (
        [MIDNIGHT_IN_TOKYO - HOUR, MIDNIGHT_IN_TOKYO + HOUR],
        "c >= '2020-01-02'",
        pd.to_datetime(["2020-01-01 14:00Z", "2020-01-01 16:00Z"]),
    ),
    "dates as text": (
        [MIDNIGHT_IN_TOKYO - HOUR, MIDNIGHT_IN_TOKYO + HOUR],
        "c >= '2020-01-02'",
        ["2020-01-01 23:00", "2020-01-02 01:00"],
    ),
    "a number in a interval": (["2", "4+"], "c == '4+'", ["2", "5"]),
    "intervals as numbers": (["2", "4+"], "c == '4+'", [2, 4]),
    "codes as numbers": (["x", "7"], "c == '7'", [8, 7]),
    "booleans as numbers": (["False", "True"], "c == 'True'", [0, 1]),
}


@pytest.mark.parametrize("form", OTHER_FORMS)
@pytest.mark.parametrize("kind", ["own", "saved", "borrowed"])
def test_a_rule_reads_an_ignored_column_as_in_training(form, kind, tmp_path):
    trained, rule, new = OTHER_FORMS[form]
    X = pd.DataFrame({"x": np.arange(80) // 8, "c": trained * 40})
    y = np.resize([1, 1, 0, 0, 0, 0, 0, 0], 80)  # a risk of 1/4, worth flagging only in the region
    scheme = make_scheme("utility", region=rule, region_cost=9)
    model = PriorSVC(scheme, loss="logistic", ignore="c")
    if kind == "borrowed":
        model = PriorClassifier(LogisticRegression(), scheme, ignore="c")
    model.fit(X, y)
    if kind == "saved":
        save(model, tmp_path / "model")
        model = load(tmp_path / "model")
    assert model.predict(pd.DataFrame({"x": 3, "c": new})).tolist() == [0, 1]


def test_a_model_file_holds_no_values_of_an_ignored_identifier(noisy, tmp_path):
    X = pd.DataFrame(noisy[0][:20]).add_prefix("x").assign(name=["Ada", "Bo"] * 10)
    save(PriorSVC(ignore="name").fit(X, noisy[1][:20]), tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        assert b"Ada" not in archive.read("model.json")


@pytest.mark.parametrize(
    "scheme",
    [
        make_scheme("mangasarian_wild", region="loss > 2 and age > 70"),
        make_scheme("mangasarian_wild", region="loss > 2", points="all"),
        make_scheme("mangasarian_wild", region=lambda X: 2 - X["loss"]),
        make_scheme("risk", region=lambda X: 2 - X["loss"], at_least=0.6),
    ],
)
def test_a_rule_about_the_class_cannot_read_an_ignored_column(rows, scheme):
    with pytest.raises(InputError, match="depend on 'loss', which is ignored"):
        PriorSVC(scheme, kernel="linear", loss="logistic", ignore=IGNORED).fit(*rows)


def test_an_integer_is_a_label_or_a_position_and_never_both(noisy):
    X, y = noisy
    frame = pd.DataFrame(np.column_stack([y, X]), columns=[10, 20, 30, 0])
    model = PriorSVC(kernel="linear", ignore=[10])
    expected = PriorSVC(kernel="linear").fit(X, y)
    np.testing.assert_allclose(model.fit(frame, y).coef_, expected.coef_)
    with pytest.raises(InputError, match="one column's label and another's position"):
        PriorSVC(ignore=[0]).fit(frame, y)
    for rows, ignored, column in [(frame, 10, 20), (frame.to_numpy(), 0, 1)]:
        problem = model.set_params(ignore=ignored).formulate(rows, y)
        problem.add(problem.slope(rows[:1], column) == 7)
        assert problem.solve().coef_[0, 0] == pytest.approx(7, abs=1e-3)
