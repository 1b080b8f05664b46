"""sweeps join DIR"""

import argparse

from sweeps.command import Parser, run_command, show
from sweeps.errors import InputError


def make_parser() -> argparse.ArgumentParser:
    description = "Lends this machine, or this Slurm job, to a sweep that runs with --listen. SIGTERM drains it."
    parser = Parser("sweeps join", description=description, allow_abbrev=False)
    parser.add_argument("folder", metavar="DIR|URI", help="the sweep's results folder")
    parser.add_argument("--cpus", type=int, metavar="N", help="lend only so many cores")
    parser.add_argument(
        "--idle", type=float, default=10, metavar="MINUTES", help="exit after so long with nothing to do (default: 10)"
    )
    return parser


def main() -> None:
    given = make_parser().parse_args()
    if not given.idle > 0 or (given.cpus is not None and given.cpus < 1):
        raise InputError("--cpus and --idle need numbers above 0.")
    from sweeps.lending.lender import Lender
    from sweeps.record.storage import Folder

    show(Lender(Folder(given.folder), given.idle * 60, given.cpus, show).run())


if __name__ == "__main__":
    run_command(main)
