"""The real runners and the real watch on files, behind the in-process back end: no Ray, and no process per trial."""

import contextlib
import multiprocessing.util
import os
import sys
from pathlib import Path
from unittest import mock

from benchmarks.inline import InlineBackend
from sweeps.messages import Failed
from sweeps.worker import hooks
from sweeps.worker.assignment import Assignment, Placement
from sweeps.worker.code import Output
from sweeps.worker.folder.inputs import FileNotes
from sweeps.worker.forking.templates import Templates
from sweeps.worker.preparation import Preparation
from sweeps.worker.tail import Tail
from sweeps.worker.trial import failure_of, run_job
from trainables.task import loading as tasks


@contextlib.contextmanager
def forgetting_imports(code):
    """As a new process would."""
    tasks._imported.clear()
    before, path = set(sys.modules), list(sys.path)
    sys.path_importer_cache.pop(code.workdir, None)
    try:
        with contextlib.chdir("."):
            yield
    finally:
        sys.path[:] = path
        for name in set(sys.modules) - before:
            if (getattr(sys.modules[name], "__file__", None) or "") in code.pinned:
                del sys.modules[name]


class backend_here(InlineBackend):
    def __init__(self, draft, code, address, say):
        super().__init__(self._signatures, self._train)
        multiprocessing.util.get_temp_dir()  # or the hooks would put it in a folder that goes with this sweep
        code = code.with_trees(False, None)
        self._code, self._templates = code, Templates(code)
        self._notes = FileNotes(code, self._templates.scratch)

    def _signatures(self):
        with forgetting_imports(self._code):
            return Preparation(self._code).task.signatures

    def _train(self, job, point, send):
        notes = Tail(f"{self._templates.scratch}/{os.urandom(4).hex()}")
        Path(f"{notes.path}.began").touch()

        def with_files(message):
            watch, hooks.files.watch = hooks.files.watch, None
            for each in self._notes.messages(notes.entries(), f"{notes.path}.began"):
                send(each)
            goes_on = message is None or send(message)
            hooks.files.watch = watch
            return goes_on

        output = Output(self.folder.location, b"", {}, self.folder.patience)
        given = Assignment(job, output, Placement("here"), self.folder.path(f"trials/{job.trial_id}"))
        variables = {hooks.NOTES: notes.path, hooks.SCRATCH: self._templates.scratch, hooks.TRIAL: job.trial_id}
        with mock.patch.dict(os.environ, variables), forgetting_imports(self._code):
            hooks.begin()
            try:
                run_job(given, Preparation(self._code), with_files)
                with_files(None)
            except BaseException as error:
                with_files(Failed(failure_of(error)))
            finally:
                hooks.files.watch = hooks.tap.current = None

    def close(self):
        super().close()
        self._templates.remove()
