"""Scripts as they are, through the command."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from sweeps import load_results
from tests.helpers import events, run, started_in_last_launch, write

OUT = Path("results/sweep")
PARSER = "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('--x', type=float)\nx = parser.parse_args().x\n"


def sweep(source, status=0, env=None, **keys):
    write("train.py", source)
    return run(write("sweep.yaml", {"program": "train.py", "parameters": {"x": [1, 2]}} | keys), status=status, env=env)


def curves(name="val_loss"):
    results = load_results(OUT)
    return {
        each.x: results.epochs[name][results.epochs.trial_id == each.trial_id].tolist()
        for each in results.trials.itertuples()
    }


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_script_sees_what_it_would_on_its_own(method):
    source = """
        import atexit, json, os, sys
        import helper

        directory = sys.argv[1]
        unclosed = open(f"{directory}/seen.json", "w")
        json.dump([__name__, sys.argv[0], sys.argv[2:], os.getcwd(), helper.VALUE], unclosed)
        atexit.register(print, "val_loss: 1")
    """
    notes = ["two words", 'it\'s "so"', "$(touch ran) `touch ran`; ${seed}", "Größe"]
    write("helper.py", "VALUE = 5")
    keys = {
        "command": ["${env}", "${interpreter}", "${program}", "${trial_dir}", "${args}"],
        "resources": {"start_method": method},
    }
    sweep(source, parameters={"my-note": notes}, **keys)
    trials = load_results(OUT).trials
    assert sorted(trials["my-note"]) == sorted(notes)
    for name, note in zip(trials.trial_id, trials["my-note"], strict=True):
        assert json.loads((OUT / f"trials/{name}/seen.json").read_text()) == [
            "__main__",
            "train.py",
            [f"--my-note={note}"],
            f"{OUT.absolute()}/.trees/{name}/tree{os.getcwd()}",
            5,
        ]
    assert not Path("ran").exists()
    assert "--my-note=" in run("sweep.yaml", "--dry-run").stdout


def test_a_variable_that_a_script_sets_comes_before_its_imports():
    source = (
        "import os\nos.environ['OMP_NUM_THREADS'] = '2'\nimport torch\nprint('val_loss =', torch.get_num_threads())"
    )
    sweep(source)
    assert load_results(OUT).trials.score.tolist() == [min(2, os.cpu_count())] * 2


@pytest.mark.slow
def test_a_stop_is_a_signal_a_grace_period_and_a_kill():
    source = PARSER + (
        "import signal, time\n"
        "signal.signal(signal.SIGTERM, lambda *_: print('asked to stop'))\n"
        "for epoch in range(3):\n    print(f'val_loss={x + 1 / (epoch + 1)}')\n    time.sleep(0.1 if x == 1 else 999)"
    )
    sweep(source, early_terminate=True, parameters={"x": 1})
    sweep(source, early_terminate=True)
    best, stopped = load_results(OUT).trials.itertuples()
    assert (best.trial_id, best.epochs_run, stopped.status, stopped.epochs_run) == ("t0001", 3, "stopped", 1)
    assert "asked to stop" in (OUT / "logs/trials/t0002.log").read_text()


def test_any_other_command_with_confirm_and_an_edit():
    write("train.sh", 'echo "score $1.$2"').chmod(0o755)
    keys = {
        "command": ["sh", "train.sh", "${args_no_hyphens}", "${seed}"],
        "parameters": {"x": [1, 2]},
        "confirm": {"seeds": 2},
    }
    file = write("sweep.yaml", keys | {"metric": {"name": "score", "goal": "maximize", "pattern": r"score x=(\S+)"}})
    assert "clearly better" in run(file).stdout
    assert load_results(OUT).confirmation["mean"].tolist() == pytest.approx([2.10000005, 1.10000005], abs=1e-9)
    run(file)
    assert not started_in_last_launch(OUT)
    write("train.sh", 'echo "score $1.$2" # edited')
    assert "train.sh changed" in run(file).stderr


def test_sweeps_log_counts_once_where_the_script_also_prints():
    source = (
        PARSER
        + "import sweeps\nfor epoch in (1, 2):\n    print(f'val_loss={x:.0f}')\n    sweeps.log({'lr': epoch})\n    sweeps.log({'val_loss': x + epoch / 8})"
    )
    sweep(source)
    assert (curves(), curves("lr")[1]) == ({1: [1.125, 1.25], 2: [2.125, 2.25]}, [1, 2])
    assert subprocess.check_output([sys.executable, "train.py", "--x=1"], text=True) == "val_loss=1\n" * 2


def test_a_script_that_fails_or_never_gives_the_metric():
    errors = sweep(PARSER + "print('loading')\nraise KeyError('label')", status=1).stderr
    assert all(each in errors for each in ("loading", 'train.py", line 6', "KeyError: 'label'", "exited with status 1"))
    errors = sweep(PARSER + "print('Test set: Average loss 0.5')", status=2).stderr
    assert all(
        each in errors for each in ("never gave the metric `val_loss`", "pattern:", "Test set: Average loss 0.5")
    )
    errors = sweep(PARSER + "print('step 1, val_loss 0.5')", status=2).stderr
    assert "pattern: 'val_loss +([0-9.e+-]+)'" in errors
    assert "does not get x" in sweep("print('val_loss=1')", status=2, command=["${interpreter}", "${program}"]).stderr


WANDB = """
    import wandb

    wandb.login()
    wandb.init(config={"x": 99, "epochs": 2}, mode="online")
    assert wandb.run.offline
    wandb.config.update({"x": 98}, allow_val_change=True)
    for epoch in range(wandb.config.epochs):
        print("val_loss: 77")
        wandb.log({"train": {"loss": 0.5}, "note": "text"})
        wandb.log({"val_loss": wandb.config.x - epoch * wandb.config.net["step"]})
    wandb.summary["test_loss"] = 3
"""


@pytest.mark.parametrize(
    "command",
    [["${interpreter}", "${program}"], ["sh", "-c", '"$0" "$1"', "${interpreter}", "${program}"]],
    ids=["warm", "wrapped"],
)
@pytest.mark.slow
def test_wandb_and_nothing_is_sent(command):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        parameters = {"x": [1, 2], "net": {"parameters": {"step": 1e-5}}}
        sweep(
            WANDB,
            command=command,
            parameters=parameters,
            env={"WANDB_MODE": "online", "WANDB_BASE_URL": url, "WANDB_API_KEY": "0" * 40},
        )
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert curves() == {1: [1, 1 - 1e-5], 2: [2, 2 - 1e-5]}
    assert load_results(OUT).best[["train.loss", "test_loss"]].tolist() == [0.5, 3]
    assert len(list(OUT.glob("trials/*/wandb/offline-run-*"))) == 2


def test_wandbs_summary_alone():
    sweep(
        "import wandb\nrun = wandb.init()\nrun.log({'step_loss': 9})\nrun.summary['val_loss'] = 5\nrun.summary.update({'val_loss': run.config.x})"
    )
    assert curves() == {1: [1], 2: [2]}


@pytest.mark.parametrize("logger", ["WandbLogger(save_dir=sys.argv[1])", "TensorBoardLogger(sys.argv[1])"])
@pytest.mark.slow
def test_lightnings_loggers(logger):
    source = f"""
        import sys
        import lightning, torch
        from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(1, 1)
            def training_step(self, batch):
                return self.layer(batch).sum()
            def validation_step(self, batch):
                self.log("val_loss", float(sys.argv[2][4:]) + 2 ** -(self.current_epoch + 12), prog_bar=True)
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        loader = torch.utils.data.DataLoader(torch.ones(1, 1))
        lightning.Trainer(max_epochs=3, logger={logger}, log_every_n_steps=1).fit(Model(), loader, loader)
    """
    sweep(source, command=["${interpreter}", "${program}", "${trial_dir}", "${args}"])
    assert curves() == {x: [x + 2**-power for power in (12, 13, 14)] for x in (1, 2)}
    assert len(events(OUT, "start")) == 2
