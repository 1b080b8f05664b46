"""A look over the search space before the start: what is left out, and whether each parameter changes anything."""

import itertools
import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sweeps.spec.reading.document import Document
from sweeps.spec.space.search_space import Parameter, Space
from sweeps.spec.space.trial_spec import SpecMaker, TrialSpec
from sweeps.spec.space.values import RESOURCE_NAMES
from trainables.config.fields import suggestion
from trainables.config.training import Schedule, TrainingConfig
from trainables.task.routing import FIELDS, FieldPath, Router, canonical

_MOST_COUNTED = 5000
_SAMPLED = 300
_MOST_TRIED = 10_000
_ONLY_FOR = {
    **dict.fromkeys(("pct_start", "div_factor", "final_div_factor"), "one_cycle"),
    "decay_ratio": "wsd",
    **dict.fromkeys(("factor", "patience", "threshold", "cooldown"), "plateau"),
}


@dataclass(frozen=True)
class Survey:
    specs: list[TrialSpec]
    """All valid combinations if `exact`, else a sample of them."""
    left_out: Counter[str]
    exact: bool

    def left_out_notice(self) -> str | None:
        count = self.left_out.total()
        if not count:
            return None
        total = count + len(self.specs)
        amount = (
            f"{count} of {total} combinations are"
            if self.exact
            else f"About {count / total:.0%} of the combinations are"
        )
        return (
            f"{amount} left out: "
            + "; ".join(reason.partition(". ")[0] for reason, _ in self.left_out.most_common(3))
            + "."
        )


def survey(document: Document, space: Space, maker: SpecMaker) -> Survey:
    exact = space.size is not None and space.size <= _MOST_COUNTED
    generator = random.Random(0)
    points = space.grid(maker.file.seed) if exact else (space.draw(generator) for _ in itertools.count())
    specs, left_out, examples = list[TrialSpec](), Counter[str](), dict[str, str]()
    for tried, point in enumerate(itertools.islice(points, _MOST_TRIED)):
        if not exact and tried >= _SAMPLED and specs:
            break
        spec = maker.spec(point)
        if isinstance(spec, TrialSpec):
            specs.append(spec)
        else:  # reasons that differ only in their numbers count as one
            left_out[examples.setdefault(spec if spec.startswith("`") else re.sub(r"[-+\d.e]*\d", "", spec), spec)] += 1
    if not specs:
        reason = left_out.most_common(1)[0][0]
        broken = [index for index, each in enumerate(maker.constraints) if reason.startswith(f"`{each.text}`")]
        named = [
            each.location
            for each in space.parameters.values()
            if re.match(rf"{re.escape(each.name.rpartition('.')[2])}\b", reason)
        ]
        at = ("constraints", broken[0]) if broken else named[0] if named else ("training",)
        none = "no combination is left" if exact else f"none of {_MOST_TRIED:,} sampled combinations is left"
        raise document.error(at, f"{none}: {reason}{'. Loosen it, or change the ranges' if broken else ''}")
    return Survey(specs, left_out, exact)


def check_taken(document: Document, parameter: Parameter, router: Router, notices: list[str]) -> None:
    if problem := problem_of_taking(parameter.name, router):
        _complain(document, parameter, problem, notices)


def problem_of_taking(name: str, router: Router) -> str | None:
    """Why nothing reads a parameter of this name, or None if something does."""
    path = router.training_path(name)
    own_loop = "train" in router.signatures
    if router.takers(name) or canonical(name) in RESOURCE_NAMES or name == "seed":
        return None
    if path and (function := router.replaced_by(path)):
        problem = (
            f"the task's `{function}` replaces this setting and does not name it. Add `{path[-1]}` to its arguments"
        )
    elif path:
        return None
    else:
        arguments = [argument for signature in router.signatures.values() for argument in signature.arguments]
        hint = suggestion(canonical(name), [*arguments, "seed", *RESOURCE_NAMES, *(() if own_loop else FIELDS)])
        if canonical(name) in (
            "workers",
            "cpus_per_worker",
            "gpus_per_worker",
            "full_steps",
            "predict_steps",
            "correct_every",
        ):
            hint = f"Did you mean `{'resources' if 'worker' in name else 'phases'}.{canonical(name)}`?"
        elif not hint.endswith("?"):
            hint = "Add it to the arguments of one of the task's functions, or delete it."
        problem = f"no training setting and no function of the task takes this parameter. {hint}"
    return problem


def check_effect(document: Document, parameter: Parameter, router: Router, found: Survey, notices: list[str]) -> None:
    """Whether the other settings ever let a training field matter."""
    path = router.training_path(parameter.name)
    specs = [spec for spec in found.specs if parameter.name in spec.point]
    if not path or not specs or router.takers(parameter.name) or router.replaced_by(path):
        return
    reasons = [_why_idle(path, spec.settings.training) for spec in specs]
    if all(reasons):
        _complain(
            document, parameter, f"this changes nothing, because {reasons[0]}. Change that, or delete it", notices
        )


def idle_settings(document: Document, fixed: Mapping[str, Any], router: Router, found: Survey) -> Iterator[str]:
    """Notices on fixed settings that no trial reads, where a user would expect an effect."""
    block, short = Schedule.expand(fixed.get("schedule") or {}), not isinstance(fixed.get("schedule"), dict)
    paths: list[FieldPath] = [*(("schedule", name) for name in block), *[("shuffle",)] * ("shuffle" in fixed)]
    if "train" in router.signatures:
        paths = [(name,) for name in ("patience", "ema_decay", "evaluations_per_epoch", "drop_last") if name in fixed]
    for path in paths:
        at, function = ("training", *path[: 1 if short else 2]), router.replaced_by(path)
        if function and not any(each in router.signatures[function].arguments for each in (path[-1], path[0])):
            yield document.locate(at, "this changes nothing: the task's own code replaces it, and does not name it")
        elif not function and all(reasons := [_why_idle(path, spec.settings.training) for spec in found.specs]):
            yield document.locate(at, f"this changes nothing, because {reasons[0]}")


def _complain(document: Document, parameter: Parameter, problem: str, notices: list[str]) -> None:
    if parameter.swept:
        raise document.error(parameter.location, problem)
    notices.append(document.locate(parameter.location, problem))


def _why_idle(path: FieldPath, training: TrainingConfig) -> str | None:
    block, name = path[0], path[-1]
    schedule, precision = training.schedule, training.mixed_precision
    if len(path) == 1:
        return None
    if getattr(training, block) is None or (
        block == "validation" and name != "enabled" and not training.validation.enabled
    ):
        return f"{block} is off"
    if block == "optimizer" and name in (
        ("beta1", "beta2", "eps") if training.optimizer.name == "sgd" else ("momentum",)
    ):
        return f"the optimizer {training.optimizer.name} has no {name}"
    if block == "schedule" and _ONLY_FOR.get(name, schedule.name) != schedule.name:
        return f"the schedule is not {_ONLY_FOR[name]}"
    if block == "schedule" and schedule.name == "one_cycle" and name.startswith(("warmup_", "eta_min")):
        return "one_cycle has pct_start, div_factor and final_div_factor in its place"
    if name == "eta_min" and schedule.name == "constant":
        return "the schedule is constant"
    if name == "warmup_lr_init" and not (schedule.warmup_epochs or schedule.warmup_steps or schedule.warmup_ratio):
        return "there is no warm-up"
    if name == "max_gradient_norm" and not training.gradient_accumulation.clip_gradients:
        return "clip_gradients is false"
    if name == "average_gradients" and training.gradient_accumulation.accumulation_steps == 1:
        return "accumulation_steps is 1"
    if block == "mixed_precision" and name != "dtype" and precision and precision.dtype == "bfloat16":
        return "only float16 scales the loss"
    return None
