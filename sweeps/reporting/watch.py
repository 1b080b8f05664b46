"""`sweeps.report --watch`: following a sweep from anywhere that can read its folder."""

import contextlib
import sys
import time

from rich.live import Live
from rich.text import Text

from sweeps.collectors.results import read_record
from sweeps.command import show
from sweeps.errors import StorageError
from sweeps.following.live_page import LEAST_SECONDS
from sweeps.record.ownership import ReportFolder
from sweeps.record.storage import PATIENCE_SECONDS, Folder
from sweeps.reporting.evidence import Evidence
from sweeps.reporting.page import render_page
from sweeps.reporting.summary import progress

_LOOK_SECONDS, _REST = 2, 5


def watch(source: Folder, target: ReportFolder | None) -> None:
    """Until no launch is running. A `target` gets the page, as the sweep's own folder does from the sweep."""
    shown, page_due, source.patience = None, 0.0, PATIENCE_SECONDS
    with Live(auto_refresh=False, transient=True) if sys.stdout.isatty() else contextlib.nullcontext() as live:
        while True:
            began, record = time.monotonic(), read_record(source)
            if not record.is_live:
                return
            if record.events != shown:
                shown, evidence = record.events, Evidence(record, source)
                if live:
                    live.update(Text(progress(evidence)), refresh=True)
                else:
                    show(f"{progress(evidence)}\n")
                if target and began >= page_due:
                    with contextlib.suppress(StorageError):
                        target.write("report.html", render_page(evidence, advice=[]))
                    page_due = began + LEAST_SECONDS
            time.sleep(max(_LOOK_SECONDS, _REST * (time.monotonic() - began)))
