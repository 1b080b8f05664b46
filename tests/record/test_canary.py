"""After a change to anything that scores depend on, no earlier score wins."""

import contextlib
import os
import sqlite3
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.local import LocalBackend
from sweeps import run_sweep
from tests.helpers import events, started_in_last_launch, write

OUT = Path("results/sweep")


def set_database(value):
    with contextlib.closing(sqlite3.connect("rows.db")) as database:
        database.executescript(f"drop table if exists t; create table t(a); insert into t values ({value})")


def set_linked(value):
    write("../store/target", str(value))
    if not os.path.exists("link"):
        os.symlink("../store", "link")


# How the script gets its target, how the user changes that, and the cause that the notice gives.
SOURCES = {
    "beside": ("open('target').read()", lambda value: write("target", str(value)), "target changed"),
    "above": ("open('../target').read()", lambda value: write("../target", str(value)), "../target changed"),
    "absolute": ("open(os.environ['TOP'] + '/a/t').read()", lambda value: write("../a/t", str(value)), "a/t changed"),
    "shard": ("max(os.listdir('shards'))", lambda value: write(f"shards/{value}", ""), "shards/ changed"),
    "hidden": ("open('.conf/target').read()", lambda value: write(".conf/target", str(value)), ".conf/target changed"),
    "link": ("open('link/target').read()", set_linked, "link/target changed"),
    "named": (
        "os.popen('cat $TOP/named.cfg').read()",
        lambda value: write("../named.cfg", str(value)),
        "named.cfg changed",
    ),
    "sqlite": ("sqlite3.connect('rows.db').execute('select a from t').fetchone()[0]", set_database, "rows.db changed"),
    "variable": ("os.environ['TARGET']", lambda value: os.environ.update(TARGET=str(value)), "val_loss 4, not 0"),
    "parquet": (
        "__import__('pyarrow.parquet').parquet.read_table('t.parquet')['a'][0].as_py()",
        lambda value: pd.DataFrame({"a": [value]}).to_parquet("t.parquet"),
        "val_loss 4, not 0",
    ),
}


@pytest.fixture(autouse=True)
def in_a_project(monkeypatch, in_scratch_folder):
    monkeypatch.setattr("sweeps.launch.RayBackend", LocalBackend)
    monkeypatch.setenv("TOP", os.getcwd()), monkeypatch.setenv("TARGET", "1")
    write("named.cfg", "1"), Path("project").mkdir()
    monkeypatch.chdir("project")


def script(target, noise=0):
    distance = f"abs(float(sys.argv[2][4:]) - float({target})) + {noise} * random.SystemRandom().random()"
    write("train.py", f"import os, random, sqlite3, sys\nprint('val_loss =', {distance})")


def sweep(*values, **options):
    command = ["${interpreter}", "${program}", "--config=../named.cfg", "${args}"]
    return run_sweep({"program": "train.py", "command": command, "parameters": {"x": list(values)}}, **options)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.slow
def test_a_change_by_any_route_sets_the_earlier_trials_aside(source, capsys):
    target, change, cause = SOURCES[source]
    script(target), change(1)
    assert sweep(1, 2).best.x == 1
    change(5)
    trials = sweep(1, 2, 4).trials
    assert dict(zip(trials.x, trials.score, strict=True)) == {4: 1, 2: 3, 1: 4}
    assert cause in capsys.readouterr().err


def test_with_no_change_only_the_canary_is_trained_again_and_a_finished_sweep_trains_nothing():
    script("print(file=open(os.environ['TOP'] + '/runs', 'a')) or 1")
    sweep(1, 2), sweep(1, 2)
    assert Path("../runs").read_text() == "\n" * 2
    assert len(sweep(1, 2, 3).trials) == 3
    assert (Path("../runs").read_text(), started_in_last_launch(OUT)) == ("\n" * 4, ["t0003"])
    assert [(each["trial"], each["differs"]) for each in events(OUT, "canary")] == [("t0002", False)]
    assert not list(OUT.glob("trials/*canary*"))


def test_a_noisy_script_is_judged_by_its_repeats():
    script("os.environ['TARGET']", noise=0.001)
    sweep(1, 2)
    os.environ["TARGET"] = "5"
    assert sweep(1, 2, 4).best.x == 4


def test_repeats_that_differ_as_much_keep_the_trials():
    counting = (
        "import os\nos.mkdir(f\"{os.environ['TOP']}/n{(COUNT := int(os.popen('ls -d $TOP/n?/ | wc -l').read()))}\")\n"
    )
    write("train.py", counting + "print('val_loss =', [1.0, 1.3, 0.9, 5.0, 5.0, 5.0][COUNT])")
    file = {"program": "train.py", "resources": {"max_concurrent": 1}}
    run_sweep(file | {"parameters": {"x": [1]}})
    assert run_sweep(file | {"parameters": {"x": [1, 2]}}).trials.score.tolist() == [1, 5]


def test_keep_trials_needs_no_canary():
    script("os.environ['TARGET']")
    sweep(1, 2)
    os.environ["TARGET"] = "5"
    assert sweep(1, 2, 4, keep_trials=True).best.x == 1
    assert not events(OUT, "canary")


@pytest.mark.slow
def test_the_built_in_loop_has_one_too(monkeypatch):
    from tests.helpers import BLOBS

    write("task.py", Path(BLOBS).read_text())
    source = Path("task.py").read_text() + (
        "def compute_loss(model, batch):\n"
        "    import os, torch\n"
        "    return torch.nn.functional.cross_entropy(model(batch[0]), batch[1]) * float(os.environ['TARGET'])\n"
    )
    write("task.py", source)
    file = {"task": "task.py", "training": {"epochs": 2}}
    first = run_sweep(file | {"parameters": {"learning_rate": [0.01]}}).best.score
    monkeypatch.setenv("TARGET", "100")
    results = run_sweep(file | {"parameters": {"learning_rate": [0.01, 0.02]}})
    assert results.best.score > 10 * first and "t0001" not in set(results.trials.trial_id)
    assert not list(OUT.glob("checkpoints/*canary*"))
