"""A sweep file, checked in full against its task."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sweeps.spec.checks import plan_checks
from sweeps.spec.constraints import Constraint
from sweeps.spec.distributions import Range
from sweeps.spec.document import Document
from sweeps.spec.parameters import read_space
from sweeps.spec.plan import Plan, Planner
from sweeps.spec.schema import MOST_TRIALS, Method, SweepFile
from sweeps.spec.space import Space
from sweeps.spec.survey import Survey, check_effect, check_taken, survey
from sweeps.spec.task_code import TaskCode, read_task_code
from sweeps.spec.validation import read_file_keys
from sweeps.spec.values import RESOURCE_NAMES, Converter, meaning
from trainables.config import TrainingConfig
from trainables.failures import TaskError
from trainables.routing import BARE, BLOCKS, FIELDS, Router, canonical, field_value

SweepSource = str | os.PathLike[str] | Mapping[str, Any]
_DEFAULT_RUN_CAP = 20
_UNKNOWN_EPOCHS = 10**6


@dataclass(frozen=True)
class Sweep:
    document: Document
    file: SweepFile
    name: str
    workdir: Path
    code: TaskCode
    space: Space
    planner: Planner
    survey: Survey
    notices: list[str]

    @property
    def method(self) -> Method:
        return self.file.method or ("sobol" if self.space.size is None else "grid")

    @property
    def run_cap(self) -> int:
        return self.file.run_cap or (self.space.size or 1 if self.method == "grid" else _DEFAULT_RUN_CAP)

    @property
    def has_own_loop(self) -> bool:
        return "train" in self.code.signatures

    @property
    def verbose(self) -> int:
        return max(plan.settings.training.verbose for plan in self.survey.plans)

    def checks(self, plan: Plan) -> dict[int, float]:
        """The epochs after which this trial may be stopped, each with its eta."""
        settings, training = self.file.early_terminate, plan.settings.training
        if settings is None:
            return {}
        # A loop of the task's own runs for as long as it likes, unless the file says how long.
        open_ended = self.has_own_loop and "epochs" not in training.model_fields_set
        if open_ended and not (settings.min_iter or settings.max_iter):
            settings = settings.model_copy(update={"min_iter": 1})
        return plan_checks(settings, _UNKNOWN_EPOCHS if open_ended else training.epochs)

    def to_mapping(self) -> dict[str, Any]:
        """A sweep file that means the same from any folder."""
        given = self.file.model_dump(exclude_unset=True, exclude_none=True)
        given |= {key: True for key in ("early_terminate", "confirm") if given.get(key) == {}}
        parameters = {name: each.to_mapping() for name, each in self.space.parameters.items()}
        own = {"name": self.name, "task": self.code.name, "workdir": str(self.workdir), "method": self.method}
        own |= {"metric": self.file.metric.model_dump(), "parameters": parameters}  # type: ignore[dict-item]
        return {key: (given | own)[key] for key in SweepFile.model_fields if key in given | own}


def read_sweep(source: SweepSource, overrides: Iterable[str] = ()) -> Sweep:
    document, notices = Document.read(source, overrides), list[str]()
    file = read_file_keys(document, notices)
    folder = document.file.parent if document.file else Path.cwd()
    workdir = Path(os.path.abspath(folder / os.path.expanduser(file.workdir.replace("\\", "/"))))
    if not os.path.isdir(workdir):
        raise document.error(("workdir",), f"there is no folder {workdir}. A relative workdir starts at {folder}")
    try:
        code = read_task_code(file.task, workdir)
    except (TaskError, OSError) as error:
        raise document.error(("task",), str(error)) from None
    router = Router(code.signatures)
    space = read_space(document, file.parameters, router)
    for parameter in space.parameters.values():
        check_taken(document, parameter, router, notices)
    try:
        planner = Planner(file, router, _read_constraints(document, file, space, router))
        found = survey(document, space, planner)
    except TaskError as error:
        raise document.error(("parameters",), f"{code.file or code.name}: {error}") from None
    for parameter in space.parameters.values():
        check_effect(document, parameter, router, found, notices)
    notices += filter(None, [found.left_out_notice(), _overridden_notice(file, space, router)])
    notices += _likely_slips(document, file, space)
    name = file.name or (document.file.stem if document.file else "sweep")
    sweep = Sweep(document, file, name, workdir, code, space, planner, found, notices)
    _check_search(sweep)
    _check_trials(sweep)
    return sweep


def _read_constraints(document: Document, file: SweepFile, space: Space, router: Router) -> list[Constraint]:
    fixed: dict[str, Any] = {"seed": file.seed}
    fixed |= {name: getattr(file.resources, name.removeprefix("resources.")) for name in RESOURCE_NAMES}
    if file.constraints:
        try:
            training = TrainingConfig.model_validate(file.training)
            fixed |= {meaning(name): field_value(training, path) for name, path in FIELDS.items()}
        except ValidationError:  # a conflict that the parameters resolve: read each field alone
            for name, path in FIELDS.items():
                value = _written(file.training, path)
                convert = Converter(document, ".".join(path), router)
                fixed[meaning(name)] = (
                    field_value(TrainingConfig(), path) if value is None else convert(value, ("training", *path))
                )
    return [
        Constraint(document, ("constraints", index), text, space, fixed, BARE)
        for index, text in enumerate(file.constraints)
    ]


def _written(training: dict[str, Any], path: tuple[str, ...]) -> Any:
    value = training.get(path[0])
    if len(path) == 1:
        return None if isinstance(value, dict) else value
    block = BLOCKS[path[0]].expand(value)
    return block.get(path[1]) if isinstance(block, dict) else None


def _overridden_notice(file: SweepFile, space: Space, router: Router) -> str | None:
    always = [name for name, each in space.parameters.items() if not each.when]
    both = [
        name for name in always if (path := router.training_path(name)) and _written(file.training, path) is not None
    ]
    both += [
        name
        for name in always
        if canonical(name).removeprefix("resources.") in file.resources.model_fields_set and "." in name
    ]
    return (
        f"Set both as a fixed setting and as a parameter, so the parameter counts: {', '.join(both)}." if both else None
    )


def _likely_slips(document: Document, file: SweepFile, space: Space) -> Iterator[str]:
    if file.metric.name.lower().endswith("loss") and file.metric.goal == "maximize":
        yield document.locate(("metric", "goal"), "the highest loss will win. If that is not meant, write minimize")
    for each in space.swept:
        if (
            each.distribution == Range("int_uniform", 0, 1, q=1)
            and (*each.location, "distribution") not in document.sources
        ):
            yield document.locate(each.location, "this draws only 0 and 1. For what lies between, write max: 1.0")


def _check_search(sweep: Sweep) -> None:
    document, space = sweep.document, sweep.space
    if sweep.method != "grid":
        return
    for each in space.swept:
        if each.distribution.size is None:
            raise document.error(
                each.location, "a grid cannot cover a continuous range. List `values`, or use method: sobol"
            )
    if sweep.run_cap > MOST_TRIALS:
        size = f"{space.size:,}" if sweep.run_cap < 10**18 else "over 10^18"
        raise document.error(
            ("parameters",), f"the grid has {size} points, and a sweep may have {MOST_TRIALS:,} trials. Set run_cap"
        )


def _check_trials(sweep: Sweep) -> None:
    document, file, plans = sweep.document, sweep.file, sweep.survey.plans
    workers = max(plan.shape.workers for plan in plans)
    if workers > 1 and sweep.has_own_loop:
        raise document.error(
            ("resources", "workers"), "a task with its own `train` runs on one worker. Set workers to 1"
        )
    if workers > 1 and file.resources.executor == "tune":
        raise document.error(("resources", "executor"), f"a Tune actor is one worker, not {workers}. Use auto or train")
    validates = sweep.has_own_loop or all(plan.settings.training.validation.enabled for plan in plans)
    if file.metric.name.startswith("val_") and not validates:
        raise document.error(
            ("training", "validation"), f"without validation there is no {file.metric.name}. Use metric: train_loss"
        )
    if file.early_terminate and not any(sweep.checks(plan) for plan in plans):
        epochs = max(plan.settings.training.epochs for plan in plans)
        problem = f"no check comes before a trial's last epoch ({epochs}), so nothing can be stopped"
        if file.early_terminate.min_iter or file.early_terminate.max_iter:
            at = ("early_terminate", "min_iter" if file.early_terminate.min_iter else "max_iter")
            raise document.error(at, f"{problem}. It counts epochs: change it, or train for longer")
        sweep.notices.append(f"early_terminate: {problem}.")
    if file.early_terminate and sweep.has_own_loop and "report" not in sweep.code.signatures["train"].supplied:
        raise document.error(
            ("early_terminate",), "the task's `train` does not name `report`, so it cannot be stopped. Add it"
        )
