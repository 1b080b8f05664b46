"""What one trial takes from the node's store and gives to it, for one dataset."""

import hashlib
from typing import Any

import numpy as np

from trainables.data.cache import records
from trainables.data.cache.store import Store, Writer
from trainables.data.loaders import BatchRequest, Made
from trainables.failures import Failure, TrialEnded
from trainables.hooks import Hook

_CHECKED_FIRST = 16  # examples of each stretch, which show a dataset that draws from a generator of no seed
_BATCHES_TO_JUDGE, _LEAST_GAIN = 8, 1.5
_MOST_CHANGES = 2


class Taken(Hook):
    """Which of a trial's datasets it has taken examples of, also before a pause."""

    def __init__(self) -> None:
        self.roles: set[int] = set()

    def state_dict(self) -> dict[str, Any]:
        return {"roles": sorted(self.roles)} if self.roles else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.roles.update(state["roles"])


class Sharing:
    def __init__(self, store: Store, role: int, part: str, taken: Taken) -> None:
        """`role` is the dataset's number in the trial, and `part` the worker's among the others."""
        self.store, self.role, self.part, self.taken = store, role, part, taken.roles
        self.takes = self.gives = True
        self.changes = 0

    def differs(self, how: str) -> None:
        """What was taken cannot be trusted, and nor can the training on it."""
        self.takes = self.gives = False
        if self.role in self.taken:
            raise TrialEnded(Failure("own_examples", how))


class SharedStretch:
    """Examples that draw no random numbers are kept once, by index. The others are kept for each seed and epoch."""

    def __init__(self, sharing: Sharing, state: str, seed: int, step: int, size: int | None) -> None:
        """`size` is the dataset's, or None where an example may depend on its batch."""
        self._sharing, self._step, self._size = sharing, step, size
        store = sharing.store
        self._fixed_key, self._drawn_key = (
            hashlib.sha256(f"{store.scope} {sharing.role} {state} {each}".encode()).hexdigest()[:24]
            for each in (None, seed)
        )
        self._fixed, self._drawn = store.table(self._fixed_key), store.table(self._drawn_key)
        self._writer: Writer | None = None
        self._may_write = sharing.gives and not (self._fixed.is_crowded or self._drawn.is_crowded)
        self._is_random, self._checked = size is None, 0
        self._seconds, self._batches = np.zeros(2), 0

    def request(self, plain: BatchRequest, ids: Any) -> tuple[BatchRequest, list[bytes] | None]:
        """With the records that this trial's own must equal, if it is one of those that are checked."""
        stored = None
        if self._sharing.takes:
            stored = (self._size and self._fixed.read(ids % np.uint64(self._size))) or self._drawn.read(ids)
        if not stored:
            return plain._replace(wants_records=self._has_writer()), None
        if self._checked < _CHECKED_FIRST:
            return plain._replace(wants_records=True), stored
        return plain._replace(stored=stored), None

    def _has_writer(self) -> bool:
        if self._may_write and self._writer is None:
            self._writer = self._sharing.store.writer(self._drawn_key, self._step, self._sharing.part)
        self._may_write = (
            self._may_write and self._sharing.gives and self._writer is not None and not self._writer.is_full
        )
        return self._may_write

    def note(self, made: Made, request: BatchRequest, ids: Any, expected: list[bytes] | None) -> None:
        sharing = self._sharing
        if made.was_stored:
            sharing.taken.add(sharing.role)
            sharing.store.was_taken_from = True
        if expected is not None or (made.was_stored and not sharing.takes):  # a loader process works ahead
            self._checked += len(ids)
            if made.was_stored or not records.are_equal(made.records, expected):
                sharing.differs("its examples differ from those that other trials prepared")
        elif request.wants_records and self._writer and not self._writer.is_full:
            self._is_random |= made.is_random
            self._seconds = np.add(self._seconds, (made.reading_seconds, made.encoding_seconds))
            self._batches = self._batches + 1
            # Taking an example costs about what encoding it does.
            pays = self._batches != _BATCHES_TO_JUDGE or self._seconds[0] > _LEAST_GAIN * self._seconds[1]
            sharing.gives = sharing.gives and pays and made.records is not None
            if sharing.gives and made.records:
                self._writer.add(ids, made.records)

    def finish(self, is_unchanged: bool) -> None:
        sharing = self._sharing
        if not is_unchanged:  # once, it may only have opened a file
            sharing.changes += 1
            if sharing.role in sharing.taken or sharing.changes >= _MOST_CHANGES:
                sharing.differs("its dataset changes as it trains")
        elif self._writer and sharing.gives:
            sharing.store.before_giving()
            if self._is_random:
                self._writer.publish(self._drawn_key, self._step)
            else:
                self._writer.publish(self._fixed_key, 0, self._size)

    def close(self) -> None:
        for each in (self._fixed, self._drawn, self._writer):
            if each:
                each.close()
