"""Effects, scores and cost regions in explanations, importances, reason codes and plots."""

import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import priorsvm
from priorsvm import PriorSVC, PriorSVCCV, make_scheme
from priorsvm.kernels import Boxes
from priorsvm.plots import plot_effects
from tests.inspection.test_explanation import assert_sums, brute_force, printed_reasons

SCORE = "0.8 * a + b - 2"

random = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "a": random.integers(0, 4, 400) * 1.0,
        "b": random.integers(0, 3, 400) * 1.0,
        "old": random.choice([0.1, 0.4, 0.8], 400),
        "flag": random.random(400) < 0.4,
    }
)
Y = (X.eval(SCORE) + X.old + X.flag - 1 > random.logistic(size=400)).to_numpy()
PUBLISHED = make_scheme("score", formula=SCORE, scale="log_odds")


def logistic(scheme, kernel="linear", **more):
    return PriorSVC(scheme, kernel=kernel, loss="logistic", **more)


def assert_exact(model, X):
    explained = assert_sums(model, X[:2])
    assert explained.columns.tolist() == ["base", *X] and explained.attrs["method"] == "exact"
    base, values = brute_force(model.decision_function, X, X[:2])
    np.testing.assert_allclose(explained.base, base, rtol=0, atol=1e-9)
    np.testing.assert_allclose(explained[X.columns], values, rtol=0, atol=1e-9)


@pytest.mark.parametrize("kernel", ["linear", "rbf", Boxes()], ids=str)
def test_a_belief_in_a_bare_column_is_part_of_that_columns_shapley_value(kernel):
    scheme = (
        make_scheme("score", formula="old", scale="probability")
        + make_scheme("effect", term="flag", size=1)
        + make_scheme("effect", term="a")
        + make_scheme("monotone", column="b", hard=False)
    )
    assert_exact(logistic(scheme, kernel).fit(X, Y), X)


def test_gaussian_bumps_have_exact_values():
    rows = pd.DataFrame(np.random.default_rng(1).integers(0, 6, (600, 3)), columns=[*"pqr"])
    model = PriorSVCCV(cv=2).fit(rows, ((rows - 2.5) ** 2).sum(axis=1) < 7)
    f = model.expansion_
    assert (f.along >= f.kernel.loadings.shape[0]).any()  # it has bumps
    assert_exact(model, rows)


def test_a_term_adds_its_coefficient_times_its_distance_from_the_mean():
    model = logistic(PUBLISHED + make_scheme("effect", term="a > 1 and b > 0")).fit(X, Y)
    terms = pd.DataFrame({f"({SCORE})": X.eval(SCORE), "(a > 1 and b > 0)": (X.a > 1) & (X.b > 0)})
    expected = (terms - terms.mean()).astype(float) * model.coef_[0, -2:]
    explained = assert_sums(model, X)
    assert explained.columns.tolist() == ["base", *X, *terms]
    np.testing.assert_allclose(explained[terms.columns], expected, atol=1e-9)
    found = model.importances(X)
    assert found.index[0] == f"({SCORE})" and len(found) == 6
    np.testing.assert_allclose(found[terms.columns], expected.abs().mean())


def test_names_never_collide():
    rows = X.assign(**{"(a * b)": X.old**2, "(((a * b)))": X.old**3}).rename(
        columns={"old": "base"}
    )
    scheme = make_scheme("effect", term="a * b") + make_scheme("effect", term="(a * b)")
    model = logistic(scheme + make_scheme("effect", term="base")).fit(rows, Y)
    names = assert_sums(model, rows).columns.tolist()
    assert names == ["(base)", *rows, "((a * b))", "((((a * b))))"]
    assert sorted(model.importances(rows).index) == sorted(names[1:])


def test_the_verdicts_travel_with_the_frame(tmp_path):
    wrong = make_scheme("monotone", column="flag", increasing=False, hard=False)
    model = logistic(PUBLISHED + wrong + make_scheme("monotone", column="old")).fit(X, Y)
    priorsvm.save(model, tmp_path / "m")
    first, second = model.explain(X[:3]), priorsvm.load(tmp_path / "m").explain(X[3:6])
    score, flag = json.loads(json.dumps(first.attrs["beliefs"]))
    assert (score["verdict"], flag["verdict"]) == ("supports", "goes against")
    assert score["low"] < 1 < score["high"] and flag["low"] < 1 < flag["high"]  # the true sizes
    assert pd.concat([first, second]).attrs == first.attrs
    assert len(first.merge(second, how="cross")) == 9
    first.attrs["beliefs"][0]["verdict"] = "changed"
    assert model.explain(X[:3]).attrs == second.attrs
    assert logistic("original").fit(X, Y).explain(X[:3]).attrs["beliefs"] == []


def test_a_score_that_drives_the_decision_is_its_reason(tmp_path):
    model = logistic(PUBLISHED, C=0.001, missing="impute").fit(X, Y)
    rows = X[:3].assign(a=[3, 0, 3], b=[2, 0, np.nan])
    reasons = printed_reasons(model, rows, tmp_path, 1).reason_1
    average = f"(the average is {X.eval(SCORE).mean():.3g})"
    assert reasons[0] == f"the score {SCORE} is 2.4 {average}"
    assert reasons[1] == f"the score {SCORE} is -2 {average}"
    assert reasons[2].endswith(f"{average}, with b not given")


def test_conditions_and_probabilities_as_reasons(tmp_path):
    model = logistic(make_scheme("effect", term="a > 1", size=5), C=0.001).fit(X, Y)
    found = printed_reasons(model, X[:2].assign(a=[3, 0]), tmp_path, 1)
    assert found.reason_1.tolist() == ["a > 1 holds", "a > 1 does not hold"]

    score = make_scheme("score", formula="old / 2", scale="probability")
    found = printed_reasons(logistic(score, C=0.001).fit(X, Y), X[X.old == 0.8], tmp_path, 1)
    typical = expit(np.log(X.old / (2 - X.old)).mean())
    assert found.reason_1[0] == f"the score old / 2 is 0.4 (a typical one is {typical:.3g})"


def test_a_tuned_hinge_models_step_at_a_cost_region(tmp_path):
    scheme = make_scheme("utility", region="old > 0.5", region_cost=20)
    model = PriorSVCCV(scheme, loss="hinge", cv=2, Cs=[0.1]).fit(X, Y)
    step = assert_sums(model, X)["(costs where old > 0.5)"]
    assert step[X.old > 0.5].min() > 0 > step[X.old < 0.5].max()
    found = printed_reasons(model, X.query("old > 0.5 and a == 1 and b == 1"), tmp_path, 1)
    assert set(found.reason_1) == {"old > 0.5 holds (the costs differ there)"}


def test_a_term_is_plotted_against_its_values():
    model = logistic(PUBLISHED + make_scheme("effect", term="a > 1")).fit(X, Y)
    panels = {ax.get_xlabel(): ax for ax in plot_effects(model, X)}
    drawn = panels[f"the score {SCORE}"].lines[0].get_xydata()
    np.testing.assert_allclose(drawn.T, [X.eval(SCORE), model.explain(X)[f"({SCORE})"]], atol=1e-12)
    assert [label.get_text() for label in panels["whether a > 1"].get_xticklabels()] == [
        "no",
        "yes",
    ]
    plt.close("all")
