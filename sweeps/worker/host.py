"""The host runs jobs one after another, each in a process of its own, and watches over that process."""

import contextlib
import os
import select
import shutil
import signal
import time
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

from sweeps.errors import StorageError
from sweeps.messages import Completed, Ended, Failed, Job, Message, Notice, Report, Tested
from sweeps.record.folder import TRIAL_DIRS
from sweeps.record.storage import Folder
from sweeps.runners import RUNNERS
from sweeps.wording import duration
from sweeps.worker.assignment import Assignment, Placement
from sweeps.worker.endings import oom_kills, unexpected_end
from sweeps.worker.forking.server import STACKS_SIGNAL, kill_group, receive_number
from sweeps.worker.forking.templates import Process, Templates, is_readable
from sweeps.worker.log import TrialLog, log_name
from sweeps.worker.metrics.script import ScriptMetrics
from sweeps.worker.provenance.code import Code, Output
from sweeps.worker.provenance.notes import FileNotes, Tail
from trainables.failures import Failure

_EXIT_SECONDS, LEAST_PREPARATION_SECONDS, _TICK = 30, 30, 0.05

Batches = Generator[list[Message], bool | None, None]
"""Gives what a job has to say, or `[]` now and then while it says nothing. Is sent False to stop the job."""


class Host:
    def __init__(self, code: Code, output: Output, node: str = "") -> None:
        self.templates, self.output = Templates(code, node), output
        self.file_notes = FileNotes(self.templates.code, self.templates.scratch)
        self._folder: Folder | None = None

    def run(self, job: Job, placement: Placement) -> Batches:
        """The last batch ends with `Ended`."""
        try:
            self._folder = self._folder or self.output.open_checked()
            yield from _Run(self, job, placement, self._folder).batches()
        except StorageError as error:
            yield [Failed(Failure("storage", str(error))), Ended()]
        except OSError as error:
            self.templates.release()
            yield [Failed(Failure("unstarted", f"the trial's process could not be started ({error})")), Ended()]

    def close(self) -> None:
        self.templates.release()


class _Run:
    def __init__(self, host: Host, job: Job, placement: Placement, folder: Folder) -> None:
        self._host, self._job, self._folder, self._templates = host, job, folder, host.templates
        self._name = f"{TRIAL_DIRS}/{job.trial_id}"
        # trial_dir must be on a disk, also when the results are not.
        trial_dir = f"{self._templates.scratch}/{self._name}" if folder.remote else folder.path(self._name)
        self._given = Assignment(job, host.output, placement, trial_dir)
        self._log = TrialLog(folder, log_name(job.trial_id, placement.rank))
        self._uploaded: dict[Path, int] = {}
        self._heard, self._said_silent = time.monotonic(), False
        self._stopped, self._kill_at = False, float("inf")
        self._closing: list[Message] = []  # held back until the process is gone, so that its files and log are whole

    def batches(self) -> Batches:
        try:
            inherited = yield from self._prepare()
            if not (self._stopped or self._closing):
                yield from self._follow(inherited)
            self._upload()
        finally:
            self._log.flush(last=True)
            if self._folder.remote:
                shutil.rmtree(self._given.trial_dir, ignore_errors=True)
        yield [*self._closing, Ended()]

    def _prepare(self) -> Generator[list[Message], bool | None, list[Any]]:
        """Waits for the templates, and gives their notes. What they print opens every trial's log."""
        job, outputs = self._job, dict[str, Tail]()
        data = job.settings["arguments"].get("load_data", {}) if RUNNERS[job.runner].loads_data else None
        self._templates.compiler |= job.workers > 1
        deadline = time.monotonic() + max(job.timeout or float("inf"), LEAST_PREPARATION_SECONDS)
        for template in self._templates.prepare(self._given.placement.devices, data):
            is_readable(template.sock, _TICK)
            for each in self._templates.warm:
                self._printed(outputs.setdefault(each.address, Tail(f"{each.address}.output")).read())
            if late := time.monotonic() > deadline:
                template.signal(STACKS_SIGNAL)
                time.sleep(0.3)
                self._printed(outputs[template.address].read())
                template.signal(signal.SIGKILL)
                self._templates.release(1)
                self._closing.append(self._timed_out())
            self._stopped = late or (yield list(self._silence(template.signal))) is False
            if self._stopped:
                return []
        for each in self._templates.warm:
            self._printed(outputs.setdefault(each.address, Tail(f"{each.address}.output")).read())
        return [note for each in self._templates.warm for note in Tail(f"{each.address}.notes").entries()]

    def _follow(self, inherited: list[Any]) -> Batches:
        kills, process = oom_kills(), self._templates.start(self._given.placement.devices, ahead=True)
        try:
            script = (
                ScriptMetrics(self._given, self._templates.code, process.pid) if self._templates.code.command else None
            )
            with contextlib.suppress(OSError):  # it has ended already, which shows next
                process.channel.send(self._given)
            notes, ended, status, said_goodbye = Tail(process.notes), False, None, False
            deadline = time.monotonic() + (self._job.timeout or float("inf"))
            sources = {process.sock.fileno(), process.channel.fileno(), process.output}
            pending: list[Message] = [*self._host.file_notes.messages(inherited), *self._obstacles()]
            while not ended:
                ready = _wait(sources)
                if ended := process.sock.fileno() in ready:
                    status = receive_number(process.sock)
                    if status is None:  # its template was lost
                        kill_group(process.pid)
                printed, sent = _drain(process, sources, ended), _receive(process, sources)
                self._printed(printed)
                noted = notes.entries()
                self._templates.compiler |= ["compiler"] in noted
                pending += self._host.file_notes.messages(noted) if noted else ()
                sent += script.take(printed, noted, ended) if script else ()
                for message in sent:
                    self._heard, said_goodbye = time.monotonic(), said_goodbye or isinstance(message, Ended)
                    if isinstance(message, Notice):
                        pending.append(message)
                    elif isinstance(message, Report) and not (message.last or self._stopped or self._closing):
                        self._upload()
                        goes_on, pending = (yield [*pending, message]) is not False, []
                        self._answer(process, goes_on)
                    elif not self._stopped:
                        self._closing += [] if isinstance(message, Ended) else [message]
                        self._kill_at = min(self._kill_at, time.monotonic() + _EXIT_SECONDS)
                        if script and isinstance(message, Failed):
                            self._stop(process)
                if not ended:
                    deadline = self._watch(process, deadline)
                    pending += self._silence(lambda number: kill_group(process.pid, number))
                    urgent = [each for each in pending if isinstance(each, Notice)]
                    pending = [each for each in pending if each not in urgent]
                    if (yield list(urgent)) is False:
                        self._stop(process)
            if not (self._stopped or said_goodbye or self._closing):
                outcome = script.outcome(self._log.recent) if script and status == 0 else None
                failure = unexpected_end(status, oom_kills() > kills, self._log.recent, script is not None)
                self._closing.append(outcome or Failed(failure))
            self._closing[:0] = pending
        finally:
            process.close()

    def _answer(self, process: Process, goes_on: bool) -> None:
        with contextlib.suppress(OSError):
            process.channel.send(goes_on)
        if not goes_on:
            self._stop(process)

    def _stop(self, process: Process) -> None:
        """The built-in loop has nothing to tidy. `report` raises in a function, and a script gets a signal."""
        if not self._stopped:
            if self._templates.code.command:
                kill_group(process.pid, signal.SIGTERM)
            self._stopped, self._kill_at = True, time.monotonic() + RUNNERS[self._job.runner].grace_seconds

    def _watch(self, process: Process, deadline: float) -> float:
        """Enforces the deadlines, and gives that of the timeout anew."""
        self._log.flush()
        if time.monotonic() > deadline and not (self._stopped or self._closing):
            self._closing.append(self._timed_out())
            kill_group(process.pid, STACKS_SIGNAL)
            self._stopped, self._kill_at, deadline = True, time.monotonic() + 0.3, float("inf")
        if time.monotonic() >= self._kill_at:
            kill_group(process.pid)
        return deadline

    def _timed_out(self) -> Failed:
        message = f"it ran past trial_timeout ({duration(self._job.timeout or 0)}), and was killed"
        self._log.write(f"\n[ray-sweeps: {message}. Its stacks:]\n".encode())
        return Failed(Failure("timeout", f"{message}. Its log has the stacks", origin="timeout"))

    def _silence(self, send_signal: Any) -> Iterator[Notice]:
        if time.monotonic() - self._heard > self._job.silence and not (self._said_silent or self._stopped):
            self._said_silent, silent = True, f"has been silent for {duration(self._job.silence)}"
            self._log.write(f"\n[ray-sweeps: the trial {silent}. Its stacks:]\n".encode())
            send_signal(STACKS_SIGNAL)
            if self._given.placement.rank == 0:
                log = self._folder.show(log_name(self._job.trial_id))
                yield Notice(f"{self._job.trial_id} {silent}. Its stacks are in {log}, and trial_timeout would end it.")

    def _obstacles(self) -> Iterator[Notice]:
        while self._templates.obstacles:
            step, obstacle = self._templates.obstacles.popitem()
            yield Notice(f"Each trial repeats {step}, since {obstacle}, which forks could not share.")

    def _printed(self, data: bytes) -> None:
        if data:
            self._log.write(data)
            self._heard = time.monotonic()

    def _upload(self) -> None:
        top = Path(self._given.trial_dir)
        for path in top.rglob("*") if self._folder.remote else ():
            with contextlib.suppress(OSError):  # a script goes on meanwhile, and may delete it
                if path.is_file() and self._uploaded.get(path) != (changed := path.stat().st_mtime_ns):
                    self._folder.write(f"{self._name}/{path.relative_to(top)}", path.read_bytes())
                    self._uploaded[path] = changed


def _wait(sources: set[int]) -> list[int]:
    poll = select.poll()
    for each in sources:
        poll.register(each, select.POLLIN)
    return [descriptor for descriptor, _ in poll.poll(_TICK * 1000)]


def _drain(process: Process, sources: set[int], ended: bool) -> bytes:
    parts: list[bytes] = []
    with contextlib.suppress(BlockingIOError):
        while process.output in sources and len(parts) < (1024 if ended else 16):
            parts.append(os.read(process.output, 2**16))
            if not parts[-1]:
                sources.remove(process.output)
    return b"".join(parts)


def _receive(process: Process, sources: set[int]) -> list[Report | Completed | Tested | Failed | Notice | Ended]:
    messages = []
    try:
        while process.channel.fileno() in sources and is_readable(process.channel):
            messages.append(process.channel.recv())
    except (EOFError, OSError):
        sources.remove(process.channel.fileno())
    return messages
