"""Bounds on the probability: they hold at every point, keep F monotonic, and inform the fit."""

import pickle
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order
from scipy.special import expit

from priorsvm import OnlinePriorSVC, PriorSVC, PriorSVCCV, Region, compare, load, make_scheme, save
from priorsvm._data.conversion import as_table
from priorsvm._expressions.intervals import Interval, may_hold
from priorsvm._expressions.region import membership
from priorsvm.exceptions import InfeasibleError, InputError, KnowledgeWarning, RuleError
from priorsvm.files import read_knowledge
from priorsvm.metrics import audit
from priorsvm.schemes._bounds import LOWER, UPPER, Bound
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._clipping import Clipper, implied_region
from priorsvm.schemes._monotone import MonotonicConstraint

pytestmark = pytest.mark.filterwarnings("ignore:X has values far outside")  # on purpose

GRADES = ("low", "mid", "high")
# Rules cut at whole numbers from −2 to 2, so this grid has a point in each of their cells.
STEPS = np.arange(-3, 3.5, 0.5)
GRID = pd.DataFrame(product(STEPS, STEPS, [*GRADES, "other"]), columns=["a", "b", "grade"])
GRID_TABLE = as_table(GRID)


def risk(region=None, **bounds):
    return make_scheme("risk", region=region, **bounds)


def rising(column, **options):
    return make_scheme("monotone", column=column, **options)


def logistic(scheme, **options):
    return PriorSVC(scheme, loss="logistic", **options)


def draw(random, rows, spread=1.0):
    X = pd.DataFrame(spread * random.normal(size=(rows, 3)), columns=["a", "b", "c"])
    return X.assign(grade=random.choice(GRADES, rows))


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    X = draw(random, 120)
    return X, (random.random(120) < expit(X.a - X.b)).astype(int)


def plain_rule(random, depth=2):
    if depth and random.random() < 0.6:
        joint = random.choice(["and", "or"])
        return f"({plain_rule(random, depth - 1)} {joint} {plain_rule(random, depth - 1)})"
    if random.random() < 0.2:
        return f"grade {random.choice(['==', '!='])} '{random.choice(GRADES)}'"
    test = random.choice(["<", "<=", ">", ">=", "<", ">", "==", "!="])
    return f"{random.choice(['a', 'b'])} {test} {random.integers(-2, 3)}"


def formula(random, depth=2):
    if not depth or random.random() < 0.2:
        return random.choice(["a", "b", "a", "b", "2", "(-1)"])
    shapes = ["({} + {})", "({} - {})", "({} * {})", "({} / {})", "min({}, {})", "max({}, {})"]
    shapes += ["abs({})", "exp({})", "log({})", "sqrt({})"]
    shapes += [f"({{}} ** {power})" for power in (2, 3, -1, -2, 0.5, -0.5, 0)]
    return random.choice(shapes).format(formula(random, depth - 1), formula(random, depth - 1))


def random_constraints(random):
    constraints = []
    for column in random.choice(["a", "b", "grade"], random.integers(1, 5)):
        region = Region(plain_rule(random, 1)) if random.random() < 0.6 else None
        order = GRADES if column == "grade" else None
        constraints.append(
            MonotonicConstraint(str(column), bool(random.integers(2)), region, order)
        )
    return constraints


@cache
def pairs_along(column, increasing, order):
    """For each two rows of the grid, whether the second is the first moved along the column."""
    level = GRID[column]
    if order:
        level = level.map({value: at for at, value in enumerate(order)})
    level = level.to_numpy(float) * (1 if increasing else -1)
    line = GRID.groupby([c for c in GRID if c != column]).ngroup().to_numpy()
    return (line[:, None] == line) & (level[:, None] < level)


def ordered_pairs(constraints):
    """For each two rows of the grid, whether monotonicity forces F(first) ≤ F(second)."""
    pairs = np.zeros((len(GRID), len(GRID)), bool)
    for constraint in constraints:
        along = pairs_along(constraint.column, constraint.increasing, constraint.order)
        if constraint.region:
            inside = constraint.region.contains(GRID_TABLE)
            along = along & np.outer(inside, inside)
        pairs |= along
    return pairs


def implied(bound, constraints):
    """The rows of the grid at which the bound follows, by a search of the graph of pairs."""
    pairs = ordered_pairs(constraints)
    graph = np.pad(pairs if bound.side == LOWER else pairs.T, (0, 1))
    graph[-1, :-1] = bound.region.contains(GRID_TABLE)
    found = breadth_first_order(sparse.csr_array(graph), len(GRID), return_predecessors=False)
    return np.isin(np.arange(len(GRID)), found)


def covered(bound, constraints):
    return implied_region(bound, constraints, GRID_TABLE).contains(GRID_TABLE, {})


# Where a bound applies


@pytest.mark.slow
def test_intervals_never_rule_out_a_box_with_a_row_inside():
    random = np.random.default_rng(0)
    rows = GRID_TABLE
    ruled_out = 0
    for _ in range(300):
        test = random.choice(["<", "<=", ">", ">=", "==", "!="])
        region = Region(f"{formula(random)} {test} {formula(random, 1)} and a != 7")
        ends = np.sort(random.choice([-np.inf, *STEPS, np.inf], (2, 2, 30)), axis=1)
        box = {name: Interval(*side) for name, side in zip("ab", ends, strict=True)}
        within = [
            (GRID[[c]].values >= low) & (GRID[[c]].values <= high) for c, (low, high) in box.items()
        ]
        has_a_row = (within[0] & within[1])[membership(region, rows) == 1].any(axis=0)
        verdict = may_hold(region, rows[:30], box)
        assert verdict[has_a_row].all(), region
        ruled_out += (~verdict).sum()
    assert ruled_out > 1500


@pytest.mark.slow
def test_plain_rules_reach_exactly_the_rows_that_the_constraints_imply():
    random = np.random.default_rng(1)
    grown = 0
    for _ in range(150):
        bound = Bound(random.choice([LOWER, UPPER]), 0.5, Region(plain_rule(random)))
        constraints = random_constraints(random)
        expected = implied(bound, constraints)
        assert (covered(bound, constraints) == expected).all(), (bound, constraints)
        grown += expected.sum() > bound.region.contains(GRID_TABLE).sum()
    assert grown > 40


@pytest.mark.parametrize("side", [LOWER, UPPER])
@pytest.mark.parametrize(
    "rule",
    [
        "a + b > 1 and -2 <= a <= 2",
        "(a - 1)**2 + b**2 <= 1",
        "abs(a) + abs(b) <= 1 and grade == 'mid'",
        "(abs(a) <= 1 and grade == 'low') or (abs(b) <= 1 and grade == 'high')",
    ],
)
def test_formulas_reach_exactly_if_they_name_each_column_once(rule, side):
    bound = Bound(side, 0.5, Region(rule))
    upper = Region("b > 0")
    for constraints in (
        [MonotonicConstraint("a", True, None), MonotonicConstraint("grade", True, None, GRADES)],
        [MonotonicConstraint("a", True, upper), MonotonicConstraint("a", False, Region("b < -1"))],
        [MonotonicConstraint("grade", False, upper, GRADES), MonotonicConstraint("a", False, None)],
    ):
        assert (covered(bound, constraints) == implied(bound, constraints)).all()


@pytest.mark.slow
def test_any_formula_reaches_a_set_that_no_monotonic_constraint_leaves():
    random = np.random.default_rng(2)
    constraints = [MonotonicConstraint("a", True, None), MonotonicConstraint("b", False, None)]
    first, second = np.nonzero(ordered_pairs(constraints))
    for _ in range(300):
        region = Region(f"{formula(random)} > {formula(random, 1)} and a + b != 9")
        reached = covered(Bound(LOWER, 0.5, region), constraints)
        assert reached[membership(region, GRID_TABLE) == 1].all(), region
        assert (reached[first] <= reached[second]).all(), region


def test_an_ordered_categorical_stands_in_for_the_order():
    stated = CanonicalScheme(
        (Bound(LOWER, 0.5, Region("grade == 'mid'")), MonotonicConstraint("grade", True, None))
    )
    (reach,) = Clipper.of(stated, GRID_TABLE, {"grade": GRADES}).implied_regions
    assert set(GRID.grade[reach.contains(GRID_TABLE, {})]) == {"mid", "high"}


def test_what_cannot_be_followed_exactly_is_refused(table):
    def fit(scheme):
        return logistic(scheme, kernel="linear").fit(*table)

    with pytest.raises(InputError, match=r"at least 0.6.*as a rises.*is a function"):
        fit(risk(lambda X: 1 - X.a, at_least=0.6) + rising("a"))
    with pytest.raises(InputError, match=r"a \+ b > 1.*rises where a < 2.*has a monotonic"):
        fit(risk("a + b > 1", at_least=0.6) + rising("a", region="a < 2"))
    with pytest.raises(InputError, match="more rows than follow"):
        fit(risk("b < a < 2 * b", at_least=0.6) + rising("a"))


# Contradictions


@pytest.mark.slow
def test_contradictions_of_plain_rules_are_found_exactly():
    random = np.random.default_rng(3)
    rows = as_table(GRID.iloc[:4])  # which show every text, but hardly any numbers
    conflicts = []
    for _ in range(100):
        lower = Bound(LOWER, 0.6, Region(f"{plain_rule(random)} and {plain_rule(random, 0)}"))
        ceiling = Bound(UPPER, 0.4, Region(f"{plain_rule(random)} and {plain_rule(random, 0)}"))
        constraints = random_constraints(random)
        clipper = Clipper.of(CanonicalScheme((lower, ceiling, *constraints)), rows, {})
        conflicts.append((implied(lower, constraints) & implied(ceiling, constraints)).any())
        assert bool(clipper.contradictions(rows)) == conflicts[-1], (lower, ceiling, constraints)
    assert 20 < sum(conflicts) < 80


@pytest.mark.filterwarnings("ignore:The region")
def test_a_contradiction_names_its_parts_and_no_others(table):
    bounds = risk("a < -1 and b < 5", at_least=0.6) + risk("a > 40", at_most=0.3)
    logistic(bounds + rising("b"), kernel="linear").fit(*table)
    with pytest.raises(InfeasibleError) as caught:
        logistic(bounds + rising(["a", "b", "c"]), kernel="linear").fit(*table)
    for part in ("at least 0.6 where a < -1", "at most 0.3 where a > 40", "as a rises"):
        assert part in str(caught.value)
    assert "as c rises" not in str(caught.value)


@pytest.mark.filterwarnings("ignore:The region")
def test_formulas_that_meet_only_far_from_the_data_contradict(table):
    disc = risk("(a - 30)**2 + (b - 30)**2 < 1", at_least=0.6)
    logistic(disc + risk("a + b > 61.5", at_most=0.3)).fit(*table)
    with pytest.raises(InfeasibleError, match=r"Both apply at a = 30\.\d+, b = 30\.\d+"):
        logistic(disc + risk("a + b > 61.4", at_most=0.3)).fit(*table)


@pytest.mark.filterwarnings("ignore:The region")
@pytest.mark.parametrize("day", ["2021-01-05", "2031-01-05"])  # among the rows, and beyond them
def test_a_contradiction_gives_a_date_as_a_date(table, day):
    X, y = table
    X = X.assign(day=pd.date_range("2021-01-01", periods=len(X)))
    bounds = risk(f"day >= '{day}'", at_least=0.6) + risk(f"day <= '{day}'", at_most=0.3)
    with pytest.raises(InfeasibleError, match=rf"at day = {day}\. "):
        logistic(bounds).fit(X, y)


def test_a_contradiction_that_the_fit_cannot_see_is_an_error_at_its_row(table):
    X, y = table
    ceiling = risk(lambda X: np.where(X.c == 60, -1, X.a), at_most=0.3)
    scheme = risk(lambda X: 1 - X.a, at_least=0.6) + ceiling
    model = logistic(scheme).fit(X, y)
    with pytest.raises(InfeasibleError, match="in row 1 "):
        model.predict(X[:2].assign(a=2, c=[0, 60]))


def test_equal_bounds_fix_the_probability(table):
    X, y = table
    model = logistic(risk("a > 0", at_least=0.3, at_most=0.3)).fit(X, y)
    assert (model.predict_proba(X[X.a > 0])[:, 1] == 0.3).all()


# Fitted models


@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")
@pytest.mark.parametrize("seed", range(24))
@pytest.mark.slow
def test_no_bound_is_broken_and_no_probability_falls(seed, monkeypatch):
    monkeypatch.setattr("priorsvm._expressions.mesh._SEARCH_STEPS", 50)  # some regions are empty
    random = np.random.default_rng(seed)
    X = draw(random, random.integers(30, 120))
    y = random.permutation(len(X)) % 2
    signs = {name: random.choice([-1, 1]) for name in random.permutation([*"abc"])[: seed % 4]}
    scheme = make_scheme("lin", fn_cost=random.uniform(1, 5))
    for name, sign in signs.items():
        scheme += rising(str(name), increasing=bool(sign > 0))
    stated = []
    model = logistic(scheme, kernel="linear" if signs else "rbf", pos_label=seed % 3 % 2)
    while len(stated) < 3:
        rule = random.choice([plain_rule(random), "a * b > 1", "abs(a - c) < 1", "0 < c < 1"])
        side = random.choice(["at_least", "at_most"])
        level = random.choice([random.random(), random.random(), 1e-9, 1 - 1e-9])
        try:
            model.set_params(scheme=scheme + risk(str(rule), **{side: level})).fit(X, y)
        except (InfeasibleError, RuleError):  # a contradiction, or an empty region
            continue
        scheme = model.scheme
        stated.append((Region(str(rule)), side, level))

    new = GRID[GRID.grade != "other"].assign(c=0.5)
    new = pd.concat([new, *(draw(random, 500, spread) for spread in (1, 5, 1e6))])
    probas = model.predict_proba(new)[:, model.pos_label_]
    for region, side, level in stated:
        inside = probas[region.contains(new)]
        assert (inside >= level if side == "at_least" else inside <= level).all()
    for name, sign in signs.items():
        step = sign * 10 ** random.uniform(-3, 3, len(new))
        moved = model.predict_proba(new.assign(**{name: new[name] + step}))[:, model.pos_label_]
        assert (probas - moved).max() <= 1e-9


def test_a_lower_bound_is_propagated_up_a_monotonic_constraint_and_not_down(table):
    X, y = table
    model = logistic(risk("-1 < a < 0", at_least=0.9) + rising("a"), kernel="linear").fit(X, y)
    below, inside, above = model.predict_proba(X[:3].assign(a=[-1, -0.5, 0.5], b=9))[:, 1]
    assert below < 0.5 and inside == above == pytest.approx(0.9)


def test_the_tuned_model_is_bounded_and_scored_so(table):
    X, y = table
    model = PriorSVCCV(risk(at_least=0.7), kernels=["rbf"], Cs=[1]).fit(X, y)
    assert model.predict_proba(X)[:, 1].min() >= 0.7
    assert model.best_score_ == pytest.approx(y.mean() - 1)  # of predicting all positive
    assert model.cv_results_.utility.to_numpy() == pytest.approx([y.mean() - 1] * 3)


def test_the_record_counts_rows_against_the_unclipped_function(table):
    X, y = table
    model = logistic(risk("0 < a < 1", at_least=0.7) + rising("a"), kernel="linear").fit(X, y)
    unclipped = expit(
        model.expansion_.sections(X) @ model.expansion_.coefficients + model.intercept_
    )
    inside = X.a.between(0, 1)
    assert model.knowledge_[-1] == {
        "name": "risk is at least 0.7 where 0 < a < 1",
        "holds": "everywhere",
        "rows": inside.sum(),
        "rows_reached": (X.a > 0).sum(),
        "rows_active": pytest.approx((unclipped[inside] < 0.7).mean()),
        "observed_rate": pytest.approx(y[inside].mean()),
    }
    assert len(model.knowledge_) == 2 and 0 < model.knowledge_[-1]["rows_active"] < 1


@pytest.mark.slow
def test_a_true_bound_helps_even_outside_its_region_and_a_slack_one_does_no_harm():
    def bounds(level):
        return risk("x0 > 1", at_least=level) + risk("x0 < -1", at_most=1 - level)

    losses = []
    for seed in range(20):
        random = np.random.default_rng(seed)
        X = random.normal(size=(1060, 4))
        truth = expit(1.5 * X[:, 0])
        y = random.random(60) < truth[:60]
        schemes = ["original", bounds(0.8), bounds(0.1)]
        probas = np.array([logistic(s).fit(X[:60], y).predict_proba(X[60:])[:, 1] for s in schemes])
        loss = -truth[60:] * np.log(probas) - (1 - truth[60:]) * np.log1p(-probas)
        losses.append([loss.mean(axis=1), loss[:, abs(X[60:, 0]) < 1].mean(axis=1)])
    (plain, true, slack), (plain_outside, true_outside, _) = np.mean(losses, axis=0)
    assert true < plain - 0.03 and true_outside < plain_outside - 0.005
    assert slack < plain + 0.001


def test_missing_values_are_filled_before_a_bound_is_evaluated(table):
    X, y = table
    with pytest.warns(KnowledgeWarning, match="imputed"):
        model = logistic(risk("-1 < a < 1", at_least=0.9), missing="impute")
        model.fit(X.assign(a=X.a.where(X.index > 3)), y)
    assert model.predict_proba(X.assign(a=np.nan))[:, 1].min() >= 0.9


def test_a_test_for_missing_values_is_not_propagated_along_a_monotonic_constraint(table, tmp_path):
    X, y = table
    scheme = risk("missing(a) or 1 < a < 2", at_least=0.9) + rising("a")
    model = logistic(scheme, kernel="linear", missing="impute")
    save(model.fit(X.assign(a=X.a.where(X.index > 3)), y), tmp_path / "model")
    for copy in (model, load(tmp_path / "model")):
        missing, usual, above = copy.predict_proba(X[:3].assign(a=[np.nan, 0, 3], b=9))[:, 1]
        assert usual < 0.5 and min(missing, above) >= 0.9


def test_a_bound_on_datetimes_is_propagated_to_later_ones(table, tmp_path):
    X, y = table
    X = X.assign(a=pd.Timestamp("2020-01-01") + pd.to_timedelta((100 * X.a).round(), "D"))
    scheme = risk("'2020-02-01' <= a < '2020-03-01'", at_least=0.9) + rising("a")
    save(logistic(scheme, kernel="linear").fit(X, y), tmp_path / "model")
    new = X[:3].assign(a=pd.to_datetime(["2020-01-31", "2020-02-01", "2020-04-01"]), b=9)
    before, *after = load(tmp_path / "model").predict_proba(new)[:, 1]
    assert before < 0.5 and min(after) >= 0.9


def test_an_undefined_rule_is_an_error_only_in_the_callers_rows(table):
    X, y = table
    X = X.assign(a=np.exp(X.a))
    model = logistic(risk("log(a) > 1", at_least=0.8) + rising("a"), kernel="linear").fit(X, y)
    with pytest.raises(RuleError, match="undefined in row 0"):
        model.predict(X.assign(a=-1.0))


def test_sparse_rows_streams_and_dask_are_bounded(table):
    import dask.array as da

    X, y = table[0][["a", "b"]].to_numpy(), table[1].to_numpy()
    scheme = risk("x0 < 0", at_least=0.8)
    stream = OnlinePriorSVC(scheme, loss="logistic")
    for part in (slice(60), slice(60, None)):
        stream.partial_fit(X[part], y[part], classes=[0, 1])
    on_dask = logistic(scheme, landmarks=30).fit(da.from_array(X, (60, 2)), da.from_array(y, 60))
    on_sparse = logistic(scheme + rising("x0"), kernel="linear").fit(sparse.csr_array(X), y)
    for model in (stream, on_dask, on_sparse):
        assert model.predict_proba(-abs(9 * X))[:, 1].min() >= 0.8
    with pytest.raises(InfeasibleError):
        OnlinePriorSVC(scheme + risk(at_most=0.5), loss="logistic").fit(X, y)


# As a scheme


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({}, "needs at_least, at_most or both"),
        ({"at_least": 60}, "at_least, a probability"),
        ({"at_most": 0}, "at_most, a probability"),
        ({"at_least": 0.6, "at_most": 0.5}, "at_least=0.6 contradicts at_most=0.5"),
    ],
)
def test_bad_parameters(bounds, message):
    with pytest.raises(InputError, match=message):
        risk("a > 1", **bounds)


@pytest.mark.parametrize("kind", [PriorSVC, PriorSVCCV, OnlinePriorSVC])
def test_the_hinge_loss_is_refused(kind, table):
    with pytest.raises(InputError, match=r"at most 0.2 where a > 1.*logistic"):
        kind(risk("a > 1", at_most=0.2), loss="hinge").fit(*table)


def test_new_costs_keep_the_bounds_and_cannot_add_any(table):
    X, y = table
    bound = risk(at_least=0.3)
    model = logistic(bound, C=100).fit(X, y)
    costs = make_scheme("lin", fn_cost=2.4)  # its threshold is 0.294
    assert model.predict(X, costs=costs).all() and model.predict(X, costs=costs + bound).all()
    with pytest.raises(InputError, match=r"'risk is at least 0.3000001', which"):
        model.predict(X, costs=costs + risk(at_least=0.3000001))


def test_from_a_knowledge_file_to_a_model_file(table, tmp_path):
    X, y = table
    (tmp_path / "knowledge.toml").write_text(
        """
        [[scheme]]
        name = "risk"
        region = "0 < a < 1 and grade == 'mid'"
        at_least = 0.9

        [[scheme]]
        name = "monotone"
        column = "a"
        """
    )
    model = logistic(read_knowledge(tmp_path / "knowledge.toml"), kernel="linear").fit(X, y)
    save(model, tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (copy.predict_proba(X) == model.predict_proba(X)).all()
        assert copy.predict_proba(X.assign(a=2, b=9, grade="mid"))[:, 1].min() >= 0.9
        assert copy.knowledge_ == model.knowledge_


def test_the_audit_finds_disagreement_and_contradiction(table):
    assert audit(risk("a > 0.5", at_least=0.6) + risk(at_most=0.99), *table).findings == []
    wrong = audit(risk("a > 0.5", at_most=0.2) + risk(at_least=0.8), *table)
    assert wrong.rules.says.tolist() == ["risk at most 0.2"]
    first, second, third = wrong.findings
    assert "disagrees with 'risk is at most 0.2 where a > 0.5'" in first
    assert f"{table[1].sum()} of its 120 rows" in second and "contradicts" in third


def test_the_audit_allows_for_a_stated_prevalence(table):
    rare = make_scheme("lin", prevalence=0.05)
    assert audit(rare + risk(at_most=0.3), *table).findings == []
    assert len(audit(risk(at_most=0.3), *table).findings) == 1
    (in_a_corner,) = audit(rare + risk(at_most=0.06), *table).findings  # it holds on average
    assert "likeliest to break it" in in_a_corner
    assert len(audit(rare + risk(at_least=0.2), *table).findings) == 1


@pytest.mark.slow
@pytest.mark.usefixtures("untuned_baselines")
def test_the_printed_model_and_the_report_show_the_bound(table, tmp_path):
    model = logistic(risk(at_most=0.2))
    assert "clipped to  risk is at most 0.2" in str(model.formulate(*table))
    compare(model, *table, cv=2, repeats=1).save_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "is at most 0.2." in page and "The data disagrees with" in page


def test_an_audit_of_contradicting_bounds_quotes_no_row():
    X = pd.DataFrame({"a": [0.5, 1.234, 3]})
    scheme = risk("a > 1", at_least=0.6) + risk("a < 2", at_most=0.3)
    (finding,) = [each for each in audit(scheme, X, [0, 1, 0]).findings if "contradicts" in each]
    assert "1.23" not in finding
