"""27 settings of the Trainer example, with pausing and without: python -m benchmarks.script_pausing"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.harness import ROOT, SWEEP, offline, timed
from sweeps import load_results
from sweeps.record.state import Record
from sweeps.record.storage import Folder

# Two layers of the encoder and half of the texts, on one worker, so that two cores can train every setting to its end.
CHANGES = {
    "parameters": "{learning_rate: [3e-4, 3e-3, 3e-2], warmup_steps: [0, 10, 40],"
    " per_device_train_batch_size: [8, 16, 32], num_train_epochs: 9, layers: 2, examples: 300}",
    "resources.workers": 1,
}


def seconds_to_resume(record: Record) -> float:
    """The median time from the request to go on until the next report, less that of the quickest epoch."""
    extra = []
    for trial in (trial for trial in record.members.values() if trial.pauses):
        quickest = min(epoch.seconds for epoch in trial.epochs)
        for attempt, step in zip(trial.attempts[1:], trial.pauses, strict=True):
            if attempt.began:
                extra.append(attempt.began - attempt.requested + trial.epochs[step].seconds - quickest)
    return median(extra)


if __name__ == "__main__":
    with offline(), tempfile.TemporaryDirectory() as scratch:
        example = shutil.copytree(ROOT / "examples/trainer_script", Path(scratch, "example"))
        subprocess.run([sys.executable, example / "make_csv.py"], check=True)
        command = [*SWEEP, example / "sweep.yaml", *(f"--set={key}={value}" for key, value in CHANGES.items())]
        whole_seconds, _ = timed(
            [*command, f"--output={scratch}/whole", "--set=early_terminate=false", "--set=resume=false"]
        )
        whole = load_results(f"{scratch}/whole")
        print(f"without pausing: {len(whole.epochs)} epochs in {whole_seconds:.0f} s")
        for method in ("bayes", "grid"):
            output = f"{scratch}/{method}"
            seconds, _ = timed([*command, f"--output={output}", f"--set=method={method}", "--set=run_cap=27"])
            record, winner = Record.read(Folder(output)), load_results(output).best_params
            assert winner
            place = 1 + int((whole.trials[list(winner)] == list(winner.values())).all(axis=1).argmax())
            share = sum(trial.epochs_spent for trial in record.members.values()) / len(whole.epochs)
            print(f"{method}: {share:.2f} of the epochs in {seconds:.0f} s, and its winner is number {place}")
            print(f"  a resume, with the script's own loading, takes {seconds_to_resume(record):.1f} s beyond an epoch")
