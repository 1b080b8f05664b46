"""A script or any other command, as it is. The host reads its metrics."""

import json
import os
import re
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

from ruamel.yaml import YAML

from sweeps.spec.task.command import ENV
from sweeps.spec.task.yaml_text import flow
from sweeps.worker import hooks
from sweeps.worker.assignment import Assignment, free_port
from sweeps.worker.code import Code
from sweeps.worker.hooks import adapting, arguments, auditing, gate, launchers, wandb_calls
from sweeps.worker.hooks.noting import STREAMS
from sweeps.worker.preparation import seed_everything, use_threads
from sweeps.worker.resuming.copies import RESTORED, SAVING, path_of, read_manifest


def run_command(given: Assignment, code: Code, channel: Connection) -> int:
    """Runs the trial's command in this process, and gives its exit status."""
    assert code.command
    channel.close()
    job, trial_dir = given.job, Path(given.trial_dir)
    values, seed = job.settings["arguments"].get("train", {}), job.settings["seed"]
    stem = os.environ[hooks.NOTES]
    trial_dir.mkdir(parents=True, exist_ok=True)
    Path(f"{stem}.json").write_text(flow(values), encoding="utf-8")
    _prepare_wandb(values, trial_dir, Path(f"{stem}.yaml"), job.trial_id)
    os.environ.update(job.own.wandb | {wandb_calls.WANDB_MODE: job.own.wandb.get("WANDB_MODE", "offline")})
    if given.placement.rank and "WANDB_RUN_ID" in job.own.wandb:
        os.environ["WANDB_RUN_ID"] += f"-rank{given.placement.rank}"
    if job.workers > 1 and code.command.launcher:
        ours = given.placement.rank_variables | {name: os.environ[name] for name in ("MASTER_ADDR", "MASTER_PORT")}
        os.environ[launchers.RANK_VARIABLES] = json.dumps(ours)
    os.environ[STREAMS] = " ".join(str(os.fstat(descriptor).st_ino) for descriptor in (1, 2))
    checkpoint = _plan_resuming(given, code, stem)
    port = os.environ["MASTER_PORT"] if job.workers > 1 else free_port() if code.command.uses("port") else 0
    line = code.command.line(values, seed, str(trial_dir), f"{stem}.json", port, checkpoint, given.config)
    Path(stem + arguments.GIVEN).write_text(json.dumps(code.command.given(values)))
    auditing.handle(auditing.note_command, line, "named")
    use_threads(given.threads)
    plain = line[1:] if line[0] == ENV else line
    if code.start_method != "spawn" and len(plain) > 1 and plain[0] in _this_python() and plain[1].endswith(".py"):
        seed_everything(seed)  # or every fork would draw the same numbers
        hooks.follow_script()
        return _run_script(plain[1:])
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program inherits that
        signal.signal(number, signal.SIG_DFL)
    os.execvp(line[0], line)


def _plan_resuming(given: Assignment, code: Code, stem: str) -> str | None:
    """Tells the script's hooks what to do, and gives the path that stands for ${checkpoint}."""
    job, plan = given.job, dict[str, Any](shares=given.job.own.rung_shares)
    if job.checkpoint:
        manifest = read_manifest(job.checkpoint, given.output.open())
        name = [manifest.path, *manifest.others][job.own.candidate]
        path = Path(given.job_dir, RESTORED, name) if manifest.teller else path_of(name, given.trial_dir, os.getcwd())
        plan |= {"checkpoint": str(path), "teller": manifest.teller}
    if job.own.may_resume:
        os.environ[gate.RESUMES] = "1"
        plan |= {} if code.resume or code.metric.file else {"folder": f"{given.job_dir}/{SAVING}"}
    os.environ.update({gate.GATE: f"{stem}.gate", adapting.PLAN: json.dumps(plan)})
    return plan.get("checkpoint")


def _this_python() -> list[str]:
    """The names by which a command can mean this very interpreter."""
    from shutil import which

    beside = os.path.dirname(sys.executable)
    return [sys.executable, *(name for name in ("python", "python3") if os.path.dirname(which(name) or "") == beside)]


def _prepare_wandb(values: dict[str, Any], trial_dir: Path, config: Path, name: str) -> None:
    """As wandb's own agent does, so that the parameters win over the script's defaults in `wandb.config`."""
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)  # what wandb reads
    yaml.dump({"wandb_version": 1} | {key: {"value": value} for key, value in values.items()}, config)
    for stale in [each for each in os.environ if re.fullmatch("WANDB_(RUN_ID|RESUME|SERVICE)", each)]:
        del os.environ[stale]
    os.environ.update(WANDB_SWEEP_PARAM_PATH=str(config), WANDB_DIR=str(trial_dir), WANDB_NAME=name)
    os.environ.update({wandb_calls.WANDB_DIR: str(trial_dir), wandb_calls.SWEEP_ID: "ray-sweeps"})


def _run_script(words: list[str]) -> int:
    """As `python script.py ...` would, with its libraries imported already."""
    path = os.path.abspath(words[0])
    sys.argv[:], sys.orig_argv[:] = words, [sys.executable, *words]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    script = sys.modules["__main__"] = ModuleType("__main__")
    script.__file__ = path
    try:
        with open(path, "rb") as file:
            source = file.read()
        exec(compile(source, path, "exec", dont_inherit=True), vars(script))
    except SystemExit as ending:
        if ending.code is None or isinstance(ending.code, int):
            return ending.code or 0
        print(ending.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        try:
            sys.excepthook(type(error), error.with_traceback(frames), frames)
        except Exception:
            traceback.print_exc()
        return 1
    return 0
