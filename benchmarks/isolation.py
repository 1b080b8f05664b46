"""Random scripts that use files by random routes, two trials at a time. No score may differ from a lone run's.

python -m benchmarks.isolation [--draws 300] [--trees]
"""

import argparse
import contextlib
import io
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.harness import offline
from benchmarks.local import LocalBackend
from sweeps.errors import InputError
from sweeps.launch import Options, launch_on
from sweeps.spec.checking import read_draft
from sweeps.worker.code import Code
from sweeps.worker.folder.snapshot import MOST_ENTRIES
from sweeps.worker.folder.tree import Tree

_VALUES = (3, 50)
_STEMS = ("preds", "best_model", "größe", "two words", ".hidden", "tmp", "x1", "checkpoint")
_ENDINGS = ("", ".npy", ".pt", ".txt", ".json", ".db", ".bin", ".csv", ".log", ".lock")
_FOLDERS = ("", "out/", "data/deep/", ".cache/", "many/", "linked/", "../", "../beside/")
_ROUTES = {
    "relative": "{name!r}",
    "__file__": "os.path.join(os.path.dirname(os.path.abspath(__file__)), {name!r})",
    "resolved __file__": "str(Path(__file__).resolve().parent / {name!r})",
    "absolute": "os.path.join(os.environ['PROJECT'], {name!r})",
}


class Use(NamedTuple):
    content: str
    """What the user's own file holds: text, an array or a database."""
    write: str
    read: str


_TEXT, _SHELL = "sum(map(float, open(path).read().split()))", "subprocess.check_output(['cat', path]).split()"
_USES = {
    "write": Use("text", "Path(path).write_text(f'{x}')", _TEXT),
    "append": Use("text", "with open(path, 'a') as file: print(x, file=file)", _TEXT),
    "rename": Use("text", "Path(path + '~').write_text(f'{x}'); os.replace(path + '~', path)", _TEXT),
    "shell >": Use("text", "os.system(f'echo {x} > {shlex.quote(path)}')", f"sum(map(float, {_SHELL}))"),
    "shell >>": Use("text", "subprocess.run(f'echo {x} >> {shlex.quote(path)}', shell=True)", _TEXT),
    "tofile": Use("array", "np.full(4, x, 'f8').tofile(path)", "np.fromfile(path).sum()"),
    "memmap": Use(
        "array",
        "array = np.memmap(path, 'f8', 'r+' if os.path.exists(path) else 'w+', shape=4); array += x; array.flush()",
        "array.sum()",
    ),
    "sqlite": Use(
        "database",
        "with sqlite3.connect(path) as db: db.execute('create table if not exists t(a)'); "
        "db.execute('insert into t values (?)', [x])",
        "sqlite3.connect(path).execute('select sum(a) from t').fetchone()[0]",
    ),
}
_OPENING = """import os, shlex, sqlite3, subprocess, sys, time
from pathlib import Path
import numpy as np
x, total = float(sys.argv[1].partition("=")[2]), 0
"""


def _make_file(path: Path, content: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if content == "database":
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            database.execute("create table t(a)").execute("insert into t values (1000)")
    else:
        path.write_bytes(b"1000\n" if content == "text" else np.full(4, 1000.0).tobytes())


def make_project(seed: int, top: Path) -> dict[str, object]:
    """Makes `top/project` and what lies beside it, and gives the sweep."""
    draw, project, writes, reads = random.Random(seed), top / "project", [], []
    for folder in (project, top / "beside", top / "elsewhere"):
        folder.mkdir(parents=True)
    (project / "linked").symlink_to(top / "elsewhere")
    for index in range(draw.randint(1, 3)):
        name = f"{draw.choice(_FOLDERS)}{draw.choice(_STEMS)}{index}{draw.choice(_ENDINGS)}"
        use, route = _USES[draw.choice(list(_USES))], draw.choices(list(_ROUTES.values()), [4, 2, 2, 2])[0]
        if name.startswith("many/") and not (project / "many").exists():  # too many to copy, so that it is linked
            _make_file(first := project / "many/0", "text")
            for number in range(1, MOST_ENTRIES + 1):
                os.link(first, project / f"many/{number}")
        if draw.random() < 0.5 and not (route == _ROUTES["absolute"] and name.startswith(("../", "linked/"))):
            _make_file(project / name, use.content)
        path = f"path = {route.format(name=name)}"
        named = (each.replace("array", f"array{index}") for each in (use.write, use.read))
        writes += [path, "os.makedirs(os.path.dirname(path) or '.', exist_ok=True)", next(named)]
        reads += [path, f"total += {next(named)}"]
    pause = "time.sleep(float(os.environ.get('PAUSE', 0)))"  # so that the other trial writes in between
    (project / "train.py").write_text(_OPENING + "\n".join([*writes, pause, *reads, "print(f'val_loss={total}')\n"]))
    return {"program": "train.py", "workdir": str(project), "parameters": {"x": list(_VALUES)}}


def _alone(seed: int, top: Path, x: int) -> float:
    make_project(seed, top)
    command, project = [sys.executable, "train.py", f"--x={x}"], top / "project"
    printed = subprocess.check_output(command, cwd=project, env=os.environ | {"PROJECT": str(project)}, text=True)
    return float(printed.rpartition("=")[2])


def _contents(top: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in top.rglob("*") if path.is_file() and not path.name.isdigit()}


def judge(seed: int, scratch: Path) -> str:
    """`right`, `refused`, or what went wrong."""
    expected = {x: _alone(seed, scratch / f"alone-{x}", x) for x in _VALUES}
    sweep, before = make_project(seed, top := scratch / "swept"), _contents(top)
    os.environ.update(PROJECT=str(top / "project"), PAUSE="0.25")
    try:
        with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
            record = launch_on(LocalBackend, read_draft(sweep), Options(scratch / "results"), 0, lambda it: it.record)
        scores = {trial.parameters["x"]: trial.score for trial in record.members.values()}
        outcome = "right" if scores == expected else f"gave {scores}, not {expected}"
    except InputError as error:
        outcome = "refused" if "If all trials are meant to change it" in str(error) else f"failed: {error}"
    finally:
        del os.environ["PROJECT"], os.environ["PAUSE"]
    after = _contents(top)
    changed = [path.name for path, data in before.items() if after.get(path) != data]
    if "PROJECT" not in (top / "project/train.py").read_text():  # only an absolute path may add a file, or be refused
        changed += [path.name for path in after.keys() - before.keys()]
        outcome = "was refused with no absolute path" if outcome == "refused" else outcome
    return f"changed {changed}" if changed else outcome


def tree_seconds(files: int, scratch: Path) -> tuple[float, float]:
    """To make a tree, and to find what was written and remove it, for a project of files of 5 kB."""
    for number in range(files):
        (path := scratch / f"project/part{number // 500}/package{number // 20}/{number}.py").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_text("# a comment\n" * 420)
    snapshot = Code.of(read_draft({"command": ["true"], "workdir": str(scratch / "project")})).snapshot
    assert snapshot
    times = []
    for _ in range(9):
        began, tree = time.perf_counter(), Tree(str(scratch / "tree"))
        tree.build(snapshot)
        built = time.perf_counter()
        assert not tree.written()
        tree.remove()
        times.append((built - began, time.perf_counter() - built))
    return median(each[0] for each in times), median(each[1] for each in times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--trees", action="store_true", help="time a trial's tree instead")
    arguments, counts = parser.parse_args(), Counter[str]()
    with offline(), tempfile.TemporaryDirectory() as scratch:
        for files in (2_000, 20_000) if arguments.trees else ():
            making, clearing = tree_seconds(files, Path(scratch, str(files)))
            print(f"{files:,} files: {making:.3f} s to make a tree, and {clearing:.3f} s to clear it away")
        for seed in () if arguments.trees else range(arguments.draws):
            counts[outcome := judge(seed, Path(scratch, str(seed)))] += 1
            shutil.rmtree(Path(scratch, str(seed)))
            if outcome not in ("right", "refused"):
                print(f"draw {seed} {outcome}", flush=True)
    if not arguments.trees:
        print(f"{counts['right']} right, {counts['refused']} refused, of {arguments.draws}")
        sys.exit(counts["right"] + counts["refused"] < arguments.draws)


if __name__ == "__main__":
    main()
