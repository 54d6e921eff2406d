"""The table that another library's estimator sees, in `compare` and in `PriorClassifier`."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from scipy.special import logit
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

from priorsvm import PriorClassifier, PriorSVC, compare, make_scheme
from priorsvm.exceptions import DataWarning, InputError, KnowledgeWarning

random = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "site": random.choice(["north", "south", "west"], 200),
        "debt": random.normal(size=200),
        "size [m², net]": random.integers(1, 90, 200),
        "branch": pd.Categorical(random.choice([3, 10, 20], 200)),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 99, 200), "D"),
    }
)
IS_BAD = 2 * X.debt + 2 * (X.site == "west") > random.logistic(size=200)
Y = np.where(IS_BAD, "bad", "good")
COSTS = make_scheme("lin", fn_cost=3)
TRAIN, TEST = np.arange(150), np.arange(150, 200)
LIGHTGBM = LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1)
BY_NAME = make_column_transformer(
    (OneHotEncoder(handle_unknown="ignore"), make_column_selector("site|branch")),
    (StandardScaler(), ["debt"]),
)
ESTIMATORS = {
    "lightgbm": LIGHTGBM,
    "xgboost": XGBClassifier(n_estimators=5, n_jobs=1),
    "xgboost with categories": XGBClassifier(n_estimators=5, n_jobs=1, enable_categorical=True),
    "search": GridSearchCV(HistGradientBoostingClassifier(max_iter=5), {}, cv=2),
    "naive Bayes": BernoulliNB(),
    "pipeline": make_pipeline(BY_NAME, LogisticRegression()),
}


@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.DataWarning")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_deployed_model_is_the_one_that_was_compared(name):
    rows = X.mask(np.random.default_rng(1).random(X.shape) < 0.05)
    rows.loc[[3, 160], "size [m², net]"] = 999999
    rows.loc[170, "site"] = "east"
    settings = {"pos_label": "bad", "missing": "impute"}
    result = compare(
        {"m": ESTIMATORS[name]},
        rows,
        Y,
        costs=COSTS,
        cv=[(TRAIN, TEST)],
        baselines=False,
        **settings,
    )
    model = PriorClassifier(ESTIMATORS[name], COSTS, **settings).fit(rows.iloc[TRAIN], Y[TRAIN])
    proba = model.predict_proba(rows.iloc[TEST, ::-1])[:, 0]
    np.testing.assert_allclose(result.risks["m + threshold"], proba)
    assert result.table().misses["m"] == np.sum(IS_BAD[TEST] & (proba < 0.5)) < 10


def test_a_booster_gets_categories_and_missing_values_as_it_takes_them():
    rows = X[["site", "debt", "branch"]].assign(debt=X.debt.mask(X.index % 7 == 0))
    native = rows.astype({"site": "category"})
    expected = clone(LIGHTGBM).fit(native, Y).predict_proba(native)
    model = PriorClassifier(LIGHTGBM).fit(rows, Y)
    np.testing.assert_allclose(model.predict_proba(rows), expected)
    with pytest.warns(DataWarning, match="'east', not seen in training"):
        unseen = model.predict_proba(rows.assign(site="east"))
    np.testing.assert_array_equal(unseen, model.predict_proba(rows.assign(site=None)))


def test_other_classifiers_get_one_hot_columns_and_imputed_values():
    rows = X[["site", "debt"]].assign(debt=X.debt.mask(X.index % 7 == 0))
    line = LogisticRegression(tol=1e-10)
    with pytest.raises(InputError, match="missing value .* 'debt'"):
        PriorClassifier(line).fit(rows, Y)
    by_hand = pd.get_dummies(rows.fillna({"debt": rows.debt.mean()})).assign(na=rows.debt.isna())
    np.testing.assert_allclose(
        PriorClassifier(line, missing="impute").fit(rows, Y).predict_proba(rows),
        line.fit(by_hand, Y).predict_proba(by_hand),
        atol=1e-6,
    )


def test_a_pipeline_gets_raw_columns_that_a_table_cannot_hold():
    rows = pd.concat([X] * 6, ignore_index=True)
    y = np.tile(Y, 6)
    rows["note"] = [f"{label} case {at}" for at, label in enumerate(y)]
    steps = make_column_transformer(
        (CountVectorizer(), "note"), (OneHotEncoder(categories=[[3, 10, 20]]), ["branch"])
    )
    pipeline = make_pipeline(steps, LogisticRegression())
    model = PriorClassifier(pipeline, missing="impute").fit(rows, y)
    expected = pipeline.fit(rows, y).predict_proba(rows.assign(branch=rows.branch.mode()[0]))
    np.testing.assert_allclose(model.predict_proba(rows.assign(branch=None)), expected)
    with pytest.raises(InputError, match="'note' holds neither"):
        model.explain(rows[:2])


def test_a_classifier_without_probabilities_is_compared_on_the_same_table():
    rows, split = X[["site", "debt"]], [(TRAIN, TEST)]
    result = compare({"m": LinearSVC()}, rows, IS_BAD, costs=COSTS, cv=split, baselines=False)
    by_hand = pd.get_dummies(rows)
    predicted = LinearSVC().fit(by_hand.iloc[TRAIN], IS_BAD[TRAIN]).predict(by_hand.iloc[TEST])
    assert result.table().misses["m"] == np.sum(IS_BAD[TEST] & ~predicted)


@pytest.mark.parametrize("model", [LogisticRegression(), PriorSVC(loss="logistic")], ids=str)
def test_compare_ignores_the_right_column_of_an_array(model):
    rows = np.column_stack([X["size [m², net]"], X.debt])
    settings = {"cv": [(TRAIN, TEST)], "baselines": False}
    costs = make_scheme("lin", fn_cost="x0")
    found = compare({"m": model}, rows, IS_BAD, costs=costs, ignore=[0], **settings).risks
    expected = model.fit(rows[TRAIN, 1:], IS_BAD[TRAIN]).predict_proba(rows[TEST, 1:])
    np.testing.assert_allclose(found, expected[:, 1:], atol=1e-6)


@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.DataWarning")
@pytest.mark.parametrize("name", ["lightgbm", "xgboost", "pipeline"])
def test_explanations_sum_to_the_score_on_awkward_rows(name):
    rows = X.mask(np.random.default_rng(1).random(X.shape) < 0.05)
    scheme = make_scheme("lin", fn_cost="1 + abs(debt)")
    scheme += make_scheme("risk", region="site == 'west'", at_least=0.9)
    model = PriorClassifier(ESTIMATORS[name], scheme, pos_label="bad", missing="impute")
    new = rows[:6].assign(site=["west", " West", "east", None, "north", "south"], branch=[3, 7] * 3)
    with pytest.warns(KnowledgeWarning):
        explained, scores = model.fit(rows, Y).explain(new), model.decision_function(new)
    assert list(explained) == ["base", *X, "(bounds)", "(costs)"]
    np.testing.assert_allclose(explained.sum(axis=1), scores)


def test_a_pipeline_is_explained_on_numbers_that_it_has_seen():
    rows = pd.DataFrame({"code": X["size [m², net]"] * 10, "debt": X.debt})
    steps = make_column_transformer((OneHotEncoder(), ["code"]), remainder="passthrough")
    model = PriorClassifier(make_pipeline(steps, LogisticRegression())).fit(rows, IS_BAD)
    assert model.decide(rows[:1], reasons=1).reason_1.str.startswith("debt is").all()


def test_xgboost_gets_new_rows_as_sparse_as_its_training_rows():
    rows = sparse.csr_array(np.column_stack([X.debt.where(X.debt > 0, 0), X.site == "west"]))
    model = PriorClassifier(ESTIMATORS["xgboost"]).fit(rows, IS_BAD)
    expected = logit(clone(model.estimator).fit(rows, IS_BAD).predict_proba(rows[:9])[:, 1])
    np.testing.assert_allclose(model.explain(rows[:9]).sum(axis=1), expected, atol=1e-5)


def test_a_pipeline_with_every_column_ignored_is_refused():
    model = PriorClassifier(make_pipeline(LogisticRegression()), ignore=list(X))
    with pytest.raises(InputError, match="names every column"):
        model.fit(X, Y)
