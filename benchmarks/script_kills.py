"""Kills a sweep of a script that resumes, at seeded moments, and compares it with the curves that it must give.

python -m benchmarks.script_kills [COUNT]
"""

import contextlib
import json
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.harness import SWEEP, TASKS, Launch, offline, timed
from benchmarks.kills import VICTIMS, Outcome
from sweeps import load_results

RATES, EPOCHS = [0.1, 0.3], 5


def sweep_file(flags: list[str]) -> dict[str, object]:
    return {
        "program": str(TASKS / "saving_script.py"),
        "command": ["${interpreter}", "${program}", "--out=${trial_dir}", *flags, "${args}"],
        "share": ["begun.log"],
        "parameters": {"rate": RATES, "epochs": EPOCHS},
        "resume": {"checkpoint": "checkpoint*", "args": ["--resume=${checkpoint}"]},
    }


def true_curve(rate: float, epochs: int = EPOCHS) -> list[float]:
    weight = 5.0
    return [weight := weight - rate * weight for _ in range(epochs)]


def begun(folder: Path, what: str) -> list[list[str]]:
    """The rate, the epoch and the process of each epoch or save that was begun."""
    lines = (line.split() for line in (folder / "begun.log").read_text().split("\n")[:-1])
    return [words[1:] for words in lines if words[0] == what]


def kill_and_rerun(seed: int) -> Outcome:
    generator, victim, cue = random.Random(seed), VICTIMS[seed % 3], ("save", "epoch")[seed % 2]
    flags = [flag for flag in ("--overwrite", "--save-first") if generator.random() < 0.5]
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch)).joinpath("sweep.yaml").write_text(json.dumps(sweep_file(flags)))
        (folder / "begun.log").touch()
        command, after = [*SWEEP, folder / "sweep.yaml", "--output", folder / "out"], generator.randint(1, 2 * EPOCHS)
        with Launch(command) as launch:
            while len(begun(folder, cue)) < after and launch.poll() is None:
                time.sleep(0.005)
            time.sleep(generator.uniform(0, 0.2 if cue == "save" else 0.6))
            if victim == "worker":
                with contextlib.suppress(psutil.NoSuchProcess):
                    psutil.Process(int(begun(folder, cue)[-1][2])).kill()
            else:
                launch.kill() if victim == "driver" else launch.kill_all()
            launch.communicate(timeout=300)
            left = len(launch.survivors())
        timed(command)
        results = load_results(folder / "out")
        curves = results.epochs.merge(results.trials[["trial_id", "rate"]]).groupby("rate").val_loss.agg(list)
        same = curves.to_dict() == {rate: true_curve(rate) for rate in RATES} and results.best_params["rate"] == max(
            RATES
        )
        # Only epochs that were trained to their end twice count, and a save follows each of those.
        repeated = max(Counter(rate for rate, _, _ in begun(folder, "save")).values()) - EPOCHS
        # With no optimizer, a save is copied when the next begins, and the first resume repeats a report as its check.
        return Outcome(
            f"seed {seed}: {victim} in {cue} {after} {' '.join(flags)}", same, repeated, left, repeats_allowed=2
        )


if __name__ == "__main__":
    with offline(), ThreadPoolExecutor(2) as pool:
        outcomes = list(pool.map(kill_and_rerun, range(int(sys.argv[1]) if sys.argv[1:] else 20)))
    print(*outcomes, f"{sum(outcome.passed for outcome in outcomes)} of {len(outcomes)} passed", sep="\n")
    sys.exit(not all(outcome.passed for outcome in outcomes))
