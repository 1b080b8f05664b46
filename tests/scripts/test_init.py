"""`python -m sweeps.init`: the file that it writes must run as it is."""

import shutil
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from benchmarks.harness import ROOT, Launch
from sweeps import load_results
from tests.helpers import BLOBS, finish, run, snapshot, write

ARGPARSE = """
    import argparse, os, time
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("-l", "--lr", type=float, default=0.5)
    parser.add_argument("--weight-decay", type=float, default=0)
    parser.add_argument("--warmup-epochs", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--output", default="out")
    given = parser.parse_args()
    os.makedirs(f"{given.output}/run", exist_ok=True)
    for epoch in range(given.epochs):
        with open(f"{given.output}/run/summary.csv", "a") as file:
            print("epoch,train_loss,eval_top1\\n" * (not epoch) + f"{epoch},1,{epoch - given.lr}", file=file)
"""
HUGGING_FACE = """
    import transformers
    (given,) = transformers.HfArgumentParser(transformers.TrainingArguments).parse_args_into_dataclasses()
    for epoch in range(int(given.num_train_epochs)):
        print({"eval_loss": given.learning_rate / (1 + epoch), "eval_runtime": 1, "epoch": epoch})
"""


def init(*arguments, status=0):
    return finish(Launch([sys.executable, "-m", "sweeps.init", *arguments]), status)


def written(name="sweep.yaml"):
    return YAML(typ="safe").load(Path(name))


def runs(name="sweep.yaml"):
    run(name, "--set=run_cap=2", "--output=checked")
    trials = load_results("checked").trials
    assert trials.score.nunique() > 1 and trials.score.count() == 3
    return trials[trials.baseline].iloc[0]


def test_argparse():
    write("train.py", ARGPARSE)
    said = init("--", "python", "train.py", "two words", "-l", "0.1", "--epochs=4").stdout
    assert "lr=0.1" in said and "eval_top1, train_loss" in said and "Guessed:" in said
    file = written()
    assert file["command"] == ["${interpreter}", "${program}", "two words", "--output=${trial_dir}", "${args}"]
    assert file["metric"] == {"name": "eval_top1", "goal": "maximize", "file": "${trial_dir}/**/summary.csv"}
    assert file["baseline"] == {"lr": 0.1, "weight-decay": 0, "warmup-epochs": 1}
    assert file["parameters"]["lr"] == {"around": 0.1} and file["parameters"]["warmup-epochs"]["min"] == 0
    assert runs().score == 2.9
    assert "exists already" in init("--", "python", "train.py", "x", status=2).stderr and written() == file


@pytest.mark.slow
def test_hydra():
    shutil.copytree(ROOT / "examples/hydra_script", ".", dirs_exist_ok=True)
    init("--output", "own.yaml", "--", "python", "train.py", "optimizer.lr=0.2")
    assert written("own.yaml")["metric"]["name"] == "val/accuracy"
    assert runs("own.yaml")["optimizer.lr"] == 0.2


@pytest.mark.slow
def test_hugging_face_arguments():
    write("train.py", HUGGING_FACE), Path("sweeps").mkdir()
    init("--output=sweeps/hf.yaml", "--", "python", "train.py", "--output_dir", "out", "--learning-rate", "3e-4")
    assert runs("sweeps/hf.yaml").score == pytest.approx(1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "code", [Path(BLOBS).read_text(), "def train(lr=0.1):\n    return {'val_error': lr}"], ids=["loop", "own"]
)
def test_a_task(code):
    init(write("task.py", code).name)
    assert runs().status == "completed"


def test_an_output_file_and_a_schedules_step_size():
    source = """
        import argparse
        parser = argparse.ArgumentParser()
        for name, default in {"step-size": 30, "lr": 0.1, "output": "model.pt"}.items():
            parser.add_argument(f"--{name}", type=type(default), default=default)
        open(parser.parse_args().output, "w").close()
        print("val_mape=1")
    """
    said = init("--", "python", write("train.py", source).name).stdout
    assert "--output=${trial_dir}/model.pt" in written()["command"] and written()["baseline"] == {"lr": 0.1}
    assert "val_mape, where lower is better" in said


def test_a_command_that_runs_for_ever_is_ended():
    write("train.py", "import time\nprint('Test set: Average loss: 0.3')\ntime.sleep(999)")
    init("--timeout=4", "--", "python", "train.py", "--lr", "0.1")
    assert written()["metric"]["pattern"].startswith("Test set: Average loss:") and written()["baseline"] == {"lr": 0.1}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--", "python", "-c", "raise KeyError('label')"], "KeyError: 'label'"),
        (["--", "python", "-c", "print('hello')"], "no metric was seen"),
        (["--", "train.py"], "Put python before it"),
        (["python", "train.py"], "put -- before a command"),
        (["missing.py"], "there is no task file"),
        (["--timeout=soon", "task.py"], "is not a duration"),
    ],
)
def test_a_refusal(arguments, said):
    assert said in init(*arguments, status=2).stderr and not Path("sweep.yaml").exists()


@pytest.mark.parametrize("is_absolute", [False, True])
def test_it_changes_no_file_and_writes_a_macro_for_a_token(is_absolute):
    source = """
        import argparse, os
        parser = argparse.ArgumentParser()
        for name in ("--out", "--hub-token"):
            parser.add_argument(name)
        parser.add_argument("--lr", type=float, default=0.1)
        given = parser.parse_args()
        for name in ("model", "epoch_1"):
            open(f"{given.out}/{name}", "w").write("half trained")
        print(f"val_loss={given.lr}")
    """
    write("train.py", source), write("runs/model", "finished")
    before, out = snapshot("."), Path("runs").absolute() if is_absolute else "runs"
    done = init("--", "python", "train.py", "--out", out, "--hub-token", "hf_0123456789")
    text = Path("sweep.yaml").read_text()
    assert snapshot(".") == before | {Path("sweep.yaml"): text.encode()}
    assert "hf_0123456789" not in text + done.stdout + done.stderr and "Export HUB_TOKEN" in text
    assert written()["command"][2:5] == ["--hub-token", "${envvar:HUB_TOKEN}", "--out=${trial_dir}"]


def test_a_config_file_with_its_seed_and_a_checkpoint():
    source = """
        import argparse, torch, yaml
        parser = argparse.ArgumentParser()
        parser.add_argument("-c"), parser.add_argument("--lr", type=float), parser.add_argument("--resume")
        config = yaml.safe_load(open(parser.parse_args().c))
        optimizer = torch.optim.SGD([torch.zeros(1)], config["optim"]["lr"])
        print("using: 4")
        for epoch in range(config["epochs"]):
            optimizer.step(), torch.save({}, f"checkpoint-{epoch}.pt")
            print(f"val_loss={config['optim']['lr'] / (1 + epoch)}")
    """
    write("train.py", source), write("c.yaml", "probe: {lr: 0.5}\noptim: {lr: 0.25}\nepochs: 2\nseed: 7")
    assert "using" not in init("--", "python", "train.py", "-c", "c.yaml").stdout
    file = written()
    assert (file["command"][2:], file["config"], file["seed"]) == (["-c", "${config}"], "c.yaml", 7)
    assert (file["baseline"], file["parameters"]["seed"]) == ({"optim.lr": 0.25}, "${seed}")
    assert file["resume"] == {"checkpoint": "checkpoint-*.pt", "args": ["--resume=${checkpoint}"]}


def test_words_with_their_defaults_in_a_file():
    source = """
        import json, sys
        given = json.load(open("defaults.json")) | {word.split("=")[0]: float(word.split("=")[1]) for word in sys.argv[1:]}
        print(f"val_loss={given['lr0'] * given['size']}")
    """
    write("train.py", source), write("defaults.json", {"lr0": 0.5, "size": 1})
    init("--", "python", "train.py", "size=3")
    assert written()["command"][2:] == ["size=3", "${args_no_hyphens}"] and runs().score == 1.5


@pytest.mark.slow
def test_torchrun():
    write("train.py", ARGPARSE)
    init("--", sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "train.py", "data")
    assert written()["resources"] == {"workers": 2} and written()["command"][:3] == [
        "${interpreter}",
        "${program}",
        "data",
    ]


@pytest.mark.parametrize(("reports", "noise", "window"), [(10, 0, None), (200, 500, 50)])
def test_only_many_noisy_returns_get_a_window(reports, noise, window):
    write("train.py", f"for i in range({reports}):\n    print(f'episode_reward={{i + {noise} * (i % 2)}}')")
    init("--", "python", "train.py", "--lr=0.1")
    assert written()["metric"].get("window") == window


def test_a_metric_of_each_batch_gives_way_to_the_epochs():
    source = """
        import sweeps
        for epoch in (1, 2):
            for batch in range(50):
                sweeps.log({"accuracy/valid": batch % 7})
            print(f"val_loss={1 / epoch}")
    """
    init("--", "python", write("train.py", source).name)
    assert written()["metric"]["name"] == "val_loss"
