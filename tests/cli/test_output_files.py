"""A file holds the format of its suffix."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tests.cli.shell import predictions, run

NOTES = ["=1+1", "#REF!", "007", "@home"]


@pytest.fixture(autouse=True)
def model(folder):
    x = np.arange(40) + 0.5
    pd.DataFrame({"x": x, "=note": NOTES * 10, "y": (x > 20) * 1}).to_csv("t.csv", index=False)
    run("fit", "t.csv", "--target", "y", "--ignore", "=note", "--C", 1, "--out", "m")


def test_predictions_as_a_workbook_or_with_tabs(monkeypatch):
    monkeypatch.setattr("priorsvm._io.tables.grid.BATCH_CELLS", 30)
    expected = predictions("m", "t.csv")
    run("predict", "m", "t.csv", "--keep", "=note", "--out", "o.xlsx")
    notes = next(openpyxl.load_workbook("o.xlsx").active.columns)
    assert [(cell.value, cell.data_type) for cell in notes] == [
        (text, "s") for text in ["=note", *NOTES * 10]
    ]
    pd.testing.assert_frame_equal(pd.read_excel("o.xlsx").iloc[:, 1:], expected)
    run("predict", "m", "t.csv", "--out", "o.tsv")
    pd.testing.assert_frame_equal(pd.read_csv("o.tsv", sep="\t"), expected)


@pytest.mark.parametrize(
    "command",
    [
        "predict m t.csv --out o.parquet",
        "predict m t.csv --out o.csv.gz",
        "predict m t.csv --out o.xls",
        "fit t.csv --target y --out o.pkl",
        "compare t.csv --target y --report o.pdf",
        "compare t.csv --target y --risks o.json",
        "demo --out o.jpg",
    ],
)
def test_a_name_of_another_format_is_refused(command):
    *_, option, name = command.split()
    assert option in run(*command.split(), succeeds=False).stderr
    assert not Path(name).exists()


def test_two_outputs_on_one_path_are_refused():
    result = run(
        "compare", "t.csv", "--target", "y", "--out", "r.csv", "--risks", "./r.csv", succeeds=False
    )
    assert "Two outputs" in result.stderr
