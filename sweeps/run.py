"""python -m sweeps.run sweep.yaml"""

import argparse
import contextlib
import signal
import time
from dataclasses import fields
from typing import Any

from sweeps.command import JSON_HELP, Parser, run_with_json, show
from sweeps.errors import InputError, Interrupted


def make_parser() -> argparse.ArgumentParser:
    parser = Parser("sweeps run", description="Runs a sweep. The same command resumes it.", allow_abbrev=False)
    parser.add_argument("file", metavar="sweep.yaml", help="the sweep file, or with --replay a results folder")
    parser.add_argument("--output", metavar="DIR|URI", help="where the results go (default: results/NAME)")
    parser.add_argument(
        "--address", help="a Ray cluster's host:port, or auto (default: RAY_ADDRESS, else a private Ray)"
    )
    parser.add_argument(
        "--listen", nargs="?", const="", metavar="ADDRESS", help="let other machines join, at this address of this one"
    )
    parser.add_argument("--head-only", action="store_true", help="with --listen, train nothing on this machine")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a key of the file, as in training.epochs=3; the value is read as YAML",
    )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="check the file and the task, show the plan, and forecast its cost on this machine",
    )
    parser.add_argument("--fresh", action="store_true", help="start over, and set the old results aside")
    parser.add_argument(
        "--keep-trials", action="store_true", help="keep earlier trials although the task's code changed"
    )
    parser.add_argument("--retry-failed", action="store_true", help="train failed and out_of_memory trials again")
    parser.add_argument("--salvage", action="store_true", help="go on from a damaged record, and keep the original")
    parser.add_argument("--replay", metavar="ID", help="train one trial again; give its results folder as the file")
    parser.add_argument("--json", action="store_true", help=JSON_HELP)
    return parser


def _terminated(number: int, frame: object) -> None:
    raise Interrupted(number)


def main(answer: dict[str, Any]) -> None:
    began, arguments = time.time(), make_parser().parse_args()
    if arguments.fresh and arguments.keep_trials:
        raise InputError("--fresh sets all trials aside and --keep-trials keeps them. Give one.")
    signal.signal(signal.SIGTERM, _terminated)
    from sweeps.engine_process import engine_ahead

    with (
        contextlib.nullcontext() if arguments.dry_run else engine_ahead(arguments.address, arguments.listen is not None)
    ):
        _run(arguments, began, answer)


def _run(arguments: argparse.Namespace, began: float, answer: dict[str, Any]) -> None:
    from sweeps.spec.checking import read_draft

    if arguments.replay is None:
        draft = read_draft(arguments.file, arguments.set)
    else:
        from sweeps.reporting.one_trial import replay_draft

        draft = replay_draft(arguments.file, arguments.replay, arguments.set)
    from sweeps.launch import Options, launch, no_winner

    options = Options(**{field.name: getattr(arguments, field.name) for field in fields(Options)})
    if arguments.dry_run:
        from sweeps.preview.plan import show_plan

        answer |= show_plan(draft, options, show)
        return
    reports = launch(draft, options, began)
    from sweeps.reporting.as_json import as_json
    from sweeps.reporting.summary import summary

    answer |= as_json(reports)
    show(summary(reports))
    if reports.evidence.standings.winner is None:
        raise no_winner(reports)


if __name__ == "__main__":
    run_with_json(main)
