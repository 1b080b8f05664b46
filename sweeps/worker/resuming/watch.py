"""Telling when a checkpoint that a running script writes is whole.

A save is the files that have changed since the last one. Nothing marks its end, and a pause in the middle of it looks
the same as one after it. So a save counts only once its files are closed, and one of these shows that it is over:

- a torch optimizer has made a step since;
- it has all the files that every earlier save of this script had, and the same one came last;
- the pattern names a single file, and this is that file;
- the next save has begun. The copy that was made in the meantime then counts.
"""

import contextlib
import math
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from sweeps.errors import StorageError
from sweeps.messages import Job, Saved
from sweeps.record.checkpoints import CHECKPOINTS, Checkpoint, new_checkpoint
from sweeps.record.storage import Folder
from sweeps.worker.resuming.copies import Manifest, OwnFiles, is_log, write_copy

_SECONDS_OF_QUIET = 0.1
_LAST, _BEST = (re.compile(rf"(^|[^a-z])({words})", re.IGNORECASE) for words in ("last|latest", "best"))
_COUNT = re.compile(r"(?<!rank)(?<!rank[_-])(?<!\d)\d+")
Stamps = dict[Path, tuple[int, int]]


@dataclass
class _Copy:
    checkpoint: Checkpoint
    size: int
    stamps: Stamps
    """Those of all the script's checkpoints, when the copy was made."""
    files: list[Path]
    made: float


class CheckpointWatch:
    def __init__(self, job: Job, pattern: str | None, own: OwnFiles, folder: Folder, pid: int) -> None:
        self._job, self._pattern, self._own, self._folder, self._pid = job, pattern, own, folder, pid
        self._kept = self._now = self._look()
        self._next_look = self._changed = self._stepped = self._reported = 0.0
        self._shape = job.own.checkpoint_shape
        self._copy: _Copy | None = None
        self._saves = self._reports = self._step = 0
        self._alternates = True
        self._kept_at = 0.0
        self.has_matched = bool(self._now)

    def on_optimizer_step(self, at: float) -> None:
        self._stepped = at

    def on_first_value(self) -> None:
        self._step = max(self._step, 1)

    def on_report(self, step: int) -> None:
        self._reports, self._step, self._reported = self._reports + 1, step, time.time()

    @property
    def covers_last_report(self) -> bool:
        return (
            self._alternates and self._saves >= self._reports
        ) or self._kept_at >= self._reported - _SECONDS_OF_QUIET

    @property
    def has_finished_saving(self) -> bool:
        """Also what the pattern does not match, such as best.pt after last.pt. A resumed script would not repeat it."""
        if self._stepped and self._stepped < self._kept_at:
            return False
        return not any(self._own.holds(path) and not is_log(self._own.relative(path)) for path in self._being_written())

    def poll(self) -> Iterator[Saved]:
        if (began := time.time()) < self._next_look:
            return
        if (stamps := self._look()) != self._now:
            self._now, self._changed, self.has_matched = stamps, time.time(), self.has_matched or bool(stamps)
        self._next_look = time.time() + 10 * (time.time() - began)
        if self._copy and self._copy.stamps != self._now and self._is_superseded(self._copy):
            self._alternates = self._alternates and self._saves < self._reports
            yield self._keep(self._copy)
        files = [file for file, stamp in self._now.items() if self._kept.get(file) != stamp]
        if not files or time.time() - self._changed < _SECONDS_OF_QUIET:
            return
        if all(_BEST.search(file.name) for file in files) and any(_LAST.search(file.name) for file in self._now):
            return  # a script does not go on from these
        is_over = self._is_over(files)
        if not (self._copy and self._copy.stamps == self._now) and (is_over or not self._stepped):
            self._make_copy(files)
        # A script that saves before it reports would, after a kill between the two, never give that report.
        if (
            is_over
            and self._copy
            and self._copy.stamps == self._now
            and (self._saves < self._reports or not self._alternates)
        ):
            yield self._keep(self._copy)

    def _look(self) -> Stamps:
        stamps = {}
        for match in self._own.checkpoints(self._pattern):
            for file in self._own.files_in(match) if self._pattern else filter(Path.is_file, [match]):
                with contextlib.suppress(OSError):
                    stamps[file] = (status := file.stat()).st_size, status.st_mtime_ns
        return stamps

    def _is_over(self, files: list[Path]) -> bool:
        if self._stepped > self._changed or all(map(self._is_a_checkpoint, files)):
            return True
        # With the last file of one save and the first of the next, all the names would be there too.
        written = {
            self._general_name(file): self._now[file][1] for file in sorted(files, key=lambda f: self._now[f][1])
        }
        times = [written.get(name, math.inf) for name in self._shape]
        return bool(times) and times[-1] == max(times) < math.inf

    def _is_a_checkpoint(self, file: Path) -> bool:
        """As `last.pt` is, or a match of `epoch-*.pt`. A match of `*.pt` may be one of several parts."""
        name = os.path.basename(self._pattern or "*")
        has_free_ending = name[-1] == "*" and not file.name[-1].isdigit()  # as `epoch-3.optimizer` has for `epoch-*`
        may_be_a_part = self._job.workers > 1 or name[0] == "*" or has_free_ending or not _COUNT.search(file.name)
        return file.match(name) and not ("*" in name and may_be_a_part)

    def _is_superseded(self, copy: _Copy) -> bool:
        """Whether the script has begun another save, and is not just adding to this one."""
        changed = [file for file, stamp in self._now.items() if copy.stamps.get(file) != stamp]
        if not changed or not set(map(self._general_name, changed)) <= set(map(self._general_name, copy.files)):
            return False
        times = [copy.stamps[file][1] for file in copy.files]
        is_new_folder = any(file.parent not in {old.parent for old in copy.stamps} for file in changed)
        if is_new_folder or not set(changed) & set(copy.files):
            return is_new_folder or self._reported > copy.made
        # Over the same files, only the longer pause tells the time between two saves from that within one.
        return min(self._now[file][1] for file in changed) - max(times) > max(times) - min(times)

    def _general_name(self, file: Path) -> str:
        """The same for a file of `checkpoint-10` and of `checkpoint-20`, but not for two shards of one of them."""
        parts = list(self._own.relative(file).parts)
        for index in [index for index, part in enumerate(parts) if _COUNT.search(part)][:1]:
            parts[index] = _COUNT.sub("N", parts[index])
        return "/".join(parts)

    def _make_copy(self, files: list[Path]) -> None:
        """Leaves none if the script is still writing."""
        self.close()
        if not self._being_written().isdisjoint(Path(os.path.realpath(file)) for file in files):
            self._changed = time.time()
            return
        matches = self._own.checkpoints(self._pattern)
        main = max(files, key=lambda f: (bool(_LAST.search(f.name)), not _BEST.search(f.name), self._now[f][1]))
        path = next((match for match in matches[::-1] if main.is_relative_to(match)), main)
        manifest = Manifest(self._own.name_of(path), list(map(self._own.name_of, matches)))
        saved = new_checkpoint(self._job.trial_id, self._step, plain=True)
        self._copy = _Copy(saved, 0, self._now, files, time.time())
        with contextlib.suppress(FileNotFoundError):  # it has gone on already, which shows next
            self._copy.size = write_copy(
                saved, self._folder, {self._own.name_of(file): file for file in files}, manifest
            )
        after = self._look()
        if not self._copy.size or any(after.get(file) != self._now[file] for file in files):
            self.close()

    def _being_written(self) -> set[Path]:
        found = set()
        with contextlib.suppress(psutil.Error):
            for process in [root := psutil.Process(self._pid), *root.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    found |= {Path(file.path) for file in process.open_files() if getattr(file, "mode", "w") != "r"}
        return found

    def _keep(self, copy: _Copy) -> Saved:
        names = list(dict.fromkeys(map(self._general_name, sorted(copy.files, key=lambda file: copy.stamps[file][1]))))
        self._shape = [name for name in names if name in self._shape] or names
        self._kept, self._copy, self._saves = copy.stamps, None, self._saves + 1
        self._kept_at = max(copy.stamps[file][1] for file in copy.files) / 1e9
        return Saved(copy.checkpoint, copy.size, self._shape)

    def close(self) -> None:
        """Deletes a copy that has not come to count."""
        if self._copy:
            with contextlib.suppress(StorageError):
                self._folder.delete(f"{CHECKPOINTS}/{self._copy.checkpoint.name}")
        self._copy = None
