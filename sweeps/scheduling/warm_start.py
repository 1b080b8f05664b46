"""`warm_start`: the best settings of earlier sweeps. Only the settings come along, and never a score."""

import os
from collections.abc import Callable, Iterator

from sweeps.errors import SweepError
from sweeps.record.journal import has_record
from sweeps.record.state import Record
from sweeps.record.storage import Folder
from sweeps.record.trial import Trial
from sweeps.scheduling.scheduler import Start
from sweeps.scheduling.standings import Standings
from sweeps.spec.space.hand_picked import completed
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.space.values import meaning
from sweeps.spec.sweep import Sweep

_TAKEN = 3


def picked_in_file(sweep: Sweep, say: Callable[[str], None]) -> list[Start]:
    """The trials of `enqueue` and then those of `warm_start`, each once."""
    starts = {spec.identity: Start(spec, "enqueue") for spec in sweep.enqueued}
    for spec in _warm_started(sweep, say):
        starts.setdefault(spec.identity, Start(spec, "warm_start"))
    return list(starts.values())


def _warm_started(sweep: Sweep, say: Callable[[str], None]) -> Iterator[TrialSpec]:
    swept = {meaning(parameter.name) for parameter in sweep.space.swept}
    for index, location in enumerate(sweep.file.warm_start):
        folder, scored = _read(sweep, index, location)
        sharing = [trial for trial in scored if swept & set(map(meaning, trial.parameters))]
        yield from (specs := _best_that_fit(sweep, sharing))
        if not specs:
            cause = (
                "has no trial with a score"
                if not scored
                else "has no setting within the present ranges"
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


def _best_that_fit(sweep: Sweep, trials: list[Trial]) -> list[TrialSpec]:
    specs: dict[str, TrialSpec] = {}
    for trial in trials:
        then = {meaning(name): value for name, value in trial.parameters.items()}
        given = {each.name: then[meaning(each.name)] for each in sweep.space.swept if meaning(each.name) in then}
        if all(sweep.space.parameters[name].distribution.holds(value) for name, value in given.items()):
            spec = completed(given, sweep.space, sweep.maker)
            specs |= {spec.identity: spec} if isinstance(spec, TrialSpec) else {}
        if len(specs) == _TAKEN:
            break
    return list(specs.values())
