"""python -m sweeps.init -- python train.py --epochs 3"""

import argparse
import os
import shlex
import signal
import sys

from sweeps.command import run_command, show
from sweeps.errors import InputError


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "sweeps init",
        description="Runs your training command once, and writes a sweep file for it.",
        usage="%(prog)s [--output FILE] [--timeout DURATION] (-- COMMAND ... | task.py)",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--output", default="sweep.yaml", metavar="FILE", help="the file to write (default: sweep.yaml)"
    )
    parser.add_argument("--timeout", default="2m", metavar="DURATION", help="the longest that it may run (default: 2m)")
    parser.add_argument("task", nargs="?", help="a task's file, in place of a command")
    return parser


def parse_arguments() -> argparse.Namespace:
    parser, words = make_parser(), sys.argv[1:]
    own, command = (words[: words.index("--")], words[words.index("--") + 1 :]) if "--" in words else (words, [])
    arguments, unknown = parser.parse_known_args(own)
    if unknown or bool(command) == bool(arguments.task):
        parser.error("give a task's file, or put -- before a command: sweeps init -- python train.py --epochs 3")
    arguments.command = command
    return arguments


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from pydantic import TypeAdapter, ValidationError

    from sweeps.init.guessing import guess, inventory
    from sweeps.init.survey import survey_command, survey_task
    from sweeps.init.writing import sweep_text
    from sweeps.spec.schema import Duration

    try:
        seconds = TypeAdapter(Duration).validate_python(arguments.timeout)
    except ValidationError:
        raise InputError(f"--timeout: {arguments.timeout!r} is not a duration. Write it like 90s or 5m.") from None
    output = arguments.output
    if os.path.lexists(output):
        raise InputError(f"{output} exists already, and is left as it is. Choose another name with --output.")
    if not os.access(os.path.dirname(output) or ".", os.W_OK):
        raise InputError(f"{output} cannot be written. Choose a file in a folder that exists, with --output.")
    seen = survey_task(arguments.task, seconds) if arguments.task else survey_command(arguments.command, seconds)
    show(seen.mask("\n".join(inventory(seen))))
    entries = guess(seen, os.path.relpath(".", os.path.dirname(output) or "."))
    with open(output, "x", encoding="utf-8") as file:
        file.write(sweep_text(entries))
    guesses = (f"- {entry.key}: {entry.comment}" for entry in entries if entry.is_guess)
    following = f"Check these guesses in {output}, and then: sweeps run {shlex.quote(output)}"
    show("\n".join(["", "Guessed:", *guesses, "", following]))


if __name__ == "__main__":
    run_command(main)
