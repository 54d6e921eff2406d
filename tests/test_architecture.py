"""The import layers."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import priorsvm
from priorsvm import Region, Scheme
from priorsvm._data.conversion import as_table
from priorsvm.schemes import Knowledge, Mesh

PACKAGE = Path(priorsvm.__file__).parent
LAYERS = [
    ["exceptions", "_warnings", "_data", "_parallel", "_progress"],
    ["kernels", "_expressions"],
    ["_problem"],
    ["schemes", "_solvers"],
    ["_model", "_decision"],
    ["_tuning", "_inspection"],
    ["_estimators"],
    ["_io", "files"],
    ["_evaluation", "metrics", "theory"],
    ["__init__", "plots", "_cli", "__main__"],
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}


def imports():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in (
                    [node.module]
                    if isinstance(node, ast.ImportFrom)
                    else [alias.name for alias in node.names]
                ):
                    yield path.relative_to(PACKAGE).parts[0].removesuffix(".py"), name.split(".")


def test_imports_go_downwards():
    edges = {
        (source, [*name, "__init__"][1]) for source, name in imports() if name[0] == "priorsvm"
    }
    upwards = [edge for edge in edges if LEVEL[edge[0]] < LEVEL[edge[1]]]
    assert upwards == []
    assert not edges & {("schemes", "_solvers"), ("_solvers", "schemes")}


def test_no_module_imports_itself_in_a_circle():
    """Imports inside functions and for type checking count too."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {name.removesuffix(".__init__"): set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module in graph:
                submodules = {f"{node.module}.{alias.name}" for alias in node.names} & graph.keys()
                graph[name.removesuffix(".__init__")] |= submodules or {node.module}
    graph["priorsvm"] = set()  # it imports each name on first use
    graphlib.TopologicalSorter(graph).prepare()


def test_a_fit_asks_no_term_or_knowledge_for_its_class():
    def subclasses(kind):
        return [each for child in kind.__subclasses__() for each in (child, *subclasses(child))]

    names = [each.__name__ for kind in (Scheme, Knowledge, Mesh) for each in subclasses(kind)]
    tested = re.compile(rf"isinstance\([^)]*\b({'|'.join(names)})\b")
    paths = [*PACKAGE.glob("_model/*.py"), *PACKAGE.glob("_tuning/*.py")]
    assert [path.name for path in paths if tested.search(path.read_text("utf-8"))] == []


def test_only_schemes_know_their_classes_and_only_losses_theirs():
    classes = "|".join([*(kind.__name__ for kind in Scheme.__subclasses__()), "Hinge", "Logistic"])
    tested = re.compile(rf"isinstance\([^)]*\b({classes})\b")
    assert [
        path.name
        for path in PACKAGE.rglob("*.py")
        if path.parent.name != "schemes" and tested.search(path.read_text("utf-8"))
    ] == []


@pytest.mark.parametrize(
    ("instance", "owner"), [(as_table([[0]]), "_data"), (Region("x0 > 0"), "_expressions")]
)
def test_private_members_are_used_only_by_their_own_package(instance, owner):
    private = {name for name in dir(instance) if re.match("_[a-z]", name)}
    names = "|".join(private)
    used = re.compile(rf"(?<!\bself)\.({names})\b|[(, ]({names})=")
    assert [
        path.name
        for path in PACKAGE.rglob("*.py")
        if path.parent.name != owner and used.search(path.read_text("utf-8"))
    ] == []


def test_no_private_module_of_another_library_is_imported():
    assert [
        name
        for _, name in imports()
        if name[0] != "priorsvm" and any(part[0] == "_" for part in name[1:])
    ] == []


def loaded_by(code, libraries, folder=None):
    code += f"\nimport sys; print(sorted({libraries} & set(sys.modules)))"
    return subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True).splitlines()


def test_importing_loads_no_heavy_library():
    code = "import priorsvm; priorsvm.kernels.Gaussian; from priorsvm import *"
    assert loaded_by(code, {"cvxpy", "numba", "matplotlib", "dask"}) == ["[]"]


def test_a_small_linear_fit_does_not_wait_for_numba():
    code = "from priorsvm import PriorSVC; X = [[0], [1], [2], [3]]\n"
    code += "print(PriorSVC(kernel='linear').fit(X, [0, 0, 1, 1]).predict(X))"
    assert loaded_by(code, {"cvxpy", "numba"}) == ["[0 0 1 1]", "[]"]


def test_help_and_usage_errors_load_no_numerical_library(tmp_path):
    (tmp_path / "t.csv").touch()
    answers = {
        "--help": "Commands:",
        "compare --help": "--holdout",
        "fit t.csv --out m": "Missing option '--target'",
        "fit t.csv --target y --out m --los hinge": "--loss",
        "fit t.csv --target y --out t.csv": "one of the inputs",
        "fit t.csv --target y --out m --knowledge t.csv --fn-cost 2": "not both",
        "predict m t.csv": "Cannot read m",
        "compare t.csv --target y --out table.doc": "must end in",
        "study --sizes few": "whole numbers",
    }
    code = f"""
from click.testing import CliRunner
from priorsvm._cli import main
for line in {list(answers)}:
    print(repr(CliRunner().invoke(main, line).output))"""
    *outputs, loaded = loaded_by(code, {"sklearn", "pandas", "numpy"}, tmp_path)
    assert loaded == "[]"
    for expected, output in zip(answers.values(), outputs, strict=True):
        assert expected in ast.literal_eval(output)
