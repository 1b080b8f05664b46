"""Copying a script's checkpoint while the script waits at its gate."""

import contextlib
import os
import shutil
from pathlib import Path

from sweeps.messages import Notice, Saved
from sweeps.record.checkpoints import new_checkpoint
from sweeps.record.storage import Folder
from sweeps.worker.assignment import Assignment
from sweeps.worker.resuming.copies import SAVING, Manifest, OwnFiles, files_in, write_copy, write_handed_over

_MOST_CANDIDATES, _MOST_LISTED = 3, 10
Stamps = dict[Path, tuple[int, int]]


class Capture:
    def __init__(self, given: Assignment, own: OwnFiles, folder: Folder, pattern: str | None, has_key: bool) -> None:
        """`has_key` says that the sweep file has `resume`. It must be made before the script starts."""
        self._trial_id, self._saving = given.job.trial_id, Path(given.job_dir, SAVING)
        self._own, self._folder, self.pattern, self._has_key = own, folder, pattern, has_key
        self._handed: tuple[Path, str] | None = None
        self.teller = ""
        self._kept = self.look()
        self.has_matched = bool(self._kept) or not has_key

    def hand_over(self, path: str, teller: str) -> None:
        """The script's own word counts before its framework's."""
        if teller == "log" or self.teller != "log":
            self._handed, self.teller, self.has_matched = (Path(path), teller), teller, True

    def look(self) -> dict[Path, Stamps]:
        """The files of each match."""
        found: dict[Path, Stamps] = {}
        for match in self._own.checkpoints(self.pattern) if self._has_key and not self.teller else ():
            for file in self._own.files_in(match):
                with contextlib.suppress(OSError):
                    found.setdefault(match, {})[file] = (status := file.stat()).st_size, status.st_mtime_ns
        return found

    def changed(self) -> dict[Path, Stamps]:
        return {match: stamps for match, stamps in self.look().items() if self._kept.get(match) != stamps}

    def copy(self, step: int) -> Saved | None:
        """All that the script has saved since the last copy. `step` reports come before it."""
        saved, handed, self._handed = new_checkpoint(self._trial_id, step, plain=True), self._handed, None
        with contextlib.suppress(FileNotFoundError):  # no hook holds a program in another language
            if handed and files_in(handed[0]):
                size = write_handed_over(saved, self._folder, *handed)
                shutil.rmtree(self._saving, ignore_errors=True)
                return Saved(saved, size)
            if not (changed := self.changed()):
                return None
            self._kept, self.has_matched = self.look(), True
            # Nothing but a resumed script tells which one it can go on from. The largest is likeliest to hold all.
            likely = sorted(changed, key=lambda match: _weight(changed[match]), reverse=True)[:_MOST_CANDIDATES]
            first, *others = map(self._own.name_of, likely)
            manifest = Manifest(first, list(map(self._own.name_of, self._kept)), others)
            files = {self._own.name_of(file): file for stamps in changed.values() for file in stamps}
            return Saved(saved, write_copy(saved, self._folder, files, manifest), len(likely))
        return None

    def never_matched(self) -> Notice:
        names = sorted(os.fspath(self._own.relative(path)) for path in self._own.files())
        holds = ", ".join(names[:_MOST_LISTED]) + ", ..." * bool(names[_MOST_LISTED:]) or "nothing"
        lack = f"Nothing matches resume.checkpoint ({self.pattern})" if self.pattern else "There is no checkpoint"
        text = (
            f"{lack} in the folder of {self._trial_id}, which holds {holds}. A trial without a checkpoint starts "
            "over when it goes on. The pattern starts at workdir, or at ${trial_dir} if the script saves there."
        )
        return Notice(text, topic="no checkpoint")


def _weight(stamps: Stamps) -> tuple[int, int]:
    """Sizes within a factor of 1.4 or so count as equal, and then the newest leads."""
    return (sum(size for size, _ in stamps.values()) ** 2).bit_length(), max(at for _, at in stamps.values())
