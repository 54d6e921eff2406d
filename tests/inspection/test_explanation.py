"""Explanations, against Shapley values that are worked out over all subsets of the columns."""

import io
import json
from itertools import combinations, product
from math import comb
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse

import priorsvm
from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVCCV, PriorSVR, make_scheme
from priorsvm._cli import main
from priorsvm._inspection.shapley import product_shapley_values
from priorsvm._io.models.migrations import Format1Additive, Format1Warped
from priorsvm.exceptions import InputError
from priorsvm.kernels import (
    Boxes,
    ColumnScales,
    Gaussian,
    GaussianMixture,
    Laplacian,
    Linear,
    Polynomial,
)
from priorsvm.plots import plot_effects

STORED = Path(__file__).parents[1] / "stored" / "v1"
BEND = [np.array([[-2.0, 0, 2], [0, 1, 1.5]])]


@pytest.fixture
def coarse():
    """Columns with so few values that the background holds them all, and some missing values."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "a": random.integers(0, 4, 400) * 1.0,
            "kind": random.choice(["p", "q", "r"], 400, p=[0.5, 0.3, 0.2]),
            "b": random.integers(0, 3, 400) * 1.0,
            "c": random.integers(0, 2, 400) * 1.0,
        }
    )
    score = X.a * (X.kind == "p") + X.b * X.c + X.a / 2 - 2 + random.logistic(size=400) / 2
    X.loc[(score > 0) & (X.index % 4 == 0), "b"] = np.nan
    X.loc[X.index % 15 == 0, "kind"] = None
    return X, (score > 0).to_numpy()


def brute_force(score, X, rows):
    """The mean score and the Shapley values, with each column drawn from X independently."""
    shares = [X[name].value_counts(normalize=True, dropna=False) for name in X]
    grid = pd.DataFrame(product(*(own.index for own in shares)), columns=X.columns)
    weight = np.prod(list(product(*shares)), axis=1)
    width = X.shape[1]
    subsets = [known for size in range(width + 1) for known in combinations(X, size)]
    values = np.zeros((len(rows), width))
    for at, (_, row) in enumerate(rows.iterrows()):
        payoff = {frozenset(s): weight @ score(grid.assign(**row[list(s)])) for s in subsets}
        for (column, name), known in product(enumerate(X), payoff):
            if name not in known:
                gain = payoff[known | {name}] - payoff[known]
                values[at, column] += gain / (width * comb(width - 1, len(known)))
    return weight @ score(grid), values


def assert_sums(model, X):
    explained = model.explain(X)
    score = getattr(model, "decision_function", model.predict)
    np.testing.assert_allclose(explained.sum(axis=1), score(X), rtol=0, atol=1e-9)
    return explained


def assert_shapley(model, X, method, atol):
    rows = pd.concat([X[:2], X[X.b.isna()][:1]])
    explained = assert_sums(model, rows)
    assert explained.columns.tolist() == ["base", *X]
    assert (explained.attrs["method"], explained.attrs["background"]) == (method, "distributions")
    base, values = brute_force(getattr(model, "decision_function", model.predict), X, rows)
    np.testing.assert_allclose(explained.base, base, rtol=0, atol=atol)
    np.testing.assert_allclose(explained[X.columns], values, rtol=0, atol=atol)
    assert np.abs(values).max() > 4 * atol


@pytest.mark.parametrize(
    "kernel",
    [
        Linear(),
        Gaussian(),
        Laplacian(),
        GaussianMixture([0.1, 1]) + 2 * Linear(),
        Format1Warped(Laplacian(), BEND),
        Format1Additive(2),
        Boxes(),
        ColumnScales(),
        Boxes() + Linear(),
    ],
    ids=repr,
)
def test_exact_values_equal_those_over_all_subsets(coarse, kernel):
    model = PriorSVC(kernel=kernel, loss="logistic", missing="impute").fit(*coarse)
    assert_shapley(model, coarse[0], "exact", 1e-9)


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(
            PriorSVCCV(make_scheme("lin", fn_cost=4), cv=2, missing="impute", pos_label=False),
            marks=pytest.mark.slow,
        ),
        PriorSVR(missing="impute"),
        OnlinePriorSVC(missing="impute"),
    ],
    ids=["tuned", "regression", "stream"],
)
def test_every_estimator_is_explained_also_once_saved(coarse, model, tmp_path):
    X, y = coarse
    assert_shapley(model.fit(X, y), X, "exact", 1e-9)
    priorsvm.save(model, tmp_path / "m")
    pd.testing.assert_frame_equal(priorsvm.load(tmp_path / "m").explain(X), model.explain(X))


@pytest.mark.parametrize("kernel", [Polynomial(2, coef0=1), Linear() + Gaussian() * Laplacian()])
def test_sampled_values_are_close_and_still_sum(coarse, kernel):
    model = PriorSVC(kernel=kernel, missing="impute").fit(*coarse)
    assert_shapley(model, coarse[0], "sampled", 0.2)


def test_boxes_on_five_columns_and_twice_on_one_have_exact_values():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.random((3000, 5)) < 0.8, columns=[*"abcde"], dtype=float)
    X["a"] = random.integers(0, 4, len(X)) * 1.0
    y = X.a.isin([1, 2]) & (X[[*"bcde"]].sum(axis=1) == 4)
    model = PriorSVC(kernel=Boxes(), loss="logistic").fit(X, y ^ (random.random(len(X)) < 0.1))
    explained = assert_sums(model, X[:3])
    base, values = brute_force(model.decision_function, X, X[:3])
    np.testing.assert_allclose(explained.base, base, rtol=0, atol=1e-12)
    np.testing.assert_allclose(explained[X.columns], values, rtol=0, atol=1e-12)


def test_many_factors_get_enough_nodes():
    factors = np.stack([np.full((200, 1), 0.99), np.full((200, 1), 0.501)])
    values = product_shapley_values(factors, np.full((200, 1), 0.5))
    np.testing.assert_allclose(values[0], 0.99**200 / 200, rtol=1e-10)  # by symmetry


@pytest.mark.parametrize("kernel", ["rbf", "poly", Boxes()])
def test_rows_keep_their_index_and_do_not_depend_on_each_other(patients, kernel):
    X, y = patients
    X = X.set_axis([f"id{row}" for row in X.index])
    model = PriorSVC(kernel=kernel).fit(X, y)
    together = model.explain(X)
    assert together.index.equals(X.index)
    pd.testing.assert_frame_equal(together, model.explain(X), check_exact=True)
    pd.testing.assert_frame_equal(together[7:8], model.explain(X[7:8]), rtol=0, atol=1e-11)
    assert_sums(model, X.assign(smoker="no")[["bmi", "smoker", "age"]])


def test_weights_equal_repeats(patients):
    X, y = patients
    counts = np.arange(len(X)) % 4
    weighted = PriorSVC().fit(X, y, sample_weight=counts)
    repeated = PriorSVC().fit(X.loc[X.index.repeat(counts)], y.repeat(counts))
    pd.testing.assert_frame_equal(weighted.explain(X), repeated.explain(X), rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("scheme", "extras"),
    [
        (make_scheme("lin", fn_cost=3), []),
        (make_scheme("rate_limit", mistake="miss", cap=0.05), []),
        (make_scheme("rate_limit", mistake="miss", cap=0.01, region="age < 50"), ["(costs)"]),
        (make_scheme("utility", region="age > 60", region_cost=5), ["(costs)"]),
        (make_scheme("risk", region="age > 60", at_least=0.9), ["(bounds)"]),
    ],
)
def test_costs_and_bounds_stay_out_of_the_columns_terms(patients, scheme, extras):
    X, y = patients
    model = PriorSVC(scheme, loss="logistic", pos_label="ill").fit(X, y)
    explained = assert_sums(model, X)
    assert explained.columns.tolist() == ["base", *X, *extras]
    assert model.explain(X[:1]).columns.equals(explained.columns)
    assert explained.base.nunique() == 1
    proba = model.predict_proba(X)
    log_odds = explained.drop(columns=["base", "(costs)"], errors="ignore").sum(axis=1)
    assert np.ptp(np.log(proba[:, 1] / proba[:, 0]) - log_odds) < 1e-9


def test_the_callers_names_are_never_taken(patients):
    X = patients[0].rename(columns={"bmi": "base", "smoker": "(costs)"})
    scheme = make_scheme("utility", region="age > 60", region_cost=5)
    model = PriorSVC(scheme, loss="logistic", pos_label="ill").fit(X, patients[1])
    assert assert_sums(model, X).columns.tolist() == ["(base)", *X, "((costs))"]


@pytest.mark.parametrize(
    "model",
    [
        PriorSVC(kernel=Boxes()),
        PriorSVC(kernel="linear"),
        pytest.param(PriorSVCCV(cv=2), marks=pytest.mark.slow),
    ],
    ids=repr,
)
def test_a_monotone_columns_term_never_falls(patients, model):
    X, y = patients
    scheme = make_scheme("monotone", column="bmi")
    model.set_params(scheme=scheme, loss="logistic", pos_label=True).fit(X, y == "ill")
    rows = X.loc[X.index[:20].repeat(40)].assign(bmi=np.tile(np.linspace(12, 45, 40), 20))
    steps = np.diff(assert_sums(model, rows).bmi.to_numpy().reshape(20, 40))
    assert steps.min() > -1e-12 and steps.max() > 0.01


@pytest.mark.parametrize("region", ["c > 0.5", "c > 0.5 and kind == 'p'"])
@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")
def test_a_monotonic_constraints_region_is_credited_to_its_columns(coarse, region):
    scheme = make_scheme("monotone", column="a", region=region)
    model = PriorSVC(scheme, kernel=Boxes(), loss="logistic", missing="impute").fit(*coarse)
    assert_shapley(model, coarse[0], *(("sampled", 0.3) if "and" in region else ("exact", 1e-9)))


def test_an_expansion_with_slopes_is_sampled(patients):
    X, y = patients
    model = PriorSVC().formulate(X, y)
    model.add(model.slope(X[:10], "bmi") >= 0.1)
    assert assert_sums(model.solve(), X[:5]).attrs["method"] == "sampled"


@pytest.mark.parametrize("kernel", ["rbf", Laplacian(), "linear"])
@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.DataWarning")
def test_large_coefficients_raw_units_and_far_rows_still_sum(patients, kernel):
    X = patients[0].assign(age=patients[0].age + 1e5, same=1.0)
    for standardize in (True, False):
        model = PriorSVC(kernel=kernel, C=1e4, standardize=standardize).fit(X, patients[1])
        explained = assert_sums(model, pd.concat([X, X[:3].assign(bmi=1e4)]))
        assert explained.same.abs().max() < 1e-8


def test_dates_and_unseen_and_pooled_categories(patients):
    X, y = patients
    X = X.assign(seen=pd.date_range("2020-01-01", periods=len(X), tz="Europe/Oslo"))
    for kernel in ("rbf", "poly"):
        model = PriorSVC(kernel=kernel).fit(X, y)
        with pytest.warns(priorsvm.exceptions.DataWarning, match="not seen"):
            assert_sums(model, X[:5].assign(smoker="pipe"))
    towns = pd.DataFrame({"town": [f"t{row % 1100}" for row in range(2400)]})
    for kernel in ("linear", "poly"):
        explained = assert_sums(PriorSVR(kernel=kernel).fit(towns, np.arange(2400) % 2), towns)
    assert explained.columns.tolist() == ["base", "town"]


@pytest.mark.parametrize("kernel", [Gaussian(0.3), Laplacian(0.3)], ids=repr)
def test_a_column_of_many_categories_has_exact_values(kernel):
    rows = np.arange(1320)
    X = pd.DataFrame({"town": [f"t{row % 110}" for row in rows], "flag": rows // 110 % 2 * 1.0})
    model = PriorSVC(kernel=kernel).fit(X, (rows % 110 < 40) ^ (X.flag > 0) & (rows % 5 == 0))
    explained = assert_sums(model, X[:2])
    _, values = brute_force(model.decision_function, X, X[:2])
    np.testing.assert_allclose(explained[X.columns], values, rtol=0, atol=1e-9)


def sparse_table(shape, density):
    values, draws = np.random.default_rng(0).random((2, *shape))
    return sparse.csr_array(values * (draws < density))


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", Boxes()])
def test_sparse_rows(kernel):
    X = sparse_table((200, 6), density=0.3)
    model = PriorSVC(kernel=kernel).fit(X, X.toarray()[:, 0] > 0.2)
    pd.testing.assert_frame_equal(assert_sums(model, X), model.explain(X.toarray()))
    assert model.importances(X).index[0] == "x0"


@pytest.mark.parametrize("name", ["hinge", "stream", "tuned"])
def test_format_1_models_fall_back_on_means(name):
    rows = pd.DataFrame(json.loads((STORED / "expected.json").read_text())["rows"])
    explained = assert_sums(priorsvm.load(STORED / f"{name}.priorsvm"), rows)
    assert explained.attrs["background"] == "means"


@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.DataWarning")
def test_errors_name_their_cause():
    y = np.arange(40) % 2
    X = sparse_table((40, 1001), density=0.1)
    with pytest.raises(InputError, match="at most 1,000 columns; these have 1,001"):
        PriorSVC(kernel="linear").fit(X, y).explain(X)
    K = (X @ X.T).toarray()
    with pytest.raises(InputError, match='kernel="precomputed"'):
        PriorSVC(kernel="precomputed").fit(K, y).explain(K)


def test_importances_of_a_linear_model(patients):
    X, y = patients[0][["bmi", "age"]], patients[1]
    model = PriorSVC(kernel="linear").fit(X, y)
    expected = ((X - X.mean()) * model.coef_[0]).abs().mean()
    found = model.importances(X)
    assert found.index.tolist() == ["age", "bmi"]
    np.testing.assert_allclose(found, expected[found.index])


def test_the_plot_shows_each_term_against_its_value(coarse):
    X, y = coarse
    X = X.rename(columns={"c": "$c_^$"})
    model = PriorSVC(missing="impute").fit(X, y)
    panels = {ax.get_xlabel(): ax for ax in plot_effects(model, X)}
    assert list(panels) == model.importances(X).index.tolist()
    drawn = panels["a"].lines[0].get_xydata()
    np.testing.assert_array_equal(drawn, np.column_stack([X.a, model.explain(X).a]))
    assert len(panels["b"].lines[1].get_ydata()) == X.b.isna().sum()
    assert {label.get_text() for label in panels["kind"].get_xticklabels()} == {*"pqr", "(missing)"}
    panels["a"].figure.canvas.draw()
    with pytest.raises(InputError, match="'knid', which is not a column. Did you mean 'kind'"):
        plot_effects(model, X, ["knid"])
    plt.close("all")


def printed_reasons(model, X, folder, count):
    priorsvm.save(model, folder / "m")
    X.to_csv(folder / "t.csv", index=False)
    arguments = ["predict", folder / "m", folder / "t.csv", "--reasons", count]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return pd.read_csv(io.StringIO(result.stdout), keep_default_na=False)


@pytest.mark.parametrize("positive", ["ill", "well"])
def test_the_command_gives_reasons_for_the_predicted_class(patients, positive, tmp_path):
    X = patients[0].rename(columns={"smoker": "=smoker"})
    model = PriorSVC(kernel="linear", pos_label=positive, missing="impute").fit(X, patients[1])
    rows = pd.DataFrame(
        {"age": [79, 21, 79], "=smoker": ["yes", "yes", "no"], "bmi": [33.5, 24, 9]}
    )
    found = printed_reasons(model, rows, tmp_path, 9)
    assert found.columns.tolist() == ["prediction", "reason_1", "reason_2", "reason_3"]
    age, bmi = f"(the average is {X.age.mean():.1f})", f"(the average is {X.bmi.mean():.3g})"
    assert found.prediction[:2].tolist() == ["ill", "well"]
    assert found.reason_1[0] == f"age is 79 {age}"
    assert set(found.iloc[0, 2:]) == {f"bmi is 33.5 {bmi}", "'=smoker is yes"}
    assert found.iloc[1, 1:].tolist() == [f"age is 21 {age}", f"bmi is 24 {bmi}", ""]


def test_the_command_names_missing_values_and_bounds_and_takes_regressions(
    coarse, patients, tmp_path
):
    X, y = coarse
    model = PriorSVC(kernel=Boxes(), missing="impute").fit(X, y)
    found = printed_reasons(model, X[X.b.isna()], tmp_path, 1)
    assert "b is not given" in found.reason_1.tolist()

    X, y = patients
    scheme = make_scheme("risk", region="age < 22", at_least=0.99)
    model = PriorSVC(scheme, kernel="linear", loss="logistic", pos_label="ill").fit(X, y)
    found = printed_reasons(model, X[X.age < 22], tmp_path, 1)
    assert set(found.reason_1) == {"a stated rule limits the risk in such cases"}

    found = printed_reasons(PriorSVR(kernel="linear").fit(X, X.age), X[X.age < 22], tmp_path, 1)
    assert found.reason_1.str.startswith("age is 2").all()
