"""Weights, counts, copies and groups: no row is tested on itself, and no case is wasted."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import expit
from scipy.stats import binom
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from priorsvm import PriorClassifier, PriorSVC, PriorSVCCV, compare, load, make_scheme
from priorsvm._cli import main
from priorsvm._evaluation import baselines
from priorsvm.exceptions import InputError
from priorsvm.metrics import audit

RATES = np.array([0.1, 0.8, 0.1])
CELLS = np.arange(3)[:, None]
PLAIN = make_scheme("original")
TREE = DecisionTreeClassifier(random_state=0)  # it learns its training rows by heart


def counted(rates, size):
    """Two rows for each cell, one for each label, and their counts."""
    cell = np.repeat(np.arange(len(rates)), 2)
    counts = np.rint(size * np.column_stack([1 - rates, rates])).ravel().astype(int)
    return cell, np.tile([0, 1], len(rates)), counts


def probabilities(model, rows):
    return model.predict_proba(rows)[:, 1]


def measured(rows, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(rows, 3)), columns=list("abc"))
    return X, (random.random(rows) < expit(1.5 * X.a)).to_numpy(int)


def noise(levels, columns, rows=240):
    """Coin flips, beside columns of so many levels, or continuous ones for 0."""
    random = np.random.default_rng(0)
    X = random.integers(levels, size=(rows, columns)) if levels else random.random((rows, columns))
    return X.astype(float), random.integers(2, size=rows)


def cost_of(model, X, y, **options):
    return compare({"m": model}, X, y, costs=PLAIN, baselines=False, **options).table().cost["m"]


# Few distinct rows


def test_a_few_cells_get_their_rates_from_counts_and_from_repeats_alike():
    cell, y, counts = counted(RATES, 400)
    from_counts = PriorSVCCV(cv=2).fit(CELLS[cell], y, counts=counts)
    in_full = PriorSVCCV(cv=2).fit(CELLS[cell].repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(probabilities(from_counts, CELLS), RATES, atol=0.02)
    np.testing.assert_allclose(
        probabilities(in_full, CELLS), probabilities(from_counts, CELLS), atol=1e-9
    )


def test_the_hinge_model_finds_each_cells_majority():
    cell, y, counts = counted(RATES, 400)
    model = PriorSVCCV(loss="hinge").fit(CELLS[cell], y, counts=counts)
    assert model.predict(CELLS).tolist() == [0, 1, 0]
    assert model.best_score_ == pytest.approx(-0.4 / 3, abs=0.01)


@pytest.mark.parametrize("size", [1000, 1e12])
def test_many_cells_of_text_get_their_rates(size):
    table = pd.DataFrame([(a, b) for a in "abcdef" for b in "uvwxyz"], columns=["site", "ward"])
    rates = np.random.default_rng(0).uniform(0.1, 0.9, len(table))
    cell, y, counts = counted(rates, size)
    model = PriorSVCCV(Cs=[1e3 / size * C for C in (0.1, 10)])
    model.fit(table.iloc[cell], y, counts=counts)
    np.testing.assert_allclose(probabilities(model, table), rates, atol=0.03)


def test_sites_with_measured_features_get_their_rates():
    random = np.random.default_rng(0)
    sites = random.normal(size=(30, 3))
    rates = random.uniform(0.1, 0.9, 30)
    cell, y, counts = counted(rates, 301)
    model = PriorSVCCV().fit(sites[cell].repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(probabilities(model, sites), rates, atol=0.05)


def test_cells_that_never_disagree_are_learned():
    grid = np.array([(a, b) for a in range(6) for b in range(6)])
    y = np.random.default_rng(0).integers(0, 2, len(grid))
    table = pd.DataFrame(grid.astype(str), columns=["a", "b"]).astype("category")
    model = PriorSVCCV().fit(pd.concat([table] * 50), np.tile(y, 50))
    np.testing.assert_allclose(probabilities(model, table), y, atol=0.05)


def test_noise_in_small_cells_is_not_taken_for_a_pattern():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"code": random.choice([f"c{n}" for n in range(40)], 320)})
    model = PriorSVCCV().fit(X, random.integers(0, 2, 320))
    assert probabilities(model, X).std() < 0.08  # the cells' own rates spread by 0.18


@pytest.mark.slow
@pytest.mark.usefixtures("untuned_baselines")
def test_compare_shares_counts_among_its_folds(tmp_path):
    cell, y, counts = counted(RATES, 400)
    X = pd.DataFrame({"site": np.array(list("abc"))[cell]})
    result = compare(make_scheme("lin", fn_cost=3), X, y, counts=counts, cv=3, repeats=1)
    table = result.table()
    paid = np.repeat([3, 1, 0], [80, 80, 1040])  # by the best rule, case by case
    for name in ("lin", "Platt + threshold", "boosted trees"):
        assert table.cost[name] == pytest.approx(paid.mean())
        assert table.cost_se[name] >= 0.999 * paid.std() / np.sqrt(1200)
    assert table.misses["lin"] == pytest.approx(80)
    result.save_report(tmp_path / "report.html")
    assert "The table has 1,200 rows" in (tmp_path / "report.html").read_text("utf-8")


def test_calibration_and_the_audit_take_counts():
    cell, y, counts = counted(RATES, 4000)
    model = PriorClassifier(TREE, calibration="isotonic").fit(CELLS[cell], y, counts=counts)
    np.testing.assert_allclose(probabilities(model, CELLS), RATES, atol=0.02)
    rule = make_scheme("mangasarian_wild", region="x0 >= 2")
    found = audit(rule, CELLS[cell], y, counts=counts)
    assert found.rules[["rows", "positives"]].iloc[0].tolist() == [4000, 400]
    assert "disagrees" in found.findings[0]


SPLITTING = {
    "tuning": PriorSVCCV().fit,
    "a splitter": PriorSVCCV(cv=KFold(2)).fit,
    "calibrating": PriorClassifier(TREE, calibration="sigmoid").fit,
    "a guarantee": PriorSVC(make_scheme("guarantee", mistake="miss", cap=0.2)).fit,
    "comparing": partial(compare, PriorSVC(), baselines=False),
    "by time": partial(compare, PriorSVC(), baselines=False, time=np.arange(6) // 2),
}


@pytest.mark.parametrize("run", SPLITTING.values(), ids=SPLITTING)
@pytest.mark.parametrize("unit", [1, 1 / 1200])
def test_the_weights_of_a_frequency_table_are_refused(run, unit):
    cell, y, counts = counted(RATES, 400)
    with pytest.raises(InputError, match="counts="):
        run(CELLS[cell], y, sample_weight=counts * unit)


def test_one_fit_takes_a_frequency_table_as_weights_too():
    cell, y, counts = counted(RATES, 400)
    fits = [
        PriorSVC(loss="logistic").fit(CELLS[cell], y, **{name: counts})
        for name in ("sample_weight", "counts")
    ]
    np.testing.assert_array_equal(probabilities(fits[0], CELLS), probabilities(fits[1], CELLS))


@pytest.mark.parametrize("counts", [[1, 2.5, 1, 1], [1, -1, 1, 1], [0, 0, 0, 0], "n"])
def test_counts_must_be_whole(counts):
    with pytest.raises(InputError, match="counts"):
        PriorSVC().fit([[0], [1], [2], [3]], [0, 0, 1, 1], counts=counts)


def test_the_commands_take_weights_and_counts(tmp_path):
    cell, y, counts = counted(RATES, 400)
    table = pd.DataFrame({"site": cell, "y": y, "n": counts, "w": 1 + y})
    table.to_csv(tmp_path / "t.csv", index=False)
    fit = ["fit", str(tmp_path / "t.csv"), "--target", "y", "--out", str(tmp_path / "m")]
    assert CliRunner().invoke(main, [*fit, "--count", "n", "--weight", "w"]).exit_code == 0
    found = probabilities(load(tmp_path / "m"), pd.DataFrame({"site": [0, 1, 2]}))
    np.testing.assert_allclose(found, 2 * RATES / (1 + RATES), atol=0.02)
    assert "--count" in CliRunner().invoke(main, [*fit, "--weight", "n", "--ignore", "w"]).output


# No row is tested on itself


def survey_weights(X, y):
    return X, y, {"sample_weight": np.random.default_rng(1).integers(200, 2000, len(y))}


def class_weights(X, y):
    return X, y, {"sample_weight": 40 + 10 * y}


def copied(X, y, times=3):
    return np.tile(X, (times, 1)), np.tile(y, times), {}


def copied_by_class(X, y):
    return X.repeat(3 + y, axis=0), y.repeat(3 + y), {}


def visits(X, y):
    X, y, _ = copied(X, y)
    jitter = np.random.default_rng(1).normal(0, 1e-3, X.shape)
    return X + jitter, y, {"groups": np.arange(len(y)) % (len(y) // 3)}


def copies_in_other_groups(X, y):
    X, y, _ = copied(X, y)
    return X, y, {"groups": np.arange(len(y))}


FORMS = [survey_weights, class_weights, copied, copied_by_class, visits]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(0, 4), (5, 5), (4, 3)], ids=["continuous", "sparse", "dense"])
@pytest.mark.slow
def test_noise_is_not_learned(form, shape):
    X, y, per_row = form(*noise(*shape))
    assert cost_of(TREE, X, y, repeats=1, **per_row) > 0.38
    assert cost_of(TREE, X, y, holdout=0.5, **per_row) > 0.35
    model = PriorSVCCV(cv=2).fit(X, y, **per_row)
    assert model.best_score_ < -0.36
    assert probabilities(model, X).std() < 0.12
    calibrated = PriorClassifier(TREE, calibration="sigmoid").fit(X, y, **per_row)
    assert probabilities(calibrated, X).std() < 0.12


@pytest.mark.parametrize("form", [copied, copies_in_other_groups])
@pytest.mark.parametrize(
    "splits",
    [{}, {"cv": KFold(5, shuffle=True, random_state=0)}, {"time": np.arange(720) * 7 % 720}],
    ids=["folds", "a splitter", "by time"],
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_copies_are_kept_apart_under_any_splits(form, splits):
    X, y, per_row = form(*noise(0, 4))
    assert cost_of(TREE, X, y, **per_row, **splits) > 0.38


@pytest.mark.parametrize(("levels", "columns", "positives"), [(0, 3, 8), (4, 4, 30)])
def test_an_oversampled_class_is_no_more_evidence_than_its_originals(levels, columns, positives):
    X, _ = noise(levels, columns, 600)
    copies = np.random.default_rng(0).choice(positives, 600 - 2 * positives)
    rows = np.append(np.arange(600), copies)
    X, y = X[rows], 1 * (rows < positives)
    assert cost_of(TREE, X, y) > 0.4
    guarantee = make_scheme("guarantee", mistake="miss", cap=0.1)
    with pytest.raises(InputError, match="needs .* positive rows"):
        PriorSVC(guarantee).fit(X, y)


def test_a_capacity_needs_the_positive_class():
    X, y = measured(100)
    with pytest.raises(InputError, match="Set pos_label"):
        cost_of(TREE, X, np.where(y, "bad", "good"), capacity=10)
    assert cost_of(PriorSVC(pos_label="bad"), X, np.where(y, "bad", "good"), capacity=10) < 0.5


def test_a_split_by_time_does_not_cut_through_a_group():
    X, y, per_row = visits(*noise(0, 4))
    assert cost_of(TREE, X, y, time=np.arange(len(y)) // 240, cv=2, **per_row) > 0.38


@pytest.mark.slow
def test_the_baselines_do_not_learn_noise_from_copies_or_heavy_weights(monkeypatch):
    # The smoothest and the most flexible candidates, of which a leak would favour the latter.
    for grid in ("_GAMMA_FACTORS", "_CS", "_MAX_LEAF_NODES"):
        first, *_, last = getattr(baselines, grid)
        monkeypatch.setattr(baselines, grid, (first, last))
    for X, y, per_row in (copied(*noise(0, 4, 150)), survey_weights(*noise(5, 5, 150))):
        result = compare({}, X, y, costs=PLAIN, cv=3, repeats=1, **per_row)
        assert result.table().cost.min() > 0.38
        assert result.risks.std().max() < 0.16


def test_the_class_that_is_in_one_group_is_named():
    X, y = measured(60)
    with pytest.raises(InputError, match="two groups, but 'ill' is in 1"):
        PriorSVCCV().fit(X, np.where(y, "ill", "well"), groups=np.where(y, -1, np.arange(60)))


# Order and units


@pytest.mark.parametrize("per_row", ["sample_weight", "groups", "counts"])
@pytest.mark.slow
@pytest.mark.usefixtures("untuned_baselines")
def test_no_figure_depends_on_the_order_of_rows_or_on_units(per_row):
    X, y = measured(150)
    X = X.assign(b=X.b.round(), kind=np.where(X.c > 0, "p", "q"))
    values = np.random.default_rng(0).integers(1, 4 if per_row == "counts" else 30, 150)
    order = np.argsort(-y, kind="stable")
    converted = X.assign(a=X.a * 1.8 + 32, b=X.b / 2.54).iloc[order]
    other = values[order] * (0.125 if per_row == "sample_weight" else 1)
    scheme = make_scheme("lin", fn_cost=2)
    tuned = PriorSVCCV(scheme, cv=2)
    models = {"tuned": tuned, "landmarks": PriorSVC(scheme, landmarks=10), "tree": TREE}
    if per_row == "sample_weight":
        del models["landmarks"]  # its C goes with the unit of the weights
    first, second = (
        compare(models, *rows, costs=scheme, cv=2, repeats=1, **{per_row: given}).table()
        for rows, given in (((X, y), values), ((converted, y[order]), other))
    )
    figures = ["cost", "cost_se", "difference_se"]
    pd.testing.assert_frame_equal(first[figures], second[figures], atol=1e-9)


@pytest.mark.filterwarnings("ignore:.*(outliers|far outside)")
@pytest.mark.parametrize("codes", [[-1e12] * 2, [1e12] * 2, [-1e12, 1e12]])
def test_outliers_do_not_make_the_folds_depend_on_units(codes):
    X, y = noise(0, 1)
    X[:2, 0] = codes
    assert cost_of(TREE, X, y) == pytest.approx(cost_of(TREE, 7.3 * X[::-1], y[::-1]), abs=1e-9)


def test_an_exact_tie_is_predicted_positive_in_any_unit():
    X, y = np.array([[0.0], [0], [1], [2]]), [0, 1, 0, 1]
    for unit in (0.1, 0.3, 0.7, 1, 7):
        assert PriorSVC(gamma=300).fit(unit * (X + 0.1), y).predict([[unit * 50]]) == 1


@pytest.mark.slow
def test_tuning_depends_only_on_the_ratios_of_weights():
    X, y = measured(200)
    weight = np.random.default_rng(0).uniform(1, 5, 200)
    scheme = make_scheme("mangasarian_wild", region="a > 1")
    fits = [PriorSVCCV(scheme, cv=2).fit(X, y, weight * unit) for unit in (1e-4, 1e4)]
    np.testing.assert_allclose(probabilities(fits[0], X), probabilities(fits[1], X), atol=1e-5)
    assert fits[0].best_params_["C"] == pytest.approx(1e8 * fits[1].best_params_["C"])


def test_a_given_C_goes_with_the_given_weights():
    X, y = measured(100)
    weight = np.random.default_rng(0).uniform(10, 50, 100)
    tuned = PriorSVCCV(loss="hinge", Cs=[0.1], kernels=["linear"]).fit(X, y, weight)
    assert tuned.best_params_["C"] == 0.1
    plain = PriorSVC(C=0.1, kernel="linear").fit(X, y, weight)
    np.testing.assert_allclose(tuned.decision_function(X), plain.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("first", [0, 1])
def test_a_capacity_does_not_read_the_labels_from_the_order_of_tied_rows(first):
    X = pd.DataFrame({"plan": ["a"] * 180 + ["b"] * 30 + ["a"] * 120 + ["b"] * 270})
    y = np.repeat([1, 0], [210, 390])
    X, y = (X, y) if first else (X[::-1], y[::-1])
    model = PriorSVC(loss="logistic")
    table = compare({"m": model}, X, y, capacity=40, cv=3, baselines=False).table()
    chosen = model.fit(X, y).decide(X, capacity=40).action.to_numpy() == 1
    for false_alarms in (table.false_alarms["m"], np.sum(y[chosen] == 0)):
        assert 8 <= false_alarms <= 24  # 40% of the tied rows are negative


# Intervals


def test_intervals_count_groups_and_not_their_rows():
    X, y = measured(60)
    model = {"m": PriorSVC(kernel="linear", C=1e3)}
    once = compare(model, X, y, holdout=0.5, groups=np.arange(60), baselines=False).table()
    X, y, _ = copied(X, y, 20)
    for per_row in ({"groups": np.arange(1200) % 60}, {}):
        table = compare(model, X, y, holdout=0.5, baselines=False, **per_row).table()
        share = table.cost["m"]
        assert table.cost_se["m"] == pytest.approx(np.sqrt(share * (1 - share) / 29))
    assert once.cost_se["m"] > 0.05


def test_a_guarantee_is_not_called_broken_on_the_evidence_of_heavy_weights():
    X, y = measured(400)
    guarantee = make_scheme("guarantee", mistake="miss", cap=0.3)
    model = PriorSVC(kernel="linear", loss="logistic")
    missed = cost_of(model, X, y)
    assert 0.2 < missed < 0.33  # near the cap, so only thousands of rows could tell
    verdicts = [
        compare({"m": model}, X, y, costs=guarantee, sample_weight=weight, baselines=False).table()
        for weight in (np.full(400, 1.0), np.full(400, 1e3))
    ]
    assert [table.verdict["m"] for table in verdicts] == ["reference"] * 2


# Guarantees


def hard_when_heavy(random):
    """A survey in which the tenth of the rows that weigh most are the hardest to catch."""
    y = random.integers(2, size=1000)
    is_heavy = random.random(1000) < 0.1
    X = random.normal(y * np.where(is_heavy, 0, 3))[:, None]
    return X, y, {"sample_weight": np.where(is_heavy, 9.5, 1) * random.uniform(0.9, 1.1, 1000)}


def hard_when_large(random):
    """The same population, in which a heavy case is a group of rows."""
    X, y, per_row = hard_when_heavy(random)
    sizes = np.where(per_row["sample_weight"] > 2, random.integers(9, 11, 1000), 1)
    groups = np.arange(1000).repeat(sizes)
    return X[groups] + random.normal(0, 1e-3, (len(groups), 1)), y[groups], {"groups": groups}


@pytest.mark.parametrize("draw", [hard_when_heavy, hard_when_large])
@pytest.mark.slow
def test_a_guarantee_holds_when_the_errors_fall_on_the_heavy_rows(draw):
    random = np.random.default_rng(0)
    grid = np.linspace(-6, 9, 1501)[:, None]
    positives = 0.95 * np.exp(-(grid**2) / 2) + 0.9 * np.exp(-((grid - 3) ** 2) / 2)
    guarantee = make_scheme("guarantee", mistake="miss", cap=0.1, confidence=0.9)
    rates = []
    for _ in range(150):
        X, y, per_row = draw(random)
        model = PriorClassifier(LogisticRegression(), guarantee).fit(X, y, **per_row)
        rates.append(np.average(model.predict(grid) == 0, weights=positives.ravel()))
    assert binom.sf(np.sum(np.array(rates) > 0.1) - 1, 150, 0.1) > 0.01
    assert np.median(rates) > 0.02  # and not by flagging everything


# Metadata reaches another library's model


class Recorder(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.classes_ = np.unique(y)
        self.share_ = np.average(y, weights=sample_weight)
        return self

    def predict_proba(self, X):
        return np.tile([1 - self.share_, self.share_], (len(X), 1))

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


def searched(model):
    return GridSearchCV(model, {}, cv=GroupKFold(2))


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("calibration", [None, "sigmoid"])
@pytest.mark.parametrize("outer", ["search", "pipeline", "both"])
@pytest.mark.filterwarnings("ignore:The scoring")
def test_weights_counts_and_groups_reach_a_wrapped_model(routing, calibration, outer):
    X, y = np.arange(80.0)[:, None], np.arange(80) % 2
    with config_context(enable_metadata_routing=routing):
        model, scaler = Recorder(), StandardScaler()
        if routing:
            model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
            scaler.set_fit_request(sample_weight=False)
        model = model if outer == "search" else make_pipeline(scaler, model)
        model = model if outer == "pipeline" else searched(model)
        fitted = PriorClassifier(model, calibration=calibration).fit(
            X, y, 1 + y / 2, counts=1 + y, groups=np.arange(80) // 4
        )
    if calibration:
        inner = fitted.estimator_.calibrated_classifiers_[0].estimator
        np.testing.assert_allclose(probabilities(inner, X), 0.75)
    np.testing.assert_allclose(probabilities(fitted, X), 0.75, atol=0.02)


def test_a_model_that_takes_no_weights_is_refused_them():
    with pytest.raises(InputError, match="KNeighborsClassifier takes no sample_weight"):
        PriorClassifier(KNeighborsClassifier()).fit(*measured(40), counts=np.arange(1, 41))
