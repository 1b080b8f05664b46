"""`python -m sweeps.run` on the local back end: real hosts, templates and trial processes, and no Ray."""

import contextlib

import sweeps.engine_process
import sweeps.launch
from benchmarks.local import LocalBackend
from sweeps.command import run_with_json
from sweeps.run import main

if __name__ == "__main__":
    sweeps.launch.RayBackend = LocalBackend
    sweeps.engine_process.engine_ahead = lambda *_: contextlib.nullcontext()
    run_with_json(main)
