"""python -m sweeps.steer DIR|URI (--add NAME=VALUE ... | --stop ID | --finish)"""

import argparse
import time

from sweeps.command import run_command, show
from sweeps.errors import InputError, SweepError

_SECONDS_TO_ANSWER, _SECONDS_BETWEEN_LOOKS = 120, 0.2  # a killed launch's lease must have time to lapse


def make_parser() -> argparse.ArgumentParser:
    description = "Steers a running sweep, from any machine that can write to its results folder."
    parser = argparse.ArgumentParser("sweeps steer", description=description, allow_abbrev=False)
    parser.add_argument("results", metavar="DIR|URI", help="the results folder")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument(
        "--add", nargs="+", metavar="NAME=VALUE", help="train one more trial; what it leaves out is drawn"
    )
    action.add_argument("--stop", metavar="ID", help="end a running or paused trial as stopped")
    action.add_argument("--finish", action="store_true", help="start no more trials, and go on to confirm and report")
    return parser


def main() -> None:
    arguments = make_parser().parse_args()
    from sweeps.record import requests
    from sweeps.record.journal import has_record
    from sweeps.record.lock import is_held
    from sweeps.record.state import Record
    from sweeps.record.storage import Folder

    folder = Folder(arguments.results)
    if not has_record(folder):
        raise InputError(f"{folder.shown} holds no sweep's results. Name the folder that a sweep wrote: results/NAME.")
    not_running = InputError(f"no sweep is running in {folder.shown}. Start it, or put the setting under `enqueue`.")
    if not is_held(folder):
        raise not_running
    if arguments.finish:
        request = requests.Request(action="finish")
    else:
        request = requests.Request(action="add" if arguments.add else "stop", words=arguments.add or [arguments.stop])
    name, deadline = requests.ask(folder, request), time.monotonic() + _SECONDS_TO_ANSWER
    while (answer := requests.take_answer(folder, name)) is None and is_held(folder):
        if time.monotonic() > deadline:
            raise SweepError("the sweep has not answered. The request waits for it, so do not send it again.")
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    if answer is None:  # the launch has ended, perhaps between recording the request and answering it
        requests.withdraw(folder, name)
        if not (recorded := Record.read(folder).requests.get(name)):
            raise not_running
        answer = requests.Answer(accepted=True, text=recorded["text"])
    if not answer.accepted:
        raise InputError(answer.text)
    show(answer.text)


if __name__ == "__main__":
    run_command(main)
