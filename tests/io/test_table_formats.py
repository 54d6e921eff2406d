"""SAS, Stata and ARFF files."""

import struct

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import priorsvm
from priorsvm.exceptions import DataWarning
from priorsvm.files import read_table


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table"


def transport_file(values):
    """Version 5, as SAS note TS-140 lays it out, with one column of whole numbers below 16."""

    def cards(content):
        return content.ljust(-(-len(content) // 80) * 80)

    def header(kind, digits=b"0" * 30):
        return cards(b"HEADER RECORD*******%-8sHEADER RECORD!!!!!!!%s" % (kind, digits))

    stamp = b"01JAN24:00:00:00"
    tail = b"9.4     Linux   " + b" " * 24 + stamp
    name = struct.pack(">hhhh8s40s8s", 1, 0, 8, 1, b"KIDS    ", b" " * 40, b" " * 8)
    cells = b"".join(bytes([0x41, v << 4]) + bytes(6) if v else bytes(8) for v in values)
    return (
        header(b"LIBRARY") + b"SAS     SAS     SASLIB  " + tail + cards(stamp)
        + header(b"MEMBER", b"000000000000000001600000000140") + header(b"DSCRPTR")
        + b"SAS     T       SASDATA " + tail + cards(stamp)
        + header(b"NAMESTR", b"0000000001" + b"0" * 20) + cards(name.ljust(140, b"\0"))
        + header(b"OBS") + cards(cells)
    )  # fmt: skip


@pytest.mark.parametrize("values", [[0, 1, 2], [0, 1, 2, 0, 3, 0, 1, 1, 0, 0]])
def test_a_zero_in_a_sas_transport_file_is_zero(path, values):
    path.write_bytes(transport_file(values))
    assert read_table(path).KIDS.tolist() == values


@pytest.mark.parametrize("version", [5, 8])
def test_sas_text_and_dates(path, version):
    days = pd.to_datetime(["2020-01-31", "2021-02-01"])
    table = pd.DataFrame({"A": [0.0, np.nan], "TOWN": ["Ulm", ""], "DAY": days.date})
    pyreadstat.write_xport(table, path, file_format_version=version)
    found = read_table(path)
    assert found.iloc[0].tolist() == [0, "Ulm", days[0]]
    assert found.iloc[1].isna().tolist() == [True, True, False]
    # SAS counts days from 1960, and a model that learned them as numbers gets them so.
    model = priorsvm.PriorSVC().fit(pd.DataFrame({"DAY": [2e4, 3e4]}), [0, 1])
    assert read_table(path, like=model).DAY[0] == (days[0] - pd.Timestamp("1960")).days


def test_a_few_stata_labels_leave_numbers_as_numbers(path):
    ages = [*range(20, 30), 99]
    pd.DataFrame({"age": ages}).to_stata(path, value_labels={"age": {99: "refused"}})
    with pytest.warns(DataWarning, match="'age' is read as numbers, with '99 = refused'"):
        assert read_table(path).age.tolist() == ages
    assert read_table(path, na_values={"age": 99}).age.fillna(0).tolist() == [*ages[:-1], 0]
    texts = read_table(path, text_columns=["age"])[["age"]]
    model = priorsvm.PriorSVC().fit(texts, np.arange(11) % 2)
    assert read_table(path, like=model).age.tolist()[-2:] == ["29", "refused"]


@pytest.mark.parametrize("version", [114, 118])
def test_stata_labels_may_repeat_and_empty_text_is_missing(path, version):
    months = pd.date_range("2020-01-01", periods=4, freq="MS")
    table = pd.DataFrame({"pain": [3, 1, 2, np.nan], "town": ["Ulm", "", "a", "b"], "m": months})
    labels = {"pain": {1: "low", 2: "low", 3: "high"}}
    table.to_stata(path, value_labels=labels, convert_dates={"m": "tm"}, version=version)
    found = read_table(path)
    assert found.pain.tolist()[:3] == ["high", "low", "low"] and found.pain.max() == "high"
    assert found.town.isna().tolist() == [False, True, False, False]
    assert found.m.tolist() == [*months]


@pytest.mark.parametrize(
    ("declaration", "name"),
    [
        ("@attribute 'start date' numeric", "start date"),
        ('@attribute "the real integer" integer', "the real integer"),
        ("  @ATTRIBUTE\tdate\t REAL ", "date"),
        ("@attribute   real   real % in metres", "real"),
    ],
)
@pytest.mark.parametrize("rows", ["1.5,a real,x\n2,b,\n", "{0 1.5, 2 x}\n{0 2, 1 b, 2 ?}\n"])
def test_arff_names_and_spacing(path, declaration, name, rows):
    others = "@attribute 'due date'{'a real', b}\n@attribute note string\n"
    path.write_text(
        f"@relation\tr\n{declaration}\n{others}@data\n" + rows.replace("a real", "'a real'")
    )
    found = read_table(path)
    assert found.iloc[:, :2].to_dict("list") == {name: [1.5, 2], "due date": ["a real", "b"]}
    assert found.note.isna().tolist() == [False, True]
