"""Every third-party package that the source imports is declared in `pyproject.toml`."""

import ast
import importlib.metadata
import sys
import tomllib
from functools import cache

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = [
    ROOT / each for each in PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
]
OWN = {package.name for package in PACKAGES}
CLIENT = ROOT / "gateway/effectgate/client"


def names(requirements):
    return {canonicalize_name(Requirement(each).name) for each in requirements}


REQUIRED = names(PYPROJECT["project"]["dependencies"])
EXTRAS = names(
    each
    for extra, listed in PYPROJECT["project"]["optional-dependencies"].items()
    if extra != "dev"
    for each in listed
)


@cache
def distributions_by_module():
    """By whole module name, because several distributions share `google` and `opentelemetry`."""
    found = {}
    for distribution in importlib.metadata.distributions():
        name = canonicalize_name(distribution.name)
        for file in distribution.files or ():
            if file.suffix in (".py", ".so"):
                module = ".".join([*file.parts[:-1], file.name.partition(".")[0]])
                found[module.removesuffix(".__init__")] = name
    return found


def imported_modules(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{each.name}" for each in node.names)


def imported_distributions(source):
    """An import that is not installed is given by the name of its top module."""
    known = distributions_by_module()
    for module in imported_modules(source):
        if module.partition(".")[0] not in OWN | sys.stdlib_module_names:
            while module not in known and "." in module:
                module = module.rpartition(".")[0]
            yield known.get(module, module)


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_every_imported_package_is_declared(package):
    files = list(package.rglob("*.py"))
    assert files
    undeclared = {
        f"{file.relative_to(ROOT)} imports {name}"
        for file in files
        for name in imported_distributions(file.read_text())
        if name not in REQUIRED and not (name in EXTRAS and file.is_relative_to(CLIENT))
    }
    assert not undeclared, "add each one to `dependencies` in pyproject.toml"


def test_an_import_is_traced_to_its_own_distribution():
    source = """
import json, not_installed.at_all
from opentelemetry import trace
def later():
    from opentelemetry.sdk.trace import TracerProvider
"""
    found = set(imported_distributions(source))
    assert found == {"not_installed", "opentelemetry-api", "opentelemetry-sdk"}
