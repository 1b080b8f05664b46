"""`program` and `command`: the command line, and reading printed lines."""

import json
import math
import sys

import pytest

from sweeps.errors import InputError
from sweeps.worker.metrics.printed import read_line
from tests.helpers import read_sweep, write

VALUES = {"batch-size": 32, "model.lr": 0.5, "fast": True, "slow": False, "note": "a b ${seed} $(x)"}


def line(command, parameters=VALUES):
    write("train.py", "")
    sweep = read_sweep({"program": "train.py", "command": command, "parameters": parameters, "seed": 7})
    settings = sweep.survey.specs[0].settings
    return sweep.code.command.line(settings.arguments["train"], settings.seed, "/dir", "/args.json")


@pytest.mark.parametrize(
    "macro",
    [
        "args",
        "args_no_equals",
        "args_no_hyphens",
        "args_no_boolean_flags",
        "args_json",
        "args_append_hydra",
        "args_override_hydra",
    ],
)
def test_a_macro_gives_what_wandbs_agent_gives(macro):
    utils = pytest.importorskip("wandb.sdk.launch.sweeps.utils")
    theirs = utils.create_sweep_command_args({"args": {name: {"value": value} for name, value in VALUES.items()}})
    assert line(["echo", f"${{{macro}}}"]) == ["echo", *theirs[macro]]


def test_the_default_command_and_our_own_macros(monkeypatch):
    monkeypatch.setenv("DATA", "/data")
    assert line(None, {"a": 1, "resources.cpus_per_worker": 1}) == ["/usr/bin/env", sys.executable, "train.py", "--a=1"]
    given = [
        "echo",
        "--out=${trial_dir}/x",
        "${seed}",
        "${envvar:DATA}/y",
        "a=${paths.root}",
        1.10,
        "${args_json_file}",
    ]
    assert line(given) == ["echo", "--out=/dir/x", "7", "/data/y", "a=${paths.root}", "1.1", "/args.json"]


def test_nested_parameters_stay_nested_and_dotted_ones_flat():
    parameters = {
        "net": {"parameters": {"depth": 2}},
        "optimizer": "Lion",
        "optimizer.lr": -1,
        "epochs": 0,
        "id": "007",
    }
    assert json.loads(line(["echo", "${args_json}"], parameters)[1]) == parameters | {"net": {"depth": 2}}
    sweep = read_sweep({"program": "train.py", "parameters": parameters})
    assert read_sweep(sweep.to_mapping()).survey.specs[0].identity == sweep.survey.specs[0].identity


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("program: trian.py", "1: program: there is no file .*Did you mean `train.py`"),
        (
            "program: train.py\ncommand:\n - python\n - ${arg}",
            r"4: command: \${arg} is not a macro. Did you mean `args`",
        ),
        ("program: train.py\ncommand: [python, '--out=${trail_dir}']", "Did you mean `trial_dir`"),
        ("program: train.py\ncommand: [python, 'x${args}']", "several words"),
        ("command: [python, '${program}']", "has no `program`"),
        ("command: [python, -u, trian.py]", "there is no file trian.py .*Did you mean `train.py`"),
        ("program: train.py\nmetric: {source: file}", "`source: file` and `file` go together"),
        ("program: train.py\nmetric: {file: '${trail_dir}/a.csv'}", "has no meaning here"),
        ("task: digits\ncwd: trial", "runs in workdir"),
        ("task: digits\nmetric: {step: epoch}", "counts its own evaluations"),
        ("program: train.py\nresume: {args: ['${checkpoint}']}", "needs a pattern"),
        ("program: train.py\nresume: ../last.pt", "not a glob under the trial's folder"),
        ("command: [echo, '${checkpoint}']", "Move that word to resume.args"),
        ("command: [python, -m, deepspeed]\nresources: {workers: 2}", "starts ranks of its own"),
        ("command: [python, -c, pass]\nresources: {workers: 2, gpus_per_worker: 0.5}", "cannot share a GPU"),
        ("command: [no-such-tool]", "there is no command no-such-tool"),
        ("command: [echo, '${envvar:UNSET_HERE}']", "UNSET_HERE is not set"),
        (
            "program: train.py\nmetric: {name: loss, pattern: '(['}",
            "2: metric.pattern: this is not a regular expression",
        ),
        ("program: train.py\nmetric: {name: loss, pattern: 'loss'}", "it has 0 groups"),
        ("program: train.py\nmetric: {name: loss, pattern: '(?P<acc>.*)'}", "no group of the pattern gives the metric"),
        ("defaults: [model]\nhydra: {mode: MULTIRUN}", "but a Hydra config"),
        ("entrypoint: python3 train.py\nsearcher: {name: single}", "but a Determined experiment"),
        ("input_features: []\nhyperopt: {}", "but a Ludwig config"),
        ("seed: 1", "name a script as `program`"),
    ],
)
def test_a_refusal(keys, said):
    write("train.py", "")
    with pytest.raises(InputError, match=said):
        read_sweep(write("sweep.yaml", keys))


@pytest.mark.parametrize(
    ("text", "metric", "pattern", "expected"),
    [
        ("epoch 3 val_loss=0.25, acc: 9e-1", "val_loss", None, {"val_loss": 0.25, "acc": 0.9}),
        ("best_val_loss=0.1 val_loss_ema: 3", "val_loss", None, {}),
        ("train/loss: 0.5", "loss", None, {}),
        ("val loss: 1.5.", "val loss", None, {"val loss": 1.5}),
        ("loss: tensor(-0.5000, grad_fn=<Mean>)", "loss", None, {"loss": -0.5}),
        ("loss: 1,234.5", "loss", None, {"loss": 1234.5}),
        ("loss: 0,25", "loss", None, {}),
        ("loss=inf", "loss", None, {"loss": math.inf}),
        ("loss: infonce", "loss", None, {}),
        ("accuracy: 9012/10000", "accuracy", None, {}),
        ("Namespace(loss='mse', lr=0.1)", "loss", None, {}),
        ('INFO {"val": {"loss": 2}, "name": "x"}', "val.loss", None, {"val.loss": 2}),
        ("{'eval_loss': '0.5', 'epoch': 1.0}", "eval_loss", None, {"eval_loss": 0.5, "epoch": 1}),
        ("Epoch 1: 100%|##| 9/9 [00:01<00:00, 8.1it/s, val_loss=0.31]", "val_loss", None, {}),
        ("Average loss: 0.0412, Accuracy", "loss", r"Average loss: ([0-9.e+-]+)", {"loss": 0.0412}),
        (
            "train 1.5, val 2.5.",
            "val/loss",
            r"train (?P<train>\S+) val (?P<val_loss>\S+)",
            {"train": 1.5, "val/loss": 2.5},
        ),
    ],
)
def test_a_printed_line(text, metric, pattern, expected):
    assert [each.values for each in read_line(text, metric, pattern)] == [expected] * bool(expected)


def program(overrides=(), **keys):
    write("train.py", "")
    return read_sweep({"program": "train.py"} | keys, overrides)


def test_the_longest_of_several_lengths_is_the_whole():
    found = program(parameters={"n_steps": 128, "total_timesteps": 9000}, metric={"step": "step"}, early_terminate=True)
    assert list(found.rungs(found.survey.specs[0])) == [1000, 3000]


def test_a_constraint_does_not_take_our_defaults_for_a_scripts():
    keys = {"parameters": {"batch_size": [4, 64]}, "constraints": ["batch_size * accumulation_steps <= 64"]}
    with pytest.raises(InputError, match="`accumulation_steps` is not a parameter"):
        program(**keys)
    write("task.py", "def train(batch_size, accumulation_steps=2): ...")
    assert len(read_sweep({"task": "task.py"} | keys).survey.specs) == 1


def test_what_a_program_would_not_get_as_meant_has_a_notice():
    keys = {"command": ["echo", "${args_no_hyphens}"]}
    assert "set parameters.seed" in program(["seed=3"], parameters={"seed": 1}).notices[0]
    assert line(keys["command"], {"clip": "null"}) == ["echo", "clip=null"]
    assert "as long as ever" in program(["training.epochs=3"]).notices[0]
    assert not program(training={"epochs": 3}).notices


def test_set_keeps_a_condition_and_opens_a_shorthand():
    parameters = {"opt": ["sgd", "adam"], "decay": {"values": [0.5, 0.9], "when": {"opt": "sgd"}}}
    found = program(["parameters.decay=0.8", "resume.args=--again"], parameters=parameters, resume="last.pt")
    assert {spec.point["opt"]: spec.point.get("decay") for spec in found.survey.specs} == {"sgd": 0.8, "adam": None}
    assert found.file.resume.checkpoint == "last.pt"
