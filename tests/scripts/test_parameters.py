"""Every parameter arrives, or the sweep says that it did not. The winner can be trained again by hand."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import yaml

from sweeps import load_results
from tests.helpers import events, report, run, started_in_last_launch, write

OUT = Path("results/sweep")
SHOW = "\nprint('GOT', json.dumps(got)); print(f'val_loss={len(json.dumps(got))}')"


def sweep(source, text, status=0):
    write("train.py", "import argparse, json, sys\n" + textwrap.dedent(source))
    return run(write("sweep.yaml", "program: train.py\n" + textwrap.dedent(text)), status=status)


def got_in(text):
    return json.loads(text.partition("GOT ")[2].splitlines()[0])


def got():
    return [got_in(path.read_text()) for path in sorted(OUT.glob("logs/trials/*.log"))]


def by_hand(*trial, **variables):
    """In a fresh copy of the project."""
    line = report(OUT, "--command", *trial).stdout
    shutil.rmtree("../fresh", ignore_errors=True)
    shutil.copytree(".", "../fresh", ignore=shutil.ignore_patterns("results"))
    environment = os.environ | variables | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert line.count("\n") == 1
    done = subprocess.run(["bash", "-c", line], cwd="../fresh", env=environment, capture_output=True, text=True)
    assert done.returncode == 0, line + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch, in_scratch_folder):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


PARSERS = {
    "argparse": """
        parser = argparse.ArgumentParser()
        parser.add_argument("--dims", type=float, nargs="+")
        parser.add_argument("--amp", action="store_true")
        parser.add_argument("--flip", action=argparse.BooleanOptionalAction, default=True)
        parser.add_argument("--no-shuffle", dest="shuffle", action="store_false")
        parser.add_argument("--use-dropout", type=bool, default=True)
        parser.add_argument("--subject")
        parser.add_argument("--clip", type=float)
        got = vars(parser.parse_args())""",
    "click": """
        import click
        @click.command()
        @click.option("--dims", type=float, multiple=True)
        @click.option("--amp", is_flag=True)
        @click.option("--flip/--no-flip", default=True)
        @click.option("--shuffle/--no-shuffle", default=True)
        @click.option("--use-dropout", type=bool, default=True)
        @click.option("--subject")
        @click.option("--clip", type=float, default=None)
        def main(**given): return given
        got = main(standalone_mode=False)""",
    "tyro": """
        import dataclasses, tyro
        @dataclasses.dataclass
        class Options:
            dims: list[float]
            amp: bool = False
            flip: bool = True
            shuffle: bool = True
            use_dropout: bool = True
            subject: str = ""
            clip: float | None = None
        got = vars(tyro.cli(Options))""",
}


@pytest.mark.parametrize("parser", PARSERS)
@pytest.mark.slow
def test_values_arrive_as_the_parser_takes_them(parser):
    values = "{dims: {value: [64, -1e-5]}, amp: [true, false], flip: false, shuffle: false, use_dropout: false, subject: 007, clip: null}"
    sweep(PARSERS[parser] + SHOW.replace("\n", "\n        "), f"parameters: {values}")
    meant = {"dims": [64, -1e-5], "flip": False, "shuffle": False, "use_dropout": False, "subject": "007", "clip": None}
    assert sorted(got(), key=lambda each: each["amp"]) == [meant | {"amp": False}, meant | {"amp": True}]
    assert got_in(by_hand()) == meant | {"amp": True}
    assert "{value: 007}" in (OUT / "best.yaml").read_text()


@pytest.mark.parametrize(
    ("option", "command", "said"),
    [
        ("action='store_true', default=True", "", "x: False does not arrive: --x stays on"),
        ("type=lambda text: bool(text)", "", "x: False does not arrive: the script parsed --x as True"),
        ("action='store_true'", "command: ['${interpreter}', train.py, --x, '${args}']", "--x stays on"),
        ("action='store_true'", "command: ['${interpreter}', train.py]", "does not get x: its command has no ${args}"),
    ],
)
def test_a_value_that_does_not_arrive_ends_the_sweep(option, command, said):
    source = (
        f"parser = argparse.ArgumentParser(); parser.add_argument('--x', {option}); got = vars(parser.parse_args())"
    )
    assert said in sweep(source + SHOW, f"parameters: {{x: [false, true]}}\n{command}", status=2).stderr
    assert not load_results(OUT).trials.query("x == False").score.count()


def test_a_script_that_only_tells_wandb_its_options_gets_no_parameter():
    source = "import random, wandb\nwandb.init(config={'lr': 0.3})\nwandb.log({'val_loss': random.random()})"
    keys = "command: ['${interpreter}', train.py]\nparameters: {lr: [0.1, 0.5]}"
    assert "did not read wandb.config" in sweep(source, keys, status=2).stderr
    shutil.rmtree(OUT)
    sweep(source + "\ngot = wandb.config.lr" + SHOW.partition(";")[0], keys)
    assert got_in(by_hand("t0001", WANDB_MODE="offline")) == got()[0] != 0.3


def test_a_parameter_that_changes_nothing_gets_no_value_and_no_advice():
    source = """
        parser = argparse.ArgumentParser(); parser.add_argument("--decay", type=float)
        print(f"val_loss={abs(parser.parse_known_args()[0].decay - 2)}")
    """
    said = sweep(source, "parameters: {width: [1, 2, 4], decay: [1, 2, 3]}").stdout
    assert "with decay=2\n" in said and "width changed nothing" in said and "no option --width" in said
    assert "tied" not in said and "The best width" not in said


@pytest.mark.parametrize("rate", ["0.5", "float(sys.argv[1][5:])"])
@pytest.mark.slow
def test_a_rate_that_never_reaches_the_optimizer_names_no_winner(rate):
    source = f"import os, torch\ntorch.optim.SGD([torch.zeros(1)], {rate}).step()\nprint(f'val_loss={{os.getpid()}}')"
    said = sweep(source, "parameters: {lr: {min: 0.1, max: 0.2}}\nrun_cap: 2").stdout
    assert ("No winner" in said) == ("whatever its value, the optimizer's rate was 0.5" in said) == (rate == "0.5")


CONFIG = "# Mine\noptim:\n  lr: 1e-3  # the rate\nseed: 5\nlang: en\n"


@pytest.mark.parametrize(
    ("opened", "keys"),
    [
        ("'configs/base.yaml'", ""),
        ("sys.argv[1]", "command: ['${interpreter}', '${program}', '${config}']"),
        ("sys.argv[1]", "command: ['${interpreter}', '${program}', '${config}']\ncwd: workdir"),
    ],
)
@pytest.mark.slow
def test_each_trial_gets_its_own_version_of_the_config(opened, keys):
    write("configs/base.yaml", CONFIG)
    source = f"import yaml\ngot = yaml.safe_load(open({opened}))\nprint('GOT', json.dumps(got), f\"\\nval_loss={{got['optim']['lr']}}\")"
    text = "config: configs/base.yaml\nbaseline: true\nseed: 3\nparameters: {optim.lr: [1e-5, 0.1], seed: '${seed}', lang: no}"
    sweep(source, f"{text}\n{keys}")
    best = {"optim": {"lr": 1e-5}, "seed": 3, "lang": "no"}
    assert best in got() and sorted(load_results(OUT).trials["optim.lr"]) == [1e-5, 1e-3, 0.1]
    assert (OUT / "best_config.yaml").read_text() == '# Mine\noptim:\n  lr: 1.0e-05  # the rate\nseed: 3\nlang: "no"\n'
    assert Path("configs/base.yaml").read_text() == CONFIG and got_in(by_hand()) == best
    shutil.rmtree(OUT / "trials")
    assert got_in(by_hand("t0001")) == got()[0]
    if not keys:
        assert Path("../fresh/configs/base.yaml.orig").read_text() == CONFIG
        write("configs/base.yaml", CONFIG + "more: 1\n")
        assert "configs/base.yaml changed" in run("sweep.yaml").stderr


def test_a_script_that_opens_the_original_config_is_refused():
    source = f"open({str(write('c.yaml', 'lr: 1'))!r}).read()\nprint('val_loss=1')"
    assert "without opening its version" in sweep(source, "config: c.yaml\nparameters: {lr: [1, 2]}", status=2).stderr


def test_values_stay_text_in_the_command(monkeypatch):
    monkeypatch.setenv("MY_KEY", "a secret of mine")
    odd = 'it\'s "$(touch made)" `x` ${envvar:MY_KEY}\n%s\\n'
    words = ["${interpreter}", "${program}", "a:${param:odd}", "${envvar:MY_KEY}", "${args_json_file}", "${args}"]
    file = {"command": words, "parameters": {"odd": odd, "lr": 1e-5}}
    source = "import yaml\ngot = [sys.argv[1], sys.argv[2][::-1], yaml.safe_load(open(sys.argv[3])), *sys.argv[4:]]"
    sweep(source + SHOW, yaml.safe_dump(file))
    meant = [f"a:{odd}", "enim fo terces a", {"odd": odd, "lr": 1e-5}, "--lr=1e-05"]
    assert got() == [meant] and got_in(by_hand()) == meant and "secret" not in report(OUT, "--command").stdout


def test_hydra_gets_nested_parameters_and_none():
    write("c.yaml", "net: {depth: 1, cap: 3, more: 0}")
    source = """
        import hydra, omegaconf
        @hydra.main(".", "c", None)
        def main(config):
            print("GOT", json.dumps(omegaconf.OmegaConf.to_container(config.net)), "\\nval_loss=1")
        main()
    """
    keys = "command: ['${interpreter}', '${program}', '${args_no_hyphens}']\nbaseline: {net: {depth: 5, more: 1}}\n"
    sweep(source, keys + "parameters: {net: {parameters: {depth: [2], cap: null}}}")
    assert got() == [{"depth": 5, "cap": None, "more": 1}, {"depth": 2, "cap": None, "more": 0}]
    assert got_in(by_hand("t0002")) == got()[1]


def test_a_task_is_trained_by_hand_too():
    write("task.py", "def train(x, seed):\n    print('GOT', [x, seed])\n    return {'val_loss': x}")
    run(write("sweep.yaml", {"task": "task.py", "seed": 4, "parameters": {"x": [2, 1]}}))
    assert got_in(by_hand()) == [1, 4]


@pytest.mark.parametrize(("more", "trained"), [("", 0), ("print('val_acc=0')", 2)])
@pytest.mark.slow
def test_ranking_by_another_metric_trains_only_what_it_must(more, trained):
    source = f"x = int(sys.argv[1][4:])\nfor epoch in (1, 2):\n    print(f'epoch={{epoch}} val_loss={{x / epoch}} val_acc={{x * epoch}}')\n{more}"
    sweep(source, "parameters: {x: [1, 2]}")
    run("sweep.yaml", "--set", "metric={name: val_acc, goal: max}", *["--set", "metric.series=all"] * bool(more))
    assert len(started_in_last_launch(OUT)) == trained and load_results(OUT).best.x == 2


def test_the_environment():
    write("train.py", "import yaml\nprint('val_loss=1')"), write("sweep.yaml", "program: train.py")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*git, *words], check=True)
    run("sweep.yaml")
    write("train.py", "print('val_loss=2')")
    run("sweep.yaml")
    table, commit = load_results(OUT).environment, subprocess.check_output(["git", "rev-parse", "HEAD"], text=True)
    assert table.clean.tolist() == [True, False] and set(table.commit) == {commit.strip()}
    assert (table.pyyaml[1], table.python[2]) == (yaml.__version__, sys.version.split()[0]) and "torch" not in table
    assert len(events(OUT, "packages")) <= 2
