"""Pydantic's validation errors, in the words of a sweep file."""

from typing import Any

from pydantic import ValidationError


def problem_text(error: Any) -> str:
    """One of a ValidationError's entries, in our words."""
    if error["type"] in ("value_error", "conflict"):
        return str(error["msg"]).removeprefix("Value error, ")
    if error["type"] == "missing":
        return "this key is missing. Add it"
    if error["input"] is None:
        return "this key has no value. Give one, or delete the line"
    if error["type"] in ("model_type", "dict_type", "model_attributes_type"):
        return f"needs a block of `key: value` lines, not {error['input']!r}"
    wanted = str(error["msg"]).removeprefix("Input should be ").removeprefix("String should have ").split(",")[0]
    wanted = {"a valid integer": "a whole number", "a valid boolean": "true or false", "a valid string": "text"}.get(
        wanted, wanted
    )
    hint = ". To sweep it, move it to `parameters`" if isinstance(error["input"], list | dict) and error["loc"] else ""
    return f"must be {wanted}, not {str(error['input'])[:80]}{hint}"


def real_problems(error: ValidationError) -> list[Any]:
    """Without conflicts between fields, which the parameters may yet resolve."""
    return [each for each in error.errors() if each["type"] != "conflict"]
