"""A file holds the format of its suffix."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from priorsvm.exceptions import FileError
from priorsvm.files import write_table
from tests.cli.test_cli import predictions, run

NOTES = ["=1+1", "#REF!", "007", "@home"]


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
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
    *_, flag, name = command.split()
    assert flag in run(*command.split(), succeeds=False).stderr
    assert not Path(name).exists()


def test_a_workbook_keeps_every_value_or_is_not_written(monkeypatch):
    table = pd.DataFrame({"id": [2**60, 1], "gain": [np.inf, np.nan], "ill": [True, False]})
    write_table(table, "t.xlsx")
    rows = [*openpyxl.load_workbook("t.xlsx").active.values]
    assert rows[1:] == [(str(2**60), "inf", True), (1, None, False)]
    with pytest.raises(FileError, match="cannot hold"):
        write_table(pd.DataFrame({"note": ["a\x01"]}), "o.xlsx")
    monkeypatch.setattr("priorsvm._io.table_writer._MAX_SHEET_ROWS", 2)
    with pytest.raises(FileError, match="at most 2 rows"):
        write_table(table, "o.xlsx")
    assert not Path("o.xlsx").exists()
