"""A back end in this process, for tests and replays. Each job is a call in a thread, and one of them runs at a time."""

import queue
import threading
from collections import deque
from collections.abc import Callable

from sweeps.backends import Delivery
from sweeps.messages import Ended, Failed, Job, Message
from sweeps.record.storage import Folder
from sweeps.spec.space.search_space import Point
from sweeps.spec.sweep import Sweep
from sweeps.worker.code import Code
from trainables.failures import describe
from trainables.task.signatures import Signatures

Run = Callable[[Job, Point, Callable[[Message], bool]], None]


class InlineBackend:
    """The jobs take turns, a message each, so that a sweep with several slots repeats exactly."""

    def __init__(self, signatures: Callable[[], Signatures], run: Run, slots: int = 1) -> None:
        self.inspect, self._run, self.slots = signatures, run, slots
        self._turns: deque[Callable[[], None]] = deque()
        self._said = queue.SimpleQueue[tuple[Delivery, queue.SimpleQueue[bool]]]()
        self.lenders: list[str] = []
        self._unanswered = False
        self._finishing = False

    def open(self, sweep: Sweep, folder: Folder, launch: int, code: Code) -> None:
        self.folder = folder

    def start(self, job: Job, point: Point) -> None:
        answers = queue.SimpleQueue[bool]()

        def send(message: Message) -> bool:
            self._said.put((Delivery(job.trial_id, [message]), answers))
            return answers.get()

        def run() -> None:
            try:
                self._run(job, point, send)
            except Exception as error:
                send(Failed(describe(error)))
            self._said.put((Delivery(job.trial_id, [Ended()]), answers))

        self._turns.append(threading.Thread(target=run, daemon=True).start)

    def receive(self, seconds: float, backlog: int) -> Delivery | None:
        if not self._turns:
            threading.Event().wait(seconds)
            return None
        self._turns.popleft()()
        self._last = self._said.get()
        self._unanswered = True
        return self._last[0]

    def answer(self, goes_on: bool) -> None:
        (delivery, answers), self._unanswered = self._last, False
        if delivery.messages != [Ended()]:
            self._turns.append(lambda: answers.put(goes_on and not self._finishing))

    def finish(self) -> None:
        self._finishing = True
        while self._unanswered or (self._turns and self.receive(0, 0)):
            self.answer(False)

    def close(self) -> None:
        self.finish()
