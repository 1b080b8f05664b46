"""Which values of a script count: through whole sweeps, with the real libraries."""

import os
import re
import shutil
from pathlib import Path

import pytest

from benchmarks.harness import ROOT
from sweeps import SweepError, load_results, run_sweep
from tests.helpers import BLOBS, read_sweep, report, run, started_in_last_launch, write
from tests.scripts.test_running import OUT, PARSER, curves, sweep

HEAD = "import os, sys, time\nx = float(sys.argv[-1].partition('=')[2])\n"
IN_TRIAL = {"cwd": "trial"}
WANDB = HEAD + "import wandb\nrun = wandb.init()\n"
BOARD = HEAD + "from tensorboardX import SummaryWriter\n"
LIGHTNING = """
import lightning, torch
class Model(lightning.LightningModule):
    def __init__(self, unused=1):
        super().__init__()
        self.save_hyperparameters()
        self.weight = torch.nn.Parameter(torch.ones(()))
    def training_step(self, batch): return self.weight
    def validation_step(self, batch): self.log("hp_metric", x + self.global_step, batch_size=1)
    def on_validation_end(self): print(f"val_loss={x + self.global_step}")
    def configure_optimizers(self): return torch.optim.SGD(self.parameters())
lightning.Trainer(max_epochs=2, enable_checkpointing=False).fit(Model(), *[torch.utils.data.DataLoader([0])] * 2)
"""
RANKS = """
import torch, torch.distributed as dist
def work(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store{x}", rank=rank, world_size=2)
    print(f"val_loss={x + 1 - rank}\\nval_loss={x + 2 - rank}")
    dist.barrier()
torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
"""
CASES = {
    "tqdm": (
        "from tqdm import tqdm\nfor e in tqdm([1, 2], file=sys.stdout, postfix='val_loss=0'): print(f'val_loss={x + e}')",
        {},
    ),
    "restated": (
        "for e in 1, 2: print(f'epoch {e} val_loss={x + e} (best val_loss={x + 1}) 3 it/s\\nNew best val_loss: {x + 1}\\nSaved, val_loss={x + e}')",
        {},
    ),
    "closing_list": (
        "import json\nprint(json.dumps([{'epoch': e, 'val': {'val_loss': x + e}} for e in (2, 1)], indent=2))",
        {},
    ),
    "sorted_lines": ("for e in 2, 1: print(f'epoch={e} val_loss={x + e}')", {}),
    "test_as_validation": ("for e, v in (1, 1), (2, 2), (2, -9): print({'val_loss': x + v, 'epoch': e})", {}),
    "standard_error": ("for e in 1, 2: print(f'val_loss={x + e}', file=sys.stderr)", {}),
    "marked_ranks": ("for e in 1, 2: print(f'rank 0 val_loss={x + e}\\nrank 1 val_loss=0')", {}),
    "rank_variable": (
        "import subprocess\nfor rank in 1, 0: subprocess.run([sys.executable, '-c', f'print(\"val_loss={x + 1 - rank}\\\\nval_loss={x + 2}\")'], env=os.environ | {'RANK': str(rank)})",
        {},
    ),
    "hparams": (
        BOARD
        + "with SummaryWriter(f'runs/{x}') as w:\n  for e in 1, 2: w.add_scalar('val_loss', x + e, e)\n  w.add_hparams({'x': x}, {'val_loss': 0})",
        {},
    ),
    "wandb_drops_old_steps": (
        WANDB + "for step, v in (10, 1), (20, 2), (0, -9): run.log({'val_loss': x + v}, step=step)",
        {},
    ),
    "wandb_last_step_again": (
        WANDB + "for step, v in (10, 1), (20, 2), (20, -9): run.log({'val_loss': x + v}, step=step)",
        {},
    ),
    "wandb_last_run": (
        WANDB + "run.log({'val_loss': 0}); run.finish(); wandb.init()\nfor e in 1, 2: wandb.log({'val_loss': x + e})",
        {},
    ),
    "wandb_disabled_rank": (
        HEAD
        + "import wandb\nwandb.init(mode='disabled').log({'val_loss': 0}); wandb.finish(); wandb.init()\nfor e in 1, 2: wandb.log({'val_loss': x + e})",
        {},
    ),
    "wandb_only_disabled": (
        HEAD + "import wandb\nwandb.init(mode='disabled')\nfor e in 1, 2: wandb.log({'val_loss': x + e})",
        {},
    ),
    "wandb_sweep_id": (WANDB + "for e in 1, 2: run.log({'val_loss': e + (run.config.x if run.sweep_id else 0)})", {}),
    "same_in_two_sources": (
        WANDB + "import sweeps\nfor e in 1, 2: run.log({'val_loss': x + e}); sweeps.log({'val_loss': x + e})",
        {},
    ),
    "named_source": (
        WANDB + "for e in 1, 2: run.log({'val_loss': 0}); print('val_loss =', x + e)",
        {"metric": {"source": "stdout"}},
    ),
    "file": (
        "os.mkdir(f'{x}')\nopen(f'{x}/log.csv', 'w').write(f'epoch,val_loss\\n1,{x + 1}\\n2,\\nepoch,val_loss\\n2,{x + 2}')",
        IN_TRIAL | {"metric": {"file": "*/log.csv"}},
    ),
    "spawned_ranks": (RANKS, {}),
    "sanity_check": (LIGHTNING, IN_TRIAL),
    "placeholder": (LIGHTNING, IN_TRIAL | {"metric": {"name": "hp_metric", "goal": "minimize"}}),
}
_QUICK = ("tqdm", "restated", "closing_list", "rank_variable", "hparams", "wandb_last_run", "file")


@pytest.mark.parametrize(
    ("source", "keys"),
    [pytest.param(*case, id=name, marks=[] if name in _QUICK else pytest.mark.slow) for name, case in CASES.items()],
)
def test_the_curve_is_what_the_author_meant(source, keys):
    sweep(HEAD + source, **keys)
    assert curves(keys.get("metric", {}).get("name", "val_loss")) == {1: [2, 3], 2: [3, 4]}


def test_two_series_that_differ_stop_the_sweep_and_the_offered_line_settles_it():
    source = (
        BOARD
        + "for name in 'train', 'val':\n  with SummaryWriter(f'runs/{name}') as w: w.add_scalar('loss', x * len(name), 1)"
    )
    asked = sweep(source, status=2, metric="loss", **IN_TRIAL).stderr
    assert re.search(r"TensorBoard \(runs/train\): (5|10)\n", asked)
    line = re.search(r"write: (metric: .*val/loss.*)", asked)[1]
    run(write("sweep.yaml", f"program: train.py\ncwd: trial\nparameters: {{x: [1, 2]}}\n{line}"))
    assert curves("val/loss") == {1: [3], 2: [6]}


def test_one_printed_name_for_two_splits_stops_the_sweep_and_the_offered_line_settles_it():
    source = HEAD + "for e in 1, 2: print(f'train acc: {9 - x + e}\\nval acc: {x + e}')"
    asked = sweep(source, status=2, metric={"name": "acc", "goal": "maximize"}).stderr
    line = re.search(r"printed after `val`.*\n.*write: (metric: .*)", asked)[1]
    run(write("sweep.yaml", f"program: train.py\nparameters: {{x: [1, 2]}}\n{line}"))
    assert curves("acc") == {1: [2, 3], 2: [3, 4]}


@pytest.mark.parametrize(
    ("mode", "rows"), [("a", "{x + 1}\\n{x + 2}"), ("w", "val_loss\\n{x + 1}\\n{x + 2}")], ids=["added_to", "replaced"]
)
def test_a_metrics_file_from_a_run_by_hand_gives_no_rows(mode, rows):
    write("log.csv", "val_loss\n2.0\n0\n")
    sweep(HEAD + f"open('log.csv', '{mode}').write(f'{rows}')", metric={"file": "log.csv"}, **IN_TRIAL)
    assert curves() == {1: [2, 3], 2: [3, 4]} and Path("log.csv").read_text() == "val_loss\n2.0\n0\n"


@pytest.mark.parametrize(
    "save", ["torch.jit.script(model).save('model.bin')", "save_file(model.state_dict(), 'model.bin')"]
)
@pytest.mark.slow
def test_a_save_from_outside_python_leaves_a_linked_file_alone(save):
    write("model.bin", "mine")
    source = f"import torch\nfrom safetensors.torch import save_file\nmodel = torch.nn.Linear(1, 1)\n{save}\n"
    sweep(HEAD + source + "print('val_loss =', x)", **IN_TRIAL)
    assert Path("model.bin").read_text() == "mine" and len(list(OUT.glob("trials/*/model.bin"))) == 2


def test_a_linked_folder_is_each_trials_own_too(tmp_path_factory):
    Path("saved").symlink_to(scratch := tmp_path_factory.mktemp("scratch"))
    write("saved/best.pt", "mine"), Path("saved/circle").symlink_to(scratch)
    sweep(HEAD + "open('saved/best.pt', 'w').write(str(x))\nprint('val_loss =', x)", **IN_TRIAL)
    assert [(top / "saved/best.pt").read_text() for top in (Path(), load_results(OUT).best_dir)] == ["mine", "1.0"]


def test_a_list_with_no_epochs_is_refused():
    source = "import json\nprint(json.dumps([{'val_loss': 1}, {'val_loss': 2}], indent=2))"
    assert "the order of its curve is unknown" in sweep(source, status=2).stderr


@pytest.mark.slow
def test_a_summary_from_define_metric():
    source = WANDB + "run.define_metric('acc', summary='max,mean')\nfor share in 0.5, 1, 0: run.log({'acc': x * share})"
    sweep(source, metric={"name": "acc.max", "goal": "maximize"})
    assert load_results(OUT).trials[["score", "acc.mean"]].to_numpy().tolist() == [[2, 1], [1, 0.5]]


@pytest.mark.slow
def test_a_trial_that_finished_is_completed_and_later_ones_use_the_proved_source():
    source = WANDB + (
        "for epoch in range(4):\n"
        "    print({'eval_loss': x}); run.log({'eval/loss': x}); time.sleep(2 * (x == 3))\n"
        "print('trained to the end')"
    )
    keys = {"metric": "eval_loss", "early_terminate": True, "resources": {"max_concurrent": 1}}
    for values in (1, [1, 2, 3]):
        sweep(source, parameters={"x": values}, **keys)
    trials = load_results(OUT).trials
    assert trials[["status", "epochs_run"]].to_numpy().tolist() == [["completed", 4]] * 2 + [["stopped", 1]]
    (stopped,) = OUT.glob(f"trials/{trials.trial_id[2]}/wandb/offline-run-*/*.wandb")
    assert b"eval/loss" in stopped.read_bytes()


@pytest.mark.slow
def test_the_readmes_first_example_ends_its_weak_trials_early():
    for code in re.findall(r"```\w+\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL):
        if named := re.match(r"# (train.py|script.yaml)\n", code):
            write(named[1], code)
    run("script.yaml", "--set=run_cap=8")
    trials = load_results("results/script").trials
    printed = trials.trial_id.map(
        lambda name: Path(f"results/script/logs/trials/{name}.log").read_text().count("val_loss")
    )
    assert (printed[trials.status == "completed"] == 9).all()
    assert (trials.status == "stopped").sum() >= 3 and (printed[trials.status == "stopped"] < 9).all()


def test_nan_is_missing_until_a_value_has_been_finite(without_ray):
    def train(report, curve):
        for value in curve.split():
            report({"val_loss": float(value)})

    trials = run_sweep({"task": train, "parameters": {"curve": ["nan 2 1", "1 nan x", "nan nan"]}}).trials
    assert trials.status.tolist() == ["completed", "diverged", "diverged"] and trials.best_epoch[0] == 3


def test_a_window_smooths_and_a_new_one_retrains_nothing(without_ray):
    def train(report, lucky):
        for value in [9, 0, 0, 3, 3] if lucky else [1, 2, 3, 4, 5]:
            report({"reward": value})

    file = {"task": train, "parameters": {"lucky": [True, False]}}
    assert run_sweep(file | {"metric": {"name": "reward", "goal": "maximize"}}).best.score == 9
    results = run_sweep(file | {"metric": {"name": "reward", "goal": "maximize", "window": 3}})
    assert results.trials.score.tolist() == pytest.approx([4, 3]) and not started_in_last_launch(OUT)
    assert results.epochs.reward[results.epochs.trial_id == results.best.trial_id].tolist() == pytest.approx(
        [1, 1.5, 2, 3, 4]
    )


def test_a_window_for_the_built_in_loop(without_ray):
    file = {"task": BLOBS, "training": {"epochs": 4}}
    raw = run_sweep(file).epochs.val_loss
    assert run_sweep(file | {"metric": {"window": 2}}, output="smooth").best.score == pytest.approx(
        raw.rolling(2).mean().min()
    )


def test_rungs_in_the_units_of_a_step(without_ray):
    def train(report, x, every):
        for step in range(every, 1000, every):
            report({"val_loss": x}, step=step)

    file = {"task": train, "metric": {"step": "step"}, "early_terminate": {"min_iter": 250}}
    run_sweep(file | {"parameters": {"x": 1, "every": 10}})
    epochs = run_sweep(file | {"parameters": {"x": [1, 2], "every": [10, 100]}}).epochs
    assert sorted(epochs[epochs.val_loss == 2].groupby("trial_id").step.max()) == [250, 300]
    assert "val_loss 1 at step 10," in report(OUT).stdout
    with pytest.raises(SweepError, match="has no `global_step`"):
        run_sweep(file | {"parameters": {"x": 1, "every": 10}, "metric": {"step": "global_step"}})


@pytest.mark.parametrize("name", ["epochs", "num_train_epochs", "trainer.max_epochs", "n-epochs"])
def test_one_rule_says_how_long_a_script_trains(name):
    write("train.py", "")
    found = read_sweep({"program": "train.py", "parameters": {name: 18, "warmup_epochs": 1}, "early_terminate": True})
    assert list(found.rungs(found.survey.specs[0])) == [2, 6]


def test_a_functions_own_seed_is_passed_on(without_ray):
    assert run_sweep({"task": lambda seed: {"val_loss": seed}, "parameters": {"seed": [-1, 3]}}).best.score == -1


def test_the_verdict_doubts_itself():
    said = sweep("print('val_loss=1')").stdout
    assert "No winner: the swept values changed nothing" in said and "Winner" not in said
    assert "best value was its first report" in sweep(PARSER + "print(f'val_loss={x}\\nval_loss=5')").stdout


def test_each_value_has_its_place():
    sweep(PARSER + "print(f'loading\\nval_loss={x}\\nsaving\\nval_loss=0.5')")
    shown = report(OUT, "--trial", "t0001").stdout
    assert "are from printed lines, on rank 0" in shown and re.search(r"0\.5 +stdout line 4", shown)
    assert "stdout line 4" in (OUT / "report.html").read_text()


def test_a_metric_that_is_never_found_gets_a_list_of_the_others():
    said = sweep(WANDB + "run.log({'eval/acc': 1}); print('train_loss=2')", status=2).stderr
    assert "By wandb (run 1), it gave eval/acc." in said and "By printed lines, it gave train_loss." in said


RESUMES = (
    HEAD
    + """
import helper
weight = float(open("last.pt").read()) if os.path.exists("last.pt") else float(open("data/start.txt").read())
open("last.pt", "w").write(str(weight + x))
open("data/notes.txt", "a").write("more")
print("val_loss =", weight + x + helper.SHIFT)
"""
)


@pytest.mark.slow
def test_a_checkpoint_of_another_trial_does_not_count_and_cwd_trial_cures_it():
    write("data/start.txt", "10"), write("data/notes.txt", "mine"), write("helper.py", "SHIFT = 0")
    said = sweep(RESUMES, status=2, cwd="workdir", resources={"max_concurrent": 1}).stderr
    assert "t0002 went on from last.pt, which t0001 wrote" in said and "cwd: trial" in said
    assert load_results(OUT).trials.status.tolist() == ["completed", "interrupted"]
    write("data/notes.txt", "mine")
    assert "trials go on from last.pt" in sweep(RESUMES, status=2, **IN_TRIAL).stderr
    os.remove("last.pt"), shutil.rmtree(OUT)
    sweep(RESUMES, **IN_TRIAL)
    assert curves() == {1: [11], 2: [12]} and Path("data/notes.txt").read_text() == "mine"
    kept = {
        str(path.relative_to(OUT / "trials/t0001")) for path in (OUT / "trials/t0001").rglob("*") if not path.is_dir()
    }
    assert kept == {"last.pt", "data/notes.txt"} and (OUT / "trials/t0001/data/notes.txt").read_text() == "minemore"
    write("data/start.txt", "20")
    assert "data/start.txt changed" in sweep(RESUMES, **IN_TRIAL).stderr
    write("helper.py", "SHIFT = 1")
    assert "helper.py changed" in sweep(RESUMES, **IN_TRIAL).stderr


OVERWRITES = """
def wait_for(turn):
    while turn and not os.path.exists(f"saved{turn:g}"):
        time.sleep(0.05)
wait_for(x - 1)
open("best.pt", "w").write(str(x))
os.makedirs(f"saved{x:g}", exist_ok=True)
wait_for(2)
print("val_loss =", open("best.pt").read())
"""


@pytest.mark.slow
def test_a_trial_whose_best_weights_were_overwritten_is_run_again_alone():
    assert "Trying it again alone" in sweep(HEAD + OVERWRITES, cwd="workdir", resources={"max_concurrent": 2}).stderr
    assert curves() == {1: [1], 2: [2]}


def test_a_shared_download_counts_and_is_mentioned():
    source = (
        HEAD
        + "os.path.exists('data.bin') or open('data.bin', 'w').write('1')\nprint('val_loss =', x * float(open('data.bin').read()))"
    )
    assert (
        "t0002 read data.bin, which t0001 wrote"
        in sweep(source, share=["data.bin"], resources={"max_concurrent": 1}).stdout
    )
    assert curves() == {1: [1], 2: [2]}
