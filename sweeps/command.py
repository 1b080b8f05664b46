"""What the commands share: errors as messages, the exit status, and `--json`."""

import argparse
import contextlib
import gc
import json
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from sweeps.errors import InputError, Interrupted, SweepError, check_system
from sweeps.wording import printable

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # at Python's own 700, collecting is a fifth of the imports' time
JSON_HELP = "print one JSON object on standard output, and nothing else"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        raise InputError(message)


def show(text: str) -> None:
    """To standard output, whatever its encoding, and quietly if its reader has gone."""
    encoding = sys.stdout.encoding or "utf-8"
    with contextlib.suppress(OSError):
        print(
            "\n".join(map(printable, text.split("\n"))).encode(encoding, "backslashreplace").decode(encoding),
            flush=True,
        )


def run_with_json(command: Callable[[dict[str, Any]], None]) -> NoReturn:
    """The command fills in the object. Under `--json`, all else that anything prints goes to standard error."""
    answer: dict[str, Any] = {}
    if "--json" not in sys.argv[1:]:
        run_command(lambda: command(answer))
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def write(error: str | None) -> None:
        print(json.dumps(answer | ({"error": error} if error else {}), allow_nan=False), file=output, flush=True)

    run_command(lambda: command(answer), write)


def run_command(command: Callable[[], None], on_exit: Callable[[str | None], None] = lambda error: None) -> NoReturn:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status, problem = 0, None
    try:
        check_system()
        command()
    except SweepError as error:
        status, problem = error.exit_status, str(error)
    except KeyboardInterrupt as interrupt:
        interrupted = interrupt if isinstance(interrupt, Interrupted) else Interrupted()
        status, problem = interrupted.exit_status, str(interrupted)
    with contextlib.suppress(OSError):
        on_exit(problem)
    with contextlib.suppress(OSError):
        if problem:
            print("error: " * (status < 128) + "\n".join(map(printable, problem.split("\n"))), file=sys.stderr)
        sys.stderr.flush()
        sys.stdout.flush()
    os._exit(status)  # all is written and Ray is ended; tearing down the interpreter would only take another second
