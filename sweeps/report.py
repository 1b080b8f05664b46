"""sweeps report DIR|URI ..."""

import argparse
import os
import sys
from typing import Any

from sweeps.command import JSON_HELP, Parser, run_with_json, show
from sweeps.errors import InputError, SweepError


def make_parser() -> argparse.ArgumentParser:
    description = (
        "Prints a sweep's ranking and writes its reports, also while it runs or after it was killed. Starts no Ray."
    )
    parser = Parser("sweeps report", description=description, allow_abbrev=False)
    parser.add_argument("results", metavar="DIR|URI", nargs="+", help="the results folder, or several to compare")
    parser.add_argument(
        "--output",
        metavar="DIR",
        help="where the reports go (default: the results folder, and for a comparison nowhere)",
    )
    parser.add_argument("--salvage", action="store_true", help="read a damaged record up to the damage")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--watch", action="store_true", help="follow a running sweep until it ends")
    how.add_argument("--trial", metavar="ID", help="print one trial's settings, curve, error and the end of its log")
    how.add_argument(
        "--command", nargs="?", const="", metavar="ID", help="print a shell line that trains the winner, or that trial"
    )
    parser.add_argument("--json", action="store_true", help=JSON_HELP)
    return parser


def main(answer: dict[str, Any]) -> None:
    arguments = make_parser().parse_args()
    if len(arguments.results) > 1:
        _compare(arguments, answer)
    else:
        _report(arguments, answer)


def _compare(arguments: argparse.Namespace, answer: dict[str, Any]) -> None:
    if arguments.watch or arguments.trial is not None or arguments.command is not None:
        raise InputError("--watch, --trial and --command are for one sweep. Name one folder.")
    from sweeps.comparing import read_sweeps
    from sweeps.comparing.reports import report_comparison
    from sweeps.record.storage import Folder

    sweeps = read_sweeps(arguments.results, arguments.salvage)
    text, fields = report_comparison(sweeps, Folder(arguments.output) if arguments.output else None)
    answer |= fields
    show(text)


def _report(arguments: argparse.Namespace, answer: dict[str, Any]) -> None:
    from sweeps.collectors.results import read_record
    from sweeps.record.ownership import ReportFolder
    from sweeps.record.storage import Folder
    from sweeps.reporting.as_json import as_json, trial_as_json
    from sweeps.reporting.by_hand import shell_line
    from sweeps.reporting.evidence import Evidence
    from sweeps.reporting.one_trial import find_trial, trial_text
    from sweeps.reporting.reports import write_reports
    from sweeps.reporting.summary import summary
    from sweeps.reporting.watch import watch

    source = Folder(arguments.results[0])
    record, target = read_record(source, arguments.salvage), Folder(arguments.output or arguments.results[0])
    if arguments.trial is not None:
        evidence = Evidence(record, source)
        show(trial_text(evidence, trial := find_trial(evidence, arguments.trial)))
        answer["trial"] = trial_as_json(evidence, trial)
        return
    if arguments.command is not None:
        evidence = Evidence(record, source)
        if (chosen := find_trial(evidence, arguments.command) if arguments.command else evidence.winner) is None:
            raise SweepError("the sweep has no winner. Name a trial, as in --command t0001.")
        answer["command"] = shell_line(evidence, chosen)
        sys.stdout.buffer.write(os.fsencode(answer["command"]) + b"\n")
        return
    if arguments.watch and record.is_live:
        try:
            watch(source, ReportFolder.of(source, target, record) if target.root != source.root else None)
        except KeyboardInterrupt:  # the sweep goes on
            return
        record = read_record(source)
    reports = write_reports(record, source, target)
    answer |= as_json(reports)
    show(summary(reports))
    if reports.evidence.standings.winner is None:
        raise SweepError(
            "no finished trial has a score."
            + ("" if reports.evidence.finished else " The sweep is running or was interrupted.")
        )


if __name__ == "__main__":
    run_with_json(main)
