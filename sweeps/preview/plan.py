"""The plan that a dry run prints."""

import random
from collections.abc import Callable, Iterator

from sweeps.errors import InputError, StorageError
from sweeps.launch import Options, capped_notice, output_folder
from sweeps.preview.forecast import forecast, measure, plans_to_measure, updates_per_epoch
from sweeps.preview.probe import Probe, Sample
from sweeps.record.journal import has_record
from sweeps.record.state import Record
from sweeps.runtime.conductor import unknown_metric
from sweeps.runtime.display import Display
from sweeps.runtime.local import cluster_address
from sweeps.runtime.sizing import Node, Sizing, describe_nodes, refusal
from sweeps.search.adoption import adopt
from sweeps.search.samplers import GridSampler, make_sampler
from sweeps.spec.plan import Plan
from sweeps.spec.sweep import Sweep
from sweeps.wording import aligned, counted, duration, settings_text, size_text, value_text
from trainables.failures import Failure

_SAMPLES_SHOWN = 5
_MOST_DRAWN = 200


def show_plan(sweep: Sweep, options: Options, show: Callable[[str], None]) -> None:
    display = Display(verbose=1)
    for notice in sweep.notices:
        if notice != sweep.survey.left_out_notice():
            display.say(notice)
    plans = _trials(sweep)
    left, earlier = _left_to_train(sweep, options, plans)
    show("\n".join([*_search_lines(sweep, plans), *earlier, "", *_sample_lines(sweep, left)]))
    on_cluster = cluster_address(options.address) is not None
    machine = _this_machine()
    sizing = Sizing.of(sweep, [machine])
    if not on_cluster and (shape := sizing.unmet([machine])):
        raise refusal(sweep, shape, [machine])
    slots, measured = sizing.slots([machine]), plans_to_measure(sweep, plans)
    found = measure(sweep, measured, 1 if sizing.largest.gpus else min(slots, len(plans)) * sizing.largest.workers)
    samples = _usable(sweep, measured, found, display)
    lines = ["", *_batch_lines(samples), _placement(sizing, machine, on_cluster), ""]
    if sweep.has_own_loop:
        lines.append("Forecast: none. The task's `train` is its own loop, so a few steps of it cannot be timed.")
    elif not left:
        lines.append("Forecast: the search has no trial left to train.")
    else:
        lines += _forecast_lines(sweep, left, samples, found, sizing, slots)
    show("\n".join(lines))


def _trials(sweep: Sweep) -> list[Plan]:
    """A grid's trials; else the first draws, repeated to stand for the rest."""
    sampler = make_sampler(sweep)
    if isinstance(sampler, GridSampler):
        return sampler.plans
    plans: list[Plan] = []
    while len(plans) < min(sweep.run_cap, _MOST_DRAWN):
        if (plan := sampler.propose()) is None:
            return plans
        sampler.exclude(plan)
        plans.append(plan)
    count = min(sweep.run_cap, len(sweep.survey.plans)) if sweep.survey.exact else sweep.run_cap
    return plans + random.Random(0).choices(plans, k=count - len(plans))


def _left_to_train(sweep: Sweep, options: Options, plans: list[Plan]) -> tuple[list[Plan], list[str]]:
    folder = output_folder(sweep, options.output)
    try:
        record = Record.read(folder) if has_record(folder) and not options.fresh else Record()
    except StorageError as error:
        raise InputError(str(error)) from None
    adoption = adopt(record, sweep, options.keep_trials)
    done = {
        plan.identity
        for name, plan in adoption.plans.items()
        if record.trials[name].finished and name not in adoption.reopened
    }
    left = [plan for plan in plans if plan.identity not in done][: max(min(len(plans), sweep.run_cap) - len(done), 0)]
    earlier = f", which holds {counted(len(done), 'finished trial')}: {len(left):,} to go" if done else ""
    lines = [f"Results go to {folder.shown}{earlier}.", *filter(None, [capped_notice(sweep, len(done))])]
    if adoption.set_aside:
        lines.append(f"{counted(adoption.set_aside.total(), 'earlier trial')} would be set aside: {adoption.reasons}.")
    return left, lines


def _search_lines(sweep: Sweep, plans: list[Plan]) -> Iterator[str]:
    file, metric = sweep.file, sweep.file.metric
    aim = f"to {metric.goal} the {metric.summary} {metric.name}"
    yield f"{sweep.name}: {counted(len(plans), 'trial')} ({sweep.method}), {aim}."
    if notice := sweep.survey.left_out_notice():
        yield notice
    if file.early_terminate and (checks := max(map(sweep.checks, plans[:_MOST_DRAWN]), key=len)):
        shown = [f"1 in {eta:g} after epoch {epoch}" for epoch, eta in list(checks.items())[:4]]
        yield f"Early stopping lets trials go on: {', '.join(shown)}{', and so on' * (len(checks) > 4)}."
    if file.confirm:
        yield f"Confirmation: the best {file.confirm.top} are retrained on {counted(file.confirm.seeds, 'fresh seed')}."
    if file.time_budget:
        yield f"Time budget: {duration(file.time_budget)}."


def _sample_lines(sweep: Sweep, plans: list[Plan]) -> list[str]:
    names = list(sweep.space.parameters)
    if not (names and plans):
        return ["There are no settings to show."]
    rows = [
        [value_text(plan.point[name]) if name in plan.point else "-" for name in names]
        for plan in plans[:_SAMPLES_SHOWN]
    ]
    return aligned([names, *rows]) + ([f"... and {len(plans) - len(rows):,} more"] if plans[len(rows) :] else [])


def _this_machine() -> Node:
    from sweeps.runtime.ray_private import local_resources

    return local_resources()


def _usable(sweep: Sweep, plans: list[Plan], found: Probe, display: Display) -> list[tuple[Plan, Sample]]:
    pairs = list(zip(plans, found.samples, strict=True))
    samples = [(plan, sample) for plan, sample in pairs if isinstance(sample, Sample)]
    for plan, failure in pairs:
        if isinstance(failure, Failure):
            settings = settings_text(plan.point, plan.point)
            text = f"a trial{f' with {settings}' if settings else ''} failed.\n{failure.traceback or failure.message}"
            if not samples:
                raise InputError(text)
            display.say(f"In the dry run, {text}")
    if samples and not any(sweep.file.metric.name in sample.figures for _, sample in samples):
        raise unknown_metric(sweep, samples[0][1].figures)
    return samples


def _batch_lines(samples: list[tuple[Plan, Sample]]) -> Iterator[str]:
    for plan, sample in samples[:2]:
        training, workers = plan.settings.training, plan.shape.workers
        steps, updates = training.gradient_accumulation.accumulation_steps, updates_per_epoch(plan, sample.examples)
        split = f" ({training.batch_size / workers:g} on each of {workers} workers)" if workers > 1 else ""
        data = "a stream" if sample.examples is None else f"{sample.examples:,} examples"
        yield (
            f"Batch {training.batch_size}{split} x {steps} accumulated = {training.batch_size * steps:,} per update; "
            f"{counted(updates, 'update')} per epoch over {data}; {updates * training.epochs:,} in "
            f"{counted(training.epochs, 'epoch')}."
        )


def _placement(sizing: Sizing, machine: Node, on_cluster: bool) -> str:
    each = f"{'up to ' * (len(sizing.shapes) > 1)}{sizing.largest}"
    host = "a warm Ray Train group" if sizing.grouped else "a reused Tune actor"
    if on_cluster:
        return f"Placement: a trial takes {each}, in {host}. The forecast is for this machine, not the cluster."
    return (
        f"Placement: {sizing.slots([machine])} at a time on {describe_nodes([machine])}; each takes {each}, in {host}."
    )


def _forecast_lines(
    sweep: Sweep, plans: list[Plan], samples: list[tuple[Plan, Sample]], found: Probe, sizing: Sizing, slots: int
) -> list[str]:
    expected = forecast(sweep, plans, samples, found, slots, sizing.grouped)
    workers = min(slots, len(plans)) * sizing.largest.workers
    unknown = ", plus the workers' waiting for each other" if sizing.largest.workers > 1 else ""
    return [
        f"Forecast, from a few steps on {samples[0][1].device}:",
        f"  time    about {duration(expected.seconds)} for {counted(round(expected.epochs), 'epoch')}{unknown}",
        f"  memory  about {size_text(expected.memory_mb * 2**20)} for each of {counted(workers, 'worker')}",
        f"  disk    up to {size_text(expected.disk_bytes)}",
    ]
