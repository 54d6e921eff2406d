"""`compare` and `evaluate` under each kind of statement, against the same steps done by hand."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from click.testing import CliRunner
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from priorsvm import PriorClassifier, PriorSVC, compare, make_scheme
from priorsvm._cli import main
from priorsvm._evaluation.platt import CalibratedSVM
from priorsvm.exceptions import InputError, RuleError
from priorsvm.metrics import (
    audit,
    check_knowledge,
    evaluate,
    published_models,
    risk_scorer,
    utility_scorer,
)

FOLDS = KFold(3)
LIN = make_scheme("lin", fn_cost=4)
MONEY = make_scheme("lin", fn_cost="0.5 * amount", fp_cost=20, tp_cost=20)
PRICES = {"wait": {0: 0, 1: 20}, "test": {0: 1, 1: 3}, "treat": {0: 4, 1: 0}}
ACTIONS = make_scheme("actions", table=PRICES)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loans(rows=300, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"a": random.normal(size=rows), "b": random.normal(size=rows)})
    y = (2 * X.a - 1 > random.logistic(size=rows)).to_numpy().astype(int)
    return X.assign(amount=random.uniform(10, 300, rows)), y


X, Y = loans()


def linear(scheme, **more):
    return PriorSVC(scheme, kernel="linear", loss="logistic", **more)


def alone(model, rows=X, y=Y, **settings):
    return compare({"m": model}, rows, y, **({"cv": FOLDS, "baselines": False} | settings))


def held_out_risks(model, rows=X):
    return cross_val_predict(model, rows, Y, cv=FOLDS, method="predict_proba")[:, 1]


@pytest.mark.filterwarnings("ignore:.*class away")
def test_formulas_on_a_column_that_nobody_learns_from():
    telltale = X.assign(amount=X.amount + 1000 * Y, id=[f"L{n}" for n in range(300)])
    result = alone(linear(MONEY, ignore=["amount", "id"]), telltale, baselines=True)
    risk = held_out_risks(make_pipeline(StandardScaler(), LogisticRegression()), X[["a", "b"]])
    paid = np.where(risk * 0.5 * telltale.amount >= 20, 20, 0.5 * telltale.amount * Y)
    assert result.table().cost["logistic regression"] == pytest.approx(paid.mean())
    assert all(roc_auc_score(Y, risks) < 0.95 for _, risks in result.risks.items())
    assert alone(linear(MONEY), telltale, ignore=["amount", "id"]).folds.m.equals(result.folds.m)


def test_actions_are_charged_by_their_table():
    result = alone(linear(ACTIONS), baselines=True)
    risk = held_out_risks(linear(ACTIONS))
    table = pd.DataFrame(PRICES).to_numpy()
    chosen = (np.column_stack([1 - risk, risk]) @ table).argmin(axis=1)
    cost = result.table().cost
    assert cost["m"] == pytest.approx(table[Y, chosen].mean())
    assert cost["one action for all"] == pytest.approx(table[Y].mean(axis=0).min())
    assert result.table().misses["m"] == np.sum((chosen == 0) & (Y == 1))
    scores = cross_val_score(linear(ACTIONS), X, Y, cv=FOLDS, scoring=utility_scorer())
    np.testing.assert_allclose(-scores, result.folds["m"])


def test_a_model_without_the_actions_takes_the_one_that_suits_its_prediction():
    predicted = cross_val_predict(PriorSVC(), X, Y, cv=FOLDS)
    paid = pd.DataFrame(PRICES).to_numpy()[Y, 2 * predicted]
    assert alone(PriorSVC(), costs=ACTIONS).table().cost["m"] == pytest.approx(paid.mean())


def test_evaluate_takes_actions_and_says_so():
    found = evaluate(ACTIONS, [[0]] * 3, [1, 1, 0], ["wait", "test", "treat"])
    assert (found.cost, found.error) == pytest.approx((9, 2 / 3))
    assert evaluate(ACTIONS, [[0]], [1], ["test"]).cost == 3
    with pytest.raises(InputError, match=r"decide\(X"):
        evaluate(ACTIONS, [[0]] * 2, [1, 0], [1, 0])


@pytest.mark.parametrize("capacity", [30, 0.1])
def test_a_capacity_binds_every_method(capacity):
    models = {
        "m": linear(MONEY),
        "hinge": PriorSVC(MONEY),
        "svc": make_pipeline(StandardScaler(), SVC()),
    }
    result = compare(models, X, Y, costs=MONEY, cv=FOLDS, capacity=capacity)
    saving = (held_out_risks(linear(MONEY)) * 0.5 * X.amount - 20).to_numpy().reshape(3, 100)
    called = (saving >= np.sort(saving)[:, [-10]]).ravel()
    paid = np.where(called, 20, 0.5 * X.amount * Y)
    table = result.table().drop("flag the region")
    assert table.cost["m"] == pytest.approx(paid.mean())
    assert (Y.sum() - table.misses + table.false_alarms == 30).all()
    assert table.false_alarms["svc"] < 12 < table.false_alarms["flag all"]


def test_the_baselines_keep_the_promise_too():
    rows, y = loans(1200)
    promise = make_scheme("guarantee", mistake="miss", cap=0.1, confidence=0.9)
    result = compare({"lr": LogisticRegression()}, rows, y, costs=promise, cv=2, repeats=1)
    result.save_report("r.html")
    assert "for flagging every row" in " ".join(Path("r.html").read_text("utf-8").split())
    table = result.table()
    missed = table.misses / y.sum()
    assert missed["lr"] > 0.3 and table.cost.idxmin() == "lr"
    assert list(table.index[table.verdict == "breaks a promise"]) == list(table.index[-2:])
    assert set(table.index[-2:]) == {"lr", "flag the region"}
    assert (missed[["lr + threshold", "Platt + threshold", "boosted trees"]] < 0.13).all()


def test_boosted_trees_learn_what_a_line_cannot():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.normal(size=600), "site": random.choice(list("abc"), 600)})
    rows.loc[:99, "x"] = np.nan
    y = np.where(rows.x.isna(), True, (rows.x > 0) ^ (rows.site == "a"))
    result = compare([], rows, y, costs="original", holdout=0.3, missing="impute")
    assert result.table().cost["boosted trees"] < 0.03 < result.table().cost["logistic regression"]
    assert "Missing values in 'x' were filled in" in str(result)


def test_the_platt_baseline_is_scikit_learns_calibration():
    rows = StandardScaler().fit_transform(X)
    ours = CalibratedSVM().fit(rows, Y)
    chosen = ours.calibrated_.estimator
    peer = SVC(C=chosen.C, gamma=chosen.gamma)
    peer = CalibratedClassifierCV(peer, cv=ours.calibrated_.cv, ensemble=False).fit(rows, Y)
    np.testing.assert_allclose(ours.predict_proba(rows), peer.predict_proba(rows), atol=0.03)


def test_a_single_holdout_has_the_error_of_its_rows():
    result = compare({"m": linear(LIN), "hinge": PriorSVC()}, X, Y, costs=LIN, holdout=0.4)
    risk = result.risks["m"].droplevel("fold")
    y = Y[risk.index]
    paid = np.where(risk >= 0.2, 1 - y, 4 * y)
    row = result.table("flag all").loc["m"]
    assert len(risk) == 120 and row.cost == pytest.approx(paid.mean())
    assert row.cost_se == pytest.approx(paid.std(ddof=1) / np.sqrt(120))
    assert row.difference_se == pytest.approx((paid - (1 - y)).std(ddof=1) / np.sqrt(120))


def test_copies_in_a_group_add_no_certainty():
    rows = pd.concat([X] * 4, ignore_index=True)
    groups = np.tile(np.arange(300), 4)
    result = alone(linear(LIN), rows, np.tile(Y, 4), cv=5, holdout=0.4, groups=groups)
    risk = result.risks["m"].droplevel("fold")[:120]
    paid = np.where(risk >= 0.2, 1 - Y[risk.index], 4 * Y[risk.index])
    assert result.table().cost_se["m"] == pytest.approx(paid.std(ddof=1) / np.sqrt(120))


def test_a_holdout_from_a_table_of_counts():
    rows = pd.DataFrame({"site": list("aabb")})
    result = alone(linear(LIN), rows, [0, 1, 0, 1], cv=5, holdout=0.25, counts=[900, 100, 500, 500])
    paid = np.repeat([0, 4, 1, 0], [900, 100, 500, 500])
    row = result.table().loc["m"]
    assert row.cost_se == pytest.approx(paid.std() / np.sqrt(500), rel=0.1)
    assert abs(row.cost - paid.mean()) < 3 * row.cost_se


class Witness(ClassifierMixin, BaseEstimator):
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
    result = alone(Witness(), rows, costs=LIN, cv=3, time="day", holdout=holdout)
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
        alone(linear(LIN), **settings)


def test_held_out_risks_go_by_the_callers_index():
    rows = X.set_axis([f"L{number}" for number in range(300)])
    risks = alone(linear(LIN, pos_label=0), rows).risks
    assert risks.index.get_level_values("row").equals(rows.index)
    np.testing.assert_allclose(risks["m"], 1 - held_out_risks(linear(LIN, pos_label=0)))


def test_another_librarys_risks_get_the_threshold():
    model = LogisticRegression(max_iter=1000)
    cost = alone(model, costs=LIN).table().cost
    risk = held_out_risks(model)
    for name, threshold in {"m": 0.5, "m + threshold": 0.2}.items():
        assert cost[name] == pytest.approx(np.where(risk >= threshold, 1 - Y, 4 * Y).mean())
    assert alone(PriorClassifier(model, LIN)).table().cost["m"] == pytest.approx(
        cost["m + threshold"]
    )


def test_numbers_stay_as_given_beside_text():
    class Cutoff(Witness):
        def predict(self, X):
            return (X[:, 0] > 140).astype(int)

    rows = pd.DataFrame({"amount": X.amount, "site": ["a", "b"] * 150})
    assert alone(Cutoff(), rows, (X.amount > 140) * 1, costs=LIN).table().cost["m"] == 0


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
        routed = alone(search, **settings)
    assert routed.folds.equals(alone(search.estimator, **settings).folds)


def test_a_failing_model_is_named():
    with pytest.raises(InputError, match="'m' failed on a fold of 200 training rows: .*n_neigh"):
        alone(KNeighborsClassifier(250), costs=LIN)


def test_copies_that_a_splitter_parts_are_tested_once_and_together():
    rows, y = pd.concat([X] * 3, ignore_index=True), np.tile(Y, 3)
    tested = alone(linear(LIN), rows, y).risks.index.to_frame(index=False)
    assert sorted(tested.row) == list(range(900))
    assert (tested.groupby(tested.row % 300).fold.nunique() == 1).all()
    assert tested.fold.value_counts().between(230, 370).all()


def test_many_classes():
    flowers, species = (np.delete(part, 142, 0) for part in load_iris(return_X_y=True))  # a copy
    folds = KFold(3, shuffle=True, random_state=0)
    prices = {kind: {true: abs(true - kind) for true in range(3)} for kind in range(3)}
    scheme = make_scheme("actions", table=prices | {"ask": dict.fromkeys(range(3), 0.2)})
    result = compare(
        {"m": linear(scheme), "hinge": PriorSVC()}, flowers, species, costs=scheme, cv=folds
    )
    risks = cross_val_predict(linear(scheme), flowers, species, cv=folds, method="predict_proba")
    np.testing.assert_allclose(result.risks["m"].droplevel("fold").sort_index(), risks)
    table = np.column_stack([pd.DataFrame(prices), np.full(3, 0.2)])
    paid = table[species, (risks @ table).argmin(axis=1)]
    assert result.table().cost["m"] == pytest.approx(paid.mean())

    predicted = cross_val_predict(PriorSVC(), flowers, species, cv=folds)
    assert result.table().mistakes["hinge"] == np.sum(predicted != species)
    found = evaluate("original", flowers, species, predicted)
    assert found.error == found.cost == pytest.approx(np.mean(predicted != species))
    wrongly_2 = np.sum((predicted == 2) & (species != 2))
    assert found.mistakes.false_alarms["2", "class"] == wrongly_2
    with pytest.raises(InputError, match="two classes"):
        result.save_report("never.html")
    with pytest.raises(InputError, match="positive and a negative class"):
        audit(LIN, flowers, species)


def test_the_risk_scorer_leaves_the_costs_out():
    model = linear(MONEY, pos_label=0).fit(X, Y)
    risk = model.predict_proba(X)[:, 0]
    assert risk_scorer()(model, X, Y) == roc_auc_score(Y == 0, risk)
    assert risk_scorer("average_precision")(model, X, Y) == average_precision_score(Y == 0, risk)
    assert roc_auc_score(Y, model.decision_function(X)) < roc_auc_score(Y == 0, risk) - 0.03


def test_a_wrapper_that_averages_risks_gets_the_costs_back():
    bagged = BaggingClassifier(linear("original"), 3, random_state=0)
    model = PriorClassifier(bagged, LIN).fit(X, Y)
    assert (model.predict(X) == (bagged.fit(X, Y).predict_proba(X)[:, 1] >= 0.2)).all()


def test_the_advice_on_gaps_can_be_followed():
    scheme = make_scheme("utility", region="x0 > 1", region_cost=5)
    rows = [[0], [4], [np.nan]]
    for judge in (evaluate, lambda *given, **more: audit(*given[:3], **more)):
        with pytest.raises(RuleError, match='missing="impute"'):
            judge(scheme, rows, [0, 1, 1], [0, 1, 0])
    assert evaluate(scheme, rows, [0, 1, 1], [0, 1, 0], missing="impute").cost == pytest.approx(
        5 / 3
    )
    assert audit(scheme, rows, [0, 1, 1], missing="impute").rules.rows[0] == 2


def test_knowledge_is_checked_under_actions_on_the_future():
    wrong = make_scheme("monotone", column="a", increasing=False)
    gains = check_knowledge(linear(ACTIONS + wrong), X, Y, time="amount", holdout=0.5)
    with_it, without = (
        alone(linear(scheme), cv=5, time="amount", holdout=0.5).table().cost["m"]
        for scheme in (ACTIONS + wrong, ACTIONS)
    )
    assert gains.verdict.iloc[0] == "hurts"
    assert gains.cost_gain.iloc[0] == pytest.approx(without - with_it)


def test_the_command_splits_by_time_and_writes_the_risks():
    X.assign(bad=Y, day=np.arange(300)).to_csv("t.csv", index=False)
    command = "compare t.csv --target bad --fn-cost amount --ignore amount --time day --holdout 30%"
    result = CliRunner().invoke(main, [*command.split(), "--capacity", "9", "--risks", "r.csv"])
    assert "at most 10% of the held-out rows" in result.output
    risks = pd.read_csv("r.csv")
    assert risks.row.tolist() == list(range(210, 300))
    line = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[["a", "b"]][:210], Y[:210])
    expected = line.predict_proba(X[["a", "b"]][210:])[:, 1]
    np.testing.assert_allclose(risks["logistic regression"], expected, atol=1e-6)


def test_the_published_models_against_a_chosen_reference():
    costs = make_scheme("utility", region="b > 0.5", region_cost=5, fn_cost=3)
    schemes = published_models(costs)
    sure = np.linspace(0.3, 1, 300)
    settings = {"costs": costs, "confidence": sure, "baselines": False, "reference": "lin"}
    result = compare(schemes, X, Y, holdout=0.5, **settings)
    assert list(result.folds) == ["original", "lin", "wu_srihari", "mangasarian_wild", "utility"]
    assert result.table().verdict["lin"] == "reference" and result.risks.empty
    by_hand = alone(costs, loss="hinge", cv=5, holdout=0.5).folds["m"]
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
    for unsuited, message in {LIN: "need a region", costs + MONEY: "no place for"}.items():
        with pytest.raises(InputError, match=message):
            published_models(unsuited)


def test_folds_that_agree_on_a_row_each_name_no_winner():
    class Reader(Witness):
        def __init__(self, column):
            self.column = column

        def predict(self, X):
            return X[self.column].to_numpy()

    rows = pd.DataFrame({"right": Y, "nearly": Y ^ (np.arange(300) % 100 == 0), "a": X.a})
    models = {name: Reader(name) for name in ("right", "nearly")}
    table = compare(models, rows, Y, costs="original", cv=FOLDS, baselines=False).table()
    assert table.difference_se["nearly"] == pytest.approx(np.sqrt(0.01 * 0.99 / 299))
    assert table.verdict["nearly"] == "within noise"


def test_the_advice_on_an_option_that_the_scheme_lacks_can_be_followed():
    X.assign(bad=Y).to_csv("t.csv", index=False)
    command = ["fit", "t.csv", "--target", "bad", "--region", "a>0", "--C", "1", "--out", "m"]
    refused = CliRunner().invoke(main, [*command, "--scheme", "lin"])
    assert "Leave out either that option, or --scheme" in refused.output
    assert CliRunner().invoke(main, command).exit_code == 0
