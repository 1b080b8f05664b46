"""Converting a parameter's value for whatever takes it."""

import math
import re
from functools import cache
from typing import Annotated, Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from sweeps.spec.reading.document import Document
from sweeps.spec.reading.problems import problem_text, real_problems
from sweeps.spec.reading.yaml_reader import Location
from sweeps.spec.schema import Resources, SweepFile
from sweeps.spec.space.script_router import ScriptRouter
from trainables.config.fields import Block, as_switch, number_typo, parse_number
from trainables.config.training import TrainingConfig
from trainables.task.routing import BLOCKS, Router, canonical, field_path

RESOURCE_NAMES = tuple(f"resources.{name}" for name in ("workers", "cpus_per_worker", "gpus_per_worker"))


def meaning(name: str) -> str:
    """A key that is the same for all ways of writing one parameter's name."""
    path = field_path(name)
    if path and len(path) == 2 and path[1] == "name":
        return path[0]
    return ".".join(path) if path else canonical(name)


@cache
def _adapter(model: type[Block], name: str) -> TypeAdapter[Any]:
    field = model.model_fields[name]
    annotation: Any = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    return TypeAdapter(annotation, config=None if name in BLOCKS else ConfigDict(allow_inf_nan=False))


def field_adapter(name: str, router: Router) -> TypeAdapter[Any] | None:
    """The schema of the field that a parameter sets, if it sets one."""
    if isinstance(router, ScriptRouter) and canonical(name) not in RESOURCE_NAMES:
        return None
    if name == "seed" and "train" in router.signatures and router.takers(name):
        return None  # a loop of the task's own has its own rules, such as -1 for no seed
    if name == "seed":
        return _adapter(SweepFile, name)
    if canonical(name) in RESOURCE_NAMES:
        return _adapter(Resources, canonical(name).removeprefix("resources."))
    path = router.training_path(name)
    if path is None:
        return None
    return _adapter(BLOCKS[path[0]], path[1]) if len(path) == 2 else _adapter(TrainingConfig, path[0])


def _are_labels(written: Any) -> bool:
    """Whether a parameter's texts only look like numbers: "007" is none, and "1.10" would merge with "1.1"."""
    values = written.get("values", written.get("value")) if isinstance(written, dict) else written
    values = values if isinstance(values, list) else [values]
    texts = {value for value in values if isinstance(value, str) and parse_number(value) is not None}
    return len(set(map(parse_number, texts))) < len(texts) or any(re.match(r"\s*[-+]?0\d", each) for each in texts)


class Converter:
    def __init__(self, document: Document, name: str, router: Router, written: Any = None) -> None:
        self._document, self._adapter = document, field_adapter(name, router)
        self._own_rules = "train" in router.signatures and router.training_path(name) is not None
        self._labels = isinstance(router, ScriptRouter) or _are_labels(written)
        arguments = [router.signatures[function].arguments.get(each) for function, each in router.takers(name)]
        self.kinds = set() if "." in name else {argument.kind for argument in arguments if argument}

    def __call__(self, value: Any, at: Location) -> Any:
        if self._adapter is None:
            return self._for_task(value, at)
        try:
            converted = self._adapter.validate_python(value)
        except ValidationError as error:
            if self._own_rules:
                return self._for_task(value, at)
            for problem in real_problems(error):
                text = "unknown key" if problem["type"] == "extra_forbidden" else problem_text(problem)
                raise self._document.error((*at, *problem["loc"]), text) from None
            return value
        if isinstance(value, dict):
            return value
        if isinstance(converted, Block) or converted is None:
            switch = as_switch(value)
            return (
                switch if switch is not None else getattr(converted, getattr(converted, "short_for", None) or "", value)
            )
        return value if isinstance(value, int) and isinstance(converted, float) else converted

    def _for_task(self, value: Any, at: Location) -> Any:
        if isinstance(value, list):
            return [self._for_task(each, (*at, index)) for index, each in enumerate(value)]
        if isinstance(value, dict):
            return {key: self._for_task(each, (*at, key)) for key, each in value.items()}
        if "str" in self.kinds:
            return self._document.as_written(at, value)
        if isinstance(value, str):
            value = self._from_text(value, at)
        if isinstance(value, float) and not math.isfinite(value):
            raise self._document.error(at, f"needs a finite number, not {value}")
        if "int" in self.kinds and isinstance(value, float) and value.is_integer():
            return int(value)
        if "float" in self.kinds and type(value) is int and abs(value) < 2**53:
            return float(value)
        return value

    def _from_text(self, text: str, at: Location) -> Any:
        number, source = parse_number(text), self._document.sources.get(at)
        bare = source is not None and not source.quoted
        if source and source.tagged:
            return text
        if not (bare or self.kinds & {"int", "float", "bool"}) and (self._labels or number is None):
            return text
        if number is not None:
            return number
        if typo := number_typo(text):
            raise self._document.error(at, f"{typo}. If it is text, put it in quotes")
        if as_switch(text) is not None and (bare or "bool" in self.kinds):
            return as_switch(text)
        if "bool" in self.kinds:
            raise self._document.error(at, f"the task's argument is true or false, not {text!r}")
        return None if bare and text == "None" else text
