"""Holding a document to the schema, with errors that name the line and the nearest valid key."""

import re
from typing import Any, get_args

from pydantic import ValidationError

from sweeps.errors import InputError
from sweeps.spec.reading.document import Document
from sweeps.spec.reading.problems import problem_text, real_problems
from sweeps.spec.reading.yaml_reader import Location
from sweeps.spec.schema import IGNORED_KEYS, SweepFile
from trainables.config.fields import Block, suggestion
from trainables.config.training import TrainingConfig

_IGNORED_INSIDE = {"metric": ("target", "impute", "impute_while_running"), "early_terminate": ("strict",)}


_OTHER_TOOLS = (
    (
        {"hydra", "defaults"},
        "a Hydra config. Keep it, and write a sweep file with `program: train.py` and "
        '`command: ["${interpreter}", "${program}", "${args_no_hyphens}"]`',
    ),
    (
        {"searcher", "hyperparameters", "entrypoint"},
        "a Determined experiment. Write a sweep file with its entrypoint as `program`, its hyperparameters as "
        "`parameters` and its searcher's metric as `metric`",
    ),
    (
        {"input_features", "output_features", "hyperopt"},
        "a Ludwig config. Write a script that trains it with the values on its command line, and a sweep file that "
        "names the script as `program`",
    ),
)


def read_file_keys(document: Document, notices: list[str]) -> SweepFile:
    data = _without_ignored(document, notices)
    if not any(data.get(key) is not None for key in ("task", "program", "command")):
        for keys, what in _OTHER_TOOLS:
            if found := [key for key in data if key in keys]:
                raise document.error((found[0],), f"this is not a sweep file, but {what}")
    data |= {
        key: document.as_written((key,), data[key])
        for key in ("name", "task", "program", "workdir", "config")
        if key in data
    }
    if isinstance(data.get("command"), list):
        data["command"] = [document.as_written(("command", at), each) for at, each in enumerate(data["command"])]
    if isinstance(data.get("resume"), dict) and isinstance(words := data["resume"].get("args"), list):
        words = [document.as_written(("resume", "args", at), word) for at, word in enumerate(words)]
        data["resume"] = data["resume"] | {"args": words}
    if data.get("metrics") is not None and "metric" in data:
        raise document.error(("metric",), "`metrics` stands in its place. Make this the first of them, or delete one")
    try:
        file = SweepFile.model_validate(data)
    except ValidationError as error:
        raise _explain(document, (), error.errors()) from None
    if file.task is None and file.program is None and file.command is None:
        raise document.error(("task",), "this key is missing. Add it, or name a script as `program`")
    if file.task and file.metric.pattern:
        raise document.error(("metric", "pattern"), "only a `program` has its printed lines read. Delete the pattern")
    if file.task and (file.metric.file or file.metric.series or file.metric.source != "auto"):
        at = ("metric", "file" if file.metric.file else "series" if file.metric.series else "source")
        raise document.error(at, "only a `program` has sources of metrics, and a task returns its own. Delete this")
    if file.task and file.config:
        raise document.error(
            ("config",), "this is for a `program`. A task takes its parameters as arguments. Delete it"
        )
    if file.task and file.resume:
        raise document.error(
            ("resume",),
            "this is for a `program`. A `train` function names `resume_from` instead. Delete it",
        )
    for macro in re.findall(r"\$\{[^{}]*\}", (file.metric.file or "").replace("${trial_dir}", "")):
        raise document.error(("metric", "file"), f"{macro} has no meaning here. Use ${{trial_dir}}, or * for any name")
    if file.sampler and file.method not in ("optuna", None):
        raise document.error(("sampler",), f"this is for method: optuna, not {file.method}. Delete one of the two")
    blocks = {("training",): file.training, ("refit", "training"): file.refit.training if file.refit else {}}
    for place, block in blocks.items():
        try:
            TrainingConfig.model_validate(block)
        except ValidationError as error:
            if problems := real_problems(error):
                raise _explain(document, place, problems) from None
    return file


def _without_ignored(document: Document, notices: list[str]) -> dict[str, Any]:
    unused = (*IGNORED_KEYS, *(("program", "command") if document.data.get("task") is not None else ()))
    data = {key: value for key, value in document.data.items() if key not in unused}
    ignored = [key for key in document.data if key in unused]
    for block, keys in _IGNORED_INSIDE.items():
        if isinstance(inner := data.get(block), dict):
            idle = (*keys, *(("s",) if "min_iter" in inner and "max_iter" not in inner else ()))
            ignored += [f"{block}.{key}" for key in inner if key in idle]
            data[block] = {key: value for key, value in inner.items() if key not in idle}
    if ignored:
        notices.append(f"These Weights & Biases keys mean nothing here and are not acted on: {', '.join(ignored)}.")
    return data


def _explain(document: Document, prefix: Location, problems: list[Any]) -> InputError:
    problem = min(problems, key=lambda each: each["type"] != "extra_forbidden")  # a misspelt key explains a missing one
    at = (*prefix, *problem["loc"])
    if problem["type"] != "extra_forbidden":
        return document.error(at, problem_text(problem))
    keys, key = all_keys(), str(at[-1])
    if at[:2] == ("refit", "training") or (at[0] == "metrics" and len(at) > 2):
        inside = at[1:-1] if at[0] == "refit" else ("metric",)
        return document.error(at, f"unknown key. {suggestion(key, [path[-1] for path in keys if path[:-1] == inside])}")
    homes = [path[:-1] for path in keys if path[-1] == key]
    if homes:
        home = min(homes, key=lambda path: (path[: len(at) - 1] != at[:-1], len(path)))
        hint = (
            f"It belongs under `{'.'.join(home)}`." if home else "It belongs at the top level: check its indentation."
        )
    elif ":" in key:
        hint = "Put a space after the colon."
    else:
        hint = suggestion(key, [path[-1] for path in keys if path[:-1] == at[:-1]])
    return document.error(at, f"unknown key. {hint}")


def block_in(annotation: Any) -> type[Block] | None:
    """The block that a field holds, if it holds just one."""
    return next(
        (each for each in (annotation, *get_args(annotation)) if isinstance(each, type) and issubclass(each, Block)),
        None,
    )


def all_keys(model: type[Block] = SweepFile, prefix: tuple[str, ...] = ()) -> list[tuple[str, ...]]:
    keys = []
    for name, field in model.model_fields.items():
        inner = TrainingConfig if (*prefix, name) == ("training",) else block_in(field.annotation)
        keys += [(*prefix, name), *(all_keys(inner, (*prefix, name)) if inner else [])]
    return keys
