"""What a valid sweep file may not have meant."""

from collections.abc import Iterator
from typing import Any

from sweeps.spec.distributions import Range
from sweeps.spec.reading.document import Document
from sweeps.spec.schema import SweepFile
from sweeps.spec.space.search_space import Space
from trainables.task.routing import BLOCKS, Router, canonical


def written_value(training: dict[str, Any], path: tuple[str, ...]) -> Any:
    value = training.get(path[0])
    if len(path) == 1:
        return None if isinstance(value, dict) else value
    block = BLOCKS[path[0]].expand(value)
    return block.get(path[1]) if isinstance(block, dict) else None


def overridden_notice(file: SweepFile, space: Space, router: Router) -> str | None:
    always = [name for name, each in space.parameters.items() if not each.when]
    both = [
        name
        for name in always
        if (path := router.training_path(name)) and written_value(file.training, path) is not None
    ]
    both += [
        name
        for name in always
        if canonical(name).removeprefix("resources.") in file.resources.model_fields_set and "." in name
    ]
    return (
        f"Set both as a fixed setting and as a parameter, so the parameter counts: {', '.join(both)}." if both else None
    )


def shared_names(document: Document, space: Space, router: Router) -> Iterator[str]:
    for name, each in space.parameters.items():
        path = router.training_path(name)
        if (
            router.yields(name)
            and "train" not in router.signatures
            and "build_scheduler" not in dict(router.takers(name))
        ):
            takers = " and ".join(function for function, _ in router.takers(name))
            yield document.locate(
                each.location, f"this goes only to {takers}. For the loop's setting, write training.{name}"
            )
        if path is None or len(path) == 1 or "train" in router.signatures:
            continue
        named = [at for at in router.takers(name) if at[1] in router.signatures[at[0]].arguments]
        if others := [function for function, _ in named if function != router.replaced_by(path)]:
            both = f"this sets both {'.'.join(path)} and the argument of {' and '.join(others)}"
            yield document.locate(
                each.location, f"{both}. For only one, write {'.'.join(path)}, or rename the argument"
            )


def likely_slips(document: Document, file: SweepFile, space: Space) -> Iterator[str]:
    if file.metric.name.lower().endswith("loss") and file.metric.goal == "maximize":
        yield document.locate(("metric", "goal"), "the highest loss will win. If that is not meant, write minimize")
    for parameter in space.swept:
        if (
            parameter.distribution == Range("int_uniform", 0, 1, q=1)
            and (*parameter.location, "distribution") not in document.sources
        ):
            yield document.locate(parameter.location, "this draws only 0 and 1. For what lies between, write max: 1.0")
    if "seed" in space.parameters and (given := document.sources.get(("seed",))) and given.place.startswith("--set"):
        yield document.locate(
            ("seed",), "trials take the parameter `seed` instead. To change that, set parameters.seed"
        )
    source = document.sources.get(at := ("training", "epochs"))
    if file.task is None and source and source.place.startswith("--set"):
        yield document.locate(at, "a program gets no training settings, and so trains as long as ever. Set a parameter")
