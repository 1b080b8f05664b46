"""The `parameters` block as a search space."""

from collections.abc import Iterator
from dataclasses import replace
from graphlib import CycleError
from typing import Any

from sweeps.errors import InputError
from sweeps.spec.distributions import DISTRIBUTION_KEYS, Around, Range
from sweeps.spec.reading.document import Document
from sweeps.spec.reading.yaml_reader import Location
from sweeps.spec.space.distribution_reader import Convert, DistributionReader
from sweeps.spec.space.script_router import ScriptRouter
from sweeps.spec.space.search_space import Parameter, Space
from sweeps.spec.space.values import Converter, field_adapter, meaning
from trainables.config.fields import suggestion
from trainables.task.routing import Router, canonical, field_path

MOST_PARAMETERS = 200


def read_space(document: Document, block: dict[str, Any], router: Router | None) -> Space:
    """Without a router the values are taken as they are, as for a sweep that was checked when it was recorded."""
    parameters: dict[str, Parameter] = {}
    conditions, converters, names = {}, {}, dict[str, str]()
    named = meaning if router and not isinstance(router, ScriptRouter) else str
    for name, at, written in _flatten(document, block, ("parameters",), ""):
        if len(parameters) == MOST_PARAMETERS:
            raise document.error(
                at, f"a sweep may have at most {MOST_PARAMETERS} parameters. Move constants into the task"
            )
        if names.setdefault(named(name), name) != name or name in parameters:
            raise document.error(at, f"this is the same parameter as `{names[named(name)]}`. Keep one")
        convert: Convert = Converter(document, name, router, written) if router else lambda value, _: value
        parameters[name] = Parameter(name, DistributionReader(document, at, convert).read(written), location=at)
        if router:
            _check_range(document, parameters[name], router)
        converters[name] = convert
        if isinstance(written, dict) and "when" in written:
            conditions[name] = written["when"]
    for name, each in parameters.items():
        outer = next((other for other in parameters if canonical(name).startswith(canonical(other) + ".")), None)
        if outer and not field_path(name) and router and not isinstance(router, ScriptRouter):
            raise document.error(
                each.location, f"`{outer}` is a value of its own, so nothing can nest in it. Rename one"
            )
    for name, when in conditions.items():
        at = (*parameters[name].location, "when")
        parameters[name] = replace(parameters[name], when=_read_condition(document, at, when, parameters, converters))
    space = Space(parameters)
    try:
        _ = space.ordered
    except CycleError as error:
        cycle = error.args[1]
        at = (*parameters[cycle[0]].location, "when")
        raise document.error(at, f"these conditions form a cycle: {' -> '.join(cycle)}. Remove one") from None
    return space


def _flatten(
    document: Document, block: dict[str, Any], at: Location, prefix: str
) -> Iterator[tuple[str, Location, Any]]:
    for key, written in block.items():
        here = (*at, key)
        if not all(part.strip() for part in key.split(".")) or (":" in key and written is None):
            raise document.error(here, "this is not a parameter's name. Check its dots, and put a space after a colon")
        if not (isinstance(written, dict) and "parameters" in written):
            yield prefix + key, here, written
            continue
        for other in written.keys() - {"parameters"}:
            hint = (
                "Put it on each inner parameter"
                if other in (*DISTRIBUTION_KEYS, "when")
                else "Indent it under `parameters`"
            )
            raise document.error((*here, other), f"a block with inner `parameters` takes no other key. {hint}")
        if not isinstance(written["parameters"], dict):
            raise document.error((*here, "parameters"), "needs a block of parameters. Indent them under it")
        yield from _flatten(document, written["parameters"], (*here, "parameters"), f"{prefix}{key}.")


def _check_range(document: Document, parameter: Parameter, router: Router) -> None:
    """Each value of a range must suit the field that it sets. Unbounded tails are left out instead."""
    distribution = parameter.distribution
    if not isinstance(distribution, Range) or field_adapter(parameter.name, router) is None:
        return
    convert = Converter(document, parameter.name, router)
    positions = (0, 0.37, 1) if distribution.bounded else (distribution.middle, distribution.middle + 0.037)
    samples = [distribution.at(position) for position in positions[: 1 if isinstance(distribution, Around) else 3]]
    for value in samples + ([distribution.nth(1)] if (distribution.size or 0) > 1 else []):
        try:
            convert(value, parameter.location)
        except InputError as error:
            remedy = (
                "Use int_uniform, or a q_ distribution with a whole q" if "whole" in str(error) else "Change the range"
            )
            raise InputError(f"{error} The distribution gives that value. {remedy}.") from None


def _read_condition(
    document: Document, at: Location, when: Any, parameters: dict[str, Parameter], converters: dict[str, Convert]
) -> dict[str, list[Any]]:
    if not isinstance(when, dict) or not when:
        raise document.error(at, "needs a block such as {optimizer: sgd}")
    names, condition = {meaning(name): name for name in parameters}, {}
    for key, wanted in when.items():
        name = key if key in parameters else names.get(meaning(key))
        if name is None:
            raise document.error((*at, key), f"`{key}` is not a parameter. {suggestion(key, parameters)}")
        places = (
            [((*at, key, index), each) for index, each in enumerate(wanted)]
            if isinstance(wanted, list)
            else [((*at, key), wanted)]
        )
        condition[name] = [converters[name](each, place) for place, each in places]
        distribution = parameters[name].distribution
        if distribution.size is None or not condition[name]:
            raise document.error(
                (*at, key), "a condition lists values of a discrete parameter. For a range, use `constraints`"
            )
        for value in condition[name]:
            # A parameter fixed to another value, as --set does, only switches this one off.
            if parameters[name].swept and not distribution.holds(value):
                raise document.error((*at, key), f"`{name}` never is {value!r}. Name one of its values")
    return condition
