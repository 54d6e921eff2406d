"""The report, as a reader meets it in Chromium. Expected figures are worked out afresh here."""

import re
from copy import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binomtest, t
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, TimeSeriesSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import priorsvm
from priorsvm import PriorSVC, PriorSVR, Scheme, compare, make_scheme
from priorsvm._evaluation.report import formatting
from priorsvm.exceptions import InfeasibleError
from priorsvm.metrics import check_knowledge

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("untuned_baselines")]

ROWS = 600
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 700}
MARKUP = "</style><img src=x onerror=alert(1)>'\"&{{7*7}}" + "w" * 60

random = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "amount": random.uniform(500, 9000, ROWS).round(),  # which has no effect
        "years": random.integers(1, 6, ROWS),
        "debt": random.normal(30, 10, ROWS),
    }
)
LATENT = (X.debt - 40) / 6 + X.years / 5 - random.logistic(size=ROWS)
BAD = (LATENT > 0).to_numpy()
Y = np.where(BAD, "bad", "good")
DELAY = (30 + 6 * LATENT).rename("delay")
GRADE = pd.cut(LATENT, [-np.inf, -2, 0, np.inf], labels=["low", "mid", "high"]).rename("grade")
SPLITS = list(StratifiedKFold(3).split(X, Y))
LARGE = (X.amount > 6000).to_numpy()
LOSS = 0.75 * X.amount.to_numpy()
INTEREST = 0.04 * (X.amount * X.years).to_numpy()

SEVERE = "debt > 45 and 0 < amount < 9000 and 1 <= years <= 5"
PLAIN = make_scheme("lin", fn_cost=4)
SCHEMES = {
    "plain": PLAIN,
    "region": make_scheme("utility", region="amount > 6000", region_cost=3, fn_cost=4),
    "millions": make_scheme("lin", fn_cost=4e6, fp_cost=1e6),
    "formula": make_scheme("lin", fn_cost="0.75 * amount", fp_cost="0.04 * amount * years"),
    "actions": make_scheme(
        "actions",
        table={
            "lend": {"good": 0, "bad": 20},
            "check": {"good": 1, "bad": 6},
            "refuse": {"good": 5, "bad": 0},
        },
    ),
    "guarantee": make_scheme("lin") + make_scheme("guarantee", mistake="miss", cap=0.2),
    "rate_limit": make_scheme("lin") + make_scheme("rate_limit", mistake="miss", cap=0.1),
    "knowledge": PLAIN
    + make_scheme("monotone", column=["debt", "amount"])
    + make_scheme("risk", region="debt > 45", at_most=0.2)
    + make_scheme("risk", region="debt > 42", at_least=0.15)
    + make_scheme("mangasarian_wild", region="debt < 20", side="negative", points=20),
}
RISING = make_scheme("monotone", column="debt")
CASES = [*SCHEMES, "capacity", "hinge", "number", "quantile", "ordered", "unordered"]
TITLES = {
    "flagging every case": "flag all",
    "flagging only by your regions": "flag the region",
    "choosing for every case": "one action for all",
    "predicting for every case": "constant",
    "a standard SVM (Platt + threshold)": "Platt + threshold",
    "boosted decision trees": "boosted trees",
}


def model(scheme):
    return PriorSVC(scheme, loss="logistic", gamma=0.05, C=3, pos_label="bad")


def linear(scheme, y):
    if y is DELAY:
        return PriorSVR(scheme, kernel="linear")
    return PriorSVC(scheme, loss="logistic", kernel="linear", pos_label="bad" if y is Y else None)


def alone(estimator, y=Y, **options):
    return compare({"ours": estimator}, X, y, **({"cv": SPLITS, "baselines": False} | options))


@cache
def compared(case):
    if case in SCHEMES:  # under a rate constraint, the baselines take most of the time
        slow = ("guarantee", "rate_limit")
        return alone(model(SCHEMES[case]), baselines=case not in slow)
    estimator, y = {
        "capacity": (model(SCHEMES["formula"]), Y),
        "hinge": (model(SCHEMES["region"]).set_params(loss="hinge"), Y),
        "number": (linear(RISING + make_scheme("bound", at_least=0), DELAY), DELAY),
        "quantile": (linear(SCHEMES["region"], DELAY), DELAY),
        "ordered": (linear(RISING, GRADE), GRADE),
        "unordered": (linear("original", GRADE), GRADE.astype(str)),
    }[case]
    return alone(estimator, y, baselines=True, capacity=0.1 if case == "capacity" else None)


@cache
def probabilities(case="plain"):
    """Each row's probability, from a model that has not seen it."""
    estimator = model(SCHEMES[case]).set_params(pos_label=None)
    return cross_val_predict(estimator, X, 1 * BAD, cv=SPLITS, method="predict_proba")[:, 1]


def with_results(comparison, **statistics):
    """The comparison with these statistics in place of those that it would compute."""
    results = copy(comparison._results)
    vars(results).update(statistics)
    return replace(comparison, _results=results)


def with_shifted_log_odds(comparison, shift):
    predictions = comparison._results.predictions
    ours = replace(predictions["ours"], F=predictions["ours"].F + shift)
    return with_results(comparison, predictions=predictions | {"ours": ours})


def numbers(text):
    found = re.findall(r"−?\d[\d,]*(?:\.\d+)?", text)
    return [float(one.replace(",", "").replace("−", "-")) for one in found]


def rounded(expected):
    """Equal to three digits, or to a whole number of rows."""
    return pytest.approx(expected, rel=0.005, abs=0.501)


def with_interval(saved):
    """The mean of a value for each row, and Nadeau and Bengio's interval."""
    by_fold = [saved[test].mean() for _, test in SPLITS]
    variance = max(saved.var(ddof=1) / ROWS, np.var(by_fold, ddof=1) * (1 / 3 + 1 / 2))
    return saved.mean() + np.array([0, -1, 1]) * t.ppf(0.975, 2) * np.sqrt(variance)


def cells(page, table):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    return page.locator(f"{table} tbody tr").evaluate_all(script)


def alternatives(page):
    """By its name in `Comparison.table`: each one's cost, the saving, and the verdict."""
    found = {}
    for title, cost, saving, verdict in cells(page, "#alternatives"):
        title = re.sub(r"no model: |\(reference\)|It breaks.*", "", title).strip()
        title = re.sub(r" \S+( for every case)", r"\1", title)
        found[TITLES.get(title, title.strip("“”"))] = *numbers(cost), numbers(saving), verdict
    return found


def statement(page, words):
    """The verdict and the evidence of the one statement that has these words."""
    found = page.locator(".statement", has_text=words)
    return found.locator(".verdict").inner_text(), found.locator("small").inner_text()


def what_if(page, position=0):
    """By the factor on the cost: the thresholds, misses, false alarms and cost."""
    rows = cells(page, f".what-if >> nth={position} >>")
    return {(numbers(row[0]) or [1])[0]: list(map(numbers, row[1:])) for row in rows}


@pytest.fixture(scope="module")
def report_url(tmp_path_factory):
    """Saves each comparison's report once."""

    @cache
    def saved(comparison, **options):
        path = tmp_path_factory.mktemp("report") / "report.html"
        comparison.save_report(path, **options)
        return path.as_uri()

    return saved


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def read(tab, report_url):
    """Shows a comparison's report, unfolded. No page may fetch anything."""
    urls, requests = [], []

    def listen(request):
        requests.append(request.url)

    def show(comparison, viewport=PHONE, unfold=True, **options):
        urls.append(report_url(comparison, **options))
        tab.set_viewport_size(viewport)
        tab.goto(urls[-1])
        if unfold:
            tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        return tab

    tab.on("request", listen)
    yield show
    tab.emulate_media(media="screen")
    tab.remove_listener("request", listen)
    assert requests == urls


def assert_nothing_is_cut_off(page):
    script = """() => [...document.body.querySelectorAll("*")].filter(each =>
        each.getBoundingClientRect().right > innerWidth || each.scrollWidth > each.clientWidth + 1
    ).map(each => each.outerHTML.slice(0, 80))"""
    assert page.evaluate(script) == []
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


# The layout


@pytest.mark.parametrize("case", CASES)
def test_the_answers_fill_the_first_screen_and_nothing_is_cut_off(read, case):
    page = read(compared(case), DESKTOP)
    assert_nothing_is_cut_off(page)
    for section in ("#alternatives", "#statements", "#next"):
        box = page.locator(section).bounding_box()
        assert box["y"] + box["height"] <= DESKTOP["height"]
    assert not re.search(r"\b(nan|inf|None|usual practice)\b|\de[-+]\d", page.inner_text("body"))
    assert_nothing_is_cut_off(read(compared(case), PHONE))
    tops = page.locator("section").evaluate_all("all => all.map(each => [each.offsetTop, each.id])")
    assert [name for _, name in sorted(tops)] == ["next", "alternatives", "statements", "outcomes"]


def test_a_phones_first_screen_answers_all_three_questions(read):
    page = read(compared("knowledge"))
    assert "debt > 45" in page.inner_text("#next .brief")
    for part in ("h1", "#next .brief", "#next > ol > li > strong >> nth=1"):
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] <= PHONE["height"]
    assert "against none of your statements" in read(compared("plain")).inner_text("h1")


def test_a_command_wraps_only_between_its_options(tab, tmp_path):
    command = "priorsvm fit t.csv '--target=y > 0' " + " ".join(["--na-values=a-b"] * 9)
    (tmp_path / "r.html").write_text(alone(model(PLAIN), cv=5)._report(command=command), "utf-8")
    tab.set_viewport_size(PHONE)
    tab.goto((tmp_path / "r.html").as_uri())
    heights = tab.locator("code.line span").evaluate_all("all => all.map(s => s.offsetHeight)")
    assert tab.inner_text("code.line") == command and heights == [heights[0]] * 11


def test_what_is_folded_away_is_printed(read):
    page = read(compared("plain"), DESKTOP, unfold=False)
    shown = "document.querySelector('#calibration table').checkVisibility()"
    assert not page.evaluate(shown)
    page.emulate_media(media="print")
    assert page.evaluate(shown)


def test_the_page_holds_no_row(tmp_path):
    people = X.assign(name=[f"person{row}" for row in range(ROWS)])
    comparison = compare(
        model(SCHEMES["formula"]), people, Y, cv=SPLITS, ignore=["name"], baselines=False
    )
    comparison.save_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "person" not in page and formatting.number(LOSS.max()) not in page


def test_the_users_text_stays_text(read):
    scheme = make_scheme("utility", region=f"`{MARKUP}` > 6000", region_cost=5)
    scheme += make_scheme("monotone", column=MARKUP)
    rows = X.rename(columns={"amount": MARKUP})
    labels = np.where(BAD, MARKUP, "good")
    estimator = model(scheme).set_params(pos_label=MARKUP)
    comparison = compare({MARKUP: estimator}, rows, labels, cv=SPLITS, baselines=False)
    comparison.notes.append(MARKUP)
    page = read(comparison)
    for part in ["header", "#unit", "#statements", "#next", "#outcomes", "#mistakes", "#basis"]:
        assert MARKUP in page.inner_text(part)
    assert page.locator("img, script").count() == 0
    assert_nothing_is_cut_off(page)


# Does the model beat the alternatives?


@pytest.mark.parametrize("case", ["region", "actions", "hinge", "quantile", "ordered", "unordered"])
def test_the_headline_agrees_with_the_table(read, case):
    comparison, scale = compared(case), 1 if case == "quantile" else 1000
    page = read(comparison)
    shown = alternatives(page)
    assert {"ours", *shown} == set(comparison.table().index)
    words = {"cheaper": "yes", "dearer": "no, worse", "within noise": "cannot tell"}
    for name, (cost, saving, verdict) in shown.items():
        table = comparison.table(reference=name)
        ours = table.loc["ours"]
        assert cost == pytest.approx(scale * table.cost[name], rel=0.005)
        expected = -scale * ours[["difference", "ci_high", "ci_low"]].to_numpy(float)
        assert saving == pytest.approx(expected, rel=0.005)
        assert verdict == words[ours.verdict]
    _, saving, verdict = next(iter(shown.values()))
    assert numbers(page.inner_text("#saving strong >> nth=1")) == saving
    assert ("The model beats having no model" in page.inner_text("h1")) == (verdict == "yes")


def test_a_squared_error_is_given_in_the_unit_of_the_target(read):
    page, table = read(compared("number")), compared("number").table("ours")
    assert "Typical error, in the unit of “delay”" in page.inner_text("#saving")
    for name, (error, (saving, low, high), _) in alternatives(page).items():
        assert error == pytest.approx(table.rmse[name], rel=0.005)
        assert saving == pytest.approx(table.rmse[name] - table.rmse.ours, rel=0.005)
        assert (
            np.sign([low, high]).tolist()
            == np.sign([*table.loc[name, "ci_low":"ci_high"]]).tolist()
        )
    errors = DELAY.to_numpy() - compared("number").predictions.ours.sort_index(level="row")
    too_low = [1000 * np.mean(errors > 0), errors[errors > 0].mean()]
    assert numbers(" ".join(cells(page, "#outcomes")[0])) == pytest.approx(too_low, rel=0.005)


def test_the_saving_has_a_unit_and_needs_no_baselines(read):
    flagged = probabilities() >= 0.2
    saved = 1000 * (1.0 * ~BAD - np.where(BAD, 4 * ~flagged, flagged))  # against flagging all
    for comparison in (compared("plain"), alone(model(PLAIN))):
        page = read(comparison)
        assert numbers(page.inner_text("#saving"))[3:] == rounded(
            [*with_interval(saved), saved.mean() / 4]
        )
        assert page.inner_text("#saving").endswith("misses.")
        assert "“bad”) costs 4. A false alarm costs 1." in page.inner_text("#unit")
    assert "Mistakes per 1,000 cases" in read(compared("ordered")).inner_text("#saving")
    assert "Cost per case" in read(compared("quantile")).inner_text("#saving")


def test_no_model_is_the_cheapest_single_action_that_keeps_the_limits(read):
    cost, *_ = alternatives(read(alone(model("original"))))["flagging no case"]
    assert cost == rounded(1000 * BAD.mean())
    assert list(alternatives(read(compared("guarantee")))) == ["flag all"]  # which is dearer


def test_no_model_is_named_by_its_action_or_value(read):
    title = cells(read(compared("number")), "#alternatives")[0][0]
    assert numbers(title) == pytest.approx([DELAY.mean()], rel=0.005)
    page = read(compared("actions"))
    costs = {row[0]: numbers(" ".join(row[1:])) for row in cells(page, "#actions")}
    assert costs == {"“lend”": [0, 20], "“check”": [1, 6], "“refuse”": [5, 0]}
    cheapest = min(costs, key=lambda action: np.take(costs[action], 1 * BAD).mean())
    assert f"no model: choosing {cheapest} for every case" in page.inner_text("#alternatives")


def test_an_alternative_that_breaks_a_limit_is_ruled_out(read):
    both = SCHEMES["rate_limit"] + make_scheme("rate_limit", mistake="false_alarm", cap=0.6)
    page = read(alone(model(both)))
    assert [verdict for *_, verdict in alternatives(page).values()] == ["ruled out"]
    assert "keeps your limits, which flagging no case does not" in page.inner_text("h1")


def test_the_region_baseline_needs_a_region(read):
    assert "flag the region" in alternatives(read(compared("region")))
    assert "flag the region" not in alternatives(read(compared("formula")))


def test_the_model_with_the_stated_costs_is_set_against_the_reference(read):
    models = {"timid": model("original"), "ours": model(PLAIN)}
    page = read(compare(models, X, Y, costs=PLAIN, cv=SPLITS, baselines=False, reference="timid"))
    assert "with “ours”" in page.inner_text("header")
    assert "“timid” (reference)" in page.inner_text("#alternatives")


# Does the data support what was stated?


@pytest.mark.parametrize("hard", [True, False])
@pytest.mark.parametrize("y", [Y, DELAY, GRADE], ids=["binary", "number", "ordered"])
def test_the_data_judges_a_direction_and_not_the_model_that_obeys_it(read, y, hard):
    for increasing, verdict in [(True, "supports"), (False, "goes against")]:
        scheme = make_scheme(
            "monotone", column=["debt", "amount"], increasing=increasing, hard=hard
        )
        page = read(alone(linear(scheme, y), y))
        assert statement(page, "debt")[0] == verdict and "It rises" in statement(page, "debt")[1]
        assert statement(page, "amount")[0] == "cannot tell"
        assert ("goes against 1 " in page.inner_text("h1")) != increasing
        assert ("debt" in page.inner_text("#next")) != increasing
        assert y is Y or f"“{y.name}”" in page.inner_text(".statement >> nth=0")
        assert ("hard=False" in page.inner_text("#next")) == (hard and not increasing)
    _, _, low, high = numbers(statement(page, "debt")[1])
    assert low < (10 if y is DELAY else np.exp(10 / 6)) < high  # the truth, for 10 more in debt


def test_a_direction_is_judged_within_its_region(read):
    y = np.where(BAD != LARGE, "bad", "good")  # debt lowers the risk of large loans
    scheme = make_scheme("monotone", column="debt", region="amount > 6000")
    scheme += make_scheme("monotone", column="debt", region="amount <= 6000")
    page = read(alone(model("original"), y, costs=scheme))
    assert statement(page, "amount > 6000")[0] == "goes against"
    assert statement(page, "amount <= 6000")[0] == "supports"
    assert "The model was not given this." in statement(page, "amount > 6000")[1]


def test_bounds_and_rules_are_judged_by_the_cases_that_they_cover(read):
    page = read(compared("knowledge"))
    verdicts = {"debt > 45": "goes against", "debt > 42": "supports", "debt < 20": "cannot tell"}
    for region, expected in verdicts.items():
        verdict, evidence = statement(page, region)
        inside = X.eval(region)
        assert verdict == expected
        shown = numbers(evidence)[1:] if verdict == "goes against" else numbers(evidence)[:2]
        assert shown == pytest.approx([inside.sum(), 100 * BAD[inside].mean()], 0.005)
    assert "debt > 45" in page.inner_text(".statement >> nth=0")

    close = make_scheme("risk", region="debt > 45", at_least=round(BAD[X.debt > 45].mean(), 2))
    rule = make_scheme("mangasarian_wild", region=SEVERE, points="all")
    low = make_scheme("mangasarian_wild", region="debt < 20", side="negative", points=20)
    assert statement(read(alone(model(low))), "debt < 20")[0] == "supports"  # at equal costs
    assert statement(read(alone(model(close))), "debt > 45")[0] == "cannot tell"
    assert statement(read(alone(linear(rule, Y))), SEVERE)[0] == "supports"


def test_a_bound_on_a_number(read):
    scheme = make_scheme("bound", region="debt > 45", at_most=25)
    page = read(alone(linear(scheme + make_scheme("bound", at_least=-15), DELAY), DELAY))
    assert statement(page, "at most 25")[0] == "goes against"
    verdict, evidence = statement(page, "at least -15")
    assert verdict == "supports"
    assert numbers(evidence)[:2] == rounded([ROWS, 100 * np.mean(DELAY >= -15)])


@pytest.mark.parametrize(
    ("name", "y", "limit", "verdict"),
    [
        ("risk", Y, 0.45, "goes against"),
        ("risk", Y, 0.9, "cannot tell"),
        ("bound", DELAY, 35, "goes against"),
        ("bound", DELAY, 45, "cannot tell"),
    ],
)
def test_a_false_bound_that_holds_on_average_is_not_supported(read, name, y, limit, verdict):
    true = X.debt - 10 + 1.2 * X.years if y is DELAY else expit((X.debt - 40) / 6 + X.years / 5)
    assert true.quantile(0.6) < limit < true.max()
    page = read(alone(linear(make_scheme(name, at_most=limit), y), y))
    assert statement(page, "at most")[0] == verdict


def test_a_term_that_the_ablation_finds_harmful_is_not_supported(read):
    comparison = alone(linear(RISING, Y))
    assert statement(read(comparison), "debt")[0] == "supports"
    gains = comparison._results.gains.assign(verdict="hurts")
    verdict, evidence = statement(read(with_results(comparison, gains=gains)), "debt")
    assert verdict == "goes against" and "predicted worse with it" in evidence


def test_a_size_is_judged_in_the_unit_in_which_it_is_stated(read):
    y = np.exp(DELAY / 50)  # so 10 more in debt multiplies it by exp(0.2)
    for size, verdict in [(0.02, "supports"), (0.005, "size is off")]:
        estimator = linear(make_scheme("effect", term="debt", size=size), DELAY)
        page = read(alone(estimator.set_params(log_target=True), y))
        assert statement(page, f"multiplies “delay” by {np.exp(10 * size):.3g}.")[0] == verdict
        assert ("size is off" in page.inner_text("#next")) == (verdict != "supports")
    _, _, low, high, advised = numbers(statement(page, "debt")[1])
    assert low < np.exp(0.2) < high and advised == pytest.approx(0.02, rel=0.1)
    page = read(alone(estimator.set_params(log_target=False), DELAY))
    assert statement(page, "changes “delay” by 0.05.")[0] == "size is off"


def test_a_cost_region_is_judged_by_the_decisions_that_it_changes(read):
    fn_cost = np.where(LARGE, 12, 4)
    stated, without = (probabilities("region") >= 1 / (1 + each) for each in (fn_cost, 4))
    paid = [1000 * np.where(BAD, fn_cost * ~flagged, flagged) for flagged in (stated, without)]
    saving = with_interval(paid[1] - paid[0])
    verdict, evidence = statement(read(compared("region")), "3 times as much")
    assert numbers(evidence) == rounded(
        [LARGE.sum(), 1000 * np.mean(stated != without), 1000, *saving]
    )
    assert saving[1] < 0 < saving[2] and verdict == "cannot tell"


def test_a_cost_that_pays_is_supported_and_one_that_changes_nothing_is_not(read):
    scheme = make_scheme("utility", region="debt > 55", fn_cost=30)
    page = read(alone(model(scheme), cv=5))
    assert statement(page, "A miss costs 30")[0] == "supports"
    verdict, evidence = statement(page, "debt > 55")
    assert verdict == "cannot tell" and "changed no decision" in evidence


def test_a_model_without_probabilities_is_refitted_without_a_cost(read):
    hinge = model(PLAIN).set_params(loss="hinge")
    table = alone(hinge, costs=SCHEMES["region"]).table()
    saved = 1000 * (table.cost.ours - compared("hinge").table().cost.ours)
    assert numbers(statement(read(compared("hinge")), "3 times")[1])[3] == rounded(saved)
    assert "not measured" in statement(read(compared("hinge"), check_knowledge=False), "3 times")[1]


def test_an_invariance_is_judged_by_its_ablation(read):
    for formula, expected in [("60 - debt", "goes against"), ("debt + 0.01", "cannot tell")]:
        estimator = linear(make_scheme("invariance", transform={"debt": formula}), Y)
        assert statement(read(alone(estimator)), formula)[0] == expected
        hurts = check_knowledge(estimator, X, Y, cv=SPLITS).verdict.iloc[0] == "hurts"
        assert hurts == (expected == "goes against")


class Rare(Scheme):
    """Hardly any loan goes bad."""

    def check_data(self, test):
        return test.describe_rate(None) if test.rejects_bound(None, -1, 0.05) else None


def test_a_plug_in_is_judged_by_its_own_test(read):
    verdict, evidence = statement(read(alone(model(Rare()))), "Hardly any loan")
    assert verdict == "goes against" and f"{BAD.sum()} of its 600 rows" in evidence


@pytest.mark.parametrize("case", ["guarantee", "rate_limit"])
def test_a_rate_constraint_is_judged_on_the_held_out_rows(read, case):
    misses = round(compared(case).table().misses["ours"])
    test = binomtest(misses, int(BAD.sum()))
    expected = 100 * np.array([test.statistic, *test.proportion_ci(method="wilson")])
    verdict, evidence = statement(read(compared(case)), "missed")
    assert numbers(evidence) == pytest.approx(expected, abs=0.051)
    assert verdict == (
        "supports" if expected[2] < 100 * SCHEMES[case].second.cap else "cannot tell"
    )

    page = read(alone(model("original"), costs=SCHEMES[case]))
    verdict, evidence = statement(page, "missed")
    assert verdict == "goes against" and "The model was not given this." in evidence
    assert "breaks a limit" in page.inner_text("h1") and "Do not use" in page.inner_text("#next")


def test_a_capacity_that_breaks_a_guarantee_is_refused():
    with pytest.raises(InfeasibleError, match="capacity of .* breaks 'miss rate"):
        alone(model(SCHEMES["guarantee"]), capacity=60)


# What to do next


def run_calls(page, test, **names):
    """What the page's Python decides on these rows, after it has learned from the others."""
    fit, use = page.locator("code.line").all_inner_texts()
    names |= {"X": X.drop(test), "y": np.delete(Y, test), "X_new": X.loc[test]}
    names |= {name: getattr(priorsvm, name) for name in priorsvm.__all__}
    exec(fit, names)
    return eval(use, names)


@pytest.mark.parametrize(
    ("case", "rule"),
    [
        ("plain", "risk of “bad” reaches 20%."),
        ("region", "reaches 7.69% where amount > 6000, 20% elsewhere."),  # 1 / 13
        ("formula", "reaches 5.06% to 21.1%. Each case has its own"),  # at 1 and at 5 years
        ("actions", "“lend” at 0% to 6.67%, “check” at 6.67% to 40%, “refuse” at 40% to 100%."),
        ("capacity", "Act on at most 100 cases in 1,000"),
        ("rate_limit", "Your limits move the threshold"),
    ],
)
def test_the_next_step_has_the_thresholds_that_the_costs_imply(read, case, rule):
    estimator = model(SCHEMES.get(case, SCHEMES["formula"]))
    comparison = alone(estimator, cv=5, capacity=0.1 if case == "capacity" else None)
    page = read(comparison)
    assert "Use the model." in page.inner_text("#next") and rule in page.inner_text("#next")
    held_out = comparison.predictions.ours[0]
    decided = run_calls(page, held_out.index, scheme=estimator.scheme)
    np.testing.assert_array_equal(getattr(decided, "action", decided), held_out)


@pytest.mark.parametrize("costs", [PLAIN, SCHEMES["actions"]])
def test_the_threshold_allows_for_a_guarantee(read, costs):
    estimator = model(costs + make_scheme("guarantee", mistake="miss", cap=0.03, confidence=0.5))
    folds = list(StratifiedKFold(10).split(X, Y))
    shown = numbers(read(alone(estimator, cv=folds)).inner_text("#next li strong >> nth=1"))[-1]
    by_fold = []
    for train, _ in folds:
        decided = estimator.fit(X.iloc[train], Y[train]).decide(X, reasons=0)
        by_fold.append(100 * decided.risk[~decided.action.isin(["good", "lend"])].min())
    assert shown == pytest.approx(np.median(by_fold) if costs is PLAIN else by_fold[-1], abs=0.3)
    assert costs is not PLAIN or shown < 15  # the costs alone would give 20


def test_a_model_that_knows_nothing_is_not_recommended(read):
    page = read(alone(model(PLAIN), np.random.default_rng(1).permutation(Y)))
    assert "not shown to beat having no model" in page.inner_text("h1")
    assert "Collect more cases" in page.inner_text("#next")
    assert "Use the model" not in page.inner_text("#next")


@pytest.mark.parametrize("y", [Y, DELAY], ids=["binary", "number"])
def test_a_cheaper_alternative_is_recommended_with_no_call_that_fits_another(read, y):
    wrong = linear(make_scheme("monotone", column="debt", increasing=False), y)
    comparison = alone(wrong, y, baselines=True, cv=5, repeats=1)
    page, best = read(comparison), comparison.table().index[0]
    title = next((title for title, name in TITLES.items() if name == best), best)
    assert f"does worse than {title}" in page.inner_text("h1")
    assert f"prefer {title}. It is only a baseline" in page.inner_text("#next")
    assert page.locator("code.line").count() == 0


@pytest.mark.parametrize(("own", "stated"), [("plain", "actions"), ("actions", "plain")])
def test_a_model_with_other_costs_than_those_stated(read, own, stated):
    page = read(alone(model(SCHEMES[own]), costs=SCHEMES[stated]))
    assert "Give the model your costs" in page.inner_text("#next")
    assert page.locator(".what-if").count() == 0


def test_other_libraries_models_and_pipelines(read):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    comparison = alone(pipeline, costs=PLAIN, pos_label="bad", cv=5)
    page, held_out = read(comparison), comparison.predictions["ours + threshold"][0]
    assert "reaches 20%" in page.inner_text("#next") and "ours" in alternatives(page)
    classes = {type(each).__name__: type(each) for each in (pipeline, *pipeline)}
    np.testing.assert_array_equal(run_calls(page, held_out.index, costs=PLAIN, **classes), held_out)
    scaled = model(make_scheme("utility", region="x0 > 0", fn_cost=4))  # not a column of X
    page = read(alone(make_pipeline(StandardScaler(), scaled), costs=PLAIN, cv=5))
    assert "Use the model" in page.inner_text("#next") and "x0" not in page.inner_text("#next")


# Below the first screen


def test_the_outcome_is_that_of_the_held_out_rows(read):
    page = read(compared("plain"))
    positive = probabilities() >= 0.2
    for name, right, among in [("sensitivity", positive, BAD), ("specificity", ~positive, ~BAD)]:
        test = binomtest(int(right[among].sum()), int(among.sum()))
        expected = 100 * np.array([test.statistic, *test.proportion_ci(method="wilson")])
        assert numbers(page.inner_text(f"#{name}")) == pytest.approx(expected, abs=0.051)
    expected = 1000 * np.mean([BAD, BAD & ~positive, BAD & positive], axis=1)
    assert numbers(" ".join(cells(page, "#outcomes")[1])) == rounded(expected)


@pytest.mark.parametrize(
    ("case", "position", "scaled", "fp_cost", "fn_cost"),
    [
        ("plain", 0, True, 1, 4),
        ("formula", 0, True, INTEREST, LOSS),
        ("region", 0, True, 1, np.where(LARGE, 12, 4)),
        ("region", 1, LARGE, 1, np.where(LARGE, 12, 4)),
    ],
)
def test_other_costs_are_priced_by_the_stated_ones(read, case, position, scaled, fp_cost, fn_cost):
    rows = what_if(read(compared(case)), position)
    assert (min(rows), max(rows)) == (0.1, 10)
    scaled = np.broadcast_to(scaled, ROWS)
    for factor, (thresholds, *figures) in rows.items():
        threshold = fp_cost / (fp_cost + np.where(scaled, factor, 1) * fn_cost)
        flagged = probabilities(case) >= threshold
        extremes = np.unique([threshold[scaled].min(), threshold[scaled].max()])
        assert thresholds == pytest.approx(100 * extremes, rel=0.005)
        cost = np.where(BAD, fn_cost * ~flagged, fp_cost * flagged)
        expected = 1000 * np.mean([BAD & ~flagged, ~BAD & flagged, cost], axis=1)
        assert np.ravel(figures) == rounded(expected)


def test_other_costs_keep_a_capacity(read):
    proba = probabilities("formula")
    for factor, (_, misses, _, _) in what_if(read(compared("capacity"))).items():
        saving = proba * factor * LOSS - (1 - proba) * INTEREST
        positive = np.zeros(ROWS, bool)
        for _, test in SPLITS:
            best = test[np.argsort(-saving[test])[: len(test) // 10]]
            positive[best] = saving[best] >= 0
        assert misses == rounded([1000 * (~positive & BAD).mean()])


@pytest.mark.parametrize("case", ["guarantee", "rate_limit"])
def test_cheaper_false_negatives_do_not_undo_a_rate_constraint(read, case):
    misses = {factor: row[1][0] for factor, row in what_if(read(compared(case))).items()}
    assert misses[0.1] == misses[1] < 0.7 * 1000 * (BAD & (probabilities() < 0.5)).mean()


def test_calibration_by_tenths(read):
    page = read(compared("plain"))
    tenths = np.argsort(probabilities()).reshape(10, -1)
    shown = np.array([numbers(" ".join(row))[:2] for row in cells(page, "#calibration")[:-1]])
    expected = np.column_stack([probabilities()[tenths].mean(axis=1), BAD[tenths].mean(axis=1)])
    np.testing.assert_allclose(shown, 100 * expected, rtol=0.005)
    assert "some are off" not in page.inner_text("#next")


@pytest.mark.parametrize(("shift", "said"), [(-2, "too low"), (0.27, "too high")])
def test_miscalibration_is_said_at_the_top_even_if_only_the_average_shows_it(read, shift, said):
    page = read(with_shifted_log_odds(compared("plain"), shift))
    assert "some are off" in page.inner_text("#next")
    assert cells(page, "#calibration")[-1][-1] == said


def test_splits_by_time_count_only_the_rows_that_were_held_out(read):
    page = read(alone(model(PLAIN), cv=TimeSeriesSplit(2), baselines=True))
    later = BAD[200:]
    assert "400 were each predicted" in page.inner_text("#basis")
    assert numbers(cells(page, "#outcomes")[1][1]) == rounded([1000 * later.mean()])
    assert ["flagging every case (flag all)", "0", str((~later).sum())] in cells(page, "#mistakes")


def test_reshuffles_add_no_evidence(read):
    twice = read(alone(model(PLAIN), cv=SPLITS * 2)).inner_text("#outcomes")
    assert twice == read(compared("plain")).inner_text("#outcomes")


def test_a_single_hold_out_with_missing_values(read):
    incomplete = X.assign(debt=X.debt.mask(X.index % 10 == 0))
    page = read(compare(model(PLAIN + RISING), incomplete, Y, holdout=0.25, missing="impute"))
    basis = page.inner_text("#basis")
    assert "150 were each predicted" in basis and "in 1 split." in basis and "filled in" in basis
    assert "nan" not in page.inner_text("main")


@pytest.mark.parametrize(
    ("show", "value", "text"),
    [
        (formatting.number, 1234567.8, "1,230,000"),
        (formatting.number, -0.000012345, "−0.0000123"),
        (formatting.number, -1e-17, "0"),
        (formatting.percent, 0.99999, "over 99.9%"),
        (formatting.percent, 1e-9, "under 0.001%"),
        (formatting.in_thousand, 0.00042, "0.42"),
    ],
)
def test_numbers_in_words(show, value, text):
    assert show(value) == text
