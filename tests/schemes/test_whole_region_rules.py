"""`points="all"`, against cvxpy with a constraint at every vertex of the region."""

from itertools import product

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

from priorsvm import PriorSVC, PriorSVCCV, load, make_scheme, save
from priorsvm.exceptions import InfeasibleError, InputError, KnowledgeWarning
from priorsvm.schemes import Knowledge, Scheme

pytestmark = pytest.mark.filterwarnings("ignore:The data contradicts", "ignore:.*matches no")

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"a": RANDOM.normal(1, 2, 60), "b": RANDOM.normal(0, 1, 60)})
Y = np.where(X.a - 1 + RANDOM.normal(size=60) > 0, 1, -1)


def whole(region, side="positive"):
    return make_scheme("mangasarian_wild", region=region, side=side, points="all")


def transcription(rows, at_vertices, rays=()):
    """The SVM on standardised rows, with F ≥ 1 at the vertices and not falling along the rays."""
    rows = np.asarray(rows, float)
    w, b = cp.Variable(rows.shape[1]), cp.Variable()
    scale = np.where(np.isin(rows, (0, 1)).all(axis=0), 1, rows.std(axis=0))
    loss = cp.sum(cp.pos(1 - cp.multiply(Y, rows @ w + b)))
    stated = [np.array(at_vertices) @ w + b >= 1, *(np.array(ray) @ w >= 0 for ray in rays)]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(cp.multiply(scale, w)) / 2 + loss), stated)
    return problem.solve(solver="CLARABEL"), rows @ w.value + b.value


@pytest.mark.parametrize(
    ("region", "vertices", "rays"),
    [
        ("0 <= a <= 1 and 1 <= b <= 2", list(product((0, 1), (1, 2))), []),
        ("a >= 0 and b >= 1", [(0, 1)], [(1, 0), (0, 1)]),
        ("abs(a - 1) + abs(b + 2) <= 1", [(0, -2), (2, -2), (1, -1), (1, -3)], []),
        ("max(abs(a), abs(2 * b - 4)) < 1", list(product((-1, 1), (1.5, 2.5))), []),
        ("a == 0 and b in [1, 3] or a == 3 and b == -3", [(0, 1), (0, 3), (3, -3)], []),
        ("not (a < 0 or b / 2 > -1)", [(0, -2)], [(1, 0), (0, -1)]),
    ],
)
def test_polyhedra(region, vertices, rays):
    model = PriorSVC(whole(region), kernel="linear", tol=1e-7).fit(X, Y)
    objective, F = transcription(X, vertices, rays)
    assert objective > PriorSVC(kernel="linear").fit(X, Y).objective_ + 0.1
    assert model.objective_ == pytest.approx(objective, rel=1e-5)
    np.testing.assert_allclose(model.decision_function(X), F, atol=2e-3)
    assert model.knowledge_[0]["holds"] == "everywhere"


@pytest.mark.filterwarnings("ignore:.*not seen in training")
def test_conditions_on_categories_also_hold_for_categories_yet_to_come(tmp_path):
    random = np.random.default_rng(1)
    rows = X[["a"]].assign(s=random.choice(list("pqr"), 60), t=random.choice(list("uv"), 60))
    model = PriorSVC(whole("0 <= a <= 1 and s in ['p', 'q']"), kernel="linear", tol=1e-7)
    model.fit(rows, Y)
    of_s, of_t = np.eye(3)[:2], np.eye(3)[:, :2]  # the last of t's is a new category
    vertices = [[a, *s, *t] for a, s, t in product((0, 1), of_s, of_t)]
    objective, _ = transcription(pd.get_dummies(rows), vertices)
    assert model.objective_ == pytest.approx(objective, rel=1e-5)
    corners = pd.DataFrame(product((0, 1), "pq", "uvw"), columns=rows.columns)
    save(model, tmp_path / "m")
    assert load(tmp_path / "m").decision_function(corners).min() == pytest.approx(1, abs=1e-4)


def test_two_categories_whose_encoded_columns_have_one_name_are_kept_apart():
    random = np.random.default_rng(1)
    rows = pd.DataFrame({"s": random.choice(["t=u", "v"], 60)})
    rows["s=t"] = np.where(Y > 0, "u", "w")
    model = PriorSVC(whole("s == 't=u'"), kernel="linear", tol=1e-7).fit(rows, Y)
    vertices = [[1, 0, *other] for other in np.eye(3)[:, :2]]
    objective, _ = transcription(pd.get_dummies(rows), vertices)
    assert model.objective_ == pytest.approx(objective, rel=1e-5)


@pytest.mark.parametrize("kind", [PriorSVC, PriorSVCCV])
def test_a_model_of_probabilities_decides_as_the_rule_says_however_far_out(kind):
    scheme = whole("a <= 2 and b >= 0.5", "negative") + make_scheme("lin", fn_cost=4)
    settings = {"kernel": "linear"} if kind is PriorSVC else {}
    model = kind(scheme, loss="logistic", **settings).fit(X, Y)
    far = pd.DataFrame(product((2, -1e3), (0.5, 1e3)), columns=["a", "b"])
    with pytest.warns(Warning, match="outside"):
        assert (model.predict(far) == -1).all()
    assert model.predict_proba(far[:1])[0, 1] == pytest.approx(0.2, abs=1e-3)


def test_a_column_that_the_rule_leaves_free_is_named():
    with pytest.warns(KnowledgeWarning, match="any value of 'b'"):
        model = PriorSVC(whole("a >= 3"), kernel="linear").fit(X, Y)
    assert abs(model.coef_[0, 1]) < 1e-6 < model.coef_[0, 0]


@pytest.mark.parametrize(
    ("scheme", "settings", "message"),
    [
        (whole("a > 0 and b > 0"), {"kernel": "rbf"}, 'needs kernel="linear"'),
        (whole("a * b > 1"), {}, "other than linear"),
        (whole("a > 1 and a < 0 and b > 0"), {}, "No point lies"),
        (whole(lambda rows: rows["a"]), {}, "not as a function"),
        (whole("a > 0 and b > 0") + make_scheme("lin", fn_cost="abs(a)"), {}, "move the threshold"),
    ],
)
def test_refusals(scheme, settings, message):
    with pytest.raises(InputError, match=message):
        PriorSVC(scheme, **({"kernel": "linear"} | settings)).fit(X, Y)


def test_rules_that_no_line_can_keep_are_named():
    both = whole("a > 0 and b > 0") + whole("a > 1 and b > 1", "negative")
    with pytest.raises(InfeasibleError, match="a > 1 and b > 1"):
        PriorSVC(both, kernel="linear").fit(X, Y)


def test_a_mesh_reaches_a_rule_of_many_categories():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.choice(list("acgt"), (60, 30))).add_prefix("p")
    motifs = (" and ".join(f"p{at + start} == 'a'" for at in range(20)) for start in (0, 10))
    scheme = make_scheme("mangasarian_wild", region=" or ".join(motifs), points=40)
    centres = PriorSVC(scheme, landmarks=100).fit(rows, Y).expansion_
    is_a = centres.centres[:, [centres.columns.index(f"p{at}=a") for at in range(30)]] > 0
    first, second = is_a[:, :20].all(axis=1), is_a[:, 10:].all(axis=1)
    assert first.sum() > 5 and second.sum() > 5 and (first | second).sum() > 30


def test_nothing_overrules_it_in_silence():
    rule = whole("a > 0 and b > 0")
    model = PriorSVC(rule + make_scheme("risk", at_most=0.9), kernel="linear", loss="logistic")
    assert model.fit(X, Y).predict(pd.DataFrame({"a": [0.01], "b": 1}), costs=rule) == 1
    assert model.predict(X.abs() + 0.01, costs=make_scheme("lin", fp_cost=200)).all()
    with pytest.raises(InputError, match="would overrule"):
        model.set_params(scheme=rule + make_scheme("risk", region="b > 1", at_most=0.3)).fit(X, Y)


@pytest.mark.parametrize("unit", [1e-12, 1e15, 1e30])
def test_the_unit_of_the_columns_changes_no_region(unit):
    """The second piece is empty, and would otherwise bind the coefficient of b."""
    region = f"a >= {-unit} and b >= {unit} or {-unit} <= a <= {-2 * unit}"
    model = PriorSVC(whole(region), kernel="linear", tol=1e-7).fit(X * unit, Y)
    objective, _ = transcription(X, [(-1, 1)], [(1, 0), (0, 1)])
    assert model.objective_ == pytest.approx(objective, rel=1e-5)


@pytest.mark.parametrize(
    "region",
    [
        "1e-12 * a >= 1e-12 and 1e20 * b >= 0",
        "1 <= a <= 1e15 and b >= 0",
        "1 <= a and 0 <= b < 1e18",
    ],
)
def test_numbers_of_any_size_in_a_region(region):
    model = PriorSVC(whole(region), kernel="linear", tol=1e-7).fit(X, Y)
    objective, _ = transcription(X, [(1, 0)], [(1, 0), (0, 1)])
    assert model.objective_ == pytest.approx(objective, rel=1e-5)


def test_a_limit_beyond_computing_is_not_called_empty():
    with pytest.raises(InputError, match="too far from the data"):
        PriorSVC(whole("a >= 1e25 and b >= 0"), kernel="linear").fit(X, Y)


def test_a_rule_leaves_the_costs_in_other_knowledge_about_the_scores():
    point = pd.DataFrame({"a": [-2.0], "b": [0.0]})

    class Low(Scheme):
        def knowledge(self, sample):
            return [Knowledge("low", point, lambda F: F <= -4)]

    rule = whole("-3 <= a <= -1 and -1 <= b <= 1", "negative")
    scheme = make_scheme("lin", fn_cost=5) + rule + Low()
    model = PriorSVC(scheme, kernel="linear", loss="logistic").fit(X, Y)
    assert model.decision_function(point) == pytest.approx([-4], abs=1e-3)
