"""The check on files outside a trial's tree: a score does not count if it may rest on what another trial wrote."""

import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from sweeps.messages import Failed, Job, Message, Remark
from sweeps.worker.code import Code
from sweeps.worker.folder.leftovers import is_successor
from sweeps.worker.folder.tree import Tree
from sweeps.worker.hooks.files import ANEW, KEPT, RENAMED
from sweeps.worker.hooks.noting import append
from sweeps.worker.hooks.places import is_under
from sweeps.worker.tail import Tail
from trainables.failures import Failure

_UNSEEN = "unseen"


class Write(NamedTuple):
    trial: str | None
    """None for a template's."""
    at: float
    how: str


class Ledger:
    """Which trials of this node wrote each file. A write is entered before it happens."""

    def __init__(self, scratch: str) -> None:
        self._tail, self._writes, self._folders = Tail(f"{scratch}/written"), dict[str, list[Write]](), set[str]()

    def update(self) -> None:
        for path, *write in self._tail.entries():
            self._writes.setdefault(path, []).append(Write(*write))
            while (path := os.path.dirname(path)) not in self._folders:
                self._folders.add(path)

    def enter(self, path: str, write: Write) -> None:
        append(self._tail.path, [path, *write])
        self.update()

    def writes(self, path: str) -> list[Write]:
        return self._writes.get(path, [])

    def has_writes_under(self, folder: str) -> bool:
        return folder in self._folders


class SharedFiles:
    """A trial that both writes and reads a file takes it for its own, so no other trial's data may be in it.

    One that only reads what another wrote may be using a download or a cache, which gets a remark.
    """

    def __init__(self, job: Job, code: Code, ledger: Ledger, tree: Tree | None) -> None:
        self._job, self._code, self._ledger, self._tree, self._began = job, code, ledger, tree, time.time()
        self._written: dict[str, str] = {}
        self._read: set[str] = set()
        self._inherited: set[str] = set()  # those whose earlier content it read or kept
        self._opened: dict[str, list[int] | None] = {}
        self._has_remarked = False

    def _others(self, path: str) -> list[Write]:
        earlier = self._job.files.writers.get(self._code.name_of(path))
        writes = self._ledger.writes(path) or [Write(earlier, 0, ANEW)]
        return [each for each in writes if each.trial not in (None, self._job.trial_id)]

    def _rival(self, path: str) -> Write | None:
        """A write by a trial that ran at the same time."""
        beside = self._job.files.beside
        return next((each for each in self._others(path) if each.at > self._began or each.trial in beside), None)

    def is_anothers(self, path: str) -> bool:
        self._ledger.update()
        return bool(others := self._others(path)) and self._ledger.writes(path)[-1:] in ([], others[-1:])

    def messages(self, notes: list[Any], metric_files: list[str], has_score: bool) -> Iterator[Message]:
        """Files are only checked before a score counts, since a trial may have read thousands."""
        self._ledger.update()
        for kind, path, *details in (note for note in notes if note[0] in ("read", "opened", "written", "refused")):
            if kind == "refused":
                yield self._refusal(
                    f"tried to change {self._shown(path)}, a file of yours that its tree has no copy of", path
                )
            elif not (self._tree and self._tree.holds(path)):
                self._enter(kind, path, details[0])
        if not has_score:
            return
        for path, then in self._opened.items():
            if self._is_unexplained(path) and _stamp(path) != (then and then[:2]):
                self._infer_write(path, KEPT)
        for path in sorted(self._read):
            yield from self._check(path)
        for path in metric_files:
            if rival := self._rival(path):
                yield self._collision(f"{rival.trial} also wrote {self._shown(path)}, which holds its metrics")

    def _enter(self, kind: str, path: str, detail: Any) -> None:
        if path not in self._written and path not in self._read and detail not in (ANEW, RENAMED, None):
            self._inherited.add(path)
        if kind == "written":
            self._written.setdefault(path, detail)
            return
        self._read.add(path)
        if kind == "opened":
            self._opened[path] = detail
        elif detail and detail[1] > self._began * 1e9 and self._is_unexplained(path) and not self._is_cache(path):
            self._inherited.discard(path)
            self._infer_write(path, ANEW)

    def _is_unexplained(self, path: str) -> bool:
        return path not in self._written and all(each.how == _UNSEEN for each in self._ledger.writes(path))

    def _infer_write(self, path: str, how: str) -> None:
        """No hook sees a write from C code or another program. The file changed while this trial used it."""
        self._written[path] = how
        self._ledger.enter(path, Write(self._job.trial_id, time.time(), _UNSEEN))

    def _is_cache(self, path: str) -> bool:
        return is_under(path, *self._code.shared) or path in self._code.caches

    def _check(self, path: str) -> Iterator[Message]:
        if not (others := self._others(path)):
            return
        name, how, is_cache = self._shown(path), self._written.get(path), self._is_cache(path)
        rival = self._rival(path)
        # In a cache, a file that is moved into place is whole, and an empty one is a lock.
        if rival and how and (not is_cache or (how == ANEW and (_stamp(path) or [0])[0])):
            yield self._collision(f"it wrote and read {name} while {rival.trial} wrote it too")
        elif path not in self._inherited:
            return
        elif not is_cache and (how or any(is_successor(each, path) for each in self._written)):
            yield self._refusal(f"went on from {name}, which {others[-1].trial} wrote", path)
        elif not (self._has_remarked or path in self._code.caches):
            self._has_remarked = True
            yield Remark({"borrowed": f"{name}, which {others[-1].trial} wrote"})

    def explained(self, message: Message) -> Message:
        """An error may have come from another trial, such as one that moved away a file which both had written."""
        if isinstance(message, Failed) and message.failure.kind == "error":
            self._ledger.update()
            for path in self._written:
                if (rival := self._rival(path)) and not self._is_cache(path):
                    return self._collision(f"it failed while {rival.trial} also wrote {self._shown(path)}")
        return message

    def changed_originals(self) -> Iterator[Failed]:
        """After the trial's process has ended."""
        self._ledger.update()
        for path in self._tree.changed_through_links(self._code.shared) if self._tree else ():
            if not self._ledger.writes(path) and path not in self._code.pinned:
                yield self._refusal(f"seems to have written {self._shown(path)}, which its tree only links to", path)
                return

    def _shown(self, path: str) -> str:
        return self._code.name_of(path) if is_under(path, self._code.workdir) else path

    def _remedy(self) -> str:
        own = "${trial_dir}" if self._code.command else "`trial_dir`"
        return f"Write by a relative path or under {own}" if self._tree else f"Set `cwd: trial`, or write under {own}"

    def _collision(self, fact: str) -> Failed:
        return Failed(
            Failure("collided", f"{fact}, so its score would not be its own. {self._remedy()}.", origin="shared file")
        )

    def _refusal(self, fact: str, path: str) -> Failed:
        inside = is_under(path, self._code.workdir)
        sharing = "name it under `share`" if inside else "link to it from workdir, and name the link under `share`"
        message = f"{self._job.trial_id} {fact}. {self._remedy()}. If all trials are meant to change it, {sharing}."
        return Failed(Failure("shared_file", message))


def _stamp(path: str) -> list[int] | None:
    try:
        return [(status := os.stat(path)).st_size, status.st_mtime_ns]
    except OSError:
        return None
