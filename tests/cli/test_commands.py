"""The commands, end to end."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import priorsvm
from priorsvm._cli import main
from tests.cli.shell import predictions, run

SCHEME_OPTIONS = ["--region", "age > 60", "--region-cost", "5", "--fn-cost", "3"]
FIT = ["fit", "t.csv", "--target", "state", "--out", "m"]


@pytest.fixture(autouse=True)
def table(patients, folder):
    table = patients[0].assign(state=patients[1])
    table.to_csv("t.csv", index=False)
    return table


@pytest.mark.slow
def test_the_commands_equal_the_library_also_in_a_new_process(patients, table):
    patients = [part[:80] for part in patients]
    table[:80].to_csv("t.csv", index=False)
    run(*FIT, "--positive", "ill", "--scheme", "utility", *SCHEME_OPTIONS, "--fp-cost", "1")
    scheme = priorsvm.make_scheme("utility", region="age > 60", region_cost=5, fn_cost=3)
    model = priorsvm.PriorSVCCV(scheme, pos_label="ill").fit(*patients)
    printed = subprocess.check_output([sys.executable, "-m", "priorsvm", "predict", "m", "t.csv"])
    found = pd.read_csv(io.BytesIO(printed), converters={"risk": float})
    assert found.prediction.tolist() == model.predict(patients[0]).tolist()
    assert found.risk.tolist() == model.predict_proba(patients[0])[:, 0].tolist()


def test_column_roles_knowledge_and_changed_costs(table, tmp_path):
    table.assign(id=[f"{row:04}" for row in table.index], sure=0.5, ward=table.index // 4).to_csv(
        "t.csv", index=False
    )
    (tmp_path / "k.toml").write_text("fn_cost = 99")
    run(*FIT, "--positive", "ill", "--ignore", "id", "--confidence", "sure", "--group", "ward")
    model = priorsvm.load("m")
    assert (
        model.feature_names_in_.tolist() == ["age", "smoker", "bmi"]
        and model.scheme_.uses_confidence
    )
    found = predictions("m", "t.csv", "--knowledge", "k.toml")
    assert ((found.prediction == "ill") == (found.risk >= 0.01)).all()
    assert run("predict", "m", "t.csv", "--keep", "id").stdout.startswith(
        "id,prediction,risk,action,expected_cost,reason,reason_1,reason_2,reason_3\n0000,"
    )


def test_weights_and_counts_are_no_features(patients, table):
    X, y = patients
    weights, counts = 1 + table.index % 4 / 2, 1 + table.index % 3
    table.assign(w=weights, n=counts).to_csv("t.csv", index=False)
    said = run(*FIT, "--positive", "ill", "--C", 1, "--weight", "w", "--count", "n").stdout
    cases, ill = sum(counts), sum(counts[y == "ill"])
    assert f"{len(y)} rows ({cases} cases) and 3 columns; {ill} cases are 'ill'" in said
    assert priorsvm.load("m").feature_names_in_.tolist() == list(X)
    X.to_csv("new.csv", index=False)
    model = priorsvm.PriorSVC(loss="logistic", pos_label="ill")
    expected = model.fit(X, y, sample_weight=weights * counts).predict_proba(X)[:, 0]
    np.testing.assert_allclose(predictions("m", "new.csv").risk, expected, atol=1e-4)
    table.assign(w="heavy").to_csv("t.csv", index=False)
    said = run(*FIT, "--positive", "ill", "--weight", "w", succeeds=False).stderr
    assert "'w' has 'heavy' in line 2" in said


def test_a_rule_as_the_target():
    run("fit", "t.csv", "--target", "age >= 50", "--out", "m", "--loss", "hinge", "--C", 1)
    assert "age" not in priorsvm.load("m").feature_names_in_
    assert set(predictions("m", "t.csv").prediction) == {0, 1}


def test_files_without_names(table, tmp_path):
    table[["state", "age", "bmi", "smoker"]].to_csv("t.csv", index=False, header=False)
    table[["age", "bmi"]].to_csv("features.csv", index=False, header=False)
    table[["age", "bmi", "smoker"]].to_csv("shifted.csv", index=False, header=False)
    run(
        "fit",
        "t.csv",
        "--target",
        "x0",
        "--positive",
        "ill",
        "--ignore",
        "x3",
        "--out",
        "m",
        "--C",
        1,
    )
    assert predictions("m", "features.csv").equals(predictions("m", "t.csv"))
    assert "3 unnamed columns" in run("predict", "m", "shifted.csv", succeeds=False).stderr

    (tmp_path / "train").write_text("1 1:1 3:1\n1 1:2\n-1 2:1\n-1 2:2 3:1\n")
    (tmp_path / "new").write_text("0 1:2\n0 2:2\n")
    run("fit", "train", "--target", "label", "--out", "m", "--C", 10)
    assert predictions("m", "new").prediction.tolist() == [1, -1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*FIT, "--positive", "Ill"], "not among the target's labels"),
        ([*FIT, "--target", "stat"], "Did you mean 'state'"),
        ([*FIT, "--target", "age", "--positive", "50"], "may also be a rule"),
        ([*FIT, "--target", "age > 50", *SCHEME_OPTIONS], "'age', which is not a feature"),
        ([*FIT, "--scheme", "lin", *SCHEME_OPTIONS], "has no use for --region"),
        ([*FIT, "--region-cost", "2"], "needs --region"),
        ([*FIT, "--fn-cost", "-1"], "fn_cost must be"),
        ([*FIT, "--ignore", "bmy"], "Did you mean 'bmi'"),
        ([*FIT, "--knowledge", "k.toml", "--fn-cost", "2"], "not both"),
        ([*FIT, "--out", "t.csv"], "would destroy it"),
        ([*FIT, "--out", "nowhere/m"], "does not exist"),
        (["predict", "t.csv", "t.csv"], "not a priorsvm model"),
        (["study", "vea"], "distribution must be one of"),
        (["study", "--sizes", "1e3"], "--sizes must be"),
    ],
)
def test_errors_are_one_message(arguments, message):
    result = run(*arguments, succeeds=False)
    assert message in result.stderr and result.stderr.count("\n") == 1 and not result.stdout


def test_missing_values_name_the_option(table):
    table.assign(bmi=table.bmi.mask(table.index == 4)).to_csv("t.csv", index=False, na_rep="?")
    assert "--missing impute" in run(*FIT, "--positive", "ill", succeeds=False).stderr
    run(*FIT, "--positive", "ill", "--missing", "impute", "--C", 1)
    assert len(predictions("m", "t.csv")) == len(table)


@pytest.mark.slow
def test_compare_writes_its_table_and_report(table, tmp_path):
    table[:100].to_csv("t.csv", index=False)
    options = ["--folds", 2, "--repeats", 1, "--report", "r.html", "--out", "r.csv"]
    result = run(
        "compare", "t.csv", "--target", "state", "--positive", "ill", *SCHEME_OPTIONS, *options
    )
    assert "Platt + threshold" in result.stdout and len(pd.read_csv("r.csv")) == 7
    assert "a miss costs 5 times as much" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.slow
def test_a_study_writes_tables_for_a_paper(tmp_path):
    run("study", "--scheme", "utility", "--sizes", "20,40", "--seeds", 2, "--kernel", "region")
    folder = tmp_path / "study-vee-region"
    assert '"kernel": "region"' in (folder / "study.json").read_text("utf-8")
    for name in ("excess_utility", "distance_own", "rates"):
        assert (folder / f"{name}.tex").read_text("utf-8").count(r"\pm") == 2
        assert (folder / f"{name}.md").read_text("utf-8").count("±") == 2


@pytest.mark.slow
def test_demo(tmp_path):
    printed = run("demo").stdout
    rows = {line.split()[0]: line.split()[1:] for line in printed.splitlines() if " ± 0" in line}
    original, lin, utility = (
        [float(cell) for cell in rows[name] if cell != "±"]
        for name in ("original", "lin", "utility")
    )
    error, error_se, cost, _, mean_utility, _, _, _, in_region, fn, fp = original
    assert error == pytest.approx((fn + fp) / 569, abs=1e-3)
    assert error_se == pytest.approx((error * (1 - error) / 569) ** 0.5, abs=1e-3)
    assert cost == pytest.approx((3 * fn + fp) / 569, abs=1e-3)
    assert mean_utility == pytest.approx(-cost - 12 * in_region / 569, abs=2e-3)
    assert utility[8] < in_region / 4 and lin[6] == pytest.approx(lin[4] - utility[4], abs=2e-3)
    assert "utility: lin, mangasarian_wild." in printed and "illustrative" in printed
    assert (tmp_path / "priorsvm-demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("file", "rows", "options"),
    [
        (
            "wpbc.data",
            198,
            [
                "--target",
                "x1",
                "--positive",
                "R",
                "--ignore",
                "x0",
                "--ignore",
                "x2",
                "--missing",
                "impute",
            ],
        ),
        ("diabetes.arff", 768, ["--target", "class", "--positive", "tested_positive"]),
        ("winequality-red.csv", 1599, ["--target", "quality >= 7"]),
    ],
)
def test_files_in_their_publishers_formats(data, file, rows, options):
    run("fit", data / "raw" / file, *options, "--fn-cost", 3, "--C", 1, "--out", "m")
    found = predictions("m", data / "raw" / file)
    assert len(found) == rows and found.prediction.nunique() == 2


def test_ignored_costs_dates_a_capacity_and_actions(tmp_path, patients):
    X, y = patients
    table = X.assign(
        id=[f"p{at}" for at in X.index],
        seen=pd.date_range("2020-01-01", periods=len(X)),
        loss=np.arange(len(X)) % 9,
        state=y,
    )
    data, model, out = (str(tmp_path / name) for name in ("d.csv", "m", "o.csv"))
    table.to_csv(data, index=False)

    def command(*arguments):
        result = CliRunner().invoke(main, arguments)
        output = result.output.replace("Warning: Column 'seen' holds dates", "")
        assert result.exit_code == 0 and "Warning" not in output, output

    shared = "fit", data, "--ignore", "id", "--ignore", "loss", "--C", "1", "--out", model
    command(*shared, "--target", "state", "--positive", "ill", "--fn-cost", "2 * loss")
    command("predict", model, data, "--capacity", "10%", "--keep", "id", "--out", out)
    decided = pd.read_csv(out)
    features = table[[*X, "seen"]]
    proba = priorsvm.PriorSVC(loss="logistic").fit(features, y).predict_proba(features)[:, 0]
    np.testing.assert_allclose(decided.risk, proba, atol=1e-6)
    saving = proba * 2 * table.loss - (1 - proba)
    assert set(decided.id[decided.action == "ill"]) == set(table.id[saving.nlargest(24).index])

    command(*shared, "--target", "smoker")
    command("predict", model, data, "--out", out)
    decided = pd.read_csv(out)
    assert list(decided)[:5] == ["prediction", "risk_former", "risk_no", "risk_yes", "action"]
    assert ("risk_" + decided.prediction == decided.iloc[:, 1:4].idxmax(axis=1)).all()


def test_a_rule_that_misfits_its_column_is_listed_with_the_other_problems(table):
    table.assign(bmi=table.bmi.mask(table.index == 0)).to_csv("t.csv", index=False)
    printed = run(*FIT, "--positive", "ill", "--region", "age == 'old'", succeeds=False).output
    assert "2 problems" in printed and "'old'" in printed and "This would work" not in printed
