import gzip
import io

import numpy as np
import pandas as pd
import pytest

from priorsvm.exceptions import DataWarning, FileError
from priorsvm.files import read_knowledge, read_table, write_table

CLEAN = "age,weight kg,town,ill\n41,1070.5,Köln,yes\n35,,Bonn,no\n-2,0.25,Bonn,no\n"
EXPECTED = {
    "age": [41, 35, -2],
    "weight kg": [1070.5, -1, 0.25],
    "town": ["Köln", "Bonn", "Bonn"],
    "ill": ["yes", "no", "no"],
}
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
ARFF = """% note\r\n@RELATION r\r\n@attribute age integer\r\n@attribute 'weight kg' real\r
@attribute town {Köln, Bonn}\r\n@attribute ill string\r\n@data\r\n41,1070.5,Köln,yes\r
35,?,Bonn,no\r\n-2,.25,Bonn,'no'\r\n"""


def saved(method, **options):
    content = io.BytesIO()
    getattr(pd.read_csv(io.StringIO(CLEAN)), method)(content, **options)
    return content.getvalue()


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "blanks": CLEAN.replace("weight kg", '"weight kg"').replace(",,", ",?,").replace(",", "   "),
    "decimal commas": SEMICOLONS,
    "thousands": SEMICOLONS.replace("1070", "1.070"),
    "quoted thousands": CLEAN.replace("1070.5", '"1,070.5"'),
    "declared separator": "sep=;\n" + SEMICOLONS,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "old line ends": CLEAN.replace("\n", "\r"),
    "padding": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "title": "Patients, 2026\n\n" + CLEAN,
    "padded title": "Patients;;;\n;;;\n" + SEMICOLONS + ";;;\n",
    "underlined": CLEAN.replace("ill\n", "ill\n-,-,-,-\n"),
    "blank rows": CLEAN.replace("\n", "\n\n"),
    "empty margins": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "NA": CLEAN.replace(",,", ",NA,"),
    "saved index": saved("to_csv"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "xlsx": saved("to_excel", index=False, startrow=2, startcol=1),
    "parquet": saved("to_parquet"),
    "arff": ARFF,
}


@pytest.fixture
def read(tmp_path):
    def read(content, reader=read_table, **options):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return reader(tmp_path / "file", **options)

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(read, form):
    assert read(FORMS[form]).fillna({"weight kg": -1}).to_dict("list") == EXPECTED


def test_assumptions_are_announced(read):
    with pytest.warns(DataWarning, match="Windows-1252"):
        assert read(CLEAN.encode("cp1252")).town[0] == "Köln"
    with pytest.warns(DataWarning, match="no header"):
        assert read(CLEAN.split("\n", 1)[1]).x0.tolist() == [41, 35, -2]


def test_libsvm_format(read):
    assert read("+1 1:0.5 3:2\n-1 2:1\n").to_dict("list") == {
        "label": [1, -1],
        "x1": [0.5, 0],
        "x2": [0, 1],
        "x3": [2, 0],
    }


def test_options_settle_ambiguity(read):
    assert read("a;b\n1.234;x\n", decimal=",").a[0] == 1234
    assert read("a;b\n1.234;0.5\n").a[0] == 1.234
    assert read("zip,b\n007,1\nN1,2\n", text_columns=["zip"]).zip.tolist() == ["007", "N1"]
    assert read("1,2,c\n4,5,6\n", header=True).columns.tolist() == ["1", "2", "c"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        (CLEAN.replace("35", "old"), "'age' has 'old' in line 3, among numbers"),
        (CLEAN.replace("41", "inf"), "'age' has 'inf' in line 2"),
        (CLEAN + "1,2\n", "line 5 has 2 values"),
        (CLEAN + "1,2,3,4,5\n", "line 5 has 5 values"),
        (CLEAN.replace("Köln", '"Köln'), "line 2 is never closed"),
        (CLEAN.replace("town", "age"), "'age' twice"),
        ("a;b\n1.234;x\n", "decimal mark or a thousands mark"),
        ("a;b\n1.5;x\n2,5;y\n", "Write all its numbers one way"),
        ("a,b\n5%,x\n0.5,y\n", "unit differs"),
        ("1,2,c\n4,5,6\n", "header or data"),
        (b"\xd0\xcf\x11\xe0", "Save it as xlsx"),
        (FORMS["xlsx"][:200], "not a valid xlsx"),
        (FORMS["gzip"][:-9], "Cannot read"),
        (ARFF + "1,2\n", "not a valid ARFF"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_errors_name_the_cause(read, content, message):
    with pytest.raises(FileError, match=message):
        read(content)


def test_text_stays_text_in_every_output(tmp_path):
    table = pd.DataFrame(
        {"=name": ["=1+1", r"\input{x} 5% a|b <i>", "-1"], "value": [-0.123456, np.nan, 2]}
    )
    for suffix in ("csv", "md", "tex"):
        write_table(table, tmp_path / f"t.{suffix}")
    assert (tmp_path / "t.csv").read_text().split("\n")[::2] == [
        "'=name,value",
        r"\input{x} 5% a|b <i>,",
        "",
    ]
    assert "'=1+1,-0.123456" in (tmp_path / "t.csv").read_text()
    assert r"| \\input{x} 5% a\|b &lt;i> |  |" in (tmp_path / "t.md").read_text()
    assert r"\textbackslash{}input\{x\} 5\% a\textbar{}b" in (tmp_path / "t.tex").read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no costs"),
        ("fn_cost = ", "Invalid value"),
        ("fn_costs = 3", "Did you mean 'fn_cost'"),
        ("fn_cost = [3]", "fn_cost must be"),
        ("version = 2", "Upgrade"),
        ("[[scheme]]\nregion = 'a > 1'", "name = "),
        ("[[scheme]]\nname = 'utility'\nregion = 'a >'", "number 1: Cannot read the rule"),
        ("fn_cost = 3\n[[scheme]]\nname = 'lin'\nfn_cost = 3", "more than once"),
    ],
)
def test_bad_knowledge_files(read, content, message):
    with pytest.raises(FileError, match=message):
        read(content, read_knowledge)
