"""A trial with no sweep: its version of the config, and the shell line that trains it."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from sweeps.errors import InputError
from sweeps.record.ownership import TRIAL_DIRS, best_configs
from sweeps.record.trial import Trial
from sweeps.reporting.evidence import Evidence
from sweeps.spec.reading.document import FUNCTIONS
from sweeps.spec.task.command import ENV, Command
from sweeps.spec.task.config_file import ConfigFile
from sweeps.spec.task.yaml_text import flow
from trainables.task.loading import is_path

_PORT = 29500
_VARIABLE = re.compile(r"\$\{envvar:(\w+)\}")


def _command(evidence: Evidence) -> Command:
    launch, name = evidence.launch, evidence.file.config
    config = ConfigFile(name, launch.config) if name and launch.config is not None else None
    return Command.of(evidence.file, evidence.space, config, launch.spellings)


def _values(trial: Trial) -> dict[str, Any]:
    return dict(trial.settings["arguments"].get("train", {}))


def trial_config(evidence: Evidence, trial: Trial) -> bytes:
    return _command(evidence).config_text(_values(trial), trial.settings["seed"]).encode(errors="surrogateescape")


def shell_line(evidence: Evidence, trial: Trial) -> str:
    """To be run in `workdir`."""
    if evidence.file.task == FUNCTIONS:
        raise InputError("this sweep's task was given as functions, which no command can reach. Use best_params.")
    steps, variables, words = _of_task(evidence, trial) if evidence.file.task else _of_script(evidence, trial)
    workers, cpus, _ = trial.resources
    devices = {worker.device for attempt in trial.attempts for worker in attempt.workers.values()}
    if devices == {"cpu"}:  # another number of threads rounds otherwise
        variables = {"OMP_NUM_THREADS": str(max(int(cpus), 1))} | variables
        variables |= {"ACCELERATE_USE_CPU": "true"} if workers > 1 else {}
    if workers > 1 and (evidence.file.task or not _command(evidence).launcher):
        if evidence.file.task:
            raise InputError(
                f"{trial.id} trained on {workers} workers. Train it again with sweeps run --replay {trial.id}."
            )
        ranks = ["python", "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={workers}"]
        words = [*ranks, *(words[1:] if words[0] == "python" else ["--no-python", *words])]
    return " && ".join([*steps, " ".join([*(f"{name}={_quoted(value)}" for name, value in variables.items()), *words])])


def _of_task(evidence: Evidence, trial: Trial) -> tuple[list[str], dict[str, str], list[str]]:
    file, task = evidence.file, evidence.file.task or ""
    if trial.facts.get("is_rays"):
        raise InputError(f"a trainable of Ray's runs only under Ray or a sweep. Use sweeps run --replay {trial.id}.")
    task = os.path.relpath(task, file.workdir) if is_path(task) and Path(task).is_relative_to(file.workdir) else task
    parameters = {name: value for name, value in trial.parameters.items() if not name.startswith("resources.")}
    parameters |= {name: values[0] for name, values in file.average_over.items()}
    metric = {"name": file.metric.name, "goal": file.metric.goal}
    training = file.training | {"verbose": 2}
    given = f"{task!a}, {training!a}, {parameters!a}, seed={trial.settings['seed']}, metric={metric!a}"
    return [], {}, ["python", "-c", _quoted(f"from trainables import train_task; train_task({given})")]


def _of_script(evidence: Evidence, trial: Trial) -> tuple[list[str], dict[str, str], list[str]]:
    """The steps before it, its variables, and its words as a shell takes them."""
    command, values, steps, variables = _command(evidence), _values(trial), list[str](), {}
    own, config = f"{evidence.file.name}-{trial.id}", None
    if command.uses("trial_dir"):
        steps.append(f"mkdir -p {_quoted(f'./{own}')}")
    if command.uses("args_json_file"):
        steps.append(_writing(flow(values), f"./{own}.json"))
    if command.config:
        # Beside the original, since it may name other files from there.
        name, text = command.config.name, trial_config(evidence, trial)
        config = f"{os.path.splitext(name)[0]}.{trial.id}{command.config.suffix}" if command.uses("config") else name
        if config == name:
            steps.append(f"{{ test -e {_quoted(f'{name}.orig')} || cp {_quoted(name)} {_quoted(f'{name}.orig')}; }}")
        kept = [*best_configs([evidence.file]), f"{TRIAL_DIRS}/{trial.id}/{name}"] * (not evidence.folder.remote)
        same = next((evidence.folder.path(each) for each in kept if evidence.folder.read(each) == text), None)
        steps.append(f"cp {_quoted(same)} {_quoted(config)}" if same else _writing(os.fsdecode(text), config))
    if not (command.config or all(map(command.passes, command.flat(values)))):
        steps.append(_writing(flow({name: {"value": value} for name, value in values.items()}), f"./{own}.yaml"))
        variables["WANDB_SWEEP_PARAM_PATH"] = f"./{own}.yaml"
    # Variables are set aside first, so that a parameter's value is never taken for one.
    mark = os.urandom(8).hex()
    marked = tuple(_VARIABLE.sub(rf"{mark}\g<1>{mark}", word) for word in command.words)
    line = Command(marked, command.program, (), (), command.config, command.blocks, command.spellings).line(
        values, trial.settings["seed"], f"./{own}", f"./{own}.json", _PORT, None, config, trial.facts.get("words", {})
    )
    line = line[1:] if line[0] == ENV and not re.match(r"\w+=|-", line[1]) else line
    words = ["python" if word == sys.executable else word for word in line]
    return steps, variables, [_with_variables(word.split(mark)) for word in words]


def _with_variables(parts: list[str]) -> str:
    """Text and the names of variables take turns."""
    return "".join(f'"${{{part}}}"' if at % 2 else _quoted(part) for at, part in enumerate(parts) if part) or "''"


def _escaped(text: str, also: str = "") -> str:
    """As printf takes it, so that the line stays one line."""
    return re.sub(rf"[\0-\x1f\x7f\\{also}]", lambda found: f"\\{ord(found[0]):03o}", text)


def _quoted(text: str) -> str:
    return "$'" + _escaped(text, "'") + "'" if re.search(r"[\0-\x1f\x7f]", text) else shlex.quote(text)


def _writing(text: str, path: str) -> str:
    return f"printf -- {shlex.quote(_escaped(text, '%'))} > {_quoted(path)}"
