"""The import layers, and the public surface that every later release must keep."""

import ast
import dataclasses
import importlib
import inspect
import os
import subprocess
import sys
from pathlib import Path

import priorsvm
from priorsvm._cli import main

PACKAGE = Path(priorsvm.__file__).parent
LAYERS = [
    ["exceptions", "_checks", "_threads", "_jobs", "_simd", "_table"],
    ["kernels", "_rules", "_problem"],
    ["schemes", "_solvers"],
    ["_estimators"],
    ["_files", "files", "_evaluation", "metrics", "theory"],
    ["__init__", "plots", "_cli", "__main__"],
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
PUBLIC = ["", ".exceptions", ".files", ".kernels", ".metrics", ".plots", ".schemes", ".theory"]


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
    assert [edge for edge in edges if LEVEL[edge[0]] < LEVEL[edge[1]]] == []
    assert not edges & {("schemes", "_solvers"), ("_solvers", "schemes")}


def test_no_private_module_of_another_library_is_imported():
    assert [
        name
        for _, name in imports()
        if name[0] != "priorsvm" and any(part[0] == "_" for part in name[1:])
    ] == []


def test_importing_loads_no_heavy_library():
    code = (
        "import sys, priorsvm; print({'cvxpy', 'numba', 'matplotlib', 'dask'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"set()"


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature(
        [p.replace(annotation=p.empty) for p in parameters if not p.name.startswith("_")]
    )


def surface():
    for suffix in PUBLIC:
        module = importlib.import_module("priorsvm" + suffix)
        for name in sorted(module.__all__):
            value, label = getattr(module, name), f"priorsvm{suffix}.{name}"
            if not inspect.isclass(value):
                yield f"{label}{signature(value)}"
                continue
            own = [kind for kind in value.__mro__ if kind.__module__.startswith("priorsvm")]
            has_init = dataclasses.is_dataclass(value) or any(
                "__init__" in vars(kind) for kind in own
            )
            yield f"{label}{signature(value) if has_init else ''}"
            for member in sorted(
                {
                    key
                    for kind in own
                    for key in vars(kind)
                    if key[0] != "_" and not key.endswith("_request")
                }
            ):
                item = getattr(value, member)
                yield f"{label}.{member}{signature(item) if inspect.isroutine(item) else ''}"
    for name, command in sorted(main.commands.items()):
        for option in command.params:
            default = f" = {option.default}" if isinstance(option.default, str | int) else ""
            flags = "/".join(option.opts + option.secondary_opts)
            yield f"priorsvm {name} {flags}{default}{' (required)' * option.required}"


def test_the_public_surface_is_the_recorded_one():
    """Lines may be added, by running with PRIORSVM_RECORD=1. None may change or go."""
    record = Path(__file__).with_name("public_surface.txt")
    if os.environ.get("PRIORSVM_RECORD"):
        record.write_text("\n".join(surface()) + "\n", "utf-8")
    assert list(surface()) == record.read_text("utf-8").splitlines()
