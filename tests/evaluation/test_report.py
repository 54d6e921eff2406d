"""The report, as a reader meets it in Chromium. Expected figures are worked out afresh here."""

import re
from copy import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, t
from sklearn.model_selection import StratifiedKFold, TimeSeriesSplit

from priorsvm import PriorSVC, compare, make_scheme
from priorsvm._evaluation.report import formatting
from priorsvm.exceptions import InfeasibleError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("untuned_baselines")]

ROWS = 600
PHONE = {"width": 390, "height": 800}
MARKUP = "</script><img src=x onerror=alert(1)>'\"&{{7*7}}" + "w" * 60

random = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "amount": random.uniform(500, 9000, ROWS).round(),
        "years": random.integers(1, 6, ROWS),
        "debt": random.normal(30, 10, ROWS),
    }
)
BAD = ((X.debt - 40) / 6 + X.years / 5 > random.logistic(size=ROWS)).to_numpy()
Y = np.where(BAD, "bad", "good")
SPLITS = list(StratifiedKFold(3).split(X, Y))
LARGE = (X.amount > 6000).to_numpy()
LOSS = 0.75 * X.amount.to_numpy()
INTEREST = 0.04 * (X.amount * X.years).to_numpy()

SEVERE = "debt > 45 and 0 < amount < 9000 and 1 <= years <= 5"
PLAIN = make_scheme("lin", fn_cost=4)
SCHEMES = {
    "plain": PLAIN,
    "region": make_scheme("utility", region="amount > 6000", region_cost=3, fn_cost=4),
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
    + make_scheme("monotone", column="debt")
    + make_scheme("risk", region="debt > 45", at_most=0.2)
    + make_scheme("mangasarian_wild", region="debt < 15", side="negative", points=20),
}
CASES = [*SCHEMES, "capacity"]


def model(scheme):
    return PriorSVC(scheme, loss="logistic", gamma=0.05, C=3, pos_label="bad")


@cache
def compared(case):
    if case == "capacity":
        return compare({"ours": model(SCHEMES["formula"])}, X, Y, cv=SPLITS, capacity=0.1)
    baselines = case not in ("guarantee", "rate_limit", "knowledge")  # which take most of the time
    return compare({"ours": model(SCHEMES[case])}, X, Y, cv=SPLITS, baselines=baselines)


@cache
def probabilities(case="plain"):
    """Each row's probability, from a model that has not seen it."""
    proba = np.empty(ROWS)
    for train, test in SPLITS:
        fitted = model(SCHEMES[case]).fit(X.iloc[train], Y[train])
        proba[test] = fitted.predict_proba(X.iloc[test])[:, list(fitted.classes_).index("bad")]
    return proba


def with_results(comparison, **statistics):
    """The comparison with these statistics in place of those that it would compute."""
    results = copy(comparison._results)
    vars(results).update(statistics)
    return replace(comparison, _results=results)


def with_shifted_log_odds(comparison, shift):
    predictions = comparison._results.predictions
    ours = replace(predictions["ours"], F=predictions["ours"].F + shift)
    return with_results(comparison, predictions=predictions | {"ours": ours})


def dearer_by(comparison, differences):
    """As if our model had cost so much more than usual practice on each held-out row."""
    costs = comparison._results.costs
    return with_results(
        comparison, costs=costs.assign(ours=costs["Platt + threshold"] + differences)
    )


def numbers(text):
    found = re.findall(r"−?\d[\d,]*(?:\.\d+)?", text)
    return [float(one.replace(",", "").replace("−", "-")) for one in found]


def rounded(expected):
    """Equal to three digits, or to a whole number of rows."""
    return pytest.approx(expected, rel=0.005, abs=0.501)


def cells(page, table):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    return page.locator(f"{table} tbody tr").evaluate_all(script)


def stops_of(slider):
    """The factor and the figures at each position, as the keyboard moves the slider along."""
    script = """slider => ["label .factor", "dt", "dd"].map(
        selector => [...slider.querySelectorAll(selector)].map(part => part.innerText))"""
    handle, element = slider.locator("input"), slider.element_handle()
    handle.press("Home")
    for _ in range(int(handle.get_attribute("max")) + 1):
        (factor,), headings, figures = element.evaluate(script)
        yield float(factor), dict(zip(headings, map(numbers, figures), strict=True))
        slider.page.keyboard.press("ArrowRight")


@pytest.fixture(scope="module")
def report_url(tmp_path_factory):
    """Saves each comparison's report once."""

    @cache
    def saved(comparison):
        path = tmp_path_factory.mktemp("report") / "report.html"
        comparison.save_report(path)
        return path.as_uri()

    return saved


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(viewport=PHONE)


@pytest.fixture
def read(tab, report_url):
    """Shows a comparison's report on a phone. No page may fetch anything, or raise an error."""
    urls, requests, errors = [], [], []
    listeners = {
        "request": lambda r: requests.append(r.url),
        "pageerror": lambda e: errors.append(e),
    }

    def show(comparison):
        urls.append(report_url(comparison))
        tab.goto(urls[-1])
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield show
    tab.emulate_media(media="screen")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert requests == urls and not errors


@pytest.mark.parametrize("case", CASES)
def test_every_report_leads_with_the_rule_fits_a_phone_and_prints_its_slider(read, case):
    page = read(compared(case))
    assert page.locator("h2").all_inner_texts()[0] == "What to do"
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert not re.search(r"\b(nan|inf|None)\b|\de[-+]\d", page.inner_text("main"))
    slider = page.locator(".slider").first
    assert slider.locator("input").is_visible() and slider.locator("table").is_hidden()
    page.emulate_media(media="print")
    assert slider.locator("input").is_hidden() and slider.locator("table").is_visible()


def test_without_scripts_a_table_stands_in_for_the_slider(browser, report_url):
    page = browser.new_page(viewport=PHONE, java_script_enabled=False)
    page.goto(report_url(compared("plain")))
    assert page.locator("input").is_hidden() and page.locator(".slider table").is_visible()


def test_the_rule_gives_the_thresholds_that_the_costs_imply(read):
    assert "“bad” is 20% or more" in read(compared("plain")).inner_text(".headline")
    assert cells(read(compared("region")), "#thresholds") == [
        ["amount > 6000", str(LARGE.sum()), "7.69%"],  # 1 / 13
        ["Elsewhere", str((~LARGE).sum()), "20%"],
    ]
    assert cells(read(compared("actions")), "#steps") == [
        ["“lend”", "0%", "6.67%"],  # 20 r = 1 + 5 r
        ["“check”", "6.67%", "40%"],  # 1 + 5 r = 5 − 5 r
        ["“refuse”", "40%", "100%"],
    ]


def test_costs_that_differ_by_row_are_shown_as_they_were_stated(read):
    page = read(compared("formula"))
    assert "from 5.06% to 21.1%" in page.inner_text(".headline")  # at 1 and at 5 years
    fp_cost, fn_cost = page.locator("#statement li").all_inner_texts()
    assert "costs 0.04 * amount * years" in fp_cost and "costs 0.75 * amount" in fn_cost
    assert numbers(fn_cost)[1:] == rounded(np.quantile(LOSS, [0.05, 0.95]))


def test_the_outcome_is_that_of_the_held_out_rows(read):
    page = read(compared("plain"))
    positive = probabilities() >= 0.2
    for name, right, among in [("sensitivity", positive, BAD), ("specificity", ~positive, ~BAD)]:
        test = binomtest(int(right[among].sum()), int(among.sum()))
        expected = 100 * np.array([test.statistic, *test.proportion_ci(method="wilson")])
        assert numbers(page.inner_text(f"#{name} dd")) == pytest.approx(expected, abs=0.051)
    saved = 1000 * (1.0 * ~BAD - np.where(BAD, 4 * ~positive, positive))  # against all positive
    by_fold = [saved[test].mean() for _, test in SPLITS]
    variance = max(saved.var(ddof=1) / ROWS, np.var(by_fold, ddof=1) * (1 / 3 + 1 / 2))
    margin = t.ppf(0.975, 2) * np.sqrt(variance)
    value, _, low, high = numbers(page.inner_text("#saving"))[:4]
    assert [low, value, high] == rounded(saved.mean() + np.array([-margin, 0, margin]))


@pytest.mark.parametrize(
    ("case", "fp_cost", "fn_cost"),
    [("plain", 1, 4), ("region", 1, np.where(LARGE, 12, 4)), ("formula", INTEREST, LOSS)],
)
def test_the_slider_for_the_cost_ratio(read, case, fp_cost, fn_cost):
    stops = dict(stops_of(read(compared(case)).locator(".slider").first))
    assert (min(stops), max(stops)) == (0.1, 10)
    for factor, shown in stops.items():
        threshold = np.asarray(fp_cost / (fp_cost + factor * fn_cost))
        positive = probabilities(case) >= threshold
        cost = np.where(BAD, factor * fn_cost * ~positive, fp_cost * positive).mean()
        no_model = min((factor * fn_cost * BAD).mean(), (fp_cost * ~BAD).mean())
        extremes = 100 * np.unique([threshold.min(), threshold.max()])
        assert shown.pop("Flag from a risk of") == pytest.approx(extremes, rel=0.005)
        assert shown == {
            "Flagged": rounded([1000 * positive.mean()]),
            "False alarms": rounded([1000 * (positive & ~BAD).mean()]),
            "Missed": rounded([1000 * (~positive & BAD).mean()]),
            "Cost": rounded([1000 * cost]),
            "Saved against no model": rounded([1000 * (no_model - cost)]),
        }


def test_the_slider_for_a_region(read):
    stops = dict(stops_of(read(compared("region")).locator(".slider").last))
    assert (min(stops), max(stops)) == (0.5, 100)
    for factor, shown in stops.items():
        positive = probabilities("region") >= np.where(LARGE, 1 / (1 + 4 * factor), 0.2)
        assert shown["Flag from a risk of"] == pytest.approx([100 / (1 + 4 * factor)], rel=0.005)
        assert shown["Missed there"] == rounded([1000 * (~positive & BAD & LARGE).mean()])
        assert shown["False alarms in all"] == rounded([1000 * (positive & ~BAD).mean()])


def test_the_slider_among_three_actions(read):
    proba = probabilities("actions")[:, None]
    for factor, shown in stops_of(read(compared("actions")).locator(".slider")):
        costs = np.array([[0, 1, 5], [20 * factor, 6 * factor, 0]])
        chosen = ((1 - proba) * costs[0] + proba * costs[1]).argmin(axis=1)
        for at, name in enumerate(["“lend”", "“check”", "“refuse”"]):
            assert shown[name] == rounded([1000 * (chosen == at).mean()])
        assert shown["Cost"] == rounded([1000 * costs[BAD.astype(int), chosen].mean()])


@pytest.mark.parametrize(
    ("own", "stated", "rule", "last", "threshold"),
    [
        ("plain", "actions", "20% or more", "“refuse”", 0.4),
        ("actions", "plain", "Choose the action", "Flagged", 0.2),
    ],
)
def test_a_model_with_other_actions_than_those_stated(read, own, stated, rule, last, threshold):
    estimator = model(SCHEMES[own])
    page = read(compare(estimator, X, Y, costs=SCHEMES[stated], cv=SPLITS, baselines=False))
    assert rule in page.inner_text("#rule") and "costs of its own" in page.inner_text("#rule")
    shown = dict(stops_of(page.locator(".slider")))[1]
    assert shown[last] == rounded([1000 * (probabilities(own) >= threshold).mean()])


def test_the_slider_keeps_a_capacity(read):
    page = read(compared("capacity"))
    assert "at most 100 of every 1,000 rows" in page.inner_text(".headline")
    assert "60 of the 600 rows" in page.inner_text("#rule")
    proba = probabilities("formula")
    for factor, shown in stops_of(page.locator(".slider")):
        saving = proba * factor * LOSS - (1 - proba) * INTEREST
        positive = np.zeros(ROWS, bool)
        for _, test in SPLITS:
            best = test[np.argsort(-saving[test])[: len(test) // 10]]
            positive[best] = saving[best] >= 0
        assert shown["Flagged"] == rounded([1000 * positive.mean()])
        assert shown["Missed"] == rounded([1000 * (~positive & BAD).mean()])


@pytest.mark.parametrize("case", ["guarantee", "rate_limit"])
def test_cheaper_false_negatives_do_not_undo_a_rate_constraint(read, case):
    page = read(compared(case))
    stops = dict(stops_of(page.locator(".slider")))
    assert stops[0.1]["Missed"] == stops[1]["Missed"]
    assert stops[1]["Missed"][0] < 0.7 * 1000 * (BAD & (probabilities() < 0.5)).mean()
    fn_rate = compared(case).table().misses["ours"] / BAD.sum()
    assert f"On held-out rows, {formatting.percent(fn_rate)} (likely" in page.inner_text("#checks")


@pytest.mark.parametrize(
    ("knowledge", "holds"),
    [
        (make_scheme("mangasarian_wild", region=SEVERE, points="all"), "everywhere"),
        (make_scheme("invariance", transform={"amount": "amount + 100"}), "near the data"),
    ],
)
def test_whole_rules_and_invariances_are_checked_too(read, knowledge, holds):
    linear = model(knowledge).set_params(kernel="linear")
    check = read(compare(linear, X, Y, cv=SPLITS, baselines=False)).inner_text("#checks")
    assert holds in check and "Helped?" in check and "Not measured" not in check


def test_a_model_with_its_own_actions_is_reported_under_a_stated_rate_limit(read):
    ours = model(SCHEMES["actions"])
    page = read(compare(ours, X, Y, costs=SCHEMES["rate_limit"], cv=SPLITS, baselines=False))
    assert "not made to keep what you asked for" in page.inner_text("#rule")
    shown = dict(stops_of(page.locator(".slider")))[0.5]
    assert shown["Flagged"] == rounded([1000 * (probabilities("actions") >= 2 / 3).mean()])


def test_a_capacity_that_breaks_a_guarantee_is_refused():
    with pytest.raises(InfeasibleError, match="capacity of .* breaks 'miss rate"):
        compare(model(SCHEMES["guarantee"]), X, Y, cv=SPLITS, capacity=60, baselines=False)


def test_calibration_by_tenths(read):
    page = read(compared("plain"))
    tenths = np.argsort(probabilities()).reshape(10, -1)
    shown = np.array([numbers(" ".join(row))[:2] for row in cells(page, "#calibration")])
    expected = np.column_stack([probabilities()[tenths].mean(axis=1), BAD[tenths].mean(axis=1)])
    np.testing.assert_allclose(shown, 100 * expected, rtol=0.005)
    assert "risks are off" not in page.inner_text("#verdict")


def test_miscalibration_is_said_at_the_top(read):
    page = read(with_shifted_log_odds(compared("plain"), -2))
    assert "risks are off" in page.inner_text("#verdict")
    assert "too low" in page.inner_text("#calibration")


def test_a_slight_drift_shows_in_the_average(read):
    page = read(with_shifted_log_odds(compared("plain"), 0.27))
    assert "On average they are too high" in page.inner_text("#calibration")
    assert "risks are off" in page.inner_text("#verdict")


def test_the_decision_curve(read):
    rows = cells(read(compared("plain")), "#benefit")
    assert len(rows) == 9
    for row in rows:
        percent, ours, everyone, _ = numbers(" ".join(row))
        odds = percent / (100 - percent)
        worth = 1000 * np.where(BAD, 1, -odds)
        assert ours == rounded((worth * (probabilities() >= percent / 100)).mean())
        assert everyone == rounded(worth.mean())


def test_the_most_important_column_comes_first(read):
    rows = cells(read(compared("plain")), "#drivers")
    assert [row[0] for row in rows] == ["debt", "years", "amount"]
    assert sum(numbers(row[-1])[0] for row in rows) == pytest.approx(100, abs=0.2)


def test_each_belief_is_said_to_hold_and_to_help_or_not(read):
    comparison = compared("knowledge")
    names = [record["name"] for record in comparison._results.predictions["ours"].records]
    monotone = next(name for name in names if "rises" in name)
    bound = next(name for name in names if "at most" in name)
    gains = pd.DataFrame(
        {"cost_gain": [0.02, -0.3], "verdict": ["within noise", "hurts"]}, [monotone, bound]
    )
    page = read(with_results(comparison, gains=gains))
    rising, bounded, rule = page.locator(".check").all_inner_texts()
    assert "The model" in rising and "cannot tell" in rising and "cost 20 less" in rising
    assert "keeps this everywhere" in bounded and "surely worse" in bounded
    assert formatting.percent(BAD[X.debt > 45].mean()) in bounded and "goes against it" in bounded
    assert "near the data" in rule and "Not measured" in rule
    warnings = page.locator("#verdict .warning").all_inner_texts()
    assert sum("data goes against" in one and "debt > 45" in one for one in warnings) == 1
    assert "surely worse" in read(comparison).locator(".check").nth(1).inner_text()  # measured


@pytest.mark.parametrize(
    ("differences", "said"),
    [
        ([-0.1, 0.02, -0.07], "cannot tell it from usual practice"),
        ([-0.1, -0.101, -0.099], "surely cheaper than usual practice"),
        ([0.1, 0.101, 0.099], "surely dearer than usual practice"),
    ],
)
def test_a_winner_is_named_only_beyond_noise(read, differences, said):
    plain = compared("plain")
    dearer = dearer_by(plain, np.repeat(differences, ROWS // 3))
    assert said in read(dearer).inner_text("#standing strong")


def test_folds_that_agree_by_chance_name_no_winner(read):
    one_per_fold = np.arange(ROWS) % (ROWS // 3) == 0
    lucky = dearer_by(compared("plain"), -1.0 * one_per_fold)
    assert "cannot tell" in read(lucky).inner_text("#standing strong")


def test_another_reference_or_none(read):
    models = {"ours": model(PLAIN), "timid": model("original")}
    options = {"costs": PLAIN, "cv": SPLITS, "baselines": False}
    page = read(compare(models, X, Y, reference="timid", **options))
    assert "“timid”" in page.inner_text("#standing strong")
    assert "usual practice" not in page.inner_text("main")
    assert "not compared" in read(compare(models, X, Y, **options)).inner_text("#standing")


def test_a_model_that_knows_nothing_is_not_recommended(read):
    shuffled = np.random.default_rng(1).permutation(Y)
    page = read(compare(model(PLAIN), X, shuffled, cv=3, repeats=1, baselines=False))
    assert "not shown to cost less" in page.inner_text("#rule")
    assert "not shown to cost less" not in read(compared("plain")).inner_text("#rule")


def test_the_region_baseline_needs_a_region(read):
    assert "flag the region" in read(compared("region")).inner_text("main")
    assert "flag the region" not in read(compared("formula")).inner_text("main")


def test_splits_by_time_count_only_the_rows_that_were_held_out(read):
    page = read(compare({"ours": model(PLAIN)}, X, Y, cv=TimeSeriesSplit(2)))
    later = BAD[200:]
    assert f"Only 400 rows were ever held out, of which {later.sum()}" in page.inner_text("#basis")
    assert numbers(page.inner_text("#effect"))[1] == rounded(1000 * later.mean())
    assert ["flag all", "0", str((~later).sum())] in cells(page, "#mistakes")


def test_reshuffles_add_no_evidence(read):
    twice = compare({"ours": model(PLAIN)}, X, Y, cv=SPLITS * 2, baselines=False)
    assert read(twice).inner_text("#outcome") == read(compared("plain")).inner_text("#outcome")


def test_a_single_hold_out_with_missing_values(read):
    incomplete = X.assign(debt=X.debt.mask(X.index % 10 == 0))
    page = read(compare(model(PLAIN), incomplete, Y, holdout=0.25, missing="impute"))
    basis = page.inner_text("#basis")
    assert "in 1 round." in basis and "Only 150 rows" in basis and "filled in" in basis
    assert "nan" not in page.inner_text("main")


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
    comparison = compare({MARKUP: estimator}, rows, labels, cv=2, repeats=1)
    comparison.notes.append(MARKUP)
    page = read(comparison)
    for part in ["h1", "#thresholds", "#drivers", "#statement", "#checks", "#costs", "#basis"]:
        assert MARKUP in page.inner_text(part)
    assert page.locator("img").count() == 0 and page.locator("script").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


@pytest.mark.parametrize(
    ("show", "value", "text"),
    [
        (formatting.number, 1234567.8, "1,234,568"),
        (formatting.number, -0.000012345, "−0.0000123"),
        (formatting.number, -1e-17, "0"),
        (formatting.percent, 0.99999, "over 99.9%"),
        (formatting.percent, 1e-9, "under 0.001%"),
        (formatting.in_thousand, 0.00042, "0.42"),
    ],
)
def test_numbers_in_words(show, value, text):
    assert show(value) == text
