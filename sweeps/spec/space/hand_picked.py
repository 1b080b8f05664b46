"""Trials picked by `enqueue`, `warm_start` or `sweeps steer`. What one leaves out is at its centre, or drawn."""

import random
from collections.abc import Container, Mapping
from typing import Any

from sweeps.spec.distributions import Around, Choice, Distribution
from sweeps.spec.reading.document import Document
from sweeps.spec.reading.yaml_reader import Location
from sweeps.spec.space.fixed_values import given_values
from sweeps.spec.space.search_space import Point, Space
from sweeps.spec.space.trial_spec import SpecMaker, TrialSpec
from sweeps.wording import exact_text

_MOST_DRAWS = 500


def read_enqueued(document: Document, space: Space, maker: SpecMaker) -> list[TrialSpec]:
    specs: dict[str, TrialSpec] = {}
    for index, entry in enumerate(maker.file.enqueue):
        spec = read_setting(document, entry, ("enqueue", index), space, maker, avoided=specs)
        specs.setdefault(spec.identity, spec)
    return list(specs.values())


def read_setting(
    document: Document, entry: Mapping[str, Any], at: Location, space: Space, maker: SpecMaker, avoided: Container[str]
) -> TrialSpec:
    given: Point = {}
    for name, place, value in given_values(document, entry, at, space, maker.router):
        if name in given:
            raise document.error(place, "this is set already. Delete one")
        if not (distribution := space.parameters[name].distribution).holds(value):
            problem = f"{exact_text(value)} is not {_described(distribution)}"
            raise document.error(place, f"{problem}. Give a value that is, or widen the parameter")
        given[name] = value
    if isinstance(spec := completed(given, space, maker, avoided), str):
        raise document.error(at, f"the sweep cannot train this setting: {spec}. Change its values")
    return spec


def _described(distribution: Distribution) -> str:
    if isinstance(distribution, Choice):
        return f"among {', '.join(map(exact_text, distribution.values[:20]))}"
    steps = f", in steps of {distribution.q:g}" if distribution.q else ""
    if isinstance(distribution, Around):
        steps += f", on the {distribution.scale} scale"
    return f"a number from {distribution.low:g} to {distribution.high:g}{steps}"


def completed(given: Point, space: Space, maker: SpecMaker, avoided: Container[str] = ()) -> TrialSpec | str:
    """A trial with these values, or why there is none. Its identity is not `avoided`, unless all are.

    The draws follow from the values, so that every launch completes them alike.
    """
    found: TrialSpec | str = ""
    for attempt in range(_MOST_DRAWS if any(each.name not in given for each in space.swept) else 1):
        seed = f"{maker.file.seed} {sorted(given.items())} {attempt}"
        drawn = {each.name: each.distribution.at(random.Random(f"{seed} {each.name}").random()) for each in space.swept}
        centres = {} if attempt else {name: each.at(each.middle) for name, each in space.centred.items()}
        point = space.point(drawn | centres | given)
        idle = next((name for name in given if name not in point), None)
        spec = f"{idle} applies only when {space.parameters[idle].when}" if idle else maker.spec(point)
        if isinstance(spec, TrialSpec) and spec.identity not in avoided:
            return spec
        found = found if isinstance(found, TrialSpec) else spec
    return found
