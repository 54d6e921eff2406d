"""`decide` and `priorsvm predict` say what determined each action."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from priorsvm import PriorSVC, PriorSVR, make_scheme, save
from priorsvm.exceptions import InputError
from tests.cli.shell import predictions

pytestmark = pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"marker": RANDOM.normal(size=400), "age": RANDOM.uniform(20, 80, 400)})
Y = np.where(2 * X.marker + (X.age - 50) / 20 - 2 > RANDOM.logistic(size=400), "dies", "lives")
CODES = ["reason_1", "reason_2"]


def fit(scheme="original", **settings):
    settings = {"kernel": "linear", "loss": "logistic", "pos_label": "dies"} | settings
    return PriorSVC(scheme, **settings).fit(X, Y)


def clinic(miss=20, treat=4):
    costs = {"home": (0, miss), "test": (1, 3), "treat": (treat, 0)}
    table = {name: {"lives": lives, "dies": dies} for name, (lives, dies) in costs.items()}
    return make_scheme("actions", table=table)


def strongest(model, towards):
    """Of a linear model, the column that most moves the risk that way, if any does to speak of."""
    pushes = ((X - X.mean()) * -model.coef_[0]).mul(towards, axis=0)
    return pushes.idxmax(axis=1).where(pushes.max(axis=1) > pushes.abs().max(axis=1) / 10)


def named(codes):
    return codes.str.extract(r"^(marker|age) is ")[0]


def printed(model, folder, *options):
    save(model, folder / "m")
    X.to_csv(folder / "new.csv", index=False)
    return predictions(folder / "m", folder / "new.csv", *options).fillna("")


def test_the_default_gives_the_risk_the_action_and_why():
    model = fit(make_scheme("lin", fn_cost=19))
    decided = model.decide(X)
    assert list(decided) == ["risk", "action", "expected_cost", "reason", *CODES]
    np.testing.assert_array_equal(decided.risk, model.predict_proba(X)[:, 0])
    is_flagged = decided.risk >= 0.05
    assert set(decided.reason[is_flagged]) == {
        "acting as if 'dies' costs least at a risk of 5% or more"
    }
    assert set(decided.reason[~is_flagged]) == {
        "acting as if 'lives' costs least at a risk below 5%"
    }
    expected = strongest(model, np.where(is_flagged, 1, -1))
    assert named(decided.reason_1).fillna("").tolist() == expected.fillna("").tolist()
    assert expected.isna().any() and (decided.reason_1 == decided.reason)[expected.isna()].all()


@pytest.mark.parametrize(
    ("miss", "treat", "usual", "towards"),
    [(7, 9, "home", 1), (60, 4, "test", 1), (200, 1.2, "treat", -1)],
)
def test_a_test_has_the_reasons_that_lead_there_from_the_usual_action(miss, treat, usual, towards):
    model = fit(clinic(miss, treat))
    assert model.decide(X.mean().to_frame().T).action[0] == usual
    decided = model.decide(X)
    tested = decided[decided.action == "test"]
    low, high = 100 / (miss - 2), 100 * (treat - 1) / (treat + 2)
    assert set(tested.reason) == {f"'test' costs least at a risk from {low:.3g}% to {high:.3g}%"}
    expected = strongest(model, towards)[tested.index]
    assert named(tested.reason_1).fillna("").tolist() == expected.fillna("").tolist()
    assert (tested.reason_1 != "").all()
    direction = f", which {'raises' if towards > 0 else 'lowers'} the risk"
    assert tested.reason_1.str.endswith(direction).equals(expected.notna())


def test_each_reason_code_of_ordered_classes_says_its_direction():
    grade = pd.cut(X.marker + np.random.default_rng(1).normal(0, 0.3, 400), [-9, -1, 1, 9])
    grade = grade.cat.rename_categories(["low", "middle", "high"])
    decided = PriorSVC(kernel="linear", loss="logistic").fit(X, grade).decide(X)
    clear = X.marker[(decided.action == "middle") & (X.marker.abs() > 0.3)]
    found = decided.reason_1[clear.index].str.extract(r"^marker .*which (\w+) the odds of a higher")
    assert found[0].tolist() == np.where(clear > 0, "raises", "lowers").tolist()
    assert found[0].nunique() == 2


def test_a_row_that_only_the_capacity_leaves_out_says_so():
    model = fit(clinic())
    free, limited = model.decide(X), model.decide(X, capacity=30)
    is_left_out = free.action != limited.action
    assert is_left_out.sum() > 100
    expected = (
        "left out by the capacity, without which '" + free.action[is_left_out] + "' would be chosen"
    )
    for column in ("reason", "reason_1"):
        assert limited[column][is_left_out].tolist() == expected.tolist()
    assert set(limited.reason_2[is_left_out]) == {""}
    pd.testing.assert_frame_equal(limited[~is_left_out], free[~is_left_out])


@pytest.mark.parametrize("kind", ["guarantee", "rate_limit"])
@pytest.mark.parametrize("mistake", ["miss", "false_alarm"])
@pytest.mark.parametrize("costs", [None, make_scheme("lin", fn_cost=2)])
def test_a_rate_constraint_is_named_just_where_it_overrules_the_costs(kind, mistake, costs):
    limit = make_scheme(kind, mistake=mistake, cap=0.1 if mistake == "miss" else 0.02)
    idle = make_scheme(kind, mistake=mistake, cap=0.9)
    decided = fit(limit + idle).decide(X, costs=costs)
    is_overruled = (decided.action == "dies") != (decided.risk >= (1 / 3 if costs else 1 / 2))
    expected = f"a {kind.replace('_', ' ')} requires it ({limit.get_name()})"
    (reason,) = set(decided.reason[is_overruled])
    cited, _, threshold = reason.partition(", by a threshold at a risk of ")
    assert cited == expected and bool(threshold) == (kind == "guarantee" or costs is not None)
    if threshold:
        risks = decided.risk.groupby(decided.action)
        assert (
            risks.max()["lives"] - 1e-3 < float(threshold[:-1]) / 100 < risks.min()["dies"] + 1e-3
        )
    assert decided.reason[~is_overruled].str.contains("costs least").all()


def test_a_whole_region_rule_is_named_in_its_region():
    rule = make_scheme("mangasarian_wild", region="age >= 75 and marker >= 0", points="all")
    decided = fit(rule).decide(X)
    assert decided.reason.str.startswith("a rule requires it").equals(
        (X.age >= 75) & (X.marker >= 0)
    )


@pytest.mark.parametrize(("at_least", "capacity"), [(0.6, None), (0.3, None), (0.6, 5)])
def test_a_bound_is_named_wherever_it_sets_the_risk(at_least, capacity):
    model = fit(make_scheme("risk", region="age > 70", at_least=at_least))
    decided = model.decide(X, capacity)
    is_set = np.isclose(model.predict_proba(X)[:, 0], at_least, rtol=0, atol=1e-12)
    assert is_set.sum() > 10 and set(decided.risk[is_set]) == {at_least}
    is_named = decided.reason.str.contains(f"bound.*at least {at_least} where age > 70")
    assert (is_named == is_set).all()
    assert decided.reason[is_set].str.startswith("left out").any() == bool(capacity)


def test_a_bound_says_where_a_monotonic_constraint_extends_it():
    bound = make_scheme("risk", region="50 < age < 60", at_least=0.3)
    model = fit(bound + make_scheme("monotone", column="age"))
    inside, beyond = model.decide(pd.DataFrame({"marker": -3, "age": [55, 70]})).reason
    assert "where 50 < age < 60), and" in inside
    assert "< 60, extended to this row by the monotonic constraint on age), and" in beyond


@pytest.mark.parametrize(
    ("scheme", "cited"),
    [
        (make_scheme("risk", region="age < 60", at_least=0.9), "a bound"),
        (make_scheme("mangasarian_wild", region="45 <= age <= 55", points="all"), "a rule"),
        (make_scheme("rate_limit", mistake="miss", cap=0.01, region="age < 60"), "a rate limit"),
        (make_scheme("lin", fn_cost="age / 10"), "costs least"),
    ],
)
def test_a_reason_says_that_it_rests_on_a_missing_value(scheme, cited):
    rows = pd.DataFrame({"marker": [0.5, 0.5, np.nan], "age": [np.nan, 50, 50]})
    reasons = fit(scheme, missing="impute").decide(rows).reason
    assert cited in reasons[0] and ", with age not given" in reasons[0]
    assert cited in reasons[1] and not reasons[1:].str.contains("not given").any()


def test_a_regressor_gives_reason_codes_in_the_units_of_y(tmp_path):
    price = (3000 + 70 * X.age) * np.exp(np.random.default_rng(1).normal(0, 0.01, 400))
    score = make_scheme("score", formula="3000 + 70 * age", scale="target")
    model = PriorSVR(score, kernel="linear", log_target=True).fit(X, price)
    rows = pd.DataFrame({"marker": 0.0, "age": [25, 75]}, index=[7, 3])
    decided = model.decide(rows)
    np.testing.assert_array_equal(decided.prediction[[7, 3]], model.predict(rows))
    typical = np.exp(np.log(3000 + 70 * X.age).mean())
    assert decided.reason_1.tolist() == [
        f"the score 3000 + 70 * age is {x} (a typical one is {typical:.0f}), which {way} the "
        "prediction"
        for x, way in ((4750, "lowers"), (8250, "raises"))
    ]
    assert list(model.decide(rows, reasons=0)) == ["prediction"]
    found = printed(model, tmp_path, "--reasons", 2)
    pd.testing.assert_frame_equal(found, model.decide(X, reasons=2), check_dtype=False)


def test_costs_that_differ_by_row_give_each_row_its_threshold():
    decided = fit(clinic("22 + 20 * (age > 65)")).decide(X)
    home = decided[decided.action == "home"]
    below = np.where(X.age[home.index] > 65, "2.5%", "5%")
    assert len(set(below)) == 2
    expected = [f"'home' costs least at a risk below {p}, given this row's 'age'" for p in below]
    assert home.reason.tolist() == expected


def test_no_column_is_a_reason_for_an_action_that_is_best_at_any_risk():
    decided = fit(make_scheme("lin", fp_cost="age - 30")).decide(X[X.age < 30])
    assert decided.reason_1.str.startswith("acting as if 'dies' costs least at any risk").all()


def test_the_default_leaves_out_reason_codes_that_are_slow_or_impossible():
    many = X.iloc[np.arange(20_000) % len(X)]
    exact, sampled = fit(), fit(kernel="poly")
    assert "reason_1" in exact.decide(many[:2000]) and "reason_1" in sampled.decide(X)
    assert list(exact.decide(many))[-1] == list(sampled.decide(many[:2000]))[-1] == "reason"
    assert list(exact.decide(many, reasons=1))[-1] == "reason_1"
    assert list(exact.decide(X, reasons=0))[-1] == "reason"

    gram = expit(X.marker.to_numpy())[:, None] * expit(X.marker.to_numpy())
    hidden = PriorSVC(kernel="precomputed", loss="logistic").fit(gram, Y)
    assert list(hidden.decide(gram))[-1] == "reason"
    with pytest.raises(InputError, match="precomputed"):
        hidden.decide(gram, reasons=1)
    with pytest.raises(InputError, match="reasons must be"):
        exact.decide(X, reasons="all")


@pytest.mark.parametrize("scheme", [clinic(), make_scheme("lin", fn_cost=19)])
def test_the_command_writes_what_decide_gives(scheme, tmp_path, monkeypatch):
    monkeypatch.setattr("priorsvm._io.tables.grid._BLOCK_SIZE", 5000)
    monkeypatch.setattr("priorsvm._io.tables.grid.BATCH_CELLS", 200)
    model = fit(scheme)
    found = printed(model, tmp_path, "--capacity", 150)
    if "home" not in found.action.tolist():  # with a table of actions, no class is written
        assert found.pop("prediction").equals(found.action)
    pd.testing.assert_frame_equal(found, model.decide(X, 150), check_dtype=False)

    monkeypatch.setattr(
        "priorsvm._inspection.explanation._QUICK_CELLS", {"sampled": 700, "exact": 0}
    )
    assert list(printed(model, tmp_path))[-1] == "reason"  # though each batch would be quick


def test_the_command_names_a_guarantee_that_overrules_a_hinge_model(tmp_path):
    model = fit(make_scheme("guarantee", mistake="miss", cap=0.1), loss="hinge")
    found = printed(model, tmp_path, "--reasons", 1)
    is_overruled = (found.prediction == "dies") & (model._raw_predict(X)[1] < 0)
    assert is_overruled.any()
    assert found.reason_1.str.startswith("a guarantee requires it").equals(is_overruled)
