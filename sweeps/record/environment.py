"""What a launch records of its surroundings."""

import contextlib
import platform
import subprocess
from pathlib import Path
from typing import Any

_LONGEST_WAIT = 3


def environment_of(workdir: Path) -> dict[str, Any]:
    """The tree is clean if no file that git tracks has changed. With no git, that and the commit are None."""
    found: dict[str, Any] = {"commit": None, "clean": None, "python": platform.python_version()}
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        lines = subprocess.run(command, cwd=workdir, capture_output=True, check=True, timeout=_LONGEST_WAIT).stdout
        commit = lines.split()[2].decode()  # from the first line, `# branch.oid COMMIT`
        if commit.isalnum():
            found |= {"commit": commit, "clean": all(line.startswith(b"#") for line in lines.splitlines())}
    return found
