"""Installing must need no compiler."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement


@pytest.mark.parametrize(
    ("python", "machine", "has_wheel"),
    [
        ("3.11", "x86_64", True),
        ("3.12", "AMD64", True),  # Windows
        ("3.13", "x86_64", False),
        ("3.11", "aarch64", False),  # Linux
        ("3.12", "arm64", False),  # macOS
        ("3.12", "ARM64", False),  # Windows
    ],
)
def test_ecos_is_required_only_where_it_has_a_wheel(python, machine, has_wheel):
    settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    requirements = map(Requirement, settings["project"]["dependencies"])
    (ecos,) = (requirement for requirement in requirements if requirement.name == "ecos")
    platform = {"python_version": python, "platform_machine": machine}
    assert ecos.marker.evaluate(platform) == has_wheel
