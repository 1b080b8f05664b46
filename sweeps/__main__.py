"""sweeps COMMAND ..., which is also python -m sweeps COMMAND ..."""

import argparse
import runpy
import sys

COMMANDS = {
    "init": "write a sweep file for your training command",
    "run": "run a sweep, or resume it",
    "report": "print a sweep's ranking and write its reports, or compare several",
    "steer": "add a trial to a running sweep, stop one, or finish",
    "join": "lend this machine to a running sweep",
    "check": "check the built-in loop on this machine's devices",
}


def main() -> None:
    listing = "\n".join(f"  {name:8}{purpose}" for name, purpose in COMMANDS.items())
    parser = argparse.ArgumentParser(
        "sweeps",
        usage="%(prog)s COMMAND ...",
        description=f"Tunes a PyTorch model. Each command has its own --help.\n\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, help=argparse.SUPPRESS)
    name = parser.parse_args(sys.argv[1:2]).command
    del sys.argv[1]
    runpy.run_module(f"sweeps.{name}", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
