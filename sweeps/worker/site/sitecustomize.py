"""On the PYTHONPATH of a trial's children, so that each interpreter that it starts gets the hooks of ../hooks."""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _run(spec: "importlib.machinery.ModuleSpec | None") -> object:
    if spec is None or spec.loader is None:
        return None
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    spec.loader.exec_module(module)
    return module


sys.path[:] = [each for each in sys.path if each != _HERE]
_run(importlib.machinery.PathFinder.find_spec("sitecustomize"))  # the one that this hides
if "SWEEPS_NOTES" in os.environ and sys.version_info >= (3, 8):
    _hooks = _run(importlib.util.spec_from_file_location("sweeps_hooks", f"{_HERE}/../hooks/__init__.py"))
    _hooks.begin()  # type: ignore[attr-defined]
