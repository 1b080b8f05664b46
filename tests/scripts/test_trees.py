"""Each trial has a tree of its own, and the user's files stay as they are."""

import os
import shutil
import time
from pathlib import Path

import pytest

from benchmarks import isolation
from benchmarks.local import LocalBackend
from sweeps import SweepError, load_results, run_sweep
from sweeps.worker.folder import snapshot as snapshots
from tests.helpers import run_on_ray, snapshot, started_in_last_launch, write

OUT = Path("results/sweep")
OPENING = "import os, sys, time\nfrom pathlib import Path\nx = float(sys.argv[-1].partition('=')[2])\n"


@pytest.fixture(autouse=True)
def in_a_project(monkeypatch, in_scratch_folder):
    monkeypatch.setattr("sweeps.launch.RayBackend", LocalBackend)
    Path("project").mkdir()
    monkeypatch.chdir("project")


def sweep(source=None, **keys):
    if source:
        write("train.py", OPENING + source)
    results = run_sweep({"program": "train.py", "parameters": {"x": [1, 2]}} | keys)
    return dict(zip(results.trials.x, results.trials.score, strict=True))


def kept(trial="t0001"):
    return sorted(str(path.relative_to(OUT / "trials" / trial)) for path in snapshot(OUT / "trials" / trial))


def users_files():
    return {path: data for path, data in snapshot("..").items() if "results" not in path.parts}


@pytest.mark.parametrize("seed", [*range(12), 78])
@pytest.mark.slow
def test_random_scripts_give_their_lone_scores_or_are_refused(seed, tmp_path):
    assert isolation.judge(seed, tmp_path / "draw") in ("right", "refused")


def test_a_cache_is_its_trials_own_and_only_what_it_wrote_is_kept():
    write("data/rows.txt", "10"), write("../near/more.txt", "100"), write("notes.txt", "mine\n")
    source = """
if not os.path.exists("cache"):
    Path("cache").write_text(str(x))
print(x, file=open("notes.txt", "a"))
Path("../near/out.txt").write_text("out")
os.remove("train.py")
print("val_loss =", sum(float(open(name).read()) for name in ("cache", "data/rows.txt", "../near/more.txt")))
"""
    write("train.py", OPENING + source)
    before = users_files()
    assert sweep(resources={"max_concurrent": 1}) == {1: 111, 2: 112}
    assert users_files() == before
    assert kept() == ["cache", "notes.txt", "parent/near/out.txt"]
    assert {path.read_text() for path in OUT.glob("trials/*/notes.txt")} == {"mine\n1.0\n", "mine\n2.0\n"}
    assert not [path for path in (OUT / ".trees").iterdir() if path.is_dir()]


def test_a_function_is_imported_in_its_tree():
    task = """
        import time
        from pathlib import Path
        SCRATCH = Path(__file__).resolve().parent / "scratch"
        SCRATCH.mkdir(exist_ok=True)

        def train(x):
            (SCRATCH / "value").write_text(str(x))
            time.sleep(0.3)
            return {"val_loss": float(open("scratch/value").read())}
    """
    write("task.py", task)
    assert sweep(task="task.py") == {1: 1, 2: 2}
    assert sorted(os.listdir()) == ["results", "task.py"] and kept() == ["scratch/value"]


@pytest.mark.parametrize("install", ["path", "finder"])
def test_an_editable_install_is_imported_from_the_tree(install, monkeypatch):
    write("src/package/__init__.py", "import os\nHERE = os.path.dirname(os.path.realpath(__file__))")
    finder = f"""
        import importlib.util, sys
        class Finder:
            def find_spec(name, path=None, target=None):
                if name == "package":
                    return importlib.util.spec_from_file_location(name, {os.path.abspath("src/package/__init__.py")!r})
        sys.meta_path.append(Finder)
    """
    write(
        "../site/sitecustomize.py",
        finder if install == "finder" else f"import sys; sys.path.append({os.path.abspath('src')!r})",
    )
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("../site"))
    source = "import package\nPath(package.HERE, 'made').touch()\nprint('val_loss =', x)"
    assert sweep(source) == {1: 1, 2: 2}
    assert os.listdir("src/package") == ["__init__.py"] and kept() == ["src/package/made"]


def test_an_absolute_path_in_the_command_leads_to_the_tree():
    write("out/model", "mine")
    command = ["${interpreter}", os.path.abspath("train.py"), f"--out={os.path.abspath('out')}", "${args}"]
    sweep("Path(sys.argv[1][6:], 'model').write_text('new')\nprint('val_loss =', x)", command=command)
    assert Path("out/model").read_text() == "mine" and kept() == ["out/model"]


DOWNLOAD = """
os.makedirs("data", exist_ok=True)
if fetches := not os.path.exists("data/archive"):
    Path("data/archive").write_bytes(bytes(11 * 2**20))
print("val_loss =", x + 10 * fetches)
"""


def test_a_repeated_download_is_offered_share_which_keeps_one(capsys):
    one_by_one = {"resources": {"max_concurrent": 1}}
    assert sweep(DOWNLOAD, **one_by_one) == {1: 11, 2: 12}
    assert "add `share: [data]`" in capsys.readouterr().err
    shutil.rmtree("results")
    assert sweep(share=["data"], **one_by_one) == {2: 12, 1: 1}
    assert os.listdir("data") == ["archive"] and not kept()


@pytest.mark.parametrize(
    ("path", "said"),
    [("../data", "is not inside"), ("/tmp", "is not inside"), (".", "is not inside"), ("results", "holds the results")],
)
def test_a_share_that_leaves_workdir_or_holds_the_results_is_refused(path, said):
    with pytest.raises(SweepError, match=f"share.*{said}"):
        sweep("print('val_loss=1')", share=[path])
    assert os.listdir() == ["train.py"]


def test_a_linked_folder_is_read_walked_and_written_as_a_copy_would_be(monkeypatch, capsys):
    monkeypatch.setattr(snapshots, "MOST_ENTRIES", 5)
    for number in range(6):
        write(f"images/cats/{number}.txt", "1")
    source = """
import shutil
walked, matched = sum(len(files) for _, _, files in os.walk("images")), len(list(Path().rglob("*.txt")))
Path("images/cats/0.txt").write_text("2")
shutil.rmtree("images")
print("val_loss =", 10 * walked + matched)
"""
    write("train.py", OPENING + source)
    before = users_files()
    assert sweep() == {1: 66, 2: 66}
    assert users_files() == before and "linked instead: images" in capsys.readouterr().err


def test_a_write_to_a_large_file_that_no_hook_sees_stops_the_launch_and_names_it():
    Path("large.bin").write_bytes(bytes(11 * 2**20))
    source = "import subprocess\ntime.sleep(0.05)\nsubprocess.run(['truncate', '-s', '5', 'large.bin'])\nprint('val_loss =', x)"
    with pytest.raises(SweepError, match="t0001 seems to have written large.bin"):
        sweep(source, resources={"max_concurrent": 1})
    assert len(load_results(OUT).trials) == 1


def test_a_workdir_too_wide_for_trees_and_a_read_only_one(monkeypatch, capsys):
    source = "open('train.py', 'a').close()\nprint('val_loss =', int(os.path.exists('results/sweep/record')))"
    write("train.py", OPENING + source).chmod(0o444)
    assert sweep() == {1: 0, 2: 0}
    monkeypatch.setattr(snapshots, "MOST_AT_TOP", 1)
    shutil.rmtree("results/sweep")
    write("train.py", OPENING + source.partition("\n")[2])
    assert sweep() == {1: 1, 2: 1}
    assert "so trials run there" in capsys.readouterr().err


def test_in_workdir_trials_that_meet_in_a_file_take_turns_and_go_on_there(capsys):
    source = "Path('scores').write_text(str(x))\ntime.sleep(0.4)\nprint('val_loss =', Path('scores').read_text())"
    assert sweep(source, cwd="workdir") == {1: 1, 2: 2}
    assert "it wrote and read scores while t000" in capsys.readouterr().err
    assert sweep(parameters={"x": [1, 2, 3]}) == {1: 1, 2: 2, 3: 3}
    assert set(started_in_last_launch(OUT)) == {"t0003"} and not kept("t0003")


LEFTOVER = """
os.makedirs("saved", exist_ok=True)
earlier = sorted(os.listdir("saved"))
start = float(Path("saved", earlier[-1]).read_text()) if earlier else 100
Path("saved", NAME).write_text(str(start / 2))
print("val_loss =", start + x)
"""


@pytest.mark.parametrize(("old", "new"), [("state", "state"), ("e04.bin", "e05.bin"), ("monday.x", "tuesday.x")])
@pytest.mark.slow
def test_going_on_from_a_run_by_hand_is_refused_under_any_name(old, new):
    write(f"saved/{old}", "7")
    for _ in range(2):
        with pytest.raises(SweepError, match=f"trials go on from saved/{old}"):
            sweep(LEFTOVER.replace("NAME", repr(new)))
    assert sweep(depends_on=["saved"]) == {1: 8, 2: 9}
    os.remove(f"saved/{old}")
    assert sweep() == {1: 101, 2: 102}


def test_a_cache_that_is_read_and_written_again_is_no_leftover():
    write("labels.cache", "5")
    source = "value = open('labels.cache').read() if os.path.exists('labels.cache') else '5'\n"
    assert sweep(source + "Path('labels.cache').write_text(value)\nprint('val_loss =', x + int(value))") == {1: 6, 2: 7}


def test_a_killed_trees_files_are_kept_by_the_next_launch():
    from sweeps.worker.folder.tree import Tree

    sweep("print('val_loss =', x)")
    tree = Tree(str(OUT / ".trees/t0001"))
    tree.build(snapshots.take_snapshot(os.getcwd(), "", [], os.path.abspath(OUT), {}, True))
    time.sleep(0.01), write(f"{tree.cwd}/model.pt", "weights")
    sweep()
    assert kept() == ["model.pt"] and not os.path.exists(tree.folder)


def test_a_librarys_settings_in_the_home_folder_are_neither_inputs_nor_mixed_up(tmp_path):
    source = """
settings = Path.home() / ".plotter.json"
settings.write_text((settings.read_text() if settings.exists() else "") + "run")
print("val_loss =", x)
"""
    write("train.py", OPENING + source), write("../home/ray_bootstrap_config.yaml", "{}")
    file = write("sweep.yaml", {"program": "train.py", "parameters": {"x": [1, 2]}, "resources": {"max_concurrent": 1}})
    assert "plotter.json" not in run_on_ray(file, env={"HOME": str(tmp_path / "home")}).stdout
    assert load_results(OUT).trials.score.tolist() == [1, 2]


def test_a_trial_that_fails_because_another_moved_its_file_is_run_again_alone(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("OUTSIDE", str(tmp_path_factory.mktemp("outside")))
    source = """
os.chdir(os.environ["OUTSIDE"])
os.makedirs(f"began{x}", exist_ok=True)
while not (os.path.exists("began1.0") and os.path.exists("began2.0")):
    time.sleep(0.02)
Path("partial").write_text("weights"), time.sleep(0.5), os.replace("partial", f"whole{x}")
print("val_loss =", x)
"""
    write("train.py", OPENING + source)
    assert run_sweep({"program": "train.py", "parameters": {"x": [1, 2]}}).trials.score.tolist() == [1, 2]
