"""Scripts and functions that span ranks, resume and pause."""

import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import saves, script_kills
from benchmarks.harness import Launch
from benchmarks.script_kills import begun, sweep_file, true_curve
from sweeps import load_results, run_sweep
from sweeps.record.journal import encode
from sweeps.record.keeper import CheckpointKeeper
from sweeps.record.state import Record
from sweeps.record.storage import Folder
from sweeps.worker.resuming.copies import OwnFiles
from tests.helpers import LOCAL_SWEEP, ONE_AT_A_TIME, events, free_port, refusal, run, run_on_ray, wait_until, write
from tests.scripts.test_running import OUT, curves, sweep
from tests.scripts.test_series import HEAD

TWO = {"resources": {"workers": 2}}
SUMS = (
    HEAD
    + """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
rank = int(os.environ["RANK"])
assert [os.environ[name] for name in ("LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")] == [str(rank), "2", "2"]
for epoch in (1, 2):
    if x == 13 and rank == 1 and epoch == 2:
        raise KeyError("only here")
    total = torch.tensor(x * epoch + rank)
    dist.all_reduce(total)
    print(f"val_loss={total - 100 * rank}")
"""
)


@pytest.mark.parametrize("launch", [run, pytest.param(run_on_ray, marks=pytest.mark.slow)])
def test_a_script_on_two_ranks(launch):
    write("train.py", SUMS)
    said = launch(write("sweep.yaml", {"program": "train.py", "parameters": {"x": [1, 2, 13]}} | TWO)).stderr
    results = load_results(OUT)
    assert curves() == {1: [3, 5], 2: [5, 9], 13: [27]} and "no process group" not in said
    assert re.search(r"KeyError: 'only here' \(on rank 1\)", results.trials.error[2])
    assert results.workers.groupby("trial_id")["rank"].agg(list).tolist() == [[0, 1]] * 3
    assert "val_loss=-97" in "".join(path.read_text() for path in OUT.glob("logs/trials/*.rank1.log"))


@pytest.mark.slow
def test_a_function_on_two_ranks():
    source = """
        import torch, torch.distributed as dist
        def train(report, x):
            dist.init_process_group("gloo")
            dist.all_reduce(total := torch.tensor(x))
            report({"val_loss": total - 100 * dist.get_rank()})
    """
    run(write("sweep.yaml", {"task": str(write("task.py", source)), "parameters": {"x": [1, 2]}} | TWO))
    assert curves() == {1: [2], 2: [4]}


@pytest.mark.slow
def test_accelerate_takes_two_ranks_on_cpus_for_one_training():
    sweep("import accelerate\nprint('val_loss =', accelerate.Accelerator().num_processes)", parameters={"x": 1}, **TWO)
    assert curves() == {1: [2]}


def test_a_script_that_ignores_its_ranks_gets_a_notice_and_sees_no_slurm():
    source = HEAD + "assert 'SLURM_NTASKS' not in os.environ and os.environ['SLURM_JOB_ID']\nprint('val_loss =', x)"
    assert "had made no process group" in sweep(source, env={"SLURM_NTASKS": "1", "SLURM_JOB_ID": "7"}, **TWO).stderr


@pytest.mark.slow
def test_a_rank_that_hangs_ends_the_trial_on_all():
    sweep(HEAD + "time.sleep(999 * (x - 1))\nprint('val_loss =', x)", trial_timeout=6, **TWO)
    assert load_results(OUT).trials.status.tolist() == ["completed", "failed"]


LISTENS = (
    HEAD
    + """
import socket
try:
    server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
finally:
    os.makedirs(f"tried/{x}", exist_ok=True)
while len(os.listdir("tried")) < 2:
    time.sleep(0.05)
print("val_loss =", x)
"""
)


@pytest.mark.parametrize("fixed", [True, False])
@pytest.mark.slow
def test_a_port(fixed):
    command = ["${interpreter}", "${program}", str(free_port()) if fixed else "${port}", "${args}"]
    said = sweep(LISTENS, command=command, resources={"max_concurrent": 2}, share=["tried"]).stderr
    assert curves() == {1: [1], 2: [2]} and ("${port}" in said) == fixed


@pytest.mark.slow
def test_with_most_trials_failed_the_verdict_opens_with_that():
    said = sweep(HEAD + "assert x < 2 or x == 3, x\nprint('val_loss =', x)", parameters={"x": [1, 2, 3, 4, 5]}).stdout
    assert "\n3 of 5 trials failed, so this is only the best" in said and "Next:" not in said


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 3, 4, 8])
def test_a_kill(seed):
    outcome = script_kills.kill_and_rerun(seed)
    assert outcome.same_results and not outcome.processes_left, outcome
    assert outcome.passed, outcome


SELF_RESUMING = (
    HEAD
    + """
mark = f"{sys.argv[1]}/last"
for epoch in range(int(open(mark).read()) + 1 if os.path.exists(mark) else 1, 7):
    if epoch == 5 and not os.path.exists("go"):
        open("waiting", "w").close()
        time.sleep(999)
    time.sleep(0.4)
    open(mark, "w").write(str(epoch))
    print(f"COUNTER val_loss={x / epoch}")
"""
)


@pytest.mark.parametrize(
    ("counter", "resume", "where", "epochs"),
    [
        ("epoch={epoch}", True, "${trial_dir}", 7),
        ("epoch={epoch}", False, "${trial_dir}", 10),
        pytest.param("", True, "${trial_dir}", 10, marks=pytest.mark.slow),
        pytest.param("Epoch {epoch}/6", False, ".", 10, marks=pytest.mark.slow),
    ],
    ids=["joined", "starts_over", "nothing_to_join_by", "saves_in_its_tree"],
)
def test_a_script_that_resumes_by_itself_ends_with_the_unbroken_curve(counter, resume, where, epochs):
    write("train.py", SELF_RESUMING.replace("COUNTER", counter))
    keys = {"command": ["${interpreter}", "${program}", where, "${args}"], "resume": resume}
    file = write("sweep.yaml", {"program": "train.py", "parameters": {"x": 12}} | keys)
    with Launch([*LOCAL_SWEEP, file]) as launch:
        wait_until(lambda: len(events(OUT, "epoch")) == 4 and (not resume or saved_last() == "4"), launch)
    write("go", "")
    said = run(file).stderr
    assert curves() == {12: [12, 6, 4, 3, 2.4, 2]} and len(events(OUT, "epoch")) == epochs
    assert ("no epoch or step" in said) == (not counter)


def saved_last():
    """On a busy machine a save may be overwritten before it is copied, so their number says nothing."""
    with contextlib.suppress(IndexError, FileNotFoundError):
        return Path(OUT, "checkpoints", events(OUT, "saved")[-1]["checkpoint"]["name"], "files/last").read_text()


def pausing(flags=(), **keys):
    file = sweep_file(list(flags)) | {"parameters": {"rate": [0.1, 0.2, 0.3, 0.4], "epochs": 4}}
    file["resources"] = file.get("resources", {}) | ONE_AT_A_TIME
    said = run(write("sweep.yaml", file | {"early_terminate": True, "checkpoints": {"keep_top": 1}} | keys))
    results = load_results(OUT)
    for trial in results.trials.itertuples():
        curve = results.epochs.val_loss[results.epochs.trial_id == trial.trial_id].tolist()
        assert curve == true_curve(trial.rate, len(curve))
    assert (results.best.rate, results.best.status) == (0.4, "completed") and "stopped" in set(results.trials.status)
    return said, results


@pytest.mark.slow
def test_a_script_pauses_and_its_checkpoints_are_pruned():
    said, results = pausing()
    assert len(events(OUT, "start")) > 4
    assert "starts over" not in said.stderr and [epoch for _, epoch, _ in begun(Path(), "epoch")].count("1") == 4
    assert {path.parent for path in OUT.glob("trials/*/checkpoint-*")} == {results.best_dir.relative_to(Path.cwd())}
    assert not list(OUT.glob("checkpoints/*"))
    assert (
        f"own files are in {OUT}/trials/{results.best.trial_id}" in said.stdout and "A checkpoint takes" in said.stdout
    )
    assert re.search(r"checkpoints, of .* each", run("sweep.yaml", "--dry-run").stdout)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "notice"),
    [
        ({"resume": {"checkpoint": "checkpoint*"}}, "it began again at epoch 1. Such a trial starts over"),
        ({"resume": {"checkpoint": "*.ckpt"}}, "which holds checkpoint-1/progress.json"),
        ({"resume": {"checkpoint": "checkpoint*", "args": "--resume=nowhere"}}, "it failed at once"),
        ({"resume": False, "early_terminate": {"pause": True}}, ""),
    ],
    ids=["ignores_it", "never_matches", "crashes", "no_resume"],
)
def test_a_paused_script_that_cannot_go_on_starts_over(keys, notice):
    assert notice in pausing(**keys)[0].stderr


STEPS = "import torch\nstep = torch.optim.SGD([torch.zeros(1)]).step"
SAVES_TWICE = """
import argparse, json, os, time
parser = argparse.ArgumentParser()
parser.add_argument("--x", type=float), parser.add_argument("--epochs", type=int), parser.add_argument("--resume")
given = parser.parse_args()
log = open("log.txt", "a")
for epoch in range(json.load(open(given.resume or "last.pt")) + 1 if os.path.exists("last.pt") else 1, given.epochs + 1):
    for _ in range(8):
        time.sleep(0.12), step()
    print(f"epoch={epoch} val_loss={given.x + abs(epoch - 2)}"), print(epoch, file=log, flush=True)
    with open("last.pt", "w") as last:
        json.dump(epoch, last)
    if epoch == 2:
        with open("best.pt", "w") as best:
            best.write("two "), best.flush(), time.sleep(1), best.write("halves")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("resume", "head"),
    [
        ({"checkpoint": "last.pt"}, "step = int"),
        ({"checkpoint": "*.pt", "args": "--resume=${checkpoint}"}, STEPS),
        (True, STEPS),
    ],
    ids=["no_optimizer", "both_match", "any_file"],
)
def test_a_pause_waits_for_a_second_save_and_goes_on_from_the_first(resume, head):
    keys = {"early_terminate": {"min_iter": 2}, "resources": {"max_concurrent": 1}, "cwd": "trial", "resume": resume}
    said = sweep(head + SAVES_TWICE, parameters={"x": [1, 2], "epochs": 5}, enqueue=[{"x": 1}], **keys).stderr
    assert (load_results(OUT).best_dir / "best.pt").read_text() == "two halves"
    assert len(events(OUT, "start")) > 2 and events(OUT, "saved") and "starts over" not in said


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (2, 3, 4, 84))])
def test_a_script_that_saves_in_a_random_way_gives_the_unbroken_curve(seed, tmp_path):
    assert saves.judge(seed, tmp_path / "draw") in ("resumed", "started over")


def test_a_function_pauses_with_the_checkpoints_that_it_hands_over(without_ray):
    def train(report, trial_dir, resume_from, rate, epochs=9):
        done, weight = json.loads((resume_from / "state").read_text()) if resume_from else (0, 5.0)
        for epoch in range(done + 1, epochs + 1):
            weight -= rate * weight
            (trial_dir / "saved").mkdir(exist_ok=True)
            (trial_dir / "saved/state").write_text(json.dumps([epoch, weight]))
            report({"val_loss": weight}, checkpoint=trial_dir / "saved")

    results = run_sweep({"task": train, "parameters": {"rate": [0.1, 0.2, 0.3, 0.4]}, "early_terminate": True})
    assert results.epochs.val_loss[results.epochs.trial_id == results.best.trial_id].tolist() == true_curve(0.4, 9)
    assert len(events(OUT, "start")) > 4 and len(events(OUT, "epoch")) == len(results.epochs)


def test_a_function_that_trains_no_further_when_resumed_starts_over(without_ray):
    def train(report, trial_dir, resume_from, rate, epochs=9):
        for loss in [] if resume_from else true_curve(rate, epochs):
            (trial_dir / "saved").mkdir(exist_ok=True)
            (trial_dir / "saved/state").write_text(str(loss))
            report({"val_loss": loss}, checkpoint=trial_dir / "saved")

    results = run_sweep({"task": train, "parameters": {"rate": [0.1, 0.2, 0.3, 0.4]}, "early_terminate": True})
    assert set(results.trials.epochs_run[results.trials.status == "completed"]) == {9}
    assert results.best.score == true_curve(0.4, 9)[-1]


def test_an_argument_named_resume_from_can_stay_the_tasks_own(without_ray):
    def own_default(resume_from="mine"):
        return {"val_loss": len(resume_from)}

    assert run_sweep({"task": own_default}).best.score == 4
    assert (
        run_sweep({"task": lambda resume_from: {"val_loss": resume_from}, "parameters": {"resume_from": 3}}).best.score
        == 3
    )


def test_resume_is_refused_for_a_task():
    assert "this is for a `program`" in refusal("resume: true")


def test_a_checkpoint_whose_reports_were_never_recorded_is_not_used():
    file = write("sweep.yaml", sweep_file([]) | {"parameters": {"rate": 0.1, "epochs": 3}})
    with Launch([*LOCAL_SWEEP, file]) as launch:
        wait_until(lambda: events(OUT, "saved"), launch)
    (journal,) = OUT.glob("record/*.jsonl")
    kept = (event for event in events(OUT) if event["event"] != "epoch")
    without_crc = ({key: event[key] for key in event if key != "crc"} for event in kept)
    journal.write_bytes(b"".join(encode(event | {"seq": seq}) for seq, event in enumerate(without_crc, 1)))
    run(file)
    assert load_results(OUT).epochs.val_loss.tolist() == true_curve(0.1, 3)


def test_a_glob_never_reaches_the_users_files_through_a_link():
    mine, own = write("data/last.pt", "mine"), write("trials/t0001/run/last.pt", "its own")
    Path("trials/t0001/data").symlink_to(mine.parent)
    assert OwnFiles(str(own.parents[1])).checkpoints("*/last.pt") == [own]
    with contextlib.closing(CheckpointKeeper(Folder("."), Record(), lambda seq: None)) as keeper:
        keeper.delete_matches("trials/t0001", "*/last.pt")
    assert mine.exists() and not own.exists()


FORGETFUL = """
import argparse, time, torch
parser = argparse.ArgumentParser()
parser.add_argument("--x", type=float), parser.add_argument("--epochs", type=int), parser.add_argument("--resume")
given, weight, done = parser.parse_args(), torch.nn.Parameter(torch.tensor(5.0)), 0
optimizer, decays = torch.optim.SGD([weight], given.x, momentum=0.3), 0
if given.resume:
    saved = torch.load(given.resume)
    weight.data, done = saved["weight"], saved["epoch"]
    print(f"Loaded a checkpoint with val_loss={weight.item() ** 2}")
    RESTORE
for epoch in range(done + 1, given.epochs + 1):
    for _ in range(2):
        time.sleep(0.1), optimizer.zero_grad(), (weight**2).backward(), optimizer.step()
    decays += 1
    optimizer.param_groups[0]["lr"] = given.x / (1 + decays)
    print(f"val_loss={weight.item() ** 2}")
    torch.save({"weight": weight.data, "epoch": epoch, "optimizer": optimizer.state_dict()}, "last.pt")
"""


@pytest.mark.parametrize(
    ("restore", "notice"),
    [
        ("optimizer.load_state_dict(saved['optimizer']); decays = done", None),
        ("optimizer.load_state_dict(saved['optimizer'])", "its learning rates then differed"),
        pytest.param("pass", "its optimizer's state and its learning rates differed", marks=pytest.mark.slow),
    ],
    ids=["whole", "no_schedule", "no_optimizer"],
)
def test_a_script_that_forgets_part_of_its_state_starts_over_with_the_cause(restore, notice):
    keys = {
        "parameters": {"x": [0.02, 0.1, 1.5], "epochs": 6},
        "resources": ONE_AT_A_TIME,
        "resume": {"checkpoint": "last.pt", "args": "--resume=${checkpoint}"},
    }
    said = sweep(FORGETFUL.replace("RESTORE", restore), early_terminate={"min_iter": 1}, **keys).stderr
    assert (notice in said if notice else "starts over" not in said) and len(events(OUT, "start")) > 3
    weight, velocity, curve = 5.0, 0.0, []
    for step in range(12):
        velocity = 0.3 * velocity + 2 * weight
        weight -= 0.1 / (1 + step // 2) * velocity
        curve += [weight**2] * (step % 2)
    assert curves()[0.1] == pytest.approx(curve, rel=1e-4)


def test_a_script_that_hands_its_checkpoints_over_pauses_with_no_key():
    source = """
        import json, sys, time, sweeps
        rate = float(sys.argv[1].partition("=")[2])
        done, weight = json.loads(path.read_text()) if (path := sweeps.resume_from()) else (0, 5.0)
        for epoch in range(done + 1, 10):
            time.sleep(0.05)
            weight -= rate * weight
            with open("state", "w") as file:
                json.dump([epoch, weight], file)
            sweeps.log({"val_loss": weight}, step=epoch, checkpoint="state")
    """
    keys = {"early_terminate": {"min_iter": 1}, "resources": ONE_AT_A_TIME}
    said = sweep(source, parameters={"x": [0.1, 0.2, 0.3, 0.4], "epochs": 9}, **keys).stderr
    assert all(curve == true_curve(x, len(curve)) for x, curve in curves().items()) and len(curves()[0.4]) == 9
    assert "starts over" not in said and len(events(OUT, "start")) > 4
    assert subprocess.run([sys.executable, "train.py", "--x=0.1"]).returncode == 0


def test_a_budget_leaves_the_winners_files_whole():
    source = HEAD + (
        "for epoch in range(1, 20):\n"
        "    time.sleep(0.3), print(f'val_loss={x / epoch}')\n"
        "    with open('model', 'w') as file:\n"
        "        file.write('epoch '), file.flush(), time.sleep(1), file.write(str(epoch))"
    )
    sweep(source, parameters={"x": 1}, time_budget="1s")
    results = load_results(OUT)
    assert (
        results.best.status == "stopped" and (results.best_dir / "model").read_text() == f"epoch {len(results.epochs)}"
    )


def test_a_script_that_exits_with_0_on_a_sigterm_from_elsewhere_is_tried_again():
    source = HEAD + (
        "import signal\nsignal.signal(signal.SIGTERM, lambda *_: sys.exit(0))\n"
        "for epoch in 1, 2, 3:\n"
        "    print(f'epoch={epoch} val_loss={x / epoch}')\n"
        "    if not os.listdir('marks'):\n"
        "        os.mkdir('marks/once'), os.kill(os.getpid(), signal.SIGTERM)"
    )
    assert "SIGTERM from outside" in sweep(source, parameters={"x": 6}, share=["marks"]).stderr
    assert curves() == {6: [6, 3, 2]}


def test_a_forked_worker_does_not_flush_what_its_parent_has_buffered():
    source = HEAD + (
        "history = open('history.csv', 'w')\nprint('one line', file=history)\n"
        "if not os.fork():\n    open('part', 'w').close(), os._exit(0)\n"
        "os.wait(), print('val_loss =', x)"
    )
    sweep(source, parameters={"x": 1})
    assert (load_results(OUT).best_dir / "history.csv").read_text() == "one line\n"
