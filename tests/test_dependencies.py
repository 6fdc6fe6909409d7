"""Whatever is imported is declared and pinned."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def requirements(*extras):
    written = [*PROJECT["dependencies"], *(line for extra in extras for line in EXTRAS[extra])]
    return {canonicalize_name(one.name): one for one in map(Requirement, written)}


def imported(folder):
    modules = set()
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    packages = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
    return (
        packages
        - {"dntest", "example", "tests", "benchmarks"}
        - {file.stem for file in (ROOT / folder).rglob("user_code/*.py")}
    )


@pytest.mark.parametrize(
    ("folder", "extras"),
    [
        ("dntest", ["cluster", "torch"]),
        ("example", ["example"]),
        ("tests", ["cluster", "example", "onnx", "tflite", "torch", "dev"]),
    ],
)
def test_every_import_is_declared(folder, extras):
    providers, declared = packages_distributions(), requirements(*extras).keys()
    undeclared = [
        package
        for package in sorted(imported(folder))
        if declared.isdisjoint(map(canonicalize_name, providers.get(package, [package])))
    ]
    assert undeclared == []


def test_every_dependency_is_pinned_within_its_bounds():
    pins = {one.name: one for one in map(Requirement, (ROOT / "constraints.txt").read_text().splitlines())}
    for name, requirement in requirements(*EXTRAS).items():
        if name != "dntest":
            assert next(iter(pins[name].specifier)).version in requirement.specifier, name


@pytest.mark.parametrize(("name", "version"), [("keras", "3.13.1"), ("dvc", "3.63.0"), ("typer", "0.15.0")])
def test_releases_that_are_known_to_be_unsafe_or_broken_are_excluded(name, version):
    assert version not in requirements()[name].specifier
