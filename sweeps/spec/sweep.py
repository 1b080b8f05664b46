"""A checked sweep file, and what follows from it: its method, its runner, and each trial's length and rungs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from sweeps.runners import Runner, runner_for
from sweeps.spec.length import counts_epochs, named_length
from sweeps.spec.methods import METHODS, SearchMethod
from sweeps.spec.reading.document import Document
from sweeps.spec.rungs import place_rungs
from sweeps.spec.schema import Method, SweepFile
from sweeps.spec.space.search_space import Space
from sweeps.spec.space.survey import Survey
from sweeps.spec.space.trial_spec import SpecMaker, TrialSpec
from sweeps.spec.task.task_code import TaskCode
from trainables.task.signatures import takes_checkpoint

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
    learnt: set[str] = field(default_factory=set, compare=False)
    """`resumes`, once a script or a trainable of Ray's has shown that it can."""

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
            return self.file.resume is not None or ("resumes" in self.learnt and self.may_resume)
        train = self.maker.router.signatures.get("train")
        return (
            train is None
            or train.is_class
            or "resumes" in self.learnt
            or all(takes_checkpoint(train, spec.settings.arguments.get("train", {})) for spec in self.survey.specs[:1])
        )

    @property
    def may_resume(self) -> bool:
        """Only `resume: false` forbids it."""
        return self.file.resume is not None or "resume" not in self.file.model_fields_set

    @property
    def method(self) -> Method:
        suited: Method = "bayes" if self.space.centred else "sobol" if self.space.size is None else "grid"
        return self.file.method or ("optuna" if self.file.sampler else suited)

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

    @cached_property
    def goes_by_shares(self) -> bool:
        """Whether rungs fall at shares of a loop of the task's own, however often that reports."""
        settings = self.file.early_terminate
        return bool(settings and not (settings.min_iter or settings.max_iter or self.runner.follows_training))

    def span(self, spec: TrialSpec) -> int | None:
        """The position at which training ends. A short or unknown length is scaled, to make room for two rungs."""
        settings, length = self.file.early_terminate, self.length(spec)
        return max(length or 0, math.ceil(settings.eta**2)) if settings and self.goes_by_shares else length

    def rungs(self, spec: TrialSpec) -> dict[int, float]:
        """The positions at which this trial may be stopped, each with its eta."""
        if (key := (self.span(spec), len(self.learnt))) not in self._rungs:
            self._rungs[key] = self._place_rungs(key[0])
        return self._rungs[key]

    @cached_property
    def _rungs(self) -> dict[tuple[int | None, int], dict[int, float]]:
        return {}

    def _place_rungs(self, span: int | None) -> dict[int, float]:
        if (settings := self.file.early_terminate) is None:
            return {}
        is_open_ended = not (self.runner.follows_training or self.goes_by_shares)
        by_rank = not (self.pauses and self.offers.ranks_paused)
        return place_rungs(settings, _UNKNOWN_LENGTH if is_open_ended or span is None else span, by_rank)

    def averaged_at(self, spec: TrialSpec) -> list[int]:
        """The rungs at which averaged weights are scored. Unasked, `evaluate` is not run twice: it may write files."""
        weights = self.file.early_terminate and self.file.early_terminate.weights
        is_wanted = weights == "averaged" or (weights is None and "evaluate" not in self.maker.router.signatures)
        return list(self.rungs(spec)) if is_wanted and self.runner.follows_training else []

    def per_epoch(self, spec: TrialSpec) -> int:
        """The number of evaluations in an epoch."""
        return spec.settings.training.evaluations_per_epoch if self.runner.follows_training else 1

    def is_warming(self, spec: TrialSpec, facts: Mapping[str, Any], number: int) -> bool:
        """At a report. Where no rate was seen to rise, a parameter such as `warmup_epochs` tells."""
        if facts.get("warming_until") or "rate" in facts:
            return bool(number <= facts.get("warming_until", 0))
        return counts_epochs(self.file.metric.step) and facts.get("warmup_epochs", 0) > number / self.per_epoch(spec)

    def share_done(self, spec: TrialSpec, step: int) -> float:
        """The fraction of training that is done at a rung."""
        if self.runner.follows_training:
            return step / spec.settings.training.evaluations
        guess = spec.settings.training.epochs * (min(self.rungs(spec)) if self.file.metric.step else 1)
        return step / max(self.span(spec) or guess, 1.5 * step)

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
