"""The plan that a dry run prints."""

import contextlib
import math
import random
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from sweeps.backends.ray.backend import cluster_address
from sweeps.backends.sizing import APPLE_NOTICE, Node, Sizing, describe_nodes, refusal
from sweeps.controller.display import Display
from sweeps.controller.giving_up import check_limits, unknown_metric, unusable_gpu
from sweeps.controller.opening import capped_notice
from sweeps.errors import InputError, StorageError
from sweeps.following.trackers import check_installed
from sweeps.launch import Options, output_folder
from sweeps.preview.forecast import MOST_PROBES, forecast, measure, specs_to_measure, with_shortest_batch
from sweeps.preview.probe import Probe, Sample, check_gpu
from sweeps.record.folder import TRIAL_DIRS
from sweeps.record.inputs import Inputs
from sweeps.record.journal import has_record
from sweeps.record.state import Record
from sweeps.scheduling.adoption import adopt
from sweeps.scheduling.samplers import make_sampler
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.sweep import Draft, Sweep, complete
from sweeps.wording import aligned, counted, duration, settings_text, size_text, value_text
from sweeps.worker.forking.scratch import short_temporary_folder
from sweeps.worker.forking.templates import Templates, is_readable
from sweeps.worker.gpus import first_gpu
from sweeps.worker.inspection import inspect_task, result_of, start_call
from sweeps.worker.provenance.code import Code
from trainables.data.cache.store import bound_on_this_node
from trainables.failures import Failure
from trainables.goal import Goal

_SAMPLES_SHOWN = 5
_MOST_DRAWN = 200


def show_plan(draft: Draft, options: Options, show: Callable[[str], None]) -> None:
    check_installed(draft)
    began, on_cluster = time.perf_counter(), cluster_address(options.address) is not None
    with contextlib.ExitStack() as stack:
        templates = Templates(Code.of(draft))
        stack.callback(templates.remove)
        sweep = complete(draft, inspect_task(draft, templates, on_cluster))
        _show(sweep, options, templates, time.perf_counter() - began, show)


def _show(
    sweep: Sweep, options: Options, templates: Templates, import_seconds: float, show: Callable[[str], None]
) -> None:
    display = Display(verbose=1)
    for notice in sweep.notices:
        if notice != sweep.survey.left_out_notice():
            display.say(notice)
    specs = _trials(sweep)
    left, earlier = _left_to_train(sweep, options, templates.code, specs)
    show("\n".join([*_search_lines(sweep, specs), *earlier, "", *_sample_lines(sweep, left)]))
    on_cluster = cluster_address(options.address) is not None
    machine = _this_machine()
    sizing = _settled(sweep, machine, templates, on_cluster, display)
    if not on_cluster and (resources := sizing.unmet([machine])):
        raise refusal(sweep, resources, [machine])
    slots, measured = sizing.slots([machine]), specs_to_measure(sweep, specs)
    at_once = min(slots, len(specs)) * sizing.largest.workers
    if sizing.largest.gpus:
        at_once = min(at_once, _per_gpu(sizing))
    if on_cluster and not machine["GPU"]:  # the GPUs are elsewhere
        measured = [replace(each, resources=each.resources._replace(gpus=0)) for each in measured]
    goal = Goal(sweep.file.metric.name, sweep.file.objectives.maximize)
    found = measure(templates, measured, goal, sizing.auto_gpus, at_once, import_seconds)
    if more := with_shortest_batch(specs, measured, found):
        more = replace(more, resources=more.resources._replace(gpus=measured[0].resources.gpus))
        further = measure(templates, [more], goal, sizing.auto_gpus, 1, 0)
        measured, found = [*measured, more], replace(found, samples=found.samples + further.samples)
    samples = _usable(sweep, measured, found, display)
    lines = ["", *_batch_lines(samples), _placement(sizing, machine, on_cluster), ""]
    if command := sweep.code.command:
        settings = (left or specs)[0].settings
        trial_dir = output_folder(sweep, options.output).path(f"{TRIAL_DIRS}/TRIAL_ID")
        line = command.line(settings.arguments.get("train", {}), settings.seed, trial_dir, "ARGS.json")
        lines += [f"In {sweep.workdir}, a trial runs:", f"  {shlex.join(line)}"]
    elif not sweep.runner.follows_training:
        lines.append("Forecast: none. The task's `train` is its own loop, so a few steps of it cannot be timed.")
    elif not left:
        lines.append("Forecast: the search has no trial left to train.")
    else:
        lines += _forecast_lines(sweep, left, samples, found, sizing, slots)
    show("\n".join(lines))


def _settled(sweep: Sweep, machine: Node, templates: Templates, on_cluster: bool, display: Display) -> Sizing:
    """The sweep's sizing, with the GPUs as a real run on this machine would find them."""
    asked = Sizing.of(sweep)
    if asked.has_auto and machine["GPU"] and sys.platform == "darwin":
        display.say(APPLE_NOTICE)
    if (sizing := asked.on([machine])).largest.gpus and machine["GPU"]:
        for template in templates.prepare(first_gpu(), None):
            is_readable(template.sock, 1)
        if failure := result_of(start_call(templates, first_gpu(), check_gpu)):
            if not (sizing := asked.with_auto(0)).largest.gpus:
                display.say(f"{failure.message}. So gpus_per_worker: auto uses the CPUs.")
            elif not on_cluster:
                raise unusable_gpu(sweep, failure.message)
    return sizing


def _per_gpu(sizing: Sizing) -> int:
    return max(int(1 / (sizing.largest.gpus or 1) + 1e-9), 1)


def _trials(sweep: Sweep) -> list[TrialSpec]:
    """A grid's trials; else the first draws, repeated to stand for the rest."""
    sampler = make_sampler(sweep)
    if sampler.specs is not None:
        return sampler.specs
    specs: list[TrialSpec] = []
    while len(specs) < min(sweep.run_cap, _MOST_DRAWN):
        if (spec := sampler.propose()) is None:
            return specs
        sampler.exclude(spec)
        specs.append(spec)
    count = min(sweep.run_cap, len(sweep.survey.specs)) if sweep.survey.exact else sweep.run_cap
    return specs + random.Random(0).choices(specs, k=count - len(specs))


def _left_to_train(
    sweep: Sweep, options: Options, code: Code, specs: list[TrialSpec]
) -> tuple[list[TrialSpec], list[str]]:
    folder = output_folder(sweep, options.output)
    try:
        record = Record.read(folder, options.salvage) if has_record(folder) and not options.fresh else Record()
    except StorageError as error:
        raise InputError(str(error)) from None
    adoption = adopt(record, sweep, Inputs(record, sweep, code.pinned), options.keep_trials, options.retry_failed)
    done = {
        spec.identity
        for name, spec in adoption.specs.items()
        if record.trials[name].finished and name not in adoption.reopened
    }
    left = [spec for spec in specs if spec.identity not in done][: max(min(len(specs), sweep.run_cap) - len(done), 0)]
    earlier = f", which holds {counted(len(done), 'finished trial')}: {len(left):,} to go" if done else ""
    lines = [f"Results go to {folder.shown}{earlier}.", *filter(None, [capped_notice(sweep, len(done))])]
    if adoption.set_aside:
        lines.append(f"{counted(adoption.set_aside.total(), 'earlier trial')} would be set aside: {adoption.reasons}.")
    return left, lines


def _search_lines(sweep: Sweep, specs: list[TrialSpec]) -> Iterator[str]:
    file, metric = sweep.file, sweep.file.metric
    aim = f"to {metric.goal} the {metric.summary} {metric.name}"
    yield f"{sweep.name}: {counted(len(specs), 'trial')} ({sweep.method}), {aim}."
    if notice := sweep.survey.left_out_notice():
        yield notice
    if file.early_terminate and (
        rungs := sweep.rungs(spec := max(specs[:_MOST_DRAWN], key=lambda each: len(sweep.rungs(each))))
    ):
        shown = [f"1 in {eta:g} after epoch {step / sweep.per_epoch(spec):g}" for step, eta in list(rungs.items())[:4]]
        yield f"Early stopping lets trials go on: {', '.join(shown)}{', and so on' * (len(rungs) > 4)}."
    if file.confirm:
        yield f"Confirmation: the best {file.confirm.top} are retrained on {counted(file.confirm.seeds, 'fresh seed')}."
    if sweep.pauses:
        yield "The others pause, and may go on later."
    if sweep.baseline:
        yield f"The baseline runs first: {settings_text(sweep.baseline.point, sweep.baseline.point) or 'the defaults'}."
    if file.average_over:
        yield f"Each setting that completes is trained {len(file.runs)} times, over {' and '.join(file.average_over)}."
    if file.epoch_budget:
        yield f"Epoch budget: {file.epoch_budget:g}."
    if file.time_budget:
        yield f"Time budget: {duration(file.time_budget)}."


def _sample_lines(sweep: Sweep, specs: list[TrialSpec]) -> list[str]:
    names = list(sweep.space.parameters)
    if not (names and specs):
        return ["There are no settings to show."]
    rows = [
        [value_text(spec.point[name]) if name in spec.point else "-" for name in names]
        for spec in specs[:_SAMPLES_SHOWN]
    ]
    return aligned([names, *rows]) + ([f"... and {len(specs) - len(rows):,} more"] if specs[len(rows) :] else [])


def _this_machine() -> Node:
    from sweeps.backends.ray.private import local_resources

    return local_resources()


def _is_baseline(sweep: Sweep, spec: TrialSpec) -> bool:
    return sweep.baseline is not None and spec.point is sweep.baseline.point


def _usable(sweep: Sweep, specs: list[TrialSpec], found: Probe, display: Display) -> list[tuple[TrialSpec, Sample]]:
    pairs = list(zip(specs, found.samples, strict=True))
    samples = [(spec, sample) for spec, sample in pairs if isinstance(sample, Sample)]
    for spec, failure in pairs:
        if isinstance(failure, Failure):
            settings = settings_text(spec.point, spec.point)
            who = "the baseline" if _is_baseline(sweep, spec) else "a trial"
            text = f"{who}{f' with {settings}' if settings else ''} failed.\n{failure.traceback or failure.message}"
            if not samples or _is_baseline(sweep, spec):
                raise InputError(text)
            display.say(f"In the dry run, {text}")
    for notice in dict.fromkeys(notice for _, sample in samples for notice in sample.notices):
        display.say(notice)
    if samples and not any(sweep.file.metric.name in sample.metrics for _, sample in samples):
        raise unknown_metric(sweep, samples[0][1].metrics)
    if samples:
        check_limits(sweep, [name for _, sample in samples for name in sample.metrics])
    return samples


def _batch_lines(samples: list[tuple[TrialSpec, Sample]]) -> Iterator[str]:
    for spec, sample in samples[:2]:
        training, workers = spec.settings.training, spec.resources.workers
        steps, updates = training.gradient_accumulation.accumulation_steps, sample.updates
        split = f" ({training.batch_size / workers:g} on each of {workers} workers)" if workers > 1 else ""
        data = "a stream or a sampler" if sample.examples is None else f"{sample.examples:,} examples"
        yield (
            f"Batch {training.batch_size}{split} x {steps} accumulated = {training.batch_size * steps:,} per update; "
            f"{counted(updates, 'update')} per epoch over {data}; {updates * training.epochs:,} in "
            f"{counted(training.epochs, 'epoch')}."
        )


def _placement(sizing: Sizing, machine: Node, on_cluster: bool) -> str:
    each = f"{'up to ' * (len(sizing.requests) > 1)}{sizing.largest}"
    host = "a warm Ray Train group" if sizing.grouped else "a reused Tune actor"
    if on_cluster:
        return f"Placement: a trial takes {each}, in {host}. The forecast is for this machine, not the cluster."
    return (
        f"Placement: {sizing.slots([machine])} at a time on {describe_nodes([machine])}; each takes {each}, in {host}."
    )


def _forecast_lines(
    sweep: Sweep,
    specs: list[TrialSpec],
    samples: list[tuple[TrialSpec, Sample]],
    found: Probe,
    sizing: Sizing,
    slots: int,
) -> list[str]:
    # More trials on one GPU than were measured together are taken to gain nothing.
    useful = max(min(slots, math.ceil(slots / _per_gpu(sizing)) * MOST_PROBES), 1)
    expected = forecast(sweep, specs, samples, found, useful, sizing.grouped)
    workers = min(slots, len(specs)) * sizing.largest.workers
    paused = f", {size_text(expected.paused_bytes)} of it for paused trials (checkpoints.keep_paused)" * sweep.pauses
    unknown = ", plus the workers' waiting for each other" if sizing.largest.workers > 1 else ""
    return [
        f"Forecast, from a few steps on {samples[0][1].device}:",
        f"  time    about {duration(expected.seconds)} for {counted(round(expected.epochs), 'epoch')}{unknown}",
        f"  memory  about {size_text(expected.memory_mb * 2**20)} for each of {counted(workers, 'worker')}",
        f"  disk    up to {size_text(expected.disk_bytes)}{paused}",
        *_shared_lines(sweep, samples),
    ]


def _shared_lines(sweep: Sweep, samples: list[tuple[TrialSpec, Sample]]) -> Iterator[str]:
    if any(spec.settings.training.share_data and sample.prepares_examples for spec, sample in samples):
        bound = bound_on_this_node(folder := short_temporary_folder(), sweep.file.resources.shared_data_mb * 1e6)
        yield (
            f"  shared  up to {size_text(bound)} of prepared examples on each node, in {folder} and in its cache in "
            "memory (resources.shared_data_mb). The time leaves out what they save"
        )
