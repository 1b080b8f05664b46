"""`refit`: the settings with which the winner is trained once more."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from sweeps.runners import Runner
from sweeps.spec.reading.document import Document
from sweeps.spec.reading.problems import problem_text
from sweeps.spec.space.trial_spec import SpecMaker, TrialSpec
from sweeps.spec.space.values import meaning
from trainables.task.routing import BLOCKS


def refit_spec(maker: SpecMaker, winner: TrialSpec) -> TrialSpec | str:
    """The refit's trial, or why there is none. Its changes are routed as parameters are, so the task gets them too."""
    refit, changes = maker.file.refit, dict[str, Any]()
    assert refit
    for key, value in refit.training.items():
        block = BLOCKS[key].expand(value) if key in BLOCKS and not isinstance(value, bool) else None
        inner = {f"{key}.{name}": each for name, each in block.items()} if isinstance(block, dict) else {key: value}
        changes |= {f"training.{name}": each for name, each in inner.items()}
    if refit.with_validation:
        changes |= {"training.validation.enabled": False, "training.patience": None}
    run = {name: values[0] for name, values in maker.file.average_over.items()}
    given = winner.point | run
    spelt = {meaning(name): name for name in given if maker.router.training_path(name)}
    given |= {spelt.get(meaning(name), name): value for name, value in changes.items()}
    try:
        settings = maker.router.settle(maker.file.training, given, maker.file.seed)
    except ValidationError as error:
        return problem_text(error.errors()[0])
    for function, arguments in settings.arguments.items():
        if "training" not in winner.settings.arguments_of(function):  # a function with `**kwargs` may not expect it
            arguments.pop("training", None)
    if refit.with_validation and settings.training.schedule.name == "plateau":
        return "the plateau schedule needs a validation set. Name another schedule under refit.training"
    return replace(winner, settings=settings)


def check_refit(document: Document, maker: SpecMaker, runner: Runner, specs: Iterable[TrialSpec]) -> None:
    """Before the search, since any of these may win."""
    if not runner.gives_weights:
        problem = "only the built-in loop can refit. Delete this, and run best.yaml with --set for what should differ"
        raise document.error(("refit",), problem)
    for spec in specs:
        if isinstance(found := refit_spec(maker, spec), str):
            raise document.error(("refit",), found)
