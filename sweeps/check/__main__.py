"""sweeps check"""

import argparse
import tempfile

from sweeps.command import run_command, show
from sweeps.errors import InputError, SweepError


def make_parser() -> argparse.ArgumentParser:
    description = "Tries a trial's whole way on this machine's GPU, in about a minute. Starts no Ray."
    parser = argparse.ArgumentParser("sweeps check", description=description, allow_abbrev=False)
    parser.add_argument("--cpu", action="store_true", help="run the checks that need no GPU, on the CPU")
    return parser


def main() -> None:
    on_cpu = make_parser().parse_args().cpu
    import torch

    from sweeps.check.bench import Bench, Mismatch
    from sweeps.check.checks import CHECKS, rates
    from sweeps.worker.gpus import own_gpus

    count = 0 if on_cpu else torch.cuda.device_count()
    device = "cuda" if count else "mps" if torch.backends.mps.is_available() and not on_cpu else "cpu"
    if device == "cpu" and not on_cpu:
        cause = "finds no GPU. See `nvidia-smi`" if torch.backends.cuda.is_built() else "is built without CUDA"
        raise InputError(f"torch {torch.__version__} {cause}. --cpu runs the checks that need none.")
    gpus = own_gpus(count)
    show(f"torch {torch.__version__} on {device}{f', {count} GPU(s)' * bool(count)}")
    failed = 0
    with tempfile.TemporaryDirectory() as scratch, Bench(device, gpus, scratch) as bench:
        for check in CHECKS:
            try:
                skipped = check(bench)
                show(f"skipped  {check.__doc__} ({skipped})" if skipped else f"ok       {check.__doc__}")
            except Mismatch as mismatch:
                failed += 1
                show(f"FAILED   {check.__doc__}: {mismatch}")
        try:
            show(f"rate     {rates(bench)}")
        except Mismatch as mismatch:
            show(f"rate     unknown: {mismatch}")
    if failed:
        raise SweepError(f"{failed} of {len(CHECKS)} checks failed. Do not trust a sweep's use of what they name.")


if __name__ == "__main__":
    run_command(main)
