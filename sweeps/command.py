"""What the commands share: errors as messages, and the exit status."""

import contextlib
import gc
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from sweeps.errors import Interrupted, SweepError, check_system
from sweeps.wording import printable

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # at Python's own 700, collecting is a fifth of the imports' time


def show(text: str) -> None:
    """To standard output, whatever its encoding, and quietly if its reader has gone."""
    encoding = sys.stdout.encoding or "utf-8"
    with contextlib.suppress(OSError):
        print(
            "\n".join(map(printable, text.split("\n"))).encode(encoding, "backslashreplace").decode(encoding),
            flush=True,
        )


def run_command(command: Callable[[], None]) -> NoReturn:
    # Optuna's importance module imports scikit-learn if it can: a second lost, for methods that are not used.
    sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status, message = 0, ""
    try:
        check_system()
        command()
    except SweepError as error:
        status, message = error.exit_status, f"error: {error}"
    except KeyboardInterrupt as interrupt:
        interrupted = interrupt if isinstance(interrupt, Interrupted) else Interrupted()
        status, message = interrupted.exit_status, str(interrupted)
    with contextlib.suppress(OSError):
        if message:
            print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)
        sys.stderr.flush()
        sys.stdout.flush()
    os._exit(status)  # all is written and Ray is ended; tearing down the interpreter would only take another second
