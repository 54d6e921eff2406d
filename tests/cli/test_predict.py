"""`predict` reads a file as the training file was read."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import priorsvm
from priorsvm._cli import main
from priorsvm.exceptions import InputError
from priorsvm.files import read_table
from tests.cli.shell import predictions, run
from tests.io.stored import V1
from tests.io.test_read_table import workbook

LEVELS = np.arange(40) / 2 + 5  # the label is 1 above 15


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("priorsvm._io.tables.grid._BLOCK_SIZE", 500)
    monkeypatch.setattr("priorsvm._io.tables.grid.BATCH_CELLS", 28)


def write(content, name="new"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def fit(cells, *options):
    rows = "".join(f'"{cell}",{int(at > 15)}\n' for cell, at in zip(cells, LEVELS, strict=True))
    run("fit", write("x,y\n" + rows, "old"), "--target", "y", "--C", 10, "--out", "m", *options)


def predicted(content, *options):
    return predictions("m", write(content), *options).prediction.tolist()


def test_the_decimal_mark_is_remembered_unless_the_file_shows_another():
    fit([f"{level / 10:.3f}".replace(".", ",") for level in LEVELS])
    assert predicted('x,id\n"1,100",a\n"2,400",b\n') == [0, 1]
    assert predicted("x,id\n1.100,a\n2.4,b\n") == [0, 1]
    assert predicted(workbook([["x", "id"], [1.125, "a"], [2.375, "b"]])) == [0, 1]


def test_the_order_of_day_and_month_is_remembered():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta((LEVELS - 5) * 18, "D")
    fit(days.strftime("%d/%m/%Y"))
    assert predicted("x\n11/02/2024\n02/11/2024\n") == [0, 1]
    assert predicted("x\n02/13/2024\n11/02/2024\n") == [0, 1]
    assert predicted("x\n11 Feb 2024\n2024-11-02\n") == [0, 1]
    fit(days.strftime("%Y-%m-%d"))
    assert "--date-order" in run("predict", "m", write("x\n11/02/2024\n"), succeeds=False).stderr
    assert predicted("x\n11/02/2024\n", "--date-order", "month-first") == [1]


def test_percentages_are_the_same_in_any_format():
    fit([f"{level}%" for level in LEVELS])
    assert predicted(workbook([["x"], [0.07], [0.23]], "0%")) == predicted("x\n7%\n23%\n") == [0, 1]
    assert predicted("x\n7\n23\n") == predicted(pd.DataFrame({"x": [7, 23]}).to_parquet()) == [0, 1]
    for shares in ("x\n0.07\n", pd.DataFrame({"x": [0.07]}).to_parquet()):
        assert "was in % in training" in run("predict", "m", write(shares), succeeds=False).stderr


def test_another_currency_is_refused():
    fit([f"${level}" for level in LEVELS])
    assert predicted("x\n7\n23\n") == [0, 1]
    assert "was in $" in run("predict", "m", write("x\n€7\n"), succeeds=False).stderr


@pytest.mark.parametrize("scale", [1, 100])
def test_a_model_without_column_formats_keeps_its_scale_of_percentages(scale):
    X = pd.DataFrame({"x": LEVELS / scale})
    priorsvm.save(priorsvm.PriorSVC().fit(X, (LEVELS > 15) * 1), "m")
    assert predicted(workbook([["x"], [0.07], [0.23]], "0%")) == [0, 1]
    assert f"12% is read as {12 / scale:g}" in run("predict", "m", "new").stderr


def test_categories_are_known_in_any_spelling():
    fit(np.where(LEVELS > 15, "2.0", "1.0"), "--text", "x")
    assert predicted("x\n1\n2\n") == predicted(pd.DataFrame({"x": [1, 2]}).to_parquet()) == [0, 1]
    fit(np.where(LEVELS > 15, "NA", "EU"), "--text", "x", "--missing", "impute")
    assert predicted("X\nEU\nNA\n") == [0, 1]
    fit(np.where(LEVELS > 15, "003000", "3000"))
    assert predicted("x\n3000\n003000\n") == [0, 1]


def test_kept_columns_stay_as_typed():
    fit(LEVELS)
    printed = run("predict", "m", write("x,id\n07.50,NA\n20,003\n"), "--keep", "id", "--keep", "x")
    assert [line[:9] for line in printed.stdout.splitlines()[1:]] == ["NA,07.50,", "003,20,1,"]


def test_each_row_gets_a_row():
    fit(LEVELS, "--missing", "impute")
    assert predicted("x,id\n7,a\n,\n\n23,b\n,\n,\n") == [0, 0, 1]
    assert predicted('x\n23\n\n23\n""\n') == [1, 0, 1, 0]
    fit(LEVELS)
    result = run("predict", "m", write("x,id\n7,a\n,\n23,b\n"))
    assert [line[:2] for line in result.stdout.splitlines()[1:]] == ["0,", ",,", "1,"]
    assert "Line 3 is empty" in result.stderr


def test_python_reads_new_rows_like_the_training_rows():
    fit([f"{level / 10:.3f}".replace(".", ",") for level in LEVELS])
    table = read_table("old")
    priorsvm.save(priorsvm.PriorSVC().fit(table.drop(columns="y"), table.y), "m")
    new = read_table(write('x,id\n"1,100",007\n'), like=priorsvm.load("m"))
    assert new.iloc[0].tolist() == [1.1, "007"]


def test_a_format_1_model_keeps_fractions_from_a_workbook():
    # Fitted by 0.1 on LEVELS, shown in %.
    model = priorsvm.load(V1.with_name("v1_percent_workbook.priorsvm"))
    new = read_table(write(workbook([["x"], [0.07], [0.23]], "0%")))
    assert model.predict(new).tolist() == [0, 1]
    priorsvm.save(model, "m")
    assert predictions("m", "new").prediction.tolist() == [0, 1]


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet", "to_excel"])
@pytest.mark.parametrize("capacity", [None, 17, 0.1])
def test_batches_give_what_the_library_gives_at_once(patients, small_batches, writer, capacity):
    X, y = patients
    model = priorsvm.PriorSVC(loss="logistic", pos_label="ill").fit(X, y)
    priorsvm.save(model, "m")
    X = X if writer == "to_csv" else X[:70]  # Arrow splits only a text of over 200 lines
    getattr(X, writer)(content := io.BytesIO(), index=False)
    found = predictions(
        "m", write(content.getvalue()), *(["--capacity", capacity] if capacity else [])
    )
    assert found.prediction.tolist() == model.decide(X, capacity).action.tolist()
    np.testing.assert_allclose(found.risk, model.predict_proba(X)[:, 0], atol=1e-9)


@pytest.mark.parametrize(
    ("last", "message"),
    [("oops;a", "'oops' in line 302"), (";a", "'x', line 302"), ("1,5;a", "ecimal")],
)
def test_a_late_failure_names_its_line_and_leaves_no_output(small_batches, last, message):
    fit(LEVELS)
    write("x;id\n" + "7.5;a\n" * 300 + last + "\n")
    result = run("predict", "m", "new", succeeds=False)
    assert message in result.stderr and not result.stdout
    run("predict", "m", "new", "--out", "out.csv", succeeds=False)
    assert sorted(path.name for path in Path().iterdir()) == ["m", "new", "old"]


def test_padded_amounts_can_be_numbers():
    fit([f"{level * 10:05.0f}" for level in LEVELS], "--number", "x")
    assert predicted("x\n71\n00231\n") == [0, 1]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.slow
def test_pipes_and_a_full_disk():
    fit(LEVELS)
    command = [sys.executable, "-m", "priorsvm", "predict", "m", "/dev/stdin", "--capacity", "1"]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, input=b"x\n23\n", stdout=full, stderr=subprocess.PIPE)
    assert done.stderr == b"Error: No space left on device.\n" and done.returncode == 1


def test_a_pipe_in_another_encoding_gets_escapes():
    fit(LEVELS)
    done = CliRunner("cp1252").invoke(main, "fit old --target y --C 1 --out ≥")
    assert rb"Saved \u2265" in done.stdout_bytes


@pytest.mark.parametrize("rows", ["40,90,5\n", "40,90,5\n40,80,5\n", "40,90,5\n41,80,5\n"])
def test_a_value_too_many_shifts_nothing(rows):
    fit(LEVELS)
    assert (
        "line 2 has 3 values" in run("predict", "m", write("id,x\n" + rows), succeeds=False).stderr
    )


@pytest.mark.parametrize("fraction", [0, 0.25])
def test_another_notation_is_matched_to_the_training_values(fraction):
    fit([f"{level * 100 + fraction:g}" for level in LEVELS])
    assert (
        predicted("x;id\n1.100;a\n2.300;a\n") == predicted('x,id\n"1,100",a\n"2,300",a\n') == [0, 1]
    )


def test_an_ambiguous_notation_is_refused():
    fit(LEVELS * 100 + 0.25)
    assert "--decimal" in run("predict", "m", write("x,id\n2.300,a\n"), succeeds=False).stderr
    assert predicted("x,id\n2.300,a\n", "--decimal", ",") == [1]
    fit((pd.Timestamp("2024-01-01") + pd.to_timedelta(LEVELS * 14 // 1, "D")).strftime("%m/%d/%Y"))
    assert "--date-order" in run("predict", "m", write("x\n01.11.2024\n"), succeeds=False).stderr


def test_size_alone_does_not_overrule_the_punctuation():
    X = pd.DataFrame({"x": LEVELS * 100 + 0.25})
    priorsvm.save(priorsvm.PriorSVC().fit(X, (LEVELS > 15) * 1), "m")
    assert "--decimal" in run("predict", "m", write("x,id\n2.300,a\n"), succeeds=False).stderr
    assert predicted("x;id\n2.300;a\n") == [1]
    assert "no rows" in run("predict", "m", write(X[:0].to_parquet()), succeeds=False).stderr


def test_a_late_date_in_another_order_is_refused(small_batches):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta((LEVELS - 5) * 18, "D")
    fit(days.strftime("%d/%m/%Y"))
    content = "x\n" + "02/11/2024\n11/02/2024\n" * 30 + "12/13/2024\n"
    assert "--date-order" in run("predict", "m", write(content), succeeds=False).stderr
    assert predicted(content, "--date-order", "month-first") == [0, 1] * 30 + [1]


def test_two_digit_years_lie_near_those_of_training():
    fit([f"{1916 + level * 2:.0f}-03-16" for level in LEVELS])
    model = priorsvm.load("m")
    assert read_table(write("x\n16-Mar-25\n16-Mar-66\n"), like=model).x.dt.year.tolist() == [
        1925,
        1966,
    ]
    assert "century" in run("predict", "m", write("x\n16-Mar-96\n"), succeeds=False).stderr


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y"])
def test_a_model_that_learned_dates_as_text_still_gets_text(spelling):
    days = pd.to_datetime(["2020-01-02", "2020-02-01", "2020-03-25", "2020-04-03"] * 10)
    write("x,n\n" + "".join(f"{day:{spelling}},1\n" for day in days))
    texts = read_table("new", dates=False)
    model = priorsvm.PriorSVC().fit(texts, days.month % 2)
    expected = model.decision_function(texts)
    np.testing.assert_array_equal(model.decision_function(read_table("new", like=model)), expected)
    with pytest.raises(InputError, match="'x' was text in training.*like="):
        model.predict(read_table("new"))


def test_the_sheet_is_found_by_its_columns_or_remembered():
    table = pd.DataFrame({"x": LEVELS, "y": (LEVELS > 15) * 1})
    notes = pd.DataFrame({"column": ["age", "y"], "meaning": ["years", "ill"]})

    def book(**sheets):
        with pd.ExcelWriter(content := io.BytesIO()) as writer:
            for name, frame in sheets.items():
                frame.to_excel(writer, sheet_name=name, index=False)
        return content.getvalue()

    write(book(Old=table[:5], Data=table), "old")
    run("fit", "old", "--sheet", "Data", "--target", "y", "--C", 10, "--out", "m")
    assert len(predictions("m", "old")) == 40
    assert len(predicted(book(Data=notes, March=table[:7]))) == 7
    write(book(March=table, April=table))
    assert "--sheet" in run("predict", "m", "new", succeeds=False).stderr


def test_fractions_are_detected_from_the_training_values_alone():
    fit([f"{level}%" for level in LEVELS])
    table = read_table("old")
    X = table.drop(columns="y").assign(x=table.x / 100)
    priorsvm.save(priorsvm.PriorSVC(kernel="linear").fit(X, table.y), "m")
    assert predicted("x\n1%\n") == [0] and predicted("x\n7%\n23%\n") == [0, 1]


def test_a_last_row_called_total_stays_unless_it_holds_sums():
    fit(LEVELS)
    assert len(predicted("x,firm\n20,Shell\n10,BP\n12,Total\n")) == 3
    assert len(predicted("x,firm\n20,Shell\n10,BP\n30,Total\n")) == 2
    fit(np.where(LEVELS > 15, "Total", "Partial"))
    assert predicted("x,age\nPartial,20\nPartial,30\nTotal,50\n") == [0, 0, 1]


def test_stray_quotes_that_swallow_rows_are_refused():
    fit(LEVELS)
    write('x,note\n7,"big\n8,ok\n9,pipe 3"\n10,b\n')
    assert "line 2 opens a quote" in run("predict", "m", "new", succeeds=False).stderr


def test_what_other_programs_make_of_codes_labels_dates_and_durations():
    fit(np.where(LEVELS > 15, "0107", "0041"))
    assert predicted("x\n41\n107\n") == [0, 1]
    fit((LEVELS > 15) * 1)
    pd.DataFrame({"x": [0, 1]}).to_stata("new", value_labels={"x": {0: "no", 1: "yes"}})
    assert predictions("m", "new").prediction.tolist() == [0, 1]
    elapsed = pd.to_timedelta((LEVELS - 5) * 18, "D")
    fit((pd.Timestamp("2024-01-01") + elapsed).strftime("%d/%m/%Y"))
    assert predicted("x\n20240211\n07Nov2024\n") == [0, 1]
    assert "'24-12-01'" in run("predict", "m", write("x\n24-12-01\n"), succeeds=False).stderr
    priorsvm.save(priorsvm.PriorSVC().fit(pd.DataFrame({"x": elapsed}), (LEVELS > 15) * 1), "m")
    assert predicted("x\n30 days\n300 days\n") == [0, 1]
