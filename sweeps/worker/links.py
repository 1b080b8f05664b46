"""`cwd: trial`: a trial's folder that looks like `workdir`, by links. `hooks/files.py` breaks a link before a write."""

import contextlib
import os
from collections.abc import Container, Iterator

from sweeps.digests import is_results_or_environment
from sweeps.worker.hooks.files import may_hold_weights

_MOST_MIRRORED = 500  # entries below a folder. A larger one is data, and is linked whole


@contextlib.contextmanager
def linked(workdir: str, trial_dir: str, outputs: Container[str]) -> Iterator[None]:
    """`outputs` are the files that trials wrote, of which weights are left out. The links go again at the end."""
    links, folders = list[str](), list[str]()

    def mirror(relative: str, follows_links: bool) -> None:
        """Links inside a linked folder are not followed, since they may form a circle."""
        for entry in os.scandir(os.path.join(workdir, relative)):
            name = os.path.join(relative, entry.name)
            target, is_folder = os.path.join(trial_dir, name), entry.is_dir(follow_symlinks=follows_links)
            is_result = name in outputs and may_hold_weights(name)
            if is_result or entry.name == "__pycache__" or os.path.exists(f"{entry.path}/record/format.json"):
                continue
            if is_folder and (trial_dir.startswith(entry.path + "/") or _is_small(entry.path)):
                if not os.path.lexists(target):
                    os.mkdir(target)
                    folders.append(target)
                mirror(name, follows_links and not entry.is_symlink())
            elif os.path.islink(target) or not os.path.lexists(target):  # a killed attempt leaves its links
                with contextlib.suppress(FileExistsError):
                    os.symlink(entry.path, target)
                links.append(target)

    os.makedirs(trial_dir, exist_ok=True)
    try:
        mirror("", follows_links=True)
        yield
    finally:
        for link in filter(os.path.islink, links):
            os.unlink(link)
        for folder in reversed(folders):
            with contextlib.suppress(OSError):  # the script has written there
                os.rmdir(folder)


def _is_small(folder: str) -> bool:
    if os.path.basename(folder).startswith(".") or is_results_or_environment(folder):
        return False
    entries = 0
    for _, folders, files in os.walk(folder):
        if (entries := entries + len(folders) + len(files)) > _MOST_MIRRORED:
            return False
    return os.access(folder, os.R_OK | os.X_OK)
