"""Rewrites report.html and tune/sweep now and then while the sweep runs, from a process of its own."""

import contextlib
import marshal
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from sweeps.controller.listener import Listener
from sweeps.errors import SweepError
from sweeps.following.helper import start_helper
from sweeps.record.folder import Recorder
from sweeps.record.storage import Folder
from sweeps.reporting.experiment import write_experiment

LEAST_SECONDS = 30
_REST = 50  # times as long as the last page took


class LivePage(Listener):
    def __init__(self, recorder: Recorder) -> None:
        self._record, self._folder = recorder.record, Folder(recorder.folder.location)  # with no patience
        self._due, self._events = time.monotonic() + LEAST_SECONDS, 0
        self._files: dict[str, bytes] = {}
        self._writer: tuple[subprocess.Popen[bytes], threading.Thread] | None = None

    def on_tick(self) -> None:
        if time.monotonic() > self._due and self._record.events > self._events:
            self._due, self._events = float("inf"), self._record.events
            with contextlib.suppress(OSError):
                process = start_helper(__name__, self._folder.location)
                self._writer = process, threading.Thread(target=self._write, args=(process,), daemon=True)
                self._writer[1].start()

    def _write(self, process: subprocess.Popen[bytes]) -> None:
        """Here and not in the helper, so that nothing writes once the launch is over."""
        made, seconds = process.communicate()[0], 0.0
        if process.returncode == 0:
            seconds, page, files = marshal.loads(made)
            with contextlib.suppress(SweepError):
                self._folder.write("report.html", page)
                write_experiment(self._folder, files, self._files)
                self._files = files
        self._due = time.monotonic() + max(LEAST_SECONDS, _REST * seconds)

    def close(self) -> None:
        if self._writer:
            self._writer[0].kill()
            self._writer[1].join()


def main() -> None:
    os.nice(19)
    with contextlib.suppress(OSError):  # Linux may share the cores by session first, and each trial has its own
        Path("/proc/self/autogroup").write_text("10")
    from sweeps.collectors.results import read_record
    from sweeps.reporting.evidence import Evidence
    from sweeps.reporting.page import render_page

    folder = Folder(sys.argv[1])
    evidence = Evidence(read_record(folder), folder)
    page, files = render_page(evidence, advice=[]), evidence.results._tune_files()
    sys.stdout.buffer.write(marshal.dumps((time.process_time(), page, files)))


if __name__ == "__main__":
    main()
