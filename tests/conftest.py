import contextlib
import os
import sys
from types import SimpleNamespace

import pytest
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


def pytest_unconfigure():
    _guards.close()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def _run_here(conductor, recorder, where, display, interrupts):
    import torch

    from sweeps.runtime.process import Station
    from sweeps.runtime.session import make_context
    from sweeps.runtime.sizing import Sizing
    from sweeps.runtime.tuner import Drive
    from sweeps.runtime.worker import run_job

    cluster = SimpleNamespace(sizing=Sizing.of(conductor.sweep, []), group_host=None)
    drive = Drive(conductor, cluster, display, lambda: interrupts.received is not None)
    station = Station(make_context(conductor.sweep, recorder, True, display))
    interrupts.defer()
    with contextlib.chdir(os.getcwd()), display.following(conductor):
        while not drive.ending and (assignment := conductor.start_next()):

            def deliver(report, assignment=assignment):
                with drive.keeping_errors():
                    if not drive.ending and assignment.trial.id in conductor.running:
                        goes_on = conductor.on_report(assignment, report)
                        display.reported(assignment, report)
                        return goes_on
                return False

            run_job(drive.job(assignment), station, torch.device("cpu"), "here", deliver)
    if drive.error:
        raise drive.error


@pytest.fixture
def without_ray(monkeypatch):
    """Sweeps train in this process, one trial after another: all of a launch but Ray, which tests/runtime covers."""
    monkeypatch.setattr("sweeps.launch.needs_private_ray", lambda address: False)
    monkeypatch.setattr("sweeps.runtime.session.run_on_ray", _run_here)
    monkeypatch.setattr("sweeps.runtime.worker.clear_away", lambda cpus: None)
