"""Errors whose message is all that the user needs, each with its exit status."""

import signal
import sys


class SweepError(Exception):
    """The sweep could not run, or had to give up."""

    exit_status = 1


class InputError(SweepError):
    """The file, the task or the arguments are wrong."""

    exit_status = 2


class StorageError(SweepError):
    """The results folder cannot be read or written."""

    is_disk_full = False
    may_pass = False
    """Whether waiting could help, as with a full disk."""


class Interrupted(KeyboardInterrupt):
    """A signal ended the sweep, which is ready to resume."""

    def __init__(self, number: int = signal.SIGINT) -> None:
        super().__init__("Interrupted. Run the same command to go on.")
        self.exit_status = 128 + number


def check_system() -> None:
    """Refuses an unsupported system. It must run before any import that only Unix has."""
    if sys.platform == "win32":
        raise InputError(
            "ray-sweeps runs on Linux and macOS. On Windows, use WSL: `wsl --install`, and install it there."
        )
