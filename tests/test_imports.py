"""The rules of docs/architecture.md about who imports whom. Imports inside functions count too."""

import ast
import sysconfig
from graphlib import TopologicalSorter

from benchmarks.harness import ROOT
from sweeps import python_path

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("sweeps", "trainables")
    for path in (ROOT / package).rglob("*.py")
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            full_names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in full_names)


IMPORTS = {name: set(imported_by(path)) for name, path in MODULES.items()}


def importers_of(package):
    return {name for name, imports in IMPORTS.items() if any(f"{each}.".startswith(f"{package}.") for each in imports)}


def test_no_imports_run_in_a_circle():
    assert set(TopologicalSorter(IMPORTS).static_order()) >= set(MODULES)  # it raises CycleError, naming the circle


def test_the_layers_stay_apart():
    assert not [name for name in importers_of("sweeps") if name.startswith("trainables")]
    assert not [name for name in importers_of("sweeps.following") if name.startswith("sweeps.controller")]
    assert {name for name in importers_of("ray") if not name.startswith("sweeps.backends.ray")} == {
        "trainables.ray_train"
    }


def test_site_packages_never_comes_before_the_standard_library(monkeypatch):
    assert python_path.with_our_root("own") == f"{python_path._ROOT}:own"
    monkeypatch.setattr(python_path, "_ROOT", sysconfig.get_path("purelib"))
    assert python_path.with_our_root("own") == "own"
