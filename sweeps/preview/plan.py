"""The plan that a dry run prints."""

import contextlib
import math
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from sweeps.backends.sizing import APPLE_NOTICE, Node, Sizing, describe_nodes, refusal
from sweeps.controller.display import Display
from sweeps.controller.giving_up import check_limits, unknown_metric, unusable_gpu
from sweeps.engine_process import cluster_address
from sweeps.errors import InputError
from sweeps.following.trackers import check_installed
from sweeps.launch import Options, output_folder
from sweeps.preview.forecast import MOST_PROBES, Prober, forecast, is_sharded, specs_to_measure, with_shortest_batch
from sweeps.preview.probe import Probe, Sample, check_gpu
from sweeps.preview.search import left_to_train, planned_trials, sample_lines, search_lines
from sweeps.preview.speedups import speedup_lines
from sweeps.record.journal import has_record
from sweeps.record.ownership import TRIAL_DIRS
from sweeps.record.state import Record
from sweeps.spec.checking import complete
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.sweep import Draft, Sweep
from sweeps.wording import counted, duration, settings_text, size_text
from sweeps.worker.code import Code
from sweeps.worker.forking.scratch import short_temporary_folder
from sweeps.worker.forking.templates import Templates, is_readable
from sweeps.worker.gpus import own_gpus, showing
from sweeps.worker.inspection import inspect_task, result_of, start_call
from trainables.data.cache.store import bound_on_this_node
from trainables.failures import Failure
from trainables.goal import Goal


def show_plan(draft: Draft, options: Options, show: Callable[[str], None]) -> dict[str, Any]:
    """Gives what `--json` prints."""
    check_installed(draft)
    began, on_cluster = time.perf_counter(), cluster_address(options.address) is not None
    with contextlib.ExitStack() as stack:
        templates = Templates(Code.of(draft, output_folder(draft, options.output)))
        stack.callback(templates.remove)
        sweep = complete(draft, inspect_task(draft, templates, on_cluster))
        return _show(sweep, options, templates, time.perf_counter() - began, show)


def _show(
    sweep: Sweep, options: Options, templates: Templates, import_seconds: float, show: Callable[[str], None]
) -> dict[str, Any]:
    display = Display(verbose=1)
    for notice in sweep.notices:
        if notice != sweep.survey.left_out_notice():
            display.say(notice)
    specs = planned_trials(sweep, display.say)
    left, earlier, counts = left_to_train(sweep, options, templates.code, specs)
    show("\n".join(opening := [*search_lines(sweep, specs), *earlier, "", *sample_lines(sweep, left)]))
    on_cluster = cluster_address(options.address) is not None
    machine = _this_machine()
    sizing, gpu = _settled(sweep, machine, templates, on_cluster, display)
    if not on_cluster and (resources := sizing.unmet([machine])):
        raise refusal(sweep, resources, [machine])
    slots, measured = sizing.slots([machine]), specs_to_measure(sweep, specs)
    at_once = min(slots, len(specs)) * sizing.largest.workers
    if sizing.largest.gpus:
        at_once = min(at_once, _per_gpu(sizing))
    if on_cluster and not machine["GPU"]:  # the GPUs are elsewhere
        measured = [replace(each, resources=each.resources._replace(gpus=0)) for each in measured]
    goal = Goal(sweep.file.metric.name, sweep.file.objectives.maximize)
    prober = Prober(templates, goal, sizing.auto_gpus, gpu, machine["CPU"] / max(machine["GPU"], 1))
    found = prober.measure(measured, at_once, import_seconds)
    if more := with_shortest_batch(specs, measured, found):
        more = replace(more, resources=more.resources._replace(gpus=measured[0].resources.gpus))
        further = prober.measure([more], 1, 0)
        measured, found = [*measured, more], replace(found, samples=found.samples + further.samples)
    samples = _usable(sweep, measured, found, display)
    lines = ["", *_batch_lines(samples), _placement(sizing, machine, on_cluster), ""]
    if command := sweep.code.command:
        settings = (left or specs)[0].settings
        trial_dir = output_folder(sweep, options.output).path(f"{TRIAL_DIRS}/TRIAL_ID")
        line = command.line(settings.arguments.get("train", {}), settings.seed, trial_dir, "ARGS.json")
        place = f"its own copy of {sweep.workdir}" if templates.code.in_tree else sweep.workdir
        lines += [f"In {place}, a trial runs:", f"  {shlex.join(templates.code.mask(line))}"]
        if command.resume_words:
            resumed = command.line({}, settings.seed, trial_dir, "ARGS.json", checkpoint="CHECKPOINT")
            lines.append(
                f"To go on, it also gets: {shlex.join(templates.code.mask(resumed[-len(command.resume_words) :]))}"
            )
    elif not sweep.runner.follows_training:
        lines.append("Forecast: none. The task's `train` is its own loop, so a few steps of it cannot be timed.")
    elif not left:
        lines.append("Forecast: the search has no trial left to train.")
    elif any(map(is_sharded, left)):
        lines.append("Forecast: none. Under fsdp one worker cannot train alone, so a few steps cannot be timed.")
    else:
        lines += _forecast_lines(sweep, left, samples, found, sizing, slots)
        workers, largest = min(slots, len(left)) * sizing.largest.workers, sizing.largest
        spare_cores = int(machine["CPU"] / workers - largest.cpus)
        may_share = largest.gpus == largest.workers == 1 and len(left) > slots and not sizing.most_concurrent
        if machine["GPU"] or not (on_cluster and largest.gpus):
            lines += speedup_lines(sweep, prober, *samples[0], at_once, spare_cores, may_share)
    if sweep.resumes and not sweep.runner.follows_training:
        lines.append(_own_checkpoints_line(sweep, options, len(specs), slots))
    show("\n".join(lines))
    return {
        "winner": None,
        "counts": counts,
        "notices": display.notices,
        "output": output_folder(sweep, options.output).absolute,
        "planned": len(left),
        "plan": [line for line in (*opening, *lines) if line],
    }


def _own_checkpoints_line(sweep: Sweep, options: Options, trials: int, slots: int) -> str:
    """Each running or paused trial has its own newest checkpoint, and our copies of two."""
    kept, folder = sweep.file.checkpoints, output_folder(sweep, options.output)
    count = 3 * min(trials, slots + kept.keep_paused * sweep.pauses) + min(trials, kept.keep_top)
    recorded = Record.read(folder, options.salvage).trials.values() if has_record(folder) else ()
    size = max((trial.facts.get("checkpoint_bytes", 0) for trial in recorded), default=0)
    each = (
        f"of {size_text(size)} each: {size_text(count * size)}"
        if size
        else "whose size is known once a trial has saved"
    )
    return f"Disk: up to about {count} checkpoints, {each}."


def _settled(
    sweep: Sweep, machine: Node, templates: Templates, on_cluster: bool, display: Display
) -> tuple[Sizing, str]:
    """The sweep's sizing, with the GPUs as a real run on this machine would find them, and the first that works."""
    asked, cause = Sizing.of(sweep), ""
    if asked.has_auto and machine["GPU"] and sys.platform == "darwin":
        display.say(APPLE_NOTICE)
    sizing = asked.on([machine])
    for gpu in own_gpus(int(machine["GPU"])) if sizing.largest.gpus else ():
        for template in templates.prepare(showing([gpu]), None):
            is_readable(template.sock, 1)
        if not (failure := result_of(start_call(templates, showing([gpu]), check_gpu))):
            return sizing, gpu
        cause = failure.message
    if cause and not (sizing := asked.with_auto(0)).largest.gpus:
        display.say(f"{cause}. So gpus_per_worker: auto uses the CPUs.")
    elif cause and not on_cluster:
        raise unusable_gpu(sweep, cause)
    return sizing, "0"


def _per_gpu(sizing: Sizing) -> int:
    return max(int(1 / (sizing.largest.gpus or 1) + 1e-9), 1)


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
