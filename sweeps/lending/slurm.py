"""What a lender takes from the Slurm job that it runs in."""

import os
import re
import subprocess
import time

_LONGEST_DRAIN, _SHARE_TO_DRAIN = 300, 0.25


def cpus() -> int | None:
    """Slurm need not bind a job to its cores."""
    return int(count) if (count := os.environ.get("SLURM_CPUS_ON_NODE", "")).isdigit() else None


def seconds_until_drain() -> float:
    """At its time limit, Slurm signals every process of the job at once, so the trials must have moved by then."""
    left = _seconds_left()
    return left - min(left * _SHARE_TO_DRAIN, _LONGEST_DRAIN)


def _seconds_left() -> float:
    if (end := os.environ.get("SLURM_JOB_END_TIME", "")).isdigit():  # from Slurm 23.02 on
        return int(end) - time.time()
    if not (job := os.environ.get("SLURM_JOB_ID")):
        return float("inf")
    try:
        command, in_seconds = ["squeue", "--noheader", f"--jobs={job}", "--format=%A %e"], {"SLURM_TIME_FORMAT": "%s"}
        said = subprocess.run(command, env=os.environ | in_seconds, capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return float("inf")
    # The last job of an array has the array's own id, which lists them all.
    own = re.search(rf"^{job} (\d+)$", said, re.MULTILINE)
    return int(own[1]) - time.time() if own else float("inf")
