"""The part of a dry run that says which trials the search would train."""

import random
from collections import Counter
from collections.abc import Callable, Iterator

from sweeps.controller.opening import capped_notice
from sweeps.errors import InputError, StorageError
from sweeps.launch import Options, output_folder
from sweeps.record.inputs import Inputs, runs_in_trees
from sweeps.record.journal import has_record
from sweeps.record.state import Record
from sweeps.scheduling.adoption import adopt
from sweeps.scheduling.warm_start import search_of
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.sweep import Sweep
from sweeps.wording import aligned, counted, duration, settings_text, value_text
from sweeps.worker.code import Code

_SAMPLES_SHOWN = 5
_MOST_DRAWN = 200


def planned_trials(sweep: Sweep, say: Callable[[str], None]) -> list[TrialSpec]:
    """Those that the file picks. Then a grid's trials, or else the first draws, repeated to stand for the rest."""
    sampler, starts = search_of(sweep, say)
    specs = [start.spec for start in starts]
    if sampler.specs is not None:
        return list({spec.identity: spec for spec in [*specs, *sampler.specs]}.values())[
            : max(len(specs), len(sampler.specs))
        ]
    for picked in specs:
        sampler.exclude(picked)
    while len(specs) < min(sweep.run_cap, _MOST_DRAWN):
        if (spec := sampler.propose()) is None:
            return specs
        sampler.exclude(spec)
        specs.append(spec)
    count = min(sweep.run_cap, len(sweep.survey.specs)) if sweep.survey.exact else sweep.run_cap
    return specs + random.Random(0).choices(specs, k=max(count - len(specs), 0))


def left_to_train(
    sweep: Sweep, options: Options, code: Code, specs: list[TrialSpec]
) -> tuple[list[TrialSpec], list[str], Counter[str]]:
    """Also gives lines on the results folder, and the statuses of its trials."""
    folder = output_folder(sweep, options.output)
    try:
        record = Record.read(folder, options.salvage) if has_record(folder) and not options.fresh else Record()
    except StorageError as error:
        raise InputError(str(error)) from None
    adoption = adopt(
        record,
        sweep,
        Inputs(record, sweep, code.pinned, runs_in_trees(sweep, record)),
        options.keep_trials,
        options.retry_failed,
    )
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
    return left, lines, Counter(record.trials[name].status for name in adoption.specs)


def search_lines(sweep: Sweep, specs: list[TrialSpec]) -> Iterator[str]:
    file, metric = sweep.file, sweep.file.metric
    aim = f"to {metric.goal} the {metric.summary} {metric.name}"
    aim += "".join(f" and {other.goal} {other.name}" for other in file.objectives.others)
    yield f"{sweep.name}: {counted(len(specs), 'trial')} ({sweep.method}), {aim}."
    if notice := sweep.survey.left_out_notice():
        yield notice
    if file.early_terminate and (
        rungs := sweep.rungs(spec := max(specs[:_MOST_DRAWN], key=lambda each: len(sweep.rungs(each))))
    ):
        shown = [
            f"1 in {eta:g} after {sweep.share_done(spec, step):.0%} of training"
            if sweep.goes_by_shares
            else f"1 in {eta:g} after {metric.step or 'epoch'} {step / sweep.per_epoch(spec):g}"
            for step, eta in list(rungs.items())[:4]
        ]
        yield f"Early stopping lets trials go on: {', '.join(shown)}{', and so on' * (len(rungs) > 4)}."
    if sweep.pauses:
        yield "Trials that fall behind pause, and may go on later."
    if file.confirm:
        yield f"Confirmation: the best {file.confirm.top} are retrained on {counted(file.confirm.seeds, 'fresh seed')}."
    if sweep.baseline:
        settings = settings_text(sweep.baseline.point, sweep.baseline.point)
        yield f"The baseline runs first, as one more trial: {settings or 'the defaults'}."
    if file.refit:
        yield f"The winner is trained once more{', with the validation set' * file.refit.with_validation}."
    if file.average_over:
        yield f"Each setting that completes is trained {len(file.runs)} times, over {' and '.join(file.average_over)}."
    if file.epoch_budget:
        yield f"Epoch budget: {file.epoch_budget:g}."
    if file.time_budget:
        yield f"Time budget: {duration(file.time_budget)}."


def sample_lines(sweep: Sweep, specs: list[TrialSpec]) -> list[str]:
    names = list(sweep.space.parameters)
    if not (names and specs):
        return ["There are no settings to show."]
    rows = [
        [value_text(spec.point[name]) if name in spec.point else "-" for name in names]
        for spec in specs[:_SAMPLES_SHOWN]
    ]
    return aligned([names, *rows]) + ([f"... and {len(specs) - len(rows):,} more"] if specs[len(rows) :] else [])
