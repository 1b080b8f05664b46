"""A sweep file, checked in full against its task."""

import itertools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sweeps.runners import Runner, runner_for
from sweeps.spec.length import counts_epochs, named_length
from sweeps.spec.methods import METHODS, SearchMethod
from sweeps.spec.notices import likely_slips, overridden_notice, shared_names, written_value
from sweeps.spec.reading.document import Document
from sweeps.spec.reading.validation import read_file_keys
from sweeps.spec.refit import check_refit
from sweeps.spec.rungs import place_rungs
from sweeps.spec.schema import MOST_TRIALS, Method, SweepFile
from sweeps.spec.space.constraints import Constraint
from sweeps.spec.space.fixed_values import check_runs, read_average_over, read_baseline
from sweeps.spec.space.hand_picked import read_enqueued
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
from trainables.task.signatures import Signatures, takes_checkpoint

SweepSource = str | os.PathLike[str] | Mapping[str, Any]
_DEFAULT_RUN_CAP = 20
_UNKNOWN_LENGTH = 10**12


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
    enqueued: list[TrialSpec]

    @property
    def specs(self) -> list[TrialSpec]:
        """The survey's, and the baseline."""
        return [*self.survey.specs, *filter(None, [self.baseline])]

    @property
    def pauses(self) -> bool:
        if (settings := self.file.early_terminate) is None:
            return False
        return self.resumes if settings.pause is None else settings.pause

    @property
    def resumes(self) -> bool:
        """Whether its trials can go on from a checkpoint."""
        if self.code.command:
            return self.file.resume is not None
        train = self.maker.router.signatures.get("train")
        return train is None or all(
            takes_checkpoint(train, spec.settings.arguments.get("train", {})) for spec in self.survey.specs[:1]
        )

    @property
    def method(self) -> Method:
        return self.file.method or ("optuna" if self.file.sampler else "sobol" if self.space.size is None else "grid")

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

    def length(self, spec: TrialSpec) -> int | None:
        """A trial's length in the units of its rungs. A loop of the task's own may leave that unknown."""
        training, step = spec.settings.training, self.file.metric.step
        if self.runner.follows_training:
            return training.evaluations
        named = named_length(spec.settings.arguments.get("train", {}), step)
        given = training.epochs if "epochs" in training.model_fields_set and counts_epochs(step) else None
        return named or given or named_length(spec.defaults["train"], step)

    def rungs(self, spec: TrialSpec) -> dict[int, float]:
        """Where this trial may be stopped, each with its eta: in evaluations, or in the units of `metric.step`."""
        if (length := self.length(spec)) not in self._rungs:
            self._rungs[length] = self._place_rungs(length)
        return self._rungs[length]

    @cached_property
    def _rungs(self) -> dict[int | None, dict[int, float]]:
        return {}

    def _place_rungs(self, length: int | None) -> dict[int, float]:
        if (settings := self.file.early_terminate) is None:
            return {}
        # A loop of the task's own reports as often as it likes. Only automatic rungs go by its length.
        placed = settings.min_iter or settings.max_iter
        if length is None and not placed:
            settings = settings.model_copy(update={"min_iter": 1})
        open_ended = placed and not self.runner.follows_training
        by_rank = not (self.pauses and self.offers.ranks_paused)
        return place_rungs(settings, _UNKNOWN_LENGTH if open_ended or length is None else length, by_rank)

    def averaged_at(self, spec: TrialSpec) -> list[int]:
        """The rungs at which averaged weights are scored. Unasked, `evaluate` is not run twice: it may write files."""
        weights = self.file.early_terminate and self.file.early_terminate.weights
        is_wanted = weights == "averaged" or (weights is None and "evaluate" not in self.maker.router.signatures)
        return list(self.rungs(spec)) if is_wanted and self.runner.follows_training else []

    def position(self, number: int, metrics: Mapping[str, float]) -> float:
        """How far a trial is at one of its reports, in the units of its rungs."""
        return metrics.get(self.file.metric.step or "", number)

    def rung_reached(self, spec: TrialSpec, before: float, now: float) -> int | None:
        """The last rung that a trial has passed on its way between two positions."""
        return max((rung for rung in self.rungs(spec) if before < rung <= now), default=None)

    def rungs_reached(self, spec: TrialSpec, curve: Iterable[Mapping[str, float]]) -> dict[int, int]:
        """The rung at each report that reached one, by the report's number."""
        positions = [0, *(self.position(number, metrics) for number, metrics in enumerate(curve, 1))]
        pairs = enumerate(itertools.pairwise(positions), 1) if self.rungs(spec) else ()
        return {number: rung for number, pair in pairs if (rung := self.rung_reached(spec, *pair))}

    def per_epoch(self, spec: TrialSpec) -> int:
        """The number of evaluations in an epoch."""
        return spec.settings.training.evaluations_per_epoch if self.runner.follows_training else 1

    def is_warming(self, spec: TrialSpec, facts: Mapping[str, Any], step: int) -> bool:
        return counts_epochs(self.file.metric.step) and facts.get("warmup_epochs", 0) > step / self.per_epoch(spec)

    def share_done(self, spec: TrialSpec, step: int) -> float:
        """The fraction of training that is done at a rung."""
        if self.runner.follows_training:
            return step / spec.settings.training.evaluations
        guess = spec.settings.training.epochs * (min(self.rungs(spec)) if self.file.metric.step else 1)
        return step / max(self.length(spec) or guess, 1.5 * step)

    def to_mapping(self) -> dict[str, Any]:
        """A sweep file that means the same from any folder."""
        given = self.file.model_dump(exclude_unset=True, exclude_none=True)
        given |= {
            key: True for key in ("early_terminate", "resume", "confirm", "baseline", "refit") if given.get(key) == {}
        }
        entries = {name: each.to_mapping() for name, each in self.space.parameters.items()}
        own: dict[str, Any] = {"name": self.name, "workdir": str(self.workdir), "method": self.method}
        metric = self.file.metric
        first = metric.model_dump(exclude_none=True, exclude={"source"} if metric.source == "auto" else None)
        others = [{"name": other.name, "goal": other.goal} for other in self.file.objectives.others]
        given.pop("metric", None)
        own |= {"metrics": [first, *others]} if others else {"metric": first}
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
    enqueued = read_enqueued(document, space, maker)
    sweep = Sweep(document, file, draft.name, draft.workdir, code, space, notices, maker, found, baseline, enqueued)
    _check_trials(sweep)
    if file.refit:
        check_refit(document, maker, sweep.runner, sweep.specs)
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
    if (
        draft.file.sampler
        or draft.file.method not in ("grid", None)
        or (draft.file.method is None and space.size is None)
    ):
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
    if workers > 1 and sweep.code.command and (launcher := sweep.code.command.launcher):
        problem = f"{launcher} starts ranks of its own, so each of these workers would start them all"
        raise document.error(("resources", "workers"), f"{problem}. Run the script itself, or set workers to 1")
    if workers > 1 and file.resources.executor == "tune":
        raise document.error(("resources", "executor"), f"a Tune actor is one worker, not {workers}. Use auto or train")
    if file.metric.step and sweep.runner.follows_training:
        raise document.error(("metric", "step"), "the built-in loop counts its own evaluations. Delete this")
    validates = not sweep.runner.follows_training or all(spec.settings.training.validation.enabled for spec in specs)
    if file.metric.name.startswith("val_") and not validates:
        raise document.error(
            ("training", "validation"), f"without validation there is no {file.metric.name}. Use metric: train_loss"
        )
    if file.early_terminate and not any(sweep.rungs(spec) for spec in specs):
        epochs = max(
            spec.settings.training.epochs if sweep.runner.follows_training else sweep.length(spec) or 1
            for spec in specs
        )
        problem = f"no rung comes before a trial's last epoch ({epochs}), so nothing can be stopped"
        hint = " With training.evaluations_per_epoch, a trial can stop within an epoch." * sweep.runner.follows_training
        if file.early_terminate.min_iter or file.early_terminate.max_iter:
            at = ("early_terminate", "min_iter" if file.early_terminate.min_iter else "max_iter")
            raise document.error(at, f"{problem}. It counts evaluations: change it, or train for longer")
        sweep.notices.append(f"early_terminate: {problem}.{hint}")
    if file.early_terminate and file.early_terminate.weights == "averaged" and not sweep.runner.follows_training:
        raise document.error(("early_terminate", "weights"), "only the built-in loop can average weights. Delete this")
    train = None if sweep.code.command else sweep.maker.router.signatures.get("train")
    if file.early_terminate and train and "report" not in train.supplied:
        raise document.error(
            ("early_terminate",), "the task's `train` does not name `report`, so it cannot be stopped. Add it"
        )
