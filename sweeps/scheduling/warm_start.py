"""`warm_start`: the best settings of earlier sweeps. Only the settings come along, and never a score."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from sweeps.errors import SweepError
from sweeps.record.journal import has_record
from sweeps.record.state import Record
from sweeps.record.storage import Folder
from sweeps.record.trial import Trial
from sweeps.scheduling.samplers import make_sampler
from sweeps.scheduling.samplers.base import Sampler
from sweeps.scheduling.scheduler import Start
from sweeps.scheduling.standings import Standings
from sweeps.spec.distributions import Distribution, Range, is_number
from sweeps.spec.space.hand_picked import completed
from sweeps.spec.space.search_space import Point, Space
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.space.values import meaning
from sweeps.spec.sweep import Sweep
from sweeps.wording import exact_text

_TAKEN = 3


def search_of(sweep: Sweep, say: Callable[[str], None]) -> tuple[Sampler, list[Start]]:
    """The sampler, and the trials before its own: those of `enqueue` and then those of `warm_start`, each once."""
    starts, warm = {spec.identity: Start(spec, "enqueue") for spec in sweep.enqueued}, list(_warm_started(sweep, say))
    for spec in warm:
        starts.setdefault(spec.identity, Start(spec, "warm_start"))
    return make_sampler(_centred_on(sweep, warm[0].point) if warm else sweep), list(starts.values())


def _centred_on(sweep: Sweep, point: Point) -> Sweep:
    parameters = dict(sweep.space.parameters)
    for name in sweep.space.centred.keys() & point.keys():
        moved = replace(sweep.space.centred[name], centre=point[name])
        parameters[name] = replace(parameters[name], distribution=moved)
    return replace(sweep, space=Space(parameters))


def _warm_started(sweep: Sweep, say: Callable[[str], None]) -> Iterator[TrialSpec]:
    swept = {meaning(parameter.name) for parameter in sweep.space.swept}
    for index, location in enumerate(sweep.file.warm_start):
        folder, scored = _read(sweep, index, location)
        sharing = [trial for trial in scored if swept & set(map(meaning, trial.parameters))]
        yield from (specs := _best_that_fit(sweep, sharing, folder, say))
        if not specs:
            cause = (
                "has no trial with a score"
                if not scored
                else "has no setting that this sweep can train"
                if sharing
                else "shares no swept parameter with this sweep"
            )
            say(f"warm_start: {folder.shown} {cause}, so nothing is taken from it.")


def _read(sweep: Sweep, index: int, location: str) -> tuple[Folder, list[Trial]]:
    """The trials that have a score and keep to their own sweep's limits, the best first."""
    try:
        folder = Folder(location if "://" in location else os.path.join(sweep.workdir, os.path.expanduser(location)))
        record = Record.read(folder) if has_record(folder) else Record()
    except SweepError as error:
        raise sweep.document.error(("warm_start", index), str(error)) from None
    if not record.launches:
        remedy = "Correct the path, or delete it: trials that it has given already stay"
        raise sweep.document.error(("warm_start", index), f"{folder.shown} holds no sweep's results. {remedy}")
    ranked = Standings.of(record, record.launches[-1].file).ranked
    return folder, [trial for trial in ranked if trial.finished and trial.score is not None and not trial.breach]


def _best_that_fit(sweep: Sweep, trials: list[Trial], folder: Folder, say: Callable[[str], None]) -> list[TrialSpec]:
    """With `around` only the best, since the search goes on from there."""
    specs: dict[str, TrialSpec] = {}
    for trial in trials:
        values = {meaning(name): value for name, value in trial.parameters.items()}
        then = {each.name: values[meaning(each.name)] for each in sweep.space.swept if meaning(each.name) in values}
        given = {name: _nearest(sweep.space.parameters[name].distribution, value) for name, value in then.items()}
        if all(sweep.space.parameters[name].distribution.holds(value) for name, value in given.items()):
            spec = completed(given, sweep.space, sweep.maker)
            if isinstance(spec, TrialSpec) and spec.identity not in specs:
                specs[spec.identity] = spec
                for name in (name for name in given if given[name] != then[name]):
                    before, now = exact_text(then[name]), exact_text(given[name])
                    had = f"{trial.id} of {folder.shown} had {name} {before}"
                    say(f"warm_start: {had}, which this sweep does not allow. It is tried at {now}.")
        if len(specs) == (1 if sweep.space.centred else _TAKEN):
            break
    return list(specs.values())


def _nearest(distribution: Distribution, value: Any) -> Any:
    return distribution.nearest(value) if isinstance(distribution, Range) and is_number(value) else value
