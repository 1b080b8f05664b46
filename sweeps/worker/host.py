"""The host runs jobs one after another, each in a process of its own, and watches over that process."""

import contextlib
import itertools
import os
import select
import signal
import time
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

from sweeps.errors import StorageError
from sweeps.messages import Completed, Ended, Failed, Heartbeat, Job, Message, Notice, Remark, Report, Saved
from sweeps.record.storage import Folder
from sweeps.runners import RUNNERS
from sweeps.wording import duration
from sweeps.worker.assignment import Assignment, Placement
from sweeps.worker.code import Code, Output
from sweeps.worker.endings import oom_kills, unexpected_end
from sweeps.worker.folder.inputs import FileNotes
from sweeps.worker.folder.trial_dir import TrialDir
from sweeps.worker.forking.server import STACKS_SIGNAL, kill_group, receive_number
from sweeps.worker.forking.templates import Process, Templates, is_readable
from sweeps.worker.gpu_health import blame
from sweeps.worker.log import TrialLog, log_name
from sweeps.worker.own_loop import OwnLoopWatch
from sweeps.worker.script import Script
from sweeps.worker.stopping import Termination
from sweeps.worker.tail import Tail
from trainables.failures import Failure, TrialEnded

_EXIT_SECONDS, LEAST_PREPARATION_SECONDS, _TICK = 30, 30, 0.05
_SECONDS_BETWEEN_HEARTBEATS = 1.5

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
        self._trial_dir = TrialDir(job, placement, self._templates.code, folder)
        self._given = Assignment(job, host.output, placement, self._trial_dir.path, job_dir=self._trial_dir.job_dir)
        self._mask, self._spoke = self._templates.code.mask, time.monotonic()
        self._is_own_loop = not RUNNERS[job.runner].follows_training
        # Libraries read a script's rank as they are imported, so each rank has templates of its own.
        self._variables = placement.devices | (placement.rank_variables if self._is_own_loop else {})
        self._log = TrialLog(folder, log_name(job.trial_id, placement.rank), self._mask)
        self._pending: list[Message] = []  # these go with the next report
        self._heard, self._said_silent = time.monotonic(), False
        self._stopped, self._kill_at = False, float("inf")
        self._termination: Termination | None = None
        self._script: Script | None = None
        self._closing: list[Message] = []  # held back until the process is gone, so that its files and log are whole

    def batches(self) -> Batches:
        try:
            self._trial_dir.prepare()
            inherited = yield from self._prepare()
            while not (self._stopped or self._closing or self._trial_dir.is_ready):
                time.sleep(_TICK)
                self._stopped = not (yield from self._say([]))
            if not (self._stopped or self._closing):
                yield from self._follow(inherited)
            self._trial_dir.upload(last=True)
            self._closing = list(map(self._with_gpu_examined, self._closing))
        except TrialEnded as ended:
            self._closing.append(Failed(ended.failure))
        finally:
            self._log.flush(last=True)
            self._trial_dir.close()
        yield [*map(self._presentable, self._closing), Ended()]

    def _say(self, batch: list[Message]) -> Generator[list[Message], bool | None, bool]:
        """Whether the job goes on. Every stop arrives as this answer, so a silent job asks now and then."""
        is_due = time.monotonic() - self._spoke > _SECONDS_BETWEEN_HEARTBEATS
        if not batch and is_due and self._given.placement.rank == 0 and not (self._stopped or self._closing):
            batch.append(Heartbeat())
        goes_on = (yield list(map(self._presentable, batch))) is not False
        self._spoke = time.monotonic() if batch else self._spoke
        return goes_on

    def _presentable(self, message: Message) -> Message:
        """With no secret, and with the paths of the user's own files in place of the tree's."""
        if isinstance(message, Failed) and (tree := self._trial_dir.tree):
            texts = {
                name: getattr(message.failure, name).replace(tree.root, "")
                for name in ("message", "traceback", "origin")
            }
            message = Failed(replace(message.failure, **texts))
        if isinstance(message, Report):
            return replace(message, metrics=self._mask(message.metrics), facts=self._mask(message.facts))
        return self._mask(message) if isinstance(message, Failed | Notice | Remark | Completed) else message

    def _with_gpu_examined(self, message: Message) -> Message:
        if not (isinstance(message, Failed) and self._job.gpus):
            return message
        environment = self._templates.code.environment or os.environ
        return Failed(blame(message.failure, self._given.placement.gpus, self._job.gpus, environment))

    def _prepare(self) -> Generator[list[Message], bool | None, list[Any]]:
        """Waits for the templates, and gives their notes. What they print opens every trial's log."""
        job, outputs = self._job, dict[str, Tail]()
        data = job.settings["arguments"].get("load_data", {}) if RUNNERS[job.runner].loads_data else None
        self._templates.compiler |= job.workers > 1 and not self._is_own_loop
        deadline = time.monotonic() + max(job.deadlines.timeout or float("inf"), LEAST_PREPARATION_SECONDS)
        for template in self._templates.prepare(self._variables, data):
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
            self._stopped = late or not (yield from self._say([*self._silence(template.signal)]))
            if self._stopped:
                return []
        for each in self._templates.warm:
            self._printed(outputs.setdefault(each.address, Tail(f"{each.address}.output")).read())
        return [note for each in self._templates.warm for note in Tail(f"{each.address}.notes").entries()]

    @property
    def _began_of_templates(self) -> str:
        return f"{self._templates.warm[0].address}.notes.began" if self._templates.warm else ""

    def _follow(self, inherited: list[Any]) -> Batches:
        kills, process = oom_kills(), self._templates.start(self._variables, ahead=True)
        with contextlib.closing(process):
            code, file_notes, watch = self._templates.code, self._host.file_notes, None
            tree, began = self._trial_dir.tree, f"{process.notes}.began"
            if self._is_own_loop:
                self._given = replace(self._given, folders=self._trial_dir.folders, config=self._trial_dir.config)
                watch = OwnLoopWatch(self._given, code, file_notes.ledger, tree, self._folder, process)
                self._script = watch.script
            with contextlib.suppress(OSError):  # it has ended already, which shows next
                process.channel.send(self._given)
            notes, muted = Tail(process.notes), Tail(f"{process.notes}.muted")
            ended, status, said_goodbye = False, None, False
            deadline = time.monotonic() + (self._job.deadlines.timeout or float("inf"))
            sources = {process.sock.fileno(), process.channel.fileno(), *process.outputs}
            gates = {self._script.gate.listener.fileno()} if self._script else set()
            self._pending = [*file_notes.messages(inherited, self._began_of_templates), *self._obstacles()]
            while not ended:
                if ended := process.sock.fileno() in _wait(sources | gates):
                    status = receive_number(process.sock)
                    if status is None:  # its template was lost
                        kill_group(process.pid)
                if self._script:  # first, so that all that came before the call is read with it
                    self._script.gate.accept()
                printed, sent = [_drain(pipe, sources, ended) for pipe in process.outputs], _receive(process, sources)
                self._printed(b"".join([muted.read() if watch else b"", *printed]))
                noted = notes.entries()
                self._templates.compiler |= ["compiler"] in noted
                self._pending += file_notes.messages(noted, began, tree) if noted else ()
                said_goodbye |= Ended() in sent
                if watch:
                    sent = list(watch.messages(printed, noted, sent, ended, self._stopped))
                for message, following in itertools.zip_longest(sent, sent[1:]):
                    if self._is_scored(message) and self._is_scored(following) and self._script:
                        self._pending.append(message)  # one answer serves the whole batch
                    else:
                        yield from self._pass_on(process, message)
                if not ended:
                    deadline = self._watch(process, deadline)
                    yield from self._pass_on_notices(process)
                    self._attend_gate(process)
            if not (self._stopped or said_goodbye or self._closing):
                if watch and code.command and status == 0:
                    self._closing += [watch.script.outcome(self._log.recent)] if watch.script else []
                else:
                    is_script = code.command is not None
                    self._closing.append(
                        Failed(unexpected_end(status, oom_kills() > kills, self._log.recent, is_script))
                    )
            self._closing = list(map(watch.shared.explained, self._closing)) if watch else self._closing
            self._closing[:0] = [*self._pending, *file_notes.changed_opened(), *(watch.close() if watch else ())]

    def _is_scored(self, message: Message | None) -> bool:
        return isinstance(message, Report) and not (self._stopped or self._closing)

    def _attend_gate(self, process: Process) -> None:
        """A script that is to stop is ended at its next safe place."""
        if not (script := self._script):
            return
        is_waiting = self._stopped and self._kill_at == float("inf")
        if is_waiting and script.gate.is_safe_to_stop(script.metrics.count):
            self._terminate(process, by_signal=True)
        elif script.is_held or (is_waiting and script.gate.call and script.gate.call.kind == "step"):
            return
        script.gate.answer(script.metrics.count, stop=self._termination is not None)

    def _pass_on(self, process: Process, message: Message) -> Batches:
        self._heard = time.monotonic()
        if isinstance(message, Notice | Remark):
            self._pending.append(message)
        elif self._stopped or any(isinstance(earlier, Failed) for earlier in self._closing):
            pass
        elif isinstance(message, Saved) or (isinstance(message, Report) and not (message.last or self._closing)):
            batch, self._pending = [*self._pending, message], []
            goes_on = yield from self._say(batch)
            if isinstance(message, Report) or not goes_on:
                self._answer(process, goes_on)
        else:
            self._closing += [] if isinstance(message, Ended) else [message]
            self._kill_at = min(self._kill_at, time.monotonic() + _EXIT_SECONDS)
            if isinstance(message, Failed) and self._is_own_loop:
                self._answer(process, False)

    def _pass_on_notices(self, process: Process) -> Batches:
        """Also with none, so that the job can be stopped."""
        self._pending += self._silence(lambda number: kill_group(process.pid, number))
        kinds = Notice | Remark if self._is_own_loop else Notice
        notices: list[Message] = [message for message in self._pending if isinstance(message, kinds)]
        self._pending = [message for message in self._pending if not isinstance(message, kinds)]
        if not (yield from self._say(notices)):
            self._stop(process, by_signal=Heartbeat() in notices)

    def _answer(self, process: Process, goes_on: bool) -> None:
        with contextlib.suppress(OSError):
            process.channel.send(goes_on)
        if not goes_on:
            self._stop(process)

    def _stop(self, process: Process, by_signal: bool = False) -> None:
        """The built-in loop has nothing to tidy. `report` raises in a function, and a script gets a signal."""
        if self._stopped:
            return
        if self._script and not self._closing and self._job.purpose != "canary":
            self._stopped = True
            self._script.gate.ask_to_stop(self._script.metrics.count)
        else:
            self._terminate(process, RUNNERS[self._job.runner].is_overheard or by_signal)

    def _terminate(self, process: Process, by_signal: bool) -> None:
        self._termination = Termination(process.pid) if by_signal else None
        self._stopped, self._kill_at = True, time.monotonic() + RUNNERS[self._job.runner].grace_seconds

    def _watch(self, process: Process, deadline: float) -> float:
        """Enforces the deadlines, and gives that of the timeout anew."""
        self._log.flush()
        self._trial_dir.upload()
        if self._termination:
            self._termination.tick()
        if time.monotonic() > deadline and not (self._stopped or self._closing):
            self._closing.append(self._timed_out())
            kill_group(process.pid, STACKS_SIGNAL)
            self._stopped, self._kill_at, deadline = True, time.monotonic() + 0.3, float("inf")
        if time.monotonic() >= self._kill_at:
            kill_group(process.pid)
        return deadline

    def _timed_out(self) -> Failed:
        message = f"it ran past trial_timeout ({duration(self._job.deadlines.timeout or 0)}), and was killed"
        self._log.write(f"\n[ray-sweeps: {message}. Its stacks:]\n".encode())
        return Failed(Failure("timeout", f"{message}. Its log has the stacks", origin="timeout"))

    def _silence(self, send_signal: Any) -> Iterator[Notice]:
        if time.monotonic() - self._heard > self._job.deadlines.silence and not (self._said_silent or self._stopped):
            self._said_silent, silent = True, f"has been silent for {duration(self._job.deadlines.silence)}"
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


def _wait(sources: set[int]) -> list[int]:
    poll = select.poll()
    for each in sources:
        poll.register(each, select.POLLIN)
    return [descriptor for descriptor, _ in poll.poll(_TICK * 1000)]


def _drain(pipe: int, sources: set[int], ended: bool) -> bytes:
    parts: list[bytes] = []
    with contextlib.suppress(BlockingIOError):
        while pipe in sources and len(parts) < (1024 if ended else 16):
            parts.append(os.read(pipe, 2**16))
            if not parts[-1]:
                sources.remove(pipe)
    return b"".join(parts)


def _receive(process: Process, sources: set[int]) -> list[Message]:
    messages = []
    try:
        while process.channel.fileno() in sources and is_readable(process.channel):
            messages.append(process.channel.recv())
    except (EOFError, OSError):
        sources.remove(process.channel.fileno())
    return messages
