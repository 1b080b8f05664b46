import contextlib
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

from benchmarks.harness import offline

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.helpers")

_guards = contextlib.ExitStack()


def pytest_configure():
    _guards.enter_context(offline())  # before any test module imports Ray
    torch.set_num_threads(1)  # beside other tests, OpenMP's threads would mostly spin


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share its imports and fixtures. Those with a cluster take turns, since that has fixed ports."""
    for item in items:
        has_cluster = item.path.parent.name == "runtime" and item.path.stem in ("test_cluster", "test_machines_faults")
        item.add_marker(pytest.mark.xdist_group("cluster" if has_cluster else item.path.stem))


def pytest_unconfigure():
    _guards.close()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))


@pytest.fixture
def without_ray(monkeypatch):
    """Sweeps train in this process, one trial after another. tests/worker and tests/runtime cover what that leaves out."""
    from tests.inline import backend_here

    monkeypatch.setattr("sweeps.launch.RayBackend", backend_here)
    monkeypatch.setattr("sweeps.record.storage.PATIENCE_SECONDS", 0.2)
