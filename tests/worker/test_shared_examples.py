"""The store of examples in a real sweep. tests/trainables/test_sharing.py has the rest."""

import time
from pathlib import Path

import pytest

from benchmarks.harness import Launch
from sweeps import load_results
from tests.helpers import BLOBS, LOCAL_SWEEP, events, run, wait_until, write
from tests.trainables.support import curve, train

TASK = f"""
    import os, sys, time, torch
    sys.path.insert(0, {str(Path(BLOBS).parent)!r})
    import blobs

    build_model = blobs.build_model

    class Noisy(torch.utils.data.TensorDataset):
        scale = 1

        def __getitem__(self, index):
            time.sleep(0.001)
            inputs, label = super().__getitem__(index)
            return inputs * Noisy.scale + torch.rand(6), label

    def load_data():
        Noisy.scale = 1
        return [Noisy(*each.tensors) for each in blobs.load_data()]

    def compute_loss(model, batch, turn):
        if model.steps == 12:
            Noisy.scale = 2 if turn == 2 else 1
            if "SWEEPS_SCRATCH" in os.environ:
                open("scratch", "w").write(os.environ["SWEEPS_SCRATCH"])
            while turn == 1 and os.path.exists("hold"):
                time.sleep(0.05)
        return blobs.compute_loss(model, batch)
"""


@pytest.mark.slow
def test_a_trial_whose_dataset_turns_out_to_differ_starts_over_and_no_kill_leaves_the_store_behind():
    write("task.py", TASK), write("hold", "")
    sweep = {
        "task": "task.py",
        "parameters": {"turn": [1]},
        "training": {"epochs": 3, "batch_size": 8, "share_data": True},
    }
    file, stores = write("sweep.yaml", sweep | {"resources": {"max_concurrent": 1, "shared_data_mb": 7}}), []
    assert "shared  up to 7 MB of prepared examples" in run(file, "--dry-run", "--set=parameters.turn=0").stdout
    for kill in ("kill_all", "kill"):
        Path("scratch").unlink(missing_ok=True)
        with Launch([*LOCAL_SWEEP, file, f"--output={kill}"]) as launch:
            stores.append(
                Path(wait_until(lambda: Path("scratch").exists() and Path("scratch").read_text(), launch), "examples")
            )
            assert list(stores[-1].iterdir())
            getattr(launch, kill)()
            assert not launch.survivors()
        time.sleep(2)
    assert not any(each.exists() for each in stores)

    turns = "--set=parameters.turn=[3, 2, 0]", "--set=baseline={turn: 0}"
    said = run(file, *turns).stderr
    assert said.count("its dataset changes as it trains. Such a trial starts over") == 1
    results = load_results("results/sweep")
    assert len(events("results/sweep", "start")) == 4
    assert "starts over" not in run(file, *turns, "--set=training.share_data=false", "--output=off").stderr
    assert load_results("off").epochs.equals(results.epochs)
    for trial in results.trials.itertuples():
        alone = train(write(f"alone{trial.turn}.py", TASK), parameters={"turn": trial.turn}, epochs=3)
        assert results.epochs.val_loss[results.epochs.trial_id == trial.trial_id].tolist() == curve(alone)
