"""The project as it was when a launch began: a copy of its small files, and links to all the rest."""

import contextlib
import itertools
import os
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from sweeps.digests import is_results_or_environment
from sweeps.record.ownership import OURS

LARGEST_FILE, LARGEST_TOTAL, MOST_ENTRIES = 10 * 2**20, 100 * 2**20, 5000
MOST_AT_TOP = 20_000
"""With more entries directly in `workdir`, even a tree of links would take too long."""
_MOST_LOOKED_AT, _MOST_NEIGHBOURS = 100_000, 1000


class File(NamedTuple):
    data: bytes
    mode: int
    modified: int


@dataclass
class Snapshot:
    """Paths are absolute. The folders above `workdir` are there too, with links to what they hold."""

    workdir: str
    folders: list[str] = field(default_factory=list)
    files: dict[str, File] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    """The target of each. That is the path itself, but for a link of the user's that stays within `workdir`."""
    too_large: list[str] = field(default_factory=list)

    def without_hidden(self) -> "Snapshot":
        """Hidden files often hold keys, so they do not travel to a cluster. A node that sees them has links."""
        paths = (os.path.relpath(path, self.workdir) for path in self.files)
        hidden = {os.path.join(self.workdir, name) for name in paths if "/." in f"/{name}"}
        hidden = {path for path in hidden if self.files[path].data}  # an empty one may mark the project's root
        files = {path: file for path, file in self.files.items() if path not in hidden}
        return replace(self, files=files, links=self.links | {path: path for path in hidden})

    def notice(self) -> str | None:
        if not self.too_large:
            return None
        names = sorted(os.path.relpath(path, self.workdir) for path in self.too_large)
        named = ", ".join(names[:3]) + f" and {len(names) - 3:,} more" * bool(names[3:])
        return (
            f"Too large to copy for each trial, and linked instead: {named}. Trials can read that as always. "
            "Name it under `share` if they are meant to write there."
        )

    def names_in(self, folder: str) -> list[str] | None:
        if folder not in self.folders:
            return None
        paths = map(os.path.split, itertools.chain(self.folders, self.files, self.links))
        return [name for parent, name in paths if parent == folder and name]


def is_too_wide(workdir: str) -> bool:
    return len(_entries(workdir, MOST_AT_TOP + 1)) > MOST_AT_TOP


def take_snapshot(
    workdir: str, script: str, shared: list[str], results: str, pinned: Mapping[str, bytes], copies_hidden: bool
) -> Snapshot:
    """`results` is left out, and the `shared` paths are linked. `pinned` has the files that were read already."""
    taking = _Taking(Snapshot(workdir), shared, results, copies_hidden)
    taking.link_surroundings()
    taking.choose(workdir, script)
    taking.copy(pinned)
    snapshot = taking.snapshot
    snapshot.links |= {path: path for path in shared if os.path.dirname(path) in snapshot.folders}
    snapshot.folders.sort()
    return snapshot


class _Taking:
    def __init__(self, snapshot: Snapshot, shared: list[str], results: str, copies_hidden: bool) -> None:
        self.snapshot, self._shared, self._results, self._copies_hidden = snapshot, shared, results, copies_hidden
        self._chosen: list[os.DirEntry[str]] = []
        self._room, self._looked_at = MOST_ENTRIES, 0

    def link_surroundings(self) -> None:
        """So that `../data` works."""
        way = [self.snapshot.workdir, *map(str, Path(self.snapshot.workdir).parents)]
        self.snapshot.folders += way
        for parent in way[1:]:
            entries = sorted(_entries(parent, MOST_AT_TOP), key=lambda each: not each.is_dir(follow_symlinks=False))
            self._link(each for each in entries[:_MOST_NEIGHBOURS] if each.path not in way)

    def choose(self, top: str, script: str) -> None:
        """A folder is copied whole, the smallest first, or linked whole. Only the script's own may be split."""
        entries = self._listing(top, MOST_AT_TOP)
        folders = [each for each in entries if self._is_copied_folder(each)]
        others = sorted(set(entries) - set(folders), key=lambda each: (not each.name.endswith(".py"), each.name))
        self._take(others[: max(self._room, 0)], rest=others[max(self._room, 0) :])
        folders.sort(key=lambda each: (not script.startswith(each.path + "/"), each.name[0] == ".", each.name))
        below = {each: self._all_below(each) for each in folders}
        for folder in sorted(folders, key=lambda each: (not script.startswith(each.path + "/"), len(below[each]))):
            if 0 < len(below[folder]) <= self._room:
                self._take(below[folder])
            elif script.startswith(folder.path + "/") and not is_too_wide(folder.path):
                self.snapshot.folders.append(folder.path)
                self.choose(folder.path, script)
            else:
                self._take([], rest=[folder])

    def _all_below(self, top: os.DirEntry[str]) -> list[os.DirEntry[str]]:
        """With the folder itself. It gives none if there are too many."""
        found = [top]
        for entry in found:
            if len(found) > MOST_ENTRIES or self._looked_at > _MOST_LOOKED_AT:
                return []
            if self._is_copied_folder(entry):
                found += (inside := self._listing(entry.path, MOST_ENTRIES))
                self._looked_at += len(inside)
        return found

    def _listing(self, folder: str, most: int) -> list[os.DirEntry[str]]:
        left_out = ("__pycache__", *(OURS if folder == self._results else ()))
        return [each for each in _entries(folder, most) if each.name not in left_out and each.path != self._results]

    def _is_copied_folder(self, entry: os.DirEntry[str]) -> bool:
        if not entry.is_dir(follow_symlinks=False) or entry.name == ".git" or self._stays_linked(entry):
            return False
        return os.access(entry.path, os.R_OK | os.X_OK) and not is_results_or_environment(entry.path)

    def _stays_linked(self, entry: os.DirEntry[str]) -> bool:
        return entry.path in self._shared or (entry.name[0] == "." and not self._copies_hidden)

    def _take(self, entries: list[os.DirEntry[str]], rest: Iterable[os.DirEntry[str]] = ()) -> None:
        self._room -= len(entries)
        for entry in entries:
            if self._is_copied_folder(entry):
                self.snapshot.folders.append(entry.path)
            elif entry.is_file(follow_symlinks=False) and not self._stays_linked(entry):
                self._chosen.append(entry)
            elif entry.is_symlink() and Path(target := os.path.realpath(entry)).is_relative_to(self.snapshot.workdir):
                is_copied = not Path(target).is_relative_to(self._results) or self._results == self.snapshot.workdir
                self.snapshot.links[entry.path] = (
                    os.path.relpath(target, os.path.dirname(entry)) if is_copied else target
                )
            else:
                self._link([entry])
        self._link(rest := list(rest))
        self.snapshot.too_large += [each.path for each in rest]

    def _link(self, entries: Iterable[os.DirEntry[str]]) -> None:
        self.snapshot.links |= {each.path: each.path for each in entries}

    def copy(self, pinned: Mapping[str, bytes]) -> None:
        statuses, room = {}, LARGEST_TOTAL
        for entry in self._chosen:
            with contextlib.suppress(OSError):
                statuses[entry] = entry.stat()
        for entry, status in sorted(statuses.items(), key=lambda pair: pair[1].st_size):
            if status.st_size > min(LARGEST_FILE, room):
                self._take([], rest=[entry])
                continue
            try:
                data = pinned.get(entry.path) or Path(entry).read_bytes()
            except OSError:
                self._link([entry])
                continue
            room -= len(data)
            mode = stat.S_IMODE(status.st_mode) | stat.S_IWUSR  # the project may be read-only
            self.snapshot.files[entry.path] = File(data, mode, status.st_mtime_ns)


def _entries(folder: str, most: int) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return list(itertools.islice(entries, most))
    return []
