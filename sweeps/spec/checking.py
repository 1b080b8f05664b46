"""Checks a sweep file: first alone, which gives a `Draft`, and then against its task, which gives a `Sweep`."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sweeps.spec.notices import likely_slips, overridden_notice, shared_names, written_value
from sweeps.spec.reading.document import Document
from sweeps.spec.reading.validation import read_file_keys
from sweeps.spec.refit import check_refit
from sweeps.spec.schema import MOST_TRIALS, SweepFile
from sweeps.spec.space.constraints import Constraint
from sweeps.spec.space.fixed_values import check_runs, read_average_over, read_baseline
from sweeps.spec.space.hand_picked import read_enqueued
from sweeps.spec.space.parameters import read_space
from sweeps.spec.space.script_router import ScriptRouter
from sweeps.spec.space.search_space import Space
from sweeps.spec.space.survey import check_effect, check_taken, idle_settings, survey
from sweeps.spec.space.trial_spec import SpecMaker
from sweeps.spec.space.values import RESOURCE_NAMES, Converter, meaning
from sweeps.spec.sweep import Draft, Sweep
from sweeps.spec.task.config_file import BadPath
from sweeps.spec.task.task_code import read_task_code
from trainables.config.training import TrainingConfig
from trainables.failures import TaskError
from trainables.task.routing import BARE, FIELDS, Router, field_value
from trainables.task.signatures import Signature, Signatures

SweepSource = str | os.PathLike[str] | Mapping[str, Any]


def read_draft(source: SweepSource, overrides: Iterable[str] = ()) -> Draft:
    document, notices = Document.read(source, overrides), list[str]()
    file = read_file_keys(document, notices)
    folder = document.file.parent if document.file else Path.cwd()
    workdir = Path(os.path.realpath(folder / os.path.expanduser(file.workdir.replace("\\", "/"))))
    if not os.path.isdir(workdir):
        raise document.error(("workdir",), f"there is no folder {workdir}. A relative workdir starts at {folder}")
    space = read_space(document, file.parameters, router=None)
    code = read_task_code(document, file, workdir, space)
    for index, path in enumerate(file.depends_on):
        if not os.path.exists(workdir / os.path.expanduser(path)):
            raise document.error(("depends_on", index), f"there is no {path} in {workdir}. Check the path")
    for index, path in enumerate(file.share):
        if workdir not in Path(os.path.normpath(workdir / os.path.expanduser(path))).parents:
            remedy = "Trials already share what they reach by an absolute path, or by a link that you name here"
            raise document.error(("share", index), f"{path} is not inside {workdir}. {remedy}")
    name = file.name or (document.file.stem if document.file else "sweep")
    draft = Draft(document, file, name, workdir, code, space, notices)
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
        given, baseline = read_baseline(document, space, maker, code.command.config if code.command else None)
        file = file.model_copy(update={"baseline": given})
    enqueued = read_enqueued(document, space, maker)
    sweep = Sweep(document, file, draft.name, draft.workdir, code, space, notices, maker, found, baseline, enqueued)
    _check_trials(sweep)
    _check_config(sweep)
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
        if own_loop := router.signatures.get("train"):
            fixed = _without_our_defaults(fixed, file, own_loop)
    return [
        Constraint(document, ("constraints", index), text, space, fixed, BARE)
        for index, text in enumerate(file.constraints)
    ]


def _without_our_defaults(fixed: dict[str, Any], file: SweepFile, own_loop: Signature) -> dict[str, Any]:
    """A script or a `train` function has defaults of its own, and gets ours only for an argument with none."""
    unset = {meaning(name) for name, path in FIELDS.items() if written_value(file.training, path) is None}
    taken = {meaning(name): argument for name, argument in own_loop.arguments.items() if meaning(name) in unset}
    kept = {
        name: value for name, value in fixed.items() if name not in unset or (name in taken and taken[name].required)
    }
    return kept | {name: json.loads(argument.default) for name, argument in taken.items() if argument.default}


def _check_grid(draft: Draft) -> None:
    document, space = draft.document, draft.space
    if (
        draft.file.sampler
        or draft.file.method not in ("grid", None)
        or (draft.file.method is None and space.size is None)
    ):
        return
    for parameter in space.swept:
        if parameter.name in space.centred:
            raise document.error(parameter.location, "a grid cannot follow `around`. Delete `method`, or list `values`")
        if parameter.distribution.size is None:
            raise document.error(
                parameter.location, "a grid cannot cover a continuous range. List `values`, or use method: sobol"
            )
    if (count := draft.file.run_cap or space.size or 1) > MOST_TRIALS:
        size = f"{count:,}" if count < 10**18 else "over 10^18"
        raise document.error(
            ("parameters",), f"the grid has {size} points, and a sweep may have {MOST_TRIALS:,} trials. Set run_cap"
        )


def _check_config(sweep: Sweep) -> None:
    command, document = sweep.code.command, sweep.document
    if not (command and command.config):
        return
    if sweep.file.cwd == "workdir" and not command.uses("config"):
        problem = "in workdir, all trials would open the original"
        raise document.error(("config",), f"{problem}. Pass ${{config}} in the command, or delete `cwd`")
    given = (command.flat(spec.settings.arguments["train"]) for spec in sweep.specs)
    for name, value in {
        (name, value is None): (name, value) for each in given for name, value in each.items()
    }.values():
        try:
            command.config_text({name: None if value is None else "any other value"}, 0)
        except BadPath as problem:
            other = ("average_over" if name in sweep.file.average_over else "baseline", name)
            at = sweep.space.parameters[name].location if name in sweep.space.parameters else other
            raise document.error(at, str(problem)) from None


def _check_trials(sweep: Sweep) -> None:
    document, file, specs = sweep.document, sweep.file, sweep.specs
    workers = max(spec.resources.workers for spec in specs)
    if workers > 1 and sweep.code.command and sweep.code.command.launcher == "deepspeed":
        problem = "deepspeed starts ranks of its own, so each of these workers would start them all"
        raise document.error(("resources", "workers"), f"{problem}. Use torchrun, or set workers to 1")
    for spec in (spec for spec in specs if spec.resources.workers > 1 and 0 < (spec.resources.gpus or 0) < 1):
        if not sweep.runner.follows_training or spec.settings.training.strategy == "fsdp":
            who = "fsdp" if sweep.runner.follows_training else "a loop of the task's own"
            problem = f"{who} needs NCCL, whose ranks cannot share a GPU"
            raise document.error(("resources", "gpus_per_worker"), f"{problem}. Set this to 1, or workers to 1")
    if workers > 1 and file.resources.executor == "tune":
        raise document.error(("resources", "executor"), f"a Tune actor is one worker, not {workers}. Use auto or train")
    if file.cwd == "trial" and not sweep.runner.has_tree:
        raise document.error(("cwd",), "the built-in loop keeps its own files apart, and runs in workdir. Delete this")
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
    if file.early_terminate and train and "report" not in train.supplied and not train.takes_config:
        raise document.error(
            ("early_terminate",), "the task's `train` does not name `report`, so it cannot be stopped. Add it"
        )
