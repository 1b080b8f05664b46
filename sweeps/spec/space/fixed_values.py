"""`baseline` and `average_over`: values that are converted and checked as parameters are."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from sweeps.spec.distributions import Choice, same
from sweeps.spec.reading.document import Document
from sweeps.spec.reading.yaml_reader import Location
from sweeps.spec.schema import SweepFile
from sweeps.spec.space.search_space import Parameter, Point, Space
from sweeps.spec.space.survey import problem_of_taking
from sweeps.spec.space.trial_spec import SpecMaker, TrialSpec
from sweeps.spec.space.values import RESOURCE_NAMES, Converter, meaning
from sweeps.spec.task.config_file import BadPath, ConfigFile
from sweeps.spec.task.yaml_text import Opaque
from trainables.config.fields import suggestion
from trainables.failures import TaskError
from trainables.task.routing import Router

_MOST_RUNS = 100


def _converter(document: Document, name: str, at: Location, router: Router, written: Any) -> Converter:
    if problem := problem_of_taking(name, router):
        raise document.error(at, problem)
    return Converter(document, name, router, written)


def read_average_over(document: Document, file: SweepFile, space: Space, router: Router) -> dict[str, list[Any]]:
    found, runs, taken = {}, 1, {meaning(name): name for name in space.parameters}
    for name, written in file.average_over.items():
        at = ("average_over", name)
        if meaning(name) in taken:
            raise document.error(at, f"this is also `{taken[meaning(name)]}`, a parameter. Keep it in one place")
        if meaning(name) in RESOURCE_NAMES:
            raise document.error(at, "a setting's runs share their resources. Make it a parameter")
        if not isinstance(written, list) or not written:
            raise document.error(at, "needs a list of values, such as [0, 1, 2]")
        convert, taken[meaning(name)] = _converter(document, name, at, router, written), name
        found[name] = values = [convert(value, (*at, index)) for index, value in enumerate(written)]
        if (runs := runs * len(values)) > _MOST_RUNS:
            raise document.error(at, f"a setting may have at most {_MOST_RUNS} runs. List fewer values")
        for index, value in enumerate(values):
            if any(same(value, other) for other in values[:index]):
                raise document.error((*at, index), f"{value!r} is listed twice. Delete one")
    return found


def check_runs(document: Document, maker: SpecMaker, spec: TrialSpec) -> None:
    for run in maker.file.runs:
        if isinstance(problem := maker.unconstrained(spec.point, run), str):
            raise document.error(("average_over",), f"{problem}. Change the values")


def given_values(
    document: Document, block: Mapping[str, Any], at: Location, space: Space, router: Router, prefix: str = ""
) -> Iterator[tuple[str, Location, Any]]:
    """The name, place and converted value of each entry of one setting, which may nest as the parameters do."""
    names = {meaning(name): name for name in space.parameters}
    for key, value in block.items():
        written, place = f"{prefix}{key}", (*at, key)
        if isinstance(value, dict) and any(parameter.startswith(f"{written}.") for parameter in space.parameters):
            yield from given_values(document, value, place, space, router, f"{written}.")
            continue
        name = written if written in space.parameters else names.get(meaning(written), written)
        if name not in space.parameters and at[:1] != ("baseline",):
            raise document.error(place, f"the sweep has no such parameter. {suggestion(name, space.parameters)}")
        distribution = space.parameters[name].distribution if name in space.parameters else None
        listed = list(distribution.values) if isinstance(distribution, Choice) else []
        if isinstance(value, list) and distribution and not any(type(each) is list for each in listed):
            raise document.error(
                place, f"{'the baseline' if at == ('baseline',) else 'this'} is one setting. Give one value"
            )
        yield name, place, _converter(document, name, place, router, listed or value)(value, place)


def read_baseline(
    document: Document, space: Space, maker: SpecMaker, config: ConfigFile | None
) -> tuple[Point, TrialSpec]:
    """The baseline's values as given, and its trial. Constraints bound the search, not the baseline."""
    file, given = maker.file, {}
    for name, at, value in given_values(document, file.baseline or {}, ("baseline",), space, maker.router):
        if meaning(name) in map(meaning, file.average_over) or name in given:
            raise document.error(at, "this is set already, here or in average_over. Delete it")
        given[name] = value
    point = dict(given)
    try:
        for each in space.ordered:
            if each.name not in given and each.applies(point):
                point |= _default(each, point, maker) or _in_config(each.name, config)
        spec = maker.unconstrained(point)
    except TaskError as error:
        spec = str(error).partition(". Make it")[0] + ". Give its value here"
    if isinstance(spec, str):
        raise document.error(("baseline",), f"the task cannot take these settings: {spec}")
    return given, replace(spec, point={name: point[name] for name in (*space.parameters, *point) if name in point})


def _in_config(name: str, config: ConfigFile | None) -> Point:
    try:
        return {} if not config or isinstance(value := config.present(name), Opaque) else {name: value}
    except BadPath:
        return {}


def _default(parameter: Parameter, point: Point, maker: SpecMaker) -> Point:
    """Where it is known, and is the same without the parameter: the baseline's row then shows it."""
    if not parameter.swept:
        return {parameter.name: parameter.distribution.nth(0)}
    try:
        without = maker.unconstrained(point)
    except TaskError:  # a later constant may supply what is missing
        return {}
    if isinstance(without, str) or not (shown := maker.value_in(without, parameter.name)):
        return {}
    stated = maker.unconstrained(point | shown)
    return shown if isinstance(stated, TrialSpec) and stated.identity == without.identity else {}
