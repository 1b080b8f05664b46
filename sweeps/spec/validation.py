"""Holding a document to the schema, with errors that name the line and the nearest valid key."""

from typing import Any, get_args

from pydantic import ValidationError

from sweeps.errors import InputError
from sweeps.spec.document import Document
from sweeps.spec.schema import IGNORED_KEYS, SweepFile, problem_text, real_problems
from sweeps.spec.yaml_reader import Location
from trainables.config import TrainingConfig
from trainables.fields import Block, suggestion

_IGNORED_INSIDE = {"metric": ("target", "impute", "impute_while_running"), "early_terminate": ("strict",)}


def read_file_keys(document: Document, notices: list[str]) -> SweepFile:
    data = {key: value for key, value in document.data.items() if key not in IGNORED_KEYS}
    ignored = [key for key in document.data if key in IGNORED_KEYS]
    for block, keys in _IGNORED_INSIDE.items():
        if isinstance(data.get(block), dict):
            ignored += [f"{block}.{key}" for key in data[block] if key in keys]
            data[block] = {key: value for key, value in data[block].items() if key not in keys}
    if ignored:
        notices.append(f"These Weights & Biases keys mean nothing here and are not acted on: {', '.join(ignored)}.")
    if "program" in ignored and "task" not in data:
        raise document.error(
            ("program",), "a program is never run here. Add `task:` with a file that defines the task's functions"
        )
    data |= {key: document.as_written((key,), data[key]) for key in ("name", "task", "workdir") if key in data}
    try:
        file = SweepFile.model_validate(data)
    except ValidationError as error:
        raise _explain(document, (), error.errors()) from None
    try:
        TrainingConfig.model_validate(file.training)
    except ValidationError as error:
        if problems := real_problems(error):
            raise _explain(document, ("training",), problems) from None
    return file


def _explain(document: Document, prefix: Location, problems: list[Any]) -> InputError:
    problem = min(problems, key=lambda each: each["type"] != "extra_forbidden")  # a misspelt key explains a missing one
    at = (*prefix, *problem["loc"])
    if problem["type"] != "extra_forbidden":
        return document.error(at, problem_text(problem))
    keys, key = all_keys(), str(at[-1])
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
