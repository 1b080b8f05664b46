"""A sweep file, checked in full against its task."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sweeps.runners import Runner, runner_for
from sweeps.spec.methods import METHODS, SearchMethod
from sweeps.spec.notices import likely_slips, overridden_notice, shared_names, written_value
from sweeps.spec.reading.document import Document
from sweeps.spec.reading.validation import read_file_keys
from sweeps.spec.rungs import place_rungs
from sweeps.spec.schema import MOST_TRIALS, Method, SweepFile
from sweeps.spec.space.constraints import Constraint
from sweeps.spec.space.fixed_values import check_runs, read_average_over, read_baseline
from sweeps.spec.space.parameters import read_space
from sweeps.spec.space.script_router import ScriptRouter
from sweeps.spec.space.search_space import Space
from sweeps.spec.space.survey import Survey, check_effect, check_taken, idle_settings, survey
from sweeps.spec.space.trial_spec import SpecMaker, TrialSpec
from sweeps.spec.space.values import RESOURCE_NAMES, Converter, meaning
from sweeps.spec.task.task_code import TaskCode, read_task_code
from trainables.config.training import TrainingConfig
from trainables.failures import TaskError
from trainables.task.routing import BARE, FIELDS, Router, field_value
from trainables.task.signatures import Signatures

SweepSource = str | os.PathLike[str] | Mapping[str, Any]
_DEFAULT_RUN_CAP = 20
_UNKNOWN_EPOCHS = 10**6


@dataclass(frozen=True)
class Draft:
    """A sweep file that has passed every check that needs no import of the task."""

    document: Document
    file: SweepFile
    name: str
    workdir: Path
    code: TaskCode
    space: Space
    notices: list[str]


@dataclass(frozen=True)
class Sweep(Draft):
    maker: SpecMaker
    survey: Survey
    baseline: TrialSpec | None

    @property
    def specs(self) -> list[TrialSpec]:
        """The survey's, and the baseline."""
        return [*self.survey.specs, *filter(None, [self.baseline])]

    @property
    def pauses(self) -> bool:
        return bool(self.file.early_terminate and self.file.early_terminate.pause is not False and self.runner.resumes)

    @property
    def method(self) -> Method:
        return self.file.method or ("sobol" if self.space.size is None else "grid")

    @property
    def offers(self) -> SearchMethod:
        return METHODS[self.method]

    @property
    def run_cap(self) -> int:
        return self.file.run_cap or (self.space.size or 1 if self.offers.enumerates else _DEFAULT_RUN_CAP)

    @cached_property
    def runner(self) -> Runner:
        return runner_for(self.maker.router.signatures, self.code.command is not None)

    @property
    def verbose(self) -> int:
        return max(spec.settings.training.verbose for spec in self.survey.specs)

    def rungs(self, spec: TrialSpec) -> dict[int, float]:
        """The evaluations after which this trial may be stopped, each with its eta."""
        training = spec.settings.training
        key = training.evaluations, training.epochs, "epochs" in training.model_fields_set
        if key not in self._rungs:
            self._rungs[key] = self._place_rungs(spec)
        return self._rungs[key]

    @cached_property
    def _rungs(self) -> dict[tuple[int, int, bool], dict[int, float]]:
        return {}

    def _place_rungs(self, spec: TrialSpec) -> dict[int, float]:
        settings, training = self.file.early_terminate, spec.settings.training
        if settings is None:
            return {}
        # A loop of the task's own reports as often as it likes. Only automatic rungs go by its `epochs`.
        placed = settings.min_iter or settings.max_iter
        open_ended = not self.runner.follows_training and (placed or "epochs" not in training.model_fields_set)
        if open_ended and not placed:
            settings = settings.model_copy(update={"min_iter": 1})
        return place_rungs(
            settings,
            _UNKNOWN_EPOCHS if open_ended else training.epochs * self.per_epoch(spec),
            by_rank=not (self.pauses and self.offers.ranks_paused),
        )

    def per_epoch(self, spec: TrialSpec) -> int:
        """The number of evaluations in an epoch."""
        return spec.settings.training.evaluations_per_epoch if self.runner.follows_training else 1

    def is_warming(self, spec: TrialSpec, facts: Mapping[str, Any], step: int) -> bool:
        return facts.get("warmup_epochs", 0) > step / self.per_epoch(spec)

    def share_done(self, spec: TrialSpec, facts: Mapping[str, Any], step: int) -> float:
        """The fraction of training that is done. Early in a warm-up, the rate is low and an epoch counts for less."""
        epoch, epochs = step / self.per_epoch(spec), spec.settings.training.epochs
        warmup = (
            facts.get("warmup_epochs", 0) / 2
        )  # the whole of it draws the search to long warm-ups (benchmarks.search)
        moved = epoch**2 / (2 * warmup) if epoch < warmup else epoch - warmup / 2
        return moved / (epochs if self.runner.follows_training else max(epochs, 1.5 * epoch))

    def to_mapping(self) -> dict[str, Any]:
        """A sweep file that means the same from any folder."""
        given = self.file.model_dump(exclude_unset=True, exclude_none=True)
        given |= {key: True for key in ("early_terminate", "confirm", "baseline") if given.get(key) == {}}
        entries = {name: each.to_mapping() for name, each in self.space.parameters.items()}
        own: dict[str, Any] = {"name": self.name, "workdir": str(self.workdir), "method": self.method}
        own |= {"metric": self.file.metric.model_dump(exclude_none=True)}
        own |= {"parameters": self.space.block(entries, nested=self.code.command is not None)}
        own |= {} if self.code.command else {"task": self.code.name}
        return {key: (given | own)[key] for key in SweepFile.model_fields if key in given | own}


def read_draft(source: SweepSource, overrides: Iterable[str] = ()) -> Draft:
    document, notices = Document.read(source, overrides), list[str]()
    file = read_file_keys(document, notices)
    folder = document.file.parent if document.file else Path.cwd()
    workdir = Path(os.path.realpath(folder / os.path.expanduser(file.workdir.replace("\\", "/"))))
    if not os.path.isdir(workdir):
        raise document.error(("workdir",), f"there is no folder {workdir}. A relative workdir starts at {folder}")
    code = read_task_code(document, file, workdir)
    for index, path in enumerate(file.depends_on):
        if not os.path.exists(workdir / os.path.expanduser(path)):
            raise document.error(("depends_on", index), f"there is no {path} in {workdir}. Check the path")
    name = file.name or (document.file.stem if document.file else "sweep")
    draft = Draft(document, file, name, workdir, code, read_space(document, file.parameters, router=None), notices)
    _check_grid(draft)
    return draft


def complete(draft: Draft, signatures: Signatures) -> Sweep:
    document, file, code, notices = draft.document, draft.file, draft.code, list(draft.notices)
    router = ScriptRouter(signatures, draft.space) if code.command else Router(signatures)
    space = read_space(document, file.parameters, router)
    for parameter in space.parameters.values():
        check_taken(document, parameter, router, notices)
    if file.average_over:
        file = file.model_copy(update={"average_over": read_average_over(document, file, space, router)})
    try:
        maker = SpecMaker(file, router, _read_constraints(document, file, space, router))
        found = survey(document, space, maker)
    except TaskError as error:
        raise document.error(("parameters",), f"{code.file or code.name}: {error}") from None
    for parameter in space.parameters.values():
        check_effect(document, parameter, router, found, notices)
    notices += filter(None, [found.left_out_notice(), overridden_notice(file, space, router)])
    notices += likely_slips(document, file, space)
    notices += shared_names(document, space, router)
    notices += idle_settings(document, file.training, router, found)
    check_runs(document, maker, found.specs[0])
    baseline = None
    if file.baseline is not None:
        given, baseline = read_baseline(document, space, maker)
        file = file.model_copy(update={"baseline": given})
    sweep = Sweep(document, file, draft.name, draft.workdir, code, space, notices, maker, found, baseline)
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
                value = written_value(file.training, path)
                convert = Converter(document, ".".join(path), router)
                fixed[meaning(name)] = (
                    field_value(TrainingConfig(), path) if value is None else convert(value, ("training", *path))
                )
    return [
        Constraint(document, ("constraints", index), text, space, fixed, BARE)
        for index, text in enumerate(file.constraints)
    ]


def _check_grid(draft: Draft) -> None:
    document, space = draft.document, draft.space
    if draft.file.method not in ("grid", None) or (draft.file.method is None and space.size is None):
        return
    for parameter in space.swept:
        if parameter.distribution.size is None:
            raise document.error(
                parameter.location, "a grid cannot cover a continuous range. List `values`, or use method: sobol"
            )
    if (count := draft.file.run_cap or space.size or 1) > MOST_TRIALS:
        size = f"{count:,}" if count < 10**18 else "over 10^18"
        raise document.error(
            ("parameters",), f"the grid has {size} points, and a sweep may have {MOST_TRIALS:,} trials. Set run_cap"
        )


def _check_trials(sweep: Sweep) -> None:
    document, file, specs = sweep.document, sweep.file, sweep.specs
    workers = max(spec.resources.workers for spec in specs)
    if workers > 1 and not sweep.runner.spans_ranks:
        raise document.error(
            ("resources", "workers"), "a program, or a task with its own `train`, runs on one worker. Set workers to 1"
        )
    if workers > 1 and file.resources.executor == "tune":
        raise document.error(("resources", "executor"), f"a Tune actor is one worker, not {workers}. Use auto or train")
    validates = not sweep.runner.follows_training or all(spec.settings.training.validation.enabled for spec in specs)
    if file.metric.name.startswith("val_") and not validates:
        raise document.error(
            ("training", "validation"), f"without validation there is no {file.metric.name}. Use metric: train_loss"
        )
    if file.early_terminate and not any(sweep.rungs(spec) for spec in specs):
        epochs = max(spec.settings.training.epochs for spec in specs)
        problem = f"no rung comes before a trial's last epoch ({epochs}), so nothing can be stopped"
        hint = " With training.evaluations_per_epoch, a trial can stop within an epoch." * sweep.runner.follows_training
        if file.early_terminate.min_iter or file.early_terminate.max_iter:
            at = ("early_terminate", "min_iter" if file.early_terminate.min_iter else "max_iter")
            raise document.error(at, f"{problem}. It counts evaluations: change it, or train for longer")
        sweep.notices.append(f"early_terminate: {problem}.{hint}")
    if file.early_terminate and file.early_terminate.pause and not sweep.runner.resumes:
        raise document.error(
            ("early_terminate", "pause"), "only the built-in loop can go on from a checkpoint. Delete this"
        )
    train = None if sweep.code.command else sweep.maker.router.signatures.get("train")
    if file.early_terminate and train and "report" not in train.supplied:
        raise document.error(
            ("early_terminate",), "the task's `train` does not name `report`, so it cannot be stopped. Add it"
        )
