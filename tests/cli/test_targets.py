"""The commands on a number and on ordered classes."""

import html
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import priorsvm
from priorsvm import PriorSVC, PriorSVR, PriorSVRCV, make_scheme
from tests.cli.shell import predictions, run

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"area": RANDOM.uniform(40, 200, 70), "age": RANDOM.uniform(0, 50, 70)}).round(1)
PRICE = (15 * X.area * RANDOM.lognormal(0, 0.1, 70)).round().astype(int)
ORDER = ["low", "mid", "high"]
GRADE = pd.qcut(PRICE, 3, ORDER)


def fit(y, options="--C 1", succeeds=True):
    X.assign(y=y).to_csv("t.csv", index=False)
    return run("fit", "t.csv", "--target", "y", "--out", "m", *options.split(), succeeds=succeeds)


def test_dollars_are_tuned_as_in_python():
    said = fit(PRICE.map("${:,}".format), "--fn-cost 4 --log-target").stdout
    assert "the target is a number" in said and "Cost in the log of the target" in said
    expected = PriorSVRCV(make_scheme("lin", fn_cost=4.0), log_target=True).fit(X, PRICE).predict(X)
    results = predictions("m", "t.csv", "--reasons", 1)
    assert results.prediction.tolist() == pytest.approx(expected)
    assert results.reason_1[X.area.idxmax()].startswith("area is")
    assert "--capacity" in run("predict", "m", "t.csv", "--capacity", 3, succeeds=False).stderr


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("y", "options", "taken"),
    [
        (PRICE, "", "a number"),
        (GRADE.cat.codes / 2, "", "a number"),
        (GRADE.cat.codes.map("{}%".format), "", "a number"),
        (GRADE.cat.codes, "", "3 unordered classes"),
        (GRADE.cat.codes, "--target-type number", "a number"),
        (GRADE.cat.codes, "--target-type ordered", "0 < 1 < 2"),
        (GRADE.cat.codes, "--order 2,0,1,7", "2 < 0 < 1"),
        (GRADE.cat.codes * 7.5, "--target-type ordered", "'0.0' < '7.5' < '15.0'"),
        (GRADE.cat.codes / 2, "--target-type classes", "3 classes"),
        (GRADE.cat.codes.clip(0, 1) + 0.5, "--positive 1.5", "rows are 1.5"),
    ],
)
def test_how_a_target_is_taken(y, options, taken):
    said = fit(y, f"--C 1 {options}")
    assert taken in said.stdout + said.stderr
    assert ("--target-type changes" in said.stderr) == (not options)
    assert isinstance(priorsvm.load("m"), PriorSVR) == (taken == "a number")


@pytest.mark.parametrize("file", ["t.csv", "t.parquet", "t.dta"])
def test_ordered_classes_are_fitted_as_in_python(file):
    table = X.assign(y=GRADE)
    table.to_csv("t.csv", index=False)
    table.to_parquet("t.parquet")
    table.to_stata("t.dta", write_index=False)
    order = ["--order", "low, mid, high"] * (file == "t.csv")
    said = run("fit", file, "--target", "y", "--C", 1, "--out", "m", *order).stdout
    assert "'low' < 'mid' < 'high'" in said
    model, results = PriorSVC(loss="logistic").fit(X, GRADE), predictions("m", file)
    assert results.prediction.tolist() == model.predict(X).tolist()
    assert results.risk_high.tolist() == pytest.approx(model.predict_proba(X)[:, 0])
    assert results.reason_1[X.area.idxmin()].startswith("area is")


@pytest.mark.parametrize(
    ("y", "options", "cause"),
    [
        (PRICE, "--positive 1", "a number, for which --positive"),
        (PRICE, "--loss hinge", "for which --loss"),
        (PRICE.mask(X.index == 3, 0), "--log-target", "line 5 has 0"),
        (PRICE.mask(X.index == 3, -9), "--na-values -9", "missing in line 5"),
        (GRADE, "--target-type number", "where a number is needed"),
        (GRADE, "--target-type ordered", "--order must name"),
        (GRADE, "--order low,mdi,high", "--order must name"),
        (GRADE, "--order low,mid,high --log-target", "for which --log-target"),
        (GRADE, "--fn-cost 2", "give --order"),
        (GRADE, "--fn-cost 2", "but the target has 3 labels"),
        (GRADE == "low", "--order false,true", "--positive"),
    ],
)
def test_refusals(y, options, cause):
    assert cause in fit(y, options, succeeds=False).stderr


@pytest.mark.usefixtures("untuned_baselines")
def test_compare_takes_both():
    X.assign(y=PRICE, grade=GRADE).to_csv("t.csv", index=False)
    command = ["compare", "t.csv", "--holdout", 0.3, "--out", "out.csv", "--target"]
    number, ordered = "y --ignore grade", "grade --order low,mid,high --ignore y --loss logistic"
    run(*command, *number.split(), "--predictions", "p.csv")
    held_out, table = pd.read_csv("p.csv", index_col="row"), pd.read_csv("out.csv", index_col=0)
    assert table.mae.priorsvm == pytest.approx((held_out.priorsvm - PRICE).abs().mean())
    run(*command, *ordered.split(), "--no-baselines")
    assert pd.read_csv("out.csv").log_loss.item() < 0.8 * np.log(3)
    said = run(*command, *number.split(), "--risks", "r.csv", succeeds=False).stderr
    assert "--risks does not work" in said


@pytest.mark.parametrize("target", ["y --ignore grade", "grade --order low,mid,high --ignore y"])
def test_the_report_covers_a_number_and_ordered_classes(target):
    X.assign(y=PRICE, grade=GRADE).to_csv("t.csv", index=False)
    options = f"--holdout 0.3 --no-baselines --report r.html --target {target}"
    run("compare", "t.csv", *options.split())
    assert "What to do next" in Path("r.html").read_text("utf-8")


def test_the_advice_on_a_target_can_be_followed():
    said = fit(GRADE.cat.codes, "--fn-cost 4", succeeds=False).stderr
    assert "but the target has 3 labels" in said and "give --target-type number" in said
    said = fit(PRICE.astype(str).mask(X.index == 3, "POA"), succeeds=False).stderr
    assert "'POA' in line 5" in said and "drop that row" in said and "--na-values" not in said


def test_a_bound_makes_the_target_a_number():
    Path("k.toml").write_text('[[scheme]]\nname = "bound"\nat_least = 0\n')
    assert "the target is a number" in fit(GRADE.cat.codes, "--C 1 --knowledge k.toml").stdout


def commands_in_report():
    lines = re.findall('<code class="line">(.*?)</code>', Path("r.html").read_text("utf-8"))
    texts = [html.unescape(re.sub("<.*?>", "", line)) for line in lines]
    return [shlex.split(text)[1:] for text in texts if not text.startswith("#")]


def test_the_commands_in_the_report_make_the_decisions_that_it_measured():
    days = pd.date_range("2024-01-01", periods=len(X))
    table = X.assign(y=1 * (PRICE.median() < PRICE), day=days, seen=days[::-1])
    table.to_csv("t.csv", index=False)
    options = "--target y --time day --holdout 0.5 --capacity 9 --loss logistic --no-baselines"
    run("compare", "t.csv", *options.split(), "--report", "r.html", "--predictions", "p.csv")
    assert "# Column &#39;seen&#39; holds dates" in Path("r.html").read_text("utf-8")
    held_out = pd.read_csv("p.csv", index_col="row").iloc[:, -1]
    table.drop(held_out.index).to_csv("t.csv", index=False)
    table.loc[held_out.index].to_csv("new_t.csv", index=False)
    fit, predict = commands_in_report()
    run(*fit)
    decided = predictions(*predict[1:])
    assert decided.action.tolist() == held_out.tolist() and held_out.sum() == 9


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--published --region 'age > 25'", "has no command"),
        ("--loss hinge --capacity 50%", "needs to apply a capacity"),
    ],
)
def test_the_report_says_so_if_no_command_would_do(options, said):
    X.assign(y=1 * (PRICE.median() < PRICE)).to_csv("t.csv", index=False)
    options += " --target y --no-baselines --holdout 0.5 --report r.html"
    run("compare", "t.csv", *shlex.split(options))
    assert said in Path("r.html").read_text("utf-8") and not commands_in_report()


@pytest.mark.parametrize(
    "options",
    [
        "--target 'y > 0' --ignore grade --ignore y2 --fn-cost 3 --loss hinge --missing impute",
        "--target y2 --ignore grade --ignore y --log-target --header",
    ],
)
def test_the_command_in_the_report_fits_with_the_same_options(options):
    X.assign(y=PRICE - PRICE.median(), y2=PRICE, grade=GRADE).to_csv("t.csv", index=False)
    run("compare", "t.csv", "--no-baselines", "--report", "r.html", *shlex.split(options))
    run(*commands_in_report()[0])
    run("fit", "t.csv", "--out", "own.priorsvm", *shlex.split(options))
    assert Path("t.priorsvm").read_bytes() == Path("own.priorsvm").read_bytes()
