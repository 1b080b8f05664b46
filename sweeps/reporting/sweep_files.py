"""best.yaml, which replays the winner, and next.yaml, which follows the advice."""

import copy
import io
import json
import math
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from sweeps.record.storage import Folder
from sweeps.record.trial import BUDGETS, Trial
from sweeps.reporting.advice import Advice
from sweeps.reporting.evidence import Evidence
from sweeps.spec.schema import MOST_TRIALS, SweepFile
from sweeps.spec.space.search_space import Parameter, Space
from sweeps.spec.space.values import meaning
from sweeps.spec.task.spellings import Spellings
from sweeps.wording import printable
from trainables.config.fields import as_switch, parse_number
from trainables.task.loading import split_entry

_SEARCH_KEYS = (
    "method",
    "sampler",
    "run_cap",
    "enqueue",
    "warm_start",
    "refit",
    "time_budget",
    "epoch_budget",
    "constraints",
    "baseline",
    "require",
    "early_terminate",
    "confirm",
    "loggers",
)
_FEWEST_NEW_TRIALS = 4
_KEPT_TEXT = "!!str"
_NOT_FOLLOWED = "next.yaml leaves that to you."


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> Any:
        """Quotes all that could be read back as something else."""
        if parse_number(text) is not None:
            return self.represent_scalar(_KEPT_TEXT, text, style='"')
        plain = (
            re.fullmatch(r"[A-Za-z_/][\w./-]*", text, re.ASCII)
            and as_switch(text) is None
            and text.lower() not in ("none", "null")
        )
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if plain else '"')

    def represent_bare(self, text: str) -> Any:
        return self.represent_scalar(self.dumper.resolver.resolve(ScalarNode, str(text), (True, False)), str(text))


class _Bare(str):
    """Text that is written with no quotes, whatever YAML makes of it."""


_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(_Bare, _Representer.represent_bare)


def as_typed(sweep: dict[str, Any], spellings: Spellings) -> dict[str, Any]:
    """With a script's values as the user typed them, such as `on` or `007`."""

    def typed(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [typed(name, each) for each in value]
        if isinstance(value, dict) and "parameters" in value:
            return {"parameters": {key: typed(f"{name}.{key}", each) for key, each in value["parameters"].items()}}
        if isinstance(value, dict):
            return value | {key: typed(name, value[key]) for key in ("value", "values") if key in value}
        return _Bare(text) if (text := spellings.get(name, {}).get(json.dumps(value))) else value

    blocks = (key for key in ("parameters", "baseline", "average_over") if isinstance(sweep.get(key), dict))
    return sweep | {key: {name: typed(name, value) for name, value in sweep[key].items()} for key in blocks}


def dump_sweep(sweep: dict[str, Any], comments: list[str], folder: Folder | None = None) -> bytes:
    """In a `folder` in or near `workdir`, paths are relative, so that a copy of the project runs its own code."""
    workdir, root = sweep["workdir"], folder and not folder.remote and os.path.realpath(folder.root)
    if root and (Path(root).is_relative_to(workdir) or Path(workdir).is_relative_to(Path(root).parent.parent)):
        sweep = sweep | {"workdir": os.path.relpath(workdir, root)}
        if Path(task := sweep.get("task", "")).is_relative_to(workdir) and split_entry(task)[0].endswith(".py"):
            sweep["task"] = os.path.relpath(task, workdir)
    lines = (f"# {printable(comment)}\n" for comment in comments)
    return ("".join(lines) + dump_yaml({key: sweep[key] for key in SweepFile.model_fields if key in sweep})).encode()


def dump_yaml(data: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, None, 10**6
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(data, text)
    return text.getvalue()


def replay_file(evidence: Evidence, trial: Trial, suffix: str = "best", folder: Folder | None = None) -> bytes:
    sweep = {key: value for key, value in evidence.sweep.items() if key not in _SEARCH_KEYS}
    names = evidence.space.parameters | trial.parameters  # a baseline may set more than is swept
    values = {name: {"value": trial.parameters[name]} for name in names if name in trial.parameters}
    parameters = evidence.space.block(values, nested=evidence.file.task is None)
    sweep |= {"name": f"{sweep['name'][:48]}-{suffix}", "parameters": parameters}
    return dump_sweep(
        as_typed(sweep, evidence.launch.spellings), [f"Replays {trial.id}, which scored {trial.score!r}."], folder
    )


def _keep_baseline(evidence: Evidence, sweep: dict[str, Any], parameter: Parameter, fixed: list[Any]) -> bool:
    """Writes down a value that the baseline left out, and that the advice would change. False if it is not known."""
    given = sweep.get("baseline") if isinstance(sweep.get("baseline"), dict) else {}
    if (
        "baseline" not in sweep
        or meaning(parameter.name) in map(meaning, given or ())
        or (parameter.swept and not fixed)
    ):
        return True
    shown = (trial.parameters for trial in evidence.standings.ranked if trial.is_baseline)
    values = [each[parameter.name] for each in shown if parameter.name in each] + fixed
    if values:
        sweep["baseline"] = (given or {}) | {parameter.name: values[0]}
    return bool(values)


def with_caveats(evidence: Evidence, advice: list[Advice]) -> list[Advice]:
    """Says so of each piece that next.yaml cannot follow."""
    unadvised = _following(evidence, [])
    return [
        piece if _following(evidence, [piece]) != unadvised else replace(piece, text=f"{piece.text} {_NOT_FOLLOWED}")
        for piece in advice
    ]


def next_file(evidence: Evidence, advice: list[Advice], folder: Folder) -> bytes:
    if not evidence.finished:
        return dump_sweep(
            as_typed(evidence.sweep, evidence.launch.spellings),
            ["The sweep has not finished. This file goes on with it."],
            folder,
        )
    sweep = as_typed(_following(evidence, advice), evidence.launch.spellings)
    reuse = f"It allows {sweep['run_cap']:,} trials. While it lies in this folder, it reuses those that still fit."
    return dump_sweep(sweep, [*(item.text for item in advice), reuse], folder)


def _following(evidence: Evidence, advice: list[Advice]) -> dict[str, Any]:
    sweep, parameters = copy.deepcopy(evidence.sweep), dict(evidence.space.parameters)
    for key in ("enqueue", "warm_start"):  # they have been tried, and may not fit the new ranges
        sweep.pop(key, None)
    for each in advice:
        sweep |= each.keys
        for name, values in each.averaged.items():
            del parameters[name]
            sweep.setdefault("average_over", {})[name] = values
            if isinstance(sweep.get("baseline"), dict):
                sweep["baseline"].pop(name, None)
        for parameter in each.parameters:
            block, _, key = meaning(parameter.name).rpartition(".")
            fixed = sweep.get(block or "training", {}) if block in ("", "resources") else {}
            present = parameters.get(parameter.name)
            constant = [present.distribution.nth(0)] if present and not present.swept else []
            if _keep_baseline(evidence, sweep, parameter, constant or ([fixed[key]] if key in fixed else [])):
                parameters[parameter.name] = parameter
                fixed.pop(key, None)
    entries = {name: each.to_mapping() for name, each in parameters.items()}
    sweep["parameters"] = evidence.space.block(entries, nested=evidence.file.task is None)
    so_far = max(len(evidence.standings.ranked), evidence.file.run_cap or 0)
    run_cap = so_far + max(math.ceil(so_far / 2), _FEWEST_NEW_TRIALS)
    if evidence.file.method == "grid" and so_far >= (evidence.space.size or 0):
        run_cap = max(run_cap, Space(parameters).size or 0)  # a whole grid stays whole
    sweep["run_cap"] = min(run_cap, MOST_TRIALS)
    sweep |= {key: 2 * sweep[key] for key in BUDGETS if key in sweep}
    return sweep
