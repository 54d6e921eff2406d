"""Problems solved independently by two solvers, in the papers' scaling of C."""

import json
from pathlib import Path

import cvxpy
import numpy as np
import pytest

from priorsvm import PriorSVC, make_scheme

CASES = json.loads((Path(__file__).parent / "reference_cases.json").read_text())["cases"]


def rule_of(region):
    if region["type"] == "halfspace":
        return "{}*x0 + {}*x1 <= {}".format(*region["a"], region["t"])
    if region["type"] == "ball":
        return "(x0 - {})**2 + (x1 - {})**2 <= {}".format(*region["center"], region["radius"] ** 2)
    return "x0 >= {} and x1 >= {} and x0 <= {} and x1 <= {}".format(
        *region["lower"], *region["upper"]
    )


def scheme_of(case):
    name = case["scheme"]
    costs = {"fp_cost": case.get("cost_fp"), "fn_cost": case.get("cost_fn")}
    if name == "original":
        return name
    if name == "lin":
        return make_scheme(name, **costs)
    if name == "wu_srihari":
        return make_scheme(name, power=case["h_power"], margin_power=case["margin_power"])
    region = rule_of(case["region"])
    if name == "mangasarian_wild":
        slope = "learn" if case["v"] == "variable" else case["v"]
        return make_scheme(
            name, region=region, points=case["mesh"], weight=case["mesh_weight"], slope=slope
        )
    return make_scheme(
        "utility", region=region, region_cost=case["c_hat"], as_printed=name != "utility", **costs
    )


def model_of(case, solver):
    return PriorSVC(
        scheme_of(case),
        C=case["C"] / len(case["X"]) * (case["cost_fp"] if case["scheme"] == "lin" else 1),
        gamma=case["gamma"],
        fit_intercept=case["offset"],
        slack_power=case["q"],
        penalty="l1" if case["regulariser"] == "l1" else "l2",
        landmarks=case.get("landmarks"),
        standardize=False,
        solver=solver,
    )


def pairings():
    for case in CASES:
        native = [] if case["regulariser"] == "l1" else ["low_rank"]
        for solver in ["auto", "clarabel", "osqp", "ecos", *native]:
            is_slow = solver == "osqp" and case["regulariser"] == "l1"
            marks = [pytest.mark.slow] if is_slow else []
            yield pytest.param(case, solver, id=f"{case['name']}-{solver}", marks=marks)


@pytest.mark.parametrize(("case", "solver"), list(pairings()))
def test_fit_matches(case, solver):
    if solver == "ecos":
        pytest.importorskip("ecos")
    model = model_of(case, solver).fit(case["X"], case["y"], confidence=case.get("confidence"))
    expected = case["expected"]
    assert model.objective_ / case["C"] == pytest.approx(expected["objective"], abs=1e-6)
    assert model.duality_gap_ < 1e-6
    if expected["decision_values"] is not None:
        np.testing.assert_allclose(
            model.decision_function(case["X_test"]), expected["decision_values"], atol=1e-4
        )
        assert model.intercept_[0] == pytest.approx(expected["b"], abs=1e-4)
    if "v" in expected:
        np.testing.assert_allclose(model.knowledge_[0]["slope"], expected["v"], atol=1e-4)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_formulated_problem_has_the_same_optimum(case):
    confidence = case.get("confidence")
    problem = model_of(case, "auto").formulate(case["X"], case["y"], confidence=confidence).problem
    problem.solve(solver=cvxpy.CLARABEL)
    assert problem.value / case["C"] == pytest.approx(case["expected"]["objective"], abs=1e-6)
    assert ("b" in problem.var_dict) == case["offset"]
    assert ("v" in problem.var_dict) == (case.get("v") == "variable")
