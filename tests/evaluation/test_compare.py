"""`compare` and `check_knowledge` under each kind of scheme, against the same steps by hand."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from click.testing import CliRunner
from joblib import parallel_config
from scipy import stats
from scipy.optimize import brentq
from scipy.stats import norm
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from priorsvm import PriorClassifier, PriorSVC, PriorSVCCV, PriorSVRCV, Scheme, compare, make_scheme
from priorsvm._cli import main
from priorsvm._evaluation.baselines import CalibratedSVM
from priorsvm.exceptions import InputError
from priorsvm.kernels import Boxes
from priorsvm.metrics import (
    audit,
    check_knowledge,
    evaluate,
    published_models,
    utility_scorer,
)
from tests.evaluation.loans import (
    ACTION_COSTS,
    ACTIONS,
    COSTS,
    FOLDS,
    FORMULA_COSTS,
    LIN,
    X,
    Y,
    compare_one,
    linear,
    loans,
    out_of_fold_proba,
)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore:.*target leakage")
@pytest.mark.usefixtures("untuned_baselines")
@pytest.mark.slow
def test_cost_formulas_on_an_ignored_column():
    leaky = X.assign(amount=X.amount + 1000 * Y, id=[f"L{n}" for n in range(300)])
    result = compare_one(linear(FORMULA_COSTS, ignore=["amount", "id"]), leaky, baselines=True)
    proba = out_of_fold_proba(make_pipeline(StandardScaler(), LogisticRegression()), X[["a", "b"]])
    paid = np.where(proba * 0.5 * leaky.amount >= 20, 20, 0.5 * leaky.amount * Y)
    assert result.table().cost["logistic regression"] == pytest.approx(paid.mean())
    assert all(roc_auc_score(Y, proba) < 0.95 for _, proba in result.risks.items())
    assert compare_one(linear(FORMULA_COSTS), leaky, ignore=["amount", "id"]).folds.m.equals(
        result.folds.m
    )


@pytest.mark.usefixtures("untuned_baselines")
def test_actions_are_charged_by_their_table():
    result = compare_one(linear(ACTIONS), baselines=True)
    proba = out_of_fold_proba(linear(ACTIONS))
    table = pd.DataFrame(ACTION_COSTS).to_numpy()
    chosen = (np.column_stack([1 - proba, proba]) @ table).argmin(axis=1)
    cost = result.table().cost
    assert cost["m"] == pytest.approx(table[Y, chosen].mean())
    assert cost["one action for all"] == pytest.approx(table[Y].mean(axis=0).min())
    assert result.table().misses["m"] == np.sum((chosen == 0) & (Y == 1))
    scores = cross_val_score(linear(ACTIONS), X, Y, cv=FOLDS, scoring=utility_scorer())
    np.testing.assert_allclose(-scores, result.folds["m"])


def test_a_model_without_the_actions_takes_the_one_that_suits_its_prediction():
    predicted = cross_val_predict(PriorSVC(), X, Y, cv=FOLDS)
    paid = pd.DataFrame(ACTION_COSTS).to_numpy()[Y, 2 * predicted]
    assert compare_one(PriorSVC(), costs=ACTIONS).table().cost["m"] == pytest.approx(paid.mean())


@pytest.mark.parametrize("capacity", [30, 0.1])
@pytest.mark.usefixtures("untuned_baselines")
def test_a_capacity_binds_every_method(capacity):
    models = {
        "m": linear(FORMULA_COSTS),
        "hinge": PriorSVC(FORMULA_COSTS),
        "svc": make_pipeline(StandardScaler(), SVC()),
    }
    result = compare(models, X, Y, costs=FORMULA_COSTS, cv=FOLDS, capacity=capacity)
    saving = (
        (out_of_fold_proba(linear(FORMULA_COSTS)) * 0.5 * X.amount - 20).to_numpy().reshape(3, 100)
    )
    called = (saving >= np.sort(saving)[:, [-10]]).ravel()
    paid = np.where(called, 20, 0.5 * X.amount * Y)
    table = result.table().drop("flag the region")
    assert table.cost["m"] == pytest.approx(paid.mean())
    assert (Y.sum() - table.misses + table.false_alarms == 30).all()
    assert table.false_alarms["svc"] < 12 < table.false_alarms["flag all"]


@pytest.mark.slow
@pytest.mark.usefixtures("untuned_baselines")
def test_the_baselines_meet_the_guarantee_too():
    rows, y = loans(1200)
    guarantee = make_scheme("guarantee", mistake="miss", cap=0.1, confidence=0.9)
    result = compare({"lr": LogisticRegression()}, rows, y, costs=guarantee, cv=2, repeats=1)
    result.save_report("r.html")
    assert "no model: flagging every case" in " ".join(Path("r.html").read_text("utf-8").split())
    table = result.table()
    fn_rate = table.misses / y.sum()
    assert fn_rate["lr"] > 0.3 and table.cost.idxmin() == "lr"
    assert list(table.index[table.verdict == "breaks a promise"]) == list(table.index[-2:])
    assert set(table.index[-2:]) == {"lr", "flag the region"}
    assert (fn_rate[["lr + threshold", "Platt + threshold", "boosted trees"]] < 0.13).all()


@pytest.mark.slow
def test_boosted_trees_learn_what_a_line_cannot():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.normal(size=600), "site": random.choice(list("abc"), 600)})
    rows.loc[:99, "x"] = np.nan
    y = np.where(rows.x.isna(), True, (rows.x > 0) ^ (rows.site == "a"))
    result = compare([], rows, y, costs="original", holdout=0.3, missing="impute")
    assert result.table().cost["boosted trees"] < 0.03 < result.table().cost["logistic regression"]
    assert "Missing values in 'x' were filled in" in str(result)


@pytest.mark.slow
def test_the_platt_baseline_is_scikit_learns_calibration():
    rows = StandardScaler().fit_transform(X)
    ours = CalibratedSVM().fit(rows, Y)
    chosen = ours.calibrated_.estimator
    peer = SVC(C=chosen.C, gamma=chosen.gamma)
    peer = CalibratedClassifierCV(peer, cv=ours.calibrated_.cv, ensemble=False).fit(rows, Y)
    np.testing.assert_allclose(ours.predict_proba(rows), peer.predict_proba(rows), atol=0.03)


def test_a_single_holdout_has_the_error_of_its_rows():
    result = compare({"m": linear(LIN), "hinge": PriorSVC()}, X, Y, costs=LIN, holdout=0.4)
    proba = result.risks["m"].droplevel("fold")
    y = Y[proba.index]
    paid = np.where(proba >= 0.2, 1 - y, 4 * y)
    row = result.table("flag all").loc["m"]
    assert len(proba) == 120 and row.cost == pytest.approx(paid.mean())
    assert row.cost_se == pytest.approx(paid.std(ddof=1) / np.sqrt(120))
    assert row.difference_se == pytest.approx((paid - (1 - y)).std(ddof=1) / np.sqrt(120))


def test_copies_in_a_group_add_no_certainty():
    rows = pd.concat([X] * 4, ignore_index=True)
    groups = np.tile(np.arange(300), 4)
    result = compare_one(linear(LIN), rows, np.tile(Y, 4), cv=5, holdout=0.4, groups=groups)
    proba = result.risks["m"].droplevel("fold")[:120]
    paid = np.where(proba >= 0.2, 1 - Y[proba.index], 4 * Y[proba.index])
    assert result.table().cost_se["m"] == pytest.approx(paid.std(ddof=1) / np.sqrt(120))


def test_a_holdout_from_a_table_of_counts():
    rows = pd.DataFrame({"site": list("aabb")})
    result = compare_one(
        linear(LIN), rows, [0, 1, 0, 1], cv=5, holdout=0.25, counts=[900, 100, 500, 500]
    )
    paid = np.repeat([0, 4, 1, 0], [900, 100, 500, 500])
    row = result.table().loc["m"]
    assert row.cost_se == pytest.approx(paid.std() / np.sqrt(500), rel=0.1)
    assert abs(row.cost - paid.mean()) < 3 * row.cost_se


class BeyondTraining(ClassifierMixin, BaseEstimator):
    """Predicts 1 for a row whose first column is beyond all that it has seen."""

    def fit(self, X, y):
        self.classes_ = np.array([0, 1])
        self.latest_ = np.asarray(X)[:, 0].max()
        return self

    def predict(self, X):
        return (np.asarray(X)[:, 0] > self.latest_).astype(int)


@pytest.mark.parametrize("spelling", [lambda day: day, lambda day: day.astype(str)])
@pytest.mark.parametrize(("holdout", "tested"), [(None, 225), (0.3, 90)])
def test_a_split_by_time_tests_only_on_later_rows(holdout, tested, spelling):
    number = np.random.default_rng(0).permutation(np.repeat(np.arange(20), 15))
    day = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(number, "D"))
    rows = pd.DataFrame({"day": spelling(day), "number": number})
    result = compare_one(BeyondTraining(), rows, costs=LIN, cv=3, time="day", holdout=holdout)
    counts = result.mistakes.loc[("m", "all", "all")]
    assert counts.rows == tested and counts.misses == 0
    assert counts.false_alarms == tested - counts.positives
    assert f"earliest {300 - tested} rows" in result.notes[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cv": 3, "time": "amont"}, "Did you mean 'amount'"),
        ({"cv": 3, "time": ["1/2/2024"] * 300}, "numbers or dates"),
        ({"cv": 3, "time": np.zeros(300)}, "same time"),
        ({"cv": 3, "time": Y}, "none of the class 1"),
        ({"holdout": 0.3}, "its own splits"),
        ({"cv": 3, "holdout": 30}, "holdout must be"),
        ({"capacity": -1}, "capacity must be"),
        ({"capacity": 5, "sample_weight": X.amount}, "counts rows"),
        ({"cv": [(range(200), [250])], "sample_weight": X.index < 200}, "No split has a row"),
        ({"reference": "Platt + threshold"}, "reference"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        compare_one(linear(LIN), **settings)


def test_out_of_fold_probabilities_have_the_callers_index():
    rows = X.set_axis([f"L{number}" for number in range(300)])
    proba = compare_one(linear(LIN, pos_label=0), rows).risks
    assert proba.index.get_level_values("row").equals(rows.index)
    np.testing.assert_allclose(proba["m"], 1 - out_of_fold_proba(linear(LIN, pos_label=0)))


def test_another_librarys_probabilities_get_the_threshold():
    model = LogisticRegression(max_iter=1000)
    cost = compare_one(model, costs=LIN).table().cost
    proba = out_of_fold_proba(model)
    for name, threshold in {"m": 0.5, "m + threshold": 0.2}.items():
        assert cost[name] == pytest.approx(np.where(proba >= threshold, 1 - Y, 4 * Y).mean())
    assert compare_one(PriorClassifier(model, LIN)).table().cost["m"] == pytest.approx(
        cost["m + threshold"]
    )


def test_numeric_columns_are_not_scaled_beside_categorical_ones():
    class Cutoff(BeyondTraining):
        def predict(self, X):
            return (X[:, 0] > 140).astype(int)

    rows = pd.DataFrame({"amount": X.amount, "site": ["a", "b"] * 150})
    assert compare_one(Cutoff(), rows, (X.amount > 140) * 1, costs=LIN).table().cost["m"] == 0


def test_the_positive_label_reaches_wrapped_models():
    models = {
        "bare": linear(LIN),
        "search": GridSearchCV(linear(LIN), {"C": [1]}, cv=2),
        "pipeline": make_pipeline(StandardScaler(), linear(LIN)),
    }
    folds = compare(models, X, Y, costs=LIN, pos_label=0, cv=FOLDS, baselines=False).folds
    assert list(folds) == list(models) and (folds.nunique(axis=1) == 1).all()
    assert models["search"].estimator.pos_label is None


def test_a_routed_search_gets_groups_only_if_it_wants_them():
    search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": [1]}, cv=2)
    settings = {"costs": LIN, "groups": np.arange(300) // 4, "cv": 2, "repeats": 1}
    with sklearn.config_context(enable_metadata_routing=True):
        routed = compare_one(search, **settings)
    assert routed.folds.equals(compare_one(search.estimator, **settings).folds)


def test_a_failing_model_is_named():
    with pytest.raises(InputError, match="'m' failed on a fold of 200 training rows: .*n_neigh"):
        compare_one(KNeighborsClassifier(250), costs=LIN)


def test_duplicates_that_a_splitter_separates_are_tested_once_and_together():
    rows, y = pd.concat([X] * 3, ignore_index=True), np.tile(Y, 3)
    tested = compare_one(linear(LIN), rows, y).risks.index.to_frame(index=False)
    assert sorted(tested.row) == list(range(900))
    assert (tested.groupby(tested.row % 300).fold.nunique() == 1).all()
    assert tested.fold.value_counts().between(230, 370).all()


@pytest.mark.usefixtures("untuned_baselines")
@pytest.mark.slow
def test_multiclass():
    flowers, species = (np.delete(part, 142, 0) for part in load_iris(return_X_y=True))  # a copy
    folds = KFold(3, shuffle=True, random_state=0)
    action_costs = {kind: {true: abs(true - kind) for true in range(3)} for kind in range(3)}
    scheme = make_scheme("actions", table=action_costs | {"ask": dict.fromkeys(range(3), 0.2)})
    result = compare(
        {"m": linear(scheme), "hinge": PriorSVC()}, flowers, species, costs=scheme, cv=folds
    )
    proba = cross_val_predict(linear(scheme), flowers, species, cv=folds, method="predict_proba")
    np.testing.assert_allclose(result.risks["m"].droplevel("fold").sort_index(), proba)
    table = np.column_stack([pd.DataFrame(action_costs), np.full(3, 0.2)])
    paid = table[species, (proba @ table).argmin(axis=1)]
    assert result.table().cost["m"] == pytest.approx(paid.mean())

    predicted = cross_val_predict(PriorSVC(), flowers, species, cv=folds)
    assert result.table().mistakes["hinge"] == np.sum(predicted != species)
    found = evaluate("original", flowers, species, predicted)
    assert found.error == found.cost == pytest.approx(np.mean(predicted != species))
    wrongly_2 = np.sum((predicted == 2) & (species != 2))
    assert found.mistakes.false_alarms["2", "class"] == wrongly_2
    with pytest.raises(InputError, match="positive and a negative class"):
        audit(LIN, flowers, species)


def test_a_wrapper_that_averages_probabilities_gets_the_costs_back():
    bagged = BaggingClassifier(linear("original"), 3, random_state=0)
    model = PriorClassifier(bagged, LIN).fit(X, Y)
    assert (model.predict(X) == (bagged.fit(X, Y).predict_proba(X)[:, 1] >= 0.2)).all()


def test_knowledge_is_checked_under_actions_on_the_future():
    wrong = make_scheme("monotone", column="a", increasing=False)
    gains = check_knowledge(linear(ACTIONS + wrong), X, Y, time="amount", holdout=0.5)
    with_it, without = (
        compare_one(linear(scheme), cv=5, time="amount", holdout=0.5).table().cost["m"]
        for scheme in (ACTIONS + wrong, ACTIONS)
    )
    assert gains.verdict.iloc[0] == "hurts"
    assert gains.cost_gain.iloc[0] == pytest.approx(without - with_it)


@pytest.mark.usefixtures("untuned_baselines", "short_search")
def test_the_command_splits_by_time_and_writes_the_probabilities():
    X.assign(bad=Y, day=np.arange(300)).to_csv("t.csv", index=False)
    command = "compare t.csv --target bad --fn-cost amount --ignore amount --time day --holdout 30%"
    result = CliRunner().invoke(main, [*command.split(), "--capacity", "9", "--risks", "r.csv"])
    assert "at most 10% of the cases" in result.output
    proba = pd.read_csv("r.csv")
    assert proba.row.tolist() == list(range(210, 300))
    line = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[["a", "b"]][:210], Y[:210])
    expected = line.predict_proba(X[["a", "b"]][210:])[:, 1]
    np.testing.assert_allclose(proba["logistic regression"], expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.usefixtures("short_search")
def test_the_published_models_against_a_chosen_reference():
    costs = make_scheme("utility", region="b > 0.5", region_cost=5, fn_cost=3)
    schemes = published_models(costs)
    sure = np.linspace(0.3, 1, 300)
    settings = {"costs": costs, "confidence": sure, "baselines": False, "reference": "lin"}
    result = compare(schemes, X, Y, holdout=0.5, **settings)
    assert list(result.folds) == ["original", "lin", "wu_srihari", "mangasarian_wild", "utility"]
    assert result.table().verdict["lin"] == "reference" and result.risks.empty
    by_hand = compare_one(costs, loss="hinge", cv=5, holdout=0.5).folds["m"]
    assert result.folds["utility"].equals(by_hand.rename("utility"))
    row = result.table().loc["original"]
    assert rf"{row.cost:.2f} \pm {row.cost_se:.2f}$" in result.to_latex(decimals=2)
    assert "Difference from wu_srihari" in result.to_markdown("wu_srihari")
    rule = audit(schemes["mangasarian_wild"].scheme, X, Y).rules.iloc[0]
    assert (rule.rule, rule.says) == ("b > 0.5", "positive")

    X.assign(bad=Y, sure=sure).to_csv("t.csv", index=False)
    command = "compare t.csv --target bad --region b>0.5 --region-cost 5 --fn-cost 3 --holdout 0.5"
    command += " --confidence sure --published --no-baselines --reference lin --out t2.csv"
    CliRunner().invoke(main, command.split())
    written = pd.read_csv("t2.csv", index_col="model")
    np.testing.assert_allclose(written.difference, result.table().difference, atol=1e-9)
    for unsuited, message in {LIN: "need a region", costs + FORMULA_COSTS: "no place for"}.items():
        with pytest.raises(InputError, match=message):
            published_models(unsuited)


class ColumnClassifier(BeyondTraining):
    def __init__(self, column):
        self.column = column

    def predict(self, X):
        return X[self.column].to_numpy()


def test_folds_that_agree_on_a_row_each_name_no_winner():
    rows = pd.DataFrame({"right": Y, "nearly": Y ^ (np.arange(300) % 100 == 0), "a": X.a})
    models = {name: ColumnClassifier(name) for name in ("right", "nearly")}
    table = compare(models, rows, Y, costs="original", cv=FOLDS, baselines=False).table()
    assert table.difference_se["nearly"] == pytest.approx(np.sqrt(0.01 * 0.99 / 299))
    assert table.verdict["nearly"] == "within noise"


def test_intervals_p_values_and_verdicts_are_those_of_the_corrected_t_test():
    n_errors = {
        "base": [0] * 5,
        "same": [0] * 5,
        "few": [0, 9, 1, 12, 3],
        "many": [9, 20, 30, 14, 25],
    }
    position = np.arange(300) % 60
    rows = pd.DataFrame({n: Y ^ (position < np.repeat(k, 60)) for n, k in n_errors.items()})
    models = {name: ColumnClassifier(name) for name in rows}
    result = compare(models, rows.assign(a=X.a), Y, costs="original", cv=KFold(5), baselines=False)
    table = result.table()
    for name in ("few", "many"):
        by_fold = np.divide(n_errors[name], 60)
        t = stats.t(4, by_fold.mean(), np.sqrt((1 / 5 + 1 / 4) * by_fold.var(ddof=1)))
        expected = [*t.interval(0.95), 2 * t.cdf(0)]
        np.testing.assert_allclose(
            table.loc[name, ["ci_low", "ci_high", "p_value"]].tolist(), expected
        )
    assert table.verdict.tolist() == ["reference", "within noise", "within noise", "dearer"]
    np.testing.assert_allclose(table.p_holm, table.p_value * [np.nan, 1, 2, 3])
    assert table.p_value["same"] == 1 and result.table("many").verdict["base"] == "cheaper"
    assert "$(0.066, 0.587)$ & $0.025$ & $0.076$ & dearer" in result.to_latex(decimals=3)
    assert "0.025  0.076" in str(result)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The data contradicts")
def test_a_note_names_the_rules_that_tuning_switched_off():
    right, wrong = (make_scheme("mangasarian_wild", region=r, weight=9) for r in ("a > 1", "a < 0"))
    search = {"Cs": [1], "kernels": ["linear"], "cv": 2}
    models = {
        "tuned": PriorSVCCV(right + wrong, **search),
        "kept": PriorSVCCV(wrong, rule_weights=[1], **search),
    }
    notes = compare(models, X, Y, costs="original", cv=FOLDS, baselines=False).notes
    fits = (models["tuned"].fit(X.iloc[train], Y[train]) for train, _ in FOLDS.split(X))
    n_off = sum(fit.best_params_["rule_weights"][1] == 0 for fit in fits)
    assert f"'a < 0 implies positive' in {n_off} of 3 fits of 'tuned'" in " ".join(notes)
    assert "'kept'" not in " ".join(notes)

    mirror = make_scheme("invariance", transform={"a": "-a"})
    bound = make_scheme("bound", at_most=0, region="a > 1")  # which holds at any weight
    (note,) = compare_one(PriorSVRCV(mirror + bound, **search), y=X.a + X.b).notes
    assert "'invariance under a → -a' in 3 of 3" in note


def test_the_advice_on_an_option_that_the_scheme_lacks_can_be_followed():
    X.assign(bad=Y).to_csv("t.csv", index=False)
    command = ["fit", "t.csv", "--target", "bad", "--region", "a>0", "--C", "1", "--out", "m"]
    refused = CliRunner().invoke(main, [*command, "--scheme", "lin"])
    assert "Leave out either that option, or --scheme" in refused.output
    assert CliRunner().invoke(main, command).exit_code == 0


@pytest.mark.usefixtures("untuned_baselines")
@pytest.mark.slow
def test_compare_against_plain_cross_validation(patients):
    X, y = patients
    models = {
        "svm": PriorSVC(COSTS),
        "always": DummyClassifier(strategy="constant", constant="ill"),
        "never": DummyClassifier(strategy="constant", constant="well"),
        "tree": DecisionTreeClassifier(random_state=0),
    }
    result = compare(models, X, y, pos_label="ill", cv=KFold(4))
    expected = -2 * cross_val_score(
        PriorSVC(COSTS, pos_label="ill"), X, y, cv=KFold(4), scoring=utility_scorer()
    )
    np.testing.assert_allclose(result.folds["svm"], expected)

    table = result.table(reference="flag all")
    assert set(table.index) == {
        *models,
        *(f"{name} + threshold" for name in ("always", "never", "tree")),
        "boosted trees",
        "flag all",
        "flag the region",
        "logistic regression",
        "Platt + threshold",
    }
    assert table.cost["flag all"] == pytest.approx(2 * np.mean(y == "well"))
    assert table.difference_se["svm"] == pytest.approx(
        np.sqrt((1 / 4 + 1 / 3) * np.var(expected - result.folds["flag all"], ddof=1))
    )
    assert table.verdict[["always", "flag all", "never"]].tolist() == [
        "within noise",
        "reference",
        "dearer",
    ]
    false_negatives = result.mistakes.misses["flag the region"]["age > 60"]
    assert false_negatives.tolist() == [0, np.sum((y == "ill") & (X.age <= 60))]
    assert "Misses inside each region" in str(result)


@pytest.mark.slow
@pytest.mark.usefixtures("untuned_baselines", "short_search")
def test_compare_routes_confidences_groups_and_missing_values(patients):
    X, y = patients
    X.loc[3, "bmi"] = np.nan
    extra = {
        "confidence": np.linspace(0.2, 1, 240),
        "groups": np.arange(240) // 3,
        "missing": "impute",
        "cv": 2,
        "repeats": 1,
    }
    hinge = PriorSVCCV(loss="hinge", Cs=[1], cv=2)
    models = [COSTS + make_scheme("wu_srihari"), "original", hinge]
    first = compare(models, X, y, costs=COSTS, pos_label="ill", **extra)
    with parallel_config("threading"):  # other processes would tune the baselines
        second = compare(models, X, y, costs=COSTS, pos_label="ill", n_jobs=2, **extra)
    assert first.folds.equals(second.folds)
    assert first.table().cost["utility + wu_srihari"] < first.table().cost["original"]


def test_compare_refuses_ambiguity(patients):
    for models, message in (
        ([COSTS, "lin"], "costs="),
        ({"flag all": COSTS}, "baseline"),
        ([COSTS, 3], "classifier"),
    ):
        with pytest.raises(InputError, match=message):
            compare(models, *patients, pos_label="ill")


def test_a_plug_in_gets_the_confidences_that_a_part_of_it_uses(noisy):
    class Cautious(Scheme):
        def get_parts(self):
            return [make_scheme("wu_srihari")]

    X, y = noisy
    models = {"own": PriorSVC(Cautious()), "part": PriorSVC("wu_srihari")}
    options = {"cv": 2, "repeats": 1, "baselines": False, "costs": make_scheme("original")}
    result = compare(models, X, y, confidence=np.where(y, 0.2, 1), **options)
    np.testing.assert_array_equal(result.predictions["own"], result.predictions["part"])


class Rising(Scheme):
    """It uses slopes, which the learned kernel lacks."""

    def extend(self, model):
        model.add(model.slope(X[:2], "a") >= 0)


FAR_RULE = make_scheme(
    "mangasarian_wild", region="50 < a < 60 and -1 < b < 1 and 0 < amount < 9", points="all"
)


@pytest.mark.filterwarnings("ignore:.*matches no")
@pytest.mark.parametrize(
    ("model", "resolved"),
    [
        (PriorSVC(make_scheme("monotone", column="a"), loss="logistic"), {"kernel": Boxes()}),
        (PriorSVCCV(FAR_RULE, Cs=[1], cv=2), {"kernels": ["linear"]}),
        (PriorSVCCV(Rising(), Cs=[1], cv=2), {"kernels": ["rbf"]}),
    ],
)
@pytest.mark.slow
def test_an_ablation_keeps_the_kernel_that_the_knowledge_led_to(model, resolved):
    given = sklearn.clone(model).set_params(**resolved)
    gains, expected = (check_knowledge(each, X, Y, holdout=0.5) for each in (model, given))
    pd.testing.assert_frame_equal(gains, expected)


def test_an_ablation_leaves_each_other_rule_its_weight():
    def rules(first, second):
        high = make_scheme("mangasarian_wild", region="a > 1", weight=first)
        return high + make_scheme(
            "mangasarian_wild", region="a < 0", side="negative", weight=second
        )

    gains = check_knowledge(linear(rules(1, 1), rule_weights=[0.1, 3]), X, Y, holdout=0.5)
    expected = check_knowledge(linear(rules(0.1, 3)), X, Y, holdout=0.5)
    pd.testing.assert_frame_equal(gains, expected)


@pytest.mark.parametrize(("capacity", "n_actions"), [(4, 4), (14, 14), (0.01, 3)])
def test_the_folds_of_each_repeat_share_the_whole_capacity(capacity, n_actions):
    result = compare_one(linear(LIN), cv=5, repeats=2, capacity=capacity)
    assert result.predictions.m.groupby(lambda key: key[0] // 5).sum().tolist() == [n_actions] * 2


def test_under_other_costs_a_model_with_actions_is_scored_by_its_predictions():
    result = compare_one(linear(ACTIONS), costs=make_scheme("original"))
    expected = cross_val_predict(linear(ACTIONS), X, Y, cv=FOLDS)
    np.testing.assert_array_equal(result.predictions.m, expected)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("wrap", [make_pipeline, lambda m: GridSearchCV(m, {"C": [1]}, cv=2)])
def test_confidence_reaches_a_model_in_a_pipeline_or_a_search(wrap, routing):
    model, sure = linear("wu_srihari"), np.where(Y, 0.2, 1)
    with sklearn.config_context(enable_metadata_routing=routing):
        result = compare_one(wrap(model), costs=make_scheme("original"), confidence=sure)
    expected = cross_val_predict(model, X, Y, cv=FOLDS, params={"confidence": sure})
    np.testing.assert_array_equal(result.predictions.m, expected)


def test_the_positive_class_is_not_guessed_for_a_model_that_needs_it():
    model = linear(make_scheme("monotone", column="a"))
    with pytest.raises(InputError, match="Set pos_label"):
        compare_one(model, y=np.where(Y, "bad", "good"), costs=make_scheme("original"))


def test_a_frozen_model_gives_the_stated_prevalence_whatever_it_was_fitted_on():
    rows, y = loans(2000, seed=1)
    is_kept = (y == 1) | (rows.index % 6 == 0)
    frozen = FrozenEstimator(LogisticRegression().fit(rows[is_kept], y[is_kept]))
    result = compare_one(frozen, costs=make_scheme("lin", prevalence=Y.mean()))
    assert result.risks["m + threshold"].mean() == pytest.approx(Y.mean(), abs=0.02)


def test_under_a_capacity_the_report_sees_that_an_idle_cost_changes_nothing():
    idle = make_scheme("utility", region="a < -2", region_cost=1.1)
    mirrored = make_scheme("invariance", transform={"b": "-b"})
    ruled = make_scheme("mangasarian_wild", region="a > 1")
    model = linear(idle + mirrored + ruled, rule_weights=[0.5, 2])
    compare_one(model, capacity=4).save_report("r.html")
    assert "Stating it changed no decision" in " ".join(Path("r.html").read_text("utf-8").split())


def test_under_a_prevalence_a_capacity_is_a_share_of_the_population():
    """The positives are 1.5 above the negatives, and 5% of the population, but half of the rows."""
    y = np.arange(2000) % 2
    rows = np.random.default_rng(0).normal(size=(2000, 1)) + 1.5 * y[:, None]
    scheme = make_scheme("lin", fn_cost=100, prevalence=0.05)
    result = compare({"m": linear(scheme)}, rows, y, capacity=0.1, repeats=1, baselines=False)
    cut = brentq(lambda x: 0.95 * norm.sf(x) + 0.05 * norm.sf(x - 1.5) - 0.1, 0, 5)
    expected = 0.95 * norm.sf(cut) + 0.05 * 100 * norm.cdf(cut - 1.5)
    assert result.table().cost["m"] == pytest.approx(expected, rel=0.08)
