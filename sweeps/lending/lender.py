"""`sweeps join`: keeps a Ray node of the sweep's running on this machine, for as long as that is of use."""

import os
import secrets
import signal
import socket
import time
from collections.abc import Callable

from sweeps.backends.ray.protocol import Join
from sweeps.engine_process import EngineProcess, own_ray_settings
from sweeps.errors import InputError, SweepError
from sweeps.lending import slurm
from sweeps.lending.desk import Answer, Call, ask
from sweeps.lending.invitation import Invitation, check_token, versions
from sweeps.record.journal import has_record
from sweeps.record.lock import LOCKS, is_held
from sweeps.record.storage import Folder
from sweeps.wording import duration
from sweeps.worker.endings import last_lines

_SECONDS_BETWEEN_CALLS, _SECONDS_OF_SILENCE = 0.5, 60
_MOST_MISSED_BEATS, _MOST_ENDINGS, _SECONDS_TO_SETTLE = 2, 3, 60


class Lender:
    def __init__(self, folder: Folder, idle_seconds: float, cpus: int | None, say: Callable[[str], None]) -> None:
        check_token(folder)
        self._folder, self._idle_seconds, self._cpus, self._say = folder, idle_seconds, cpus or slurm.cpus(), say
        self._id, self._versions = secrets.token_hex(3), versions()
        job = os.environ.get("SLURM_JOB_ID")
        self._name = f"{socket.gethostname()} ({f'job {job}, ' * bool(job)}{self._id})"
        self._useful_at = time.monotonic()
        self._drain_at = self._useful_at + slurm.seconds_until_drain()
        self._unanswered: Invitation | None = None

    def drain(self, *_: object) -> None:
        self._drain_at = 0

    @property
    def _is_draining(self) -> bool:
        return time.monotonic() >= self._drain_at

    @property
    def _is_idle(self) -> bool:
        return time.monotonic() - self._useful_at > self._idle_seconds

    def run(self) -> str:
        """Gives the reason for which it has ended."""
        signal.signal(signal.SIGTERM, self.drain)
        may_be_over, said, endings = True, False, 0
        while not (self._is_draining or self._is_idle):
            invitation = Invitation.read(self._folder)
            if invitation and (greeted := self._greet(invitation)):
                began, may_be_over, said = time.monotonic(), True, False
                last_words = self._lend(invitation, *greeted)
                endings = endings + 1 if last_words is not None and time.monotonic() - began < _SECONDS_TO_SETTLE else 0
                if endings == _MOST_ENDINGS:
                    raise SweepError(
                        f"Ray keeps ending on this machine. Its last words:\n{last_lines(last_words or b'')}"
                    )
                continue
            if is_held(self._folder):
                may_be_over = True
            elif may_be_over and self._is_over():
                return "The sweep is over."
            else:
                may_be_over = False  # so that a long record is not read again and again
                if not said:
                    self._say(
                        f"Waiting for `sweeps run --listen` in {self._folder.absolute}. "
                        "If that is running already, this machine does not share its folder."
                    )
                said = True
            time.sleep(_SECONDS_BETWEEN_CALLS)
        return "Drained." if self._is_draining else f"There has been nothing to do for {duration(self._idle_seconds)}."

    def _is_over(self) -> bool:
        from sweeps.record.state import Record

        launches = Record.read(self._folder).launches if has_record(self._folder) else []
        return bool(launches) and launches[-1].outcome == "finished"

    def _greet(self, invitation: Invitation) -> tuple[Answer, str] | None:
        """None until the driver's Ray is up."""
        self._folder.write(mark := f"{LOCKS}/lender-{self._id}", b"")
        try:
            answer, own_address = ask(invitation, Call(invitation.token, self._name, self._versions, mark))
        except OSError as error:
            if not self._unanswered or self._unanswered.port != invitation.port:
                self._unanswered = invitation
            if invitation.beat - self._unanswered.beat >= _MOST_MISSED_BEATS:
                raise InputError(
                    f"the sweep is running, but {invitation.host}:{invitation.port} cannot be reached from here "
                    f"({error.strerror or error}). Open the firewall between the two, or give --listen another address."
                ) from None
            return None
        finally:
            self._folder.delete(mark)
        self._unanswered = None
        if answer.refusal:
            raise InputError(answer.refusal)
        return (answer, own_address) if answer.address else None

    def _lend(self, invitation: Invitation, first: Answer, own_address: str) -> bytes | None:
        """Gives what Ray printed, if it was that which ended."""
        assert first.address
        node = EngineProcess(own_ray_settings(invitation.token, listens=True), is_private=True)
        self._say(f"Lending {self._name} to the sweep at {invitation.host}.")
        answered, has_ended = time.monotonic(), False
        try:
            node.channel.send(Join(first.address, own_address, self._name, self._cpus, first.grouped))
            while not (self._is_idle or time.monotonic() - answered > _SECONDS_OF_SILENCE):
                try:
                    call = Call(invitation.token, self._name, self._versions, None, self._is_draining)
                    answer, answered = ask(invitation, call)[0], time.monotonic()
                except ConnectionError:  # the driver has gone
                    break
                except OSError:
                    answer = Answer(address=first.address, is_training=True)
                if answer.is_training or answer.is_needed:
                    self._useful_at = time.monotonic()
                if answer.address != first.address or (answer.is_drained and not answer.is_training):
                    break
                if has_ended := node.channel.poll() and call.is_draining == self._is_draining:
                    break
                self._sleep(call.is_draining)
        finally:
            printed = node.end(3)
        return printed if has_ended else None

    def _sleep(self, was_draining: bool) -> None:
        """The driver must hear of a drain at once, since the trials may have got the same signal."""
        until = time.monotonic() + _SECONDS_BETWEEN_CALLS
        while time.monotonic() < until and self._is_draining == was_draining:
            time.sleep(0.01)
