"""Testing a scheme against the data: the warning at fit, and `check_knowledge`."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from priorsvm import PriorSVC, PriorSVCCV, compare, make_scheme
from priorsvm._cli import main
from priorsvm.exceptions import InputError, KnowledgeWarning
from priorsvm.metrics import audit, check_knowledge


def people(rows=600, seed=0):
    """The probability rises with age and falls with dose, but the old get higher doses."""
    random = np.random.default_rng(seed)
    age, own, noise = random.normal(size=(3, rows))
    dose = 0.8 * age + 0.6 * own
    X = pd.DataFrame({"age": 50 + 10 * age, "dose": 5 + dose, "noise": noise})
    return X, (random.random(rows) < expit(3 * age - 1.5 * dose)).astype(int)


def rises(column, **options):
    return make_scheme("monotone", column=column, **options)


def falls(column, **options):
    return rises(column, increasing=False, **options)


def linear(scheme, **options):
    return PriorSVC(scheme, **{"kernel": "linear", "loss": "logistic", **options})


def contradictions(model, X, y, **per_row):
    """The evidence against each contradicted part, by name."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(X, y, **per_row)
    assert not [w for w in caught if w.category is RuntimeWarning]
    found = (re.match(r"The data contradicts .(.*?).: (.*)", str(w.message)) for w in caught)
    return dict(match.groups() for match in found if match)


# The warning


@pytest.mark.parametrize("make", [linear, lambda s: PriorSVCCV(s, kernels=["linear"], Cs=[1])])
def test_the_reversed_monotonic_constraint_among_several_is_named_at_the_callers_line(make):
    X, y = people()
    assert X.dose.corr(pd.Series(y)) > 0.2  # taken alone, the column agrees with the constraint
    with pytest.warns(KnowledgeWarning, match="contradicts.*as dose rises") as caught:
        make(rises(["age", "dose", "noise"])).fit(X, y)
    assert [warning.filename for warning in caught] == [__file__]
    assert not contradictions(make(rises(["age", "noise"]) + falls("dose")), X, y)


def test_the_evidence_is_in_the_callers_units():
    X, y = people(3000)
    (evidence,) = contradictions(linear(rises("dose")), X, y).values()
    shown = re.search(r"about (\S+)% to (\S+)% as dose goes from (\S+) to (\S+)", evidence)
    *probas, low, high = map(float, shown.groups())
    np.testing.assert_allclose([low, high], X.dose.quantile([0.1, 0.9]), atol=0.02)
    true = [100 * expit(0.3 * (X.age - 50) - 1.5 * (dose - 5)).mean() for dose in (low, high)]
    np.testing.assert_allclose(probas, true, atol=4)


def test_the_positive_class_turns_a_monotonic_constraint():
    X, y = people()
    assert contradictions(linear(rises("age"), pos_label=0), X, y)
    assert not contradictions(linear(falls("age"), pos_label=0), X, y)


def test_a_monotonic_constraint_is_tested_within_its_region():
    X, _ = people()
    y = np.random.default_rng(1).random(len(X)) < expit(2 * X.noise * np.sign(X.age - 50))
    scheme = rises("noise", region="age > 50") + rises("noise", region="age < 50")
    assert list(contradictions(linear(scheme), X, y)) == [
        "risk does not fall as noise rises where age < 50"
    ]


def test_categories_go_by_their_order_and_datetimes_are_shown_as_datetimes():
    X, y = people()
    order = ["young", "middle", "old"]
    banded = X.assign(age=pd.qcut(X.age, 3, order).astype(str))
    assert not contradictions(linear(rises("age", order=order)), banded, y)
    (evidence,) = contradictions(linear(rises("age", order=order[::-1])), banded, y).values()
    assert "from 'old' to 'young'" in evidence
    dated = X.assign(age=pd.Timestamp("2020-01-01") + pd.to_timedelta(X.age.round(), "D"))
    assert "from 2020-02-0" in contradictions(linear(falls("age")), dated, y).popitem()[1]


def test_collinear_columns_are_contradicted_only_if_neither_can_carry_the_effect():
    X, y = people()
    X["born"] = 2020 - X.age
    assert not contradictions(linear(falls("age")), X, y)
    assert not contradictions(linear(falls(["age", "born"])), X, y)
    assert len(contradictions(linear(falls("age") + rises("born")), X, y)) == 2


def test_the_curve_of_another_column_is_not_blamed_on_this_one():
    random = np.random.default_rng(0)
    own, other = random.normal(size=(2, 3000))
    y = random.random(3000) < expit(1 - other**2)
    assert not contradictions(linear(rises("x0")), np.c_[other**2 + own / 2, other], y)


def test_the_joint_effect_of_two_columns_is_not_blamed_on_a_third():
    random = np.random.default_rng(0)
    own, first, second = random.normal(size=(3, 3000))
    y = random.random(3000) < expit(-first * second)
    assert not contradictions(linear(rises("x0")), np.c_[first * second + own, first, second], y)


@pytest.mark.slow
def test_columns_without_any_effect_are_rarely_rejected():
    model = linear(rises(["noise", "dose"]))
    tables = (people(150, seed) for seed in range(100))
    warned = [contradictions(model, X.assign(dose=X.dose.to_numpy()[::-1]), y) for X, y in tables]
    assert sum(map(bool, warned)) <= 3


def test_sparse_constant_and_incomplete_columns_are_tested():
    X, y = people()
    assert contradictions(linear(falls("x0")), sparse.csr_array(X.to_numpy()), y)
    X = X.assign(one=1.0, age=X.age.mask(X.noise > 1))
    found = contradictions(linear(falls(["one", "age"]), missing="impute"), X, y)
    assert list(found) == ["risk does not rise as age rises"]


COUNTS = pd.DataFrame({"x": [0, 0, 1, 1]}), np.array([0, 1, 0, 1])


def test_counts_are_repeats():
    X, y = COUNTS
    weight = np.array([50, 50, 80, 20])
    model = linear(rises("x") + make_scheme("risk", region="x == 1", at_least=0.5))
    found = contradictions(model, X, y, counts=weight)
    assert len(found) == 2
    assert "20 of its 100 rows are 1, a risk of 20%" in found["risk is at least 0.5 where x == 1"]
    assert found == contradictions(model, X.loc[X.index.repeat(weight)], y.repeat(weight))
    assert not contradictions(model, X, y, sample_weight=weight)


def test_heavy_weights_and_groups_add_no_evidence():
    X, y = people(60)
    either_way = [rises("noise"), falls("noise")]
    rows = np.arange(60).repeat(20)
    visits = X.iloc[rows] + np.random.default_rng(0).normal(0, 1e-3, (len(rows), 3))
    tuned = [PriorSVCCV(scheme, kernels=["linear"], Cs=[1]) for scheme in either_way]
    assert any(contradictions(model, visits, y[rows]) for model in tuned)
    assert not any(contradictions(model, visits, y[rows], groups=rows) for model in tuned)
    heavy = np.full(60, 1000)
    assert not any(contradictions(linear(s), X, y, sample_weight=heavy) for s in either_way)


@pytest.mark.parametrize(
    ("name", "options", "beside", "is_contradicted"),
    [
        ("risk", {"at_least": 0.22}, {}, False),
        ("risk", {"at_least": 0.4}, {}, True),
        ("risk", {"at_most": 0.18}, {}, False),
        ("risk", {"at_most": 0.05}, {}, True),
        ("risk", {"at_most": 0.05}, {"prevalence": 0.05}, False),
        ("mangasarian_wild", {}, {}, True),
        ("mangasarian_wild", {}, {"fn_cost": 5}, False),
        ("mangasarian_wild", {"weight": 0}, {}, False),
        ("mangasarian_wild", {"side": "negative"}, {"fn_cost": 20}, False),
    ],
)
def test_bounds_and_rules_where_the_probability_is_a_fifth(name, options, beside, is_contradicted):
    scheme = make_scheme(name, region="x > 0.5", **options) + make_scheme("lin", **beside)
    found = contradictions(linear(scheme), *COUNTS, counts=[100, 100, 160, 40])
    assert bool(found) == is_contradicted


def test_a_bound_is_tested_where_it_binds_and_alike_in_fit_and_audit():
    X, y = people()
    bound = make_scheme("risk", at_most=0.7)
    assert y.mean() < 0.6
    (evidence,) = contradictions(linear(bound), X, y).values()
    assert "rows likeliest to break it" in evidence
    found = audit(bound, X[::-1], y[::-1]).findings[0]
    assert found.endswith(f": {evidence.partition('. Check')[0]}.")
    counted = contradictions(linear(bound), *COUNTS, counts=[160, 40, 20, 180])
    assert "likeliest to break it" in counted["risk is at most 0.7"]


@pytest.mark.slow
def test_choosing_the_rows_does_not_reject_a_bound_that_holds_with_equality():
    random, bound = np.random.default_rng(0), make_scheme("risk", at_most=0.5)
    tables = ((random.normal(size=(200, 30)), random.random(200) < 0.5) for _ in range(100))
    assert sum(bool(audit(bound, X, y).findings) for X, y in tables) <= 3


def test_a_bound_on_a_mean_or_a_quantile_is_not_judged_by_the_median():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(1000, 2)), random.exponential(size=1000)  # whose median is 0.69
    high_quantile = make_scheme("lin", fn_cost=9)  # which is 2.3
    assert not audit(make_scheme("bound", at_least=0.95), X, y).findings
    assert audit(make_scheme("bound", at_least=2), X, y).findings
    assert not audit(make_scheme("bound", at_least=2) + high_quantile, X, y).findings
    assert audit(make_scheme("bound", at_most=1.5) + high_quantile, X, y).findings


@pytest.mark.slow
def test_ordered_classes_are_tested_at_every_threshold_with_honest_intervals():
    random, belief = np.random.default_rng(0), rises("x0", hard=False)

    def record(X, classes):
        return audit(belief, X, pd.Series(pd.Categorical(classes, ordered=True))).beliefs.iloc[0]

    X = random.normal(size=(400, 2))
    lower = 1 * (3 * X[:, 0] + random.logistic(size=400) > 0)
    upper = random.random(400) < 0.5  # so the even cut says nothing
    assert record(X, np.where(upper, 2, lower)).verdict == "supports"

    tables = random.normal(size=(200, 200, 2))
    latent = 0.5 * tables[..., 0] + random.logistic(size=(200, 200))
    found = pd.DataFrame(map(record, tables, np.digitize(latent, [-1.5, -0.5, 0.5, 1.5])))
    assert 0.91 <= np.mean((found.low < 0.5) & (found.high > 0.5)) <= 0.99


@pytest.mark.slow
@pytest.mark.usefixtures("untuned_baselines")
def test_the_folds_of_compare_are_quiet():
    with warnings.catch_warnings(action="error", category=KnowledgeWarning):
        compare(linear(falls("age")), *people(200), cv=2, repeats=1)


# The check on request


@pytest.mark.slow
def test_each_part_gets_a_verdict_and_the_folds_are_quiet():
    bound = make_scheme("risk", region="noise > 1", at_most=0.01)
    rule = make_scheme("mangasarian_wild", region="age > 60", weight=0)
    with warnings.catch_warnings(action="error", category=KnowledgeWarning):
        table = check_knowledge(linear(rises(["age", "dose"]) + bound + rule), *people(), repeats=1)
    assert table.verdict.to_dict() == {
        "risk does not fall as age rises": "within noise",
        "risk does not fall as dose rises": "hurts",
        "risk is at most 0.01 where noise > 1": "hurts",
        "age > 60 implies positive": "within noise",
        "all together": "hurts",
    }


def test_gains_and_errors_are_those_of_a_loop_by_hand():
    X, y = people(200)
    costs = make_scheme("lin", fn_cost=3)
    scheme = costs + make_scheme("risk", region="age < 45", at_least=0.4)
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    splits = list(StratifiedKFold(4).split(X, y))

    def losses(scheme, train, test):
        with warnings.catch_warnings(action="ignore"):
            model = linear(scheme).fit(X.iloc[train], y[train], weight[train])
        paid = (model.predict(X.iloc[test]) != y[test]) * np.where(y[test], 3, 1)
        given = model.predict_proba(X.iloc[test])[np.arange(len(test)), 1 * y[test]]
        return np.column_stack([-np.log(given), paid])

    gains = np.empty((len(y), 2))
    for train, test in splits:
        gains[test] = losses(costs, train, test) - losses(scheme, train, test)
    share = weight / weight.sum()
    mean = share @ gains
    by_fold = [np.average(gains[test], axis=0, weights=weight[test]) for _, test in splits]
    among_folds = np.var(by_fold, axis=0, ddof=1) * (1 / 4 + 1 / 3)
    among_rows = share**2 @ (gains - mean) ** 2 / (1 - share @ share)
    table = check_knowledge(linear(scheme), X, y, cv=splits, sample_weight=weight)
    np.testing.assert_allclose(table[["log_loss_gain", "cost_gain"]], [mean] * 2)
    errors = np.sqrt(np.maximum(among_folds, among_rows))
    np.testing.assert_allclose(table[["log_loss_se", "cost_se"]], [errors] * 2)


def test_true_knowledge_helps_an_underfitted_model():
    X, y = people(3000)
    lower = make_scheme("risk", region="age > 57", at_least=0.85)
    table = check_knowledge(linear(lower, C=0.0003), X, y)
    assert list(table.verdict) == ["helps", "helps"]


def test_without_probabilities_the_cost_decides():
    table = check_knowledge(linear(falls(["age", "dose"]), loss="hinge"), *people(300), repeats=1)
    assert table.log_loss_gain.isna().all()
    assert table.verdict["risk does not rise as age rises"] == "hurts"


def test_a_table_of_counts_is_shared_among_the_folds():
    table = check_knowledge(linear(rises("x")), *COUNTS, counts=[500, 500, 800, 200])
    entropy = [log_loss([0, 1], [p, p], sample_weight=[1 - p, p]) for p in (0.5, 0.2, 0.35)]
    assert table.log_loss_gain.iloc[0] == pytest.approx(np.dot(entropy, [0.5, 0.5, -1]), rel=0.1)


@pytest.mark.slow
def test_workers_give_the_same_table_and_confidence_reaches_every_fit():
    X, y = people(200)
    model = linear(rises("dose") + make_scheme("wu_srihari"))
    options = {"confidence": np.linspace(0.1, 1, 200), "groups": np.arange(200) // 2, "cv": 2}
    with warnings.catch_warnings(action="error", category=KnowledgeWarning):
        alone = check_knowledge(model, X, y, **options)
    pd.testing.assert_frame_equal(alone, check_knowledge(model, X, y, n_jobs=2, **options))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("lin", "no belief, monotonic constraint, bound or rule"),
        (LogisticRegression(), "must be a scheme"),
    ],
)
def test_nothing_to_check_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        check_knowledge(model, *people(50))


@pytest.mark.slow
@pytest.mark.usefixtures("untuned_baselines", "short_search")
def test_the_command_prints_the_check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = people(120)
    X[["age"]].assign(ill=y).to_csv("t.csv", index=False)
    stated = '[[scheme]]\nname = "risk"\nregion = "age > 55"\nat_most = 0.001\n'
    (tmp_path / "k.toml").write_text(stated)
    command = "compare t.csv --target ill --knowledge k.toml --folds 3 --repeats 1"
    result = CliRunner().invoke(main, [*command.split(), "--check-knowledge"])
    assert re.search(r"risk is at most 0.001 where age > 55 .* hurts\n", result.output)
    assert "flag all" in result.output
