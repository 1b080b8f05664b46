"""The life of a worker process: a template that forks others, or one trial."""

import atexit
import contextlib
import faulthandler
import gc
import io
import json
import logging
import os
import pickle
import sys
import traceback
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from sweeps.worker import hooks
from sweeps.worker.code import write_whole
from sweeps.worker.forking import fork_safety
from sweeps.worker.forking.server import STACKS_SIGNAL, Server, SpawnRequest, adopt_orphans
from sweeps.worker.preparation import Preparation, import_compiler, release_freed_blocks
from sweeps.worker.trial import import_ahead, run_trial
from trainables.runtime.open_files import descriptors

_status = 1


def main() -> None:
    global _status
    request, os.environ[hooks.NOTES], channel = json.loads(sys.argv[2]), sys.argv[3], int(sys.argv[4])
    atexit.register(_leave)
    faulthandler.enable()
    faulthandler.register(STACKS_SIGNAL)
    code = pickle.loads(Path(os.environ[hooks.SCRATCH], "code").read_bytes())
    preparation = Preparation(replace(code, in_tree=request["in_tree"]))
    inherited = descriptors()
    hooks.begin()
    while request["role"] == "template":
        os.set_inheritable(channel, False)
        if not (forked := _serve_as_template(request, channel, preparation, inherited | {channel})):
            _status = 0
            return
        request, (output, channel, errors) = forked
        os.setsid()
        for target, stream in ((1, output), (2, errors)):
            os.dup2(stream, target)
            os.close(stream)
        os.environ.update(request["environment"])
        hooks.devices.apply_wish()
        fork_safety.unshare()
        inherited = {0, 1, 2}
        if preparation.code.command is None:  # what the task's import and load_data left to tidy is the template's
            atexit.register(_leave)
    adopt_orphans()
    os.set_inheritable(channel, False)
    _status = run_trial(Connection(channel), preparation)


def _serve_as_template(
    request: SpawnRequest, listening: int, preparation: Preparation, inherited: set[int]
) -> tuple[SpawnRequest, list[int]] | None:
    """A template only saves time. If it fails, each trial does the same for itself, and meets the error there."""
    address = request["address"]
    Path(f"{address}.pid").write_text(str(os.getpid()))
    try:
        import_ahead(preparation)
        if request["data"] is not None:
            preparation.load_data(request["data"])
        obstacle = fork_safety.obstacle(inherited, request["gpu"])
    except BaseException:
        traceback.print_exc()
        return None
    if obstacle:
        write_whole(f"{address}.obstacle", obstacle.encode(errors="replace"))
        os._exit(0)
    release_freed_blocks()

    def start(request: SpawnRequest, descriptors: list[int]) -> int:
        if request["compiler"]:
            import_compiler()
        gc.freeze()  # so that collections in the child neither take long nor copy the pages that it shares
        return fork_safety.fork()

    _flush_files()
    return Server(listening, start).serve()


def _flush_files() -> None:
    for each in [*(each for each in gc.get_objects() if type(each) in _BUFFERED), sys.stdout, sys.stderr]:
        with contextlib.suppress(Exception):
            each.flush()


_BUFFERED: tuple[Any, ...] = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def _leave() -> None:
    """Runs after the task's own exit handlers. Tearing down an interpreter that holds torch takes half a second."""
    try:
        logging.shutdown()
        _flush_files()
    finally:
        os._exit(_status)
