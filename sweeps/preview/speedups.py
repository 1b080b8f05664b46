"""Timing the settings that could make this task quicker on this machine. Nothing is changed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from sweeps.preview.forecast import MOST_PROBES, Prober
from sweeps.preview.probe import Sample
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.space.values import meaning
from sweeps.spec.sweep import Sweep
from sweeps.wording import aligned
from trainables.config.training import MixedPrecision

_PAYS_BELOW, _MOST_LOADERS = 0.9, 4
_USABLE = 0.8  # of a GPU's memory


@dataclass(frozen=True)
class _Change:
    key: str
    value: str
    spec: TrialSpec
    neighbours: int = 1
    """How many trials then take the place of one."""


def _changes(spec: TrialSpec, sample: Sample, spare_cores: int, may_share: bool) -> Iterator[_Change]:
    training = spec.settings.training

    def setting(name: str, text: str, value: Any) -> _Change:
        settings = replace(spec.settings, training=training.model_copy(update={name: value}))
        return _Change(f"training.{name}", text, replace(spec, settings=settings))

    if sample.has_convolutions and not training.channels_last:
        yield setting("channels_last", "true", True)
    if sample.has_16_bits and not training.mixed_precision:
        yield setting("mixed_precision", "auto", MixedPrecision())
    if sample.device_mb and not (training.tf32 or training.mixed_precision):
        yield setting("tf32", "true", True)
    loads_alone = training.num_workers == 0 or (training.num_workers is None and not sample.device_mb)
    if sample.prepares_examples and loads_alone and (count := min(spare_cores, _MOST_LOADERS)) > 0:
        yield setting("num_workers", str(count), count)
    if may_share and sample.device_mb:
        fitting = (count for count in (MOST_PROBES, 2) if count * sample.memory_mb < _USABLE * sample.device_mb)
        if count := next((count for count in fitting if count <= spare_cores + 1), 0):
            shared = replace(spec, resources=spec.resources._replace(gpus=1 / count))
            yield _Change("resources.gpus_per_worker", f"{1 / count:g}", shared, count)


def speedup_lines(
    sweep: Sweep, prober: Prober, spec: TrialSpec, sample: Sample, at_once: int, spare_cores: int, may_share: bool
) -> list[str]:
    """`spare_cores` are those that each running trial would leave idle."""

    def ratio(change: _Change) -> float:
        """Infinite for a change under which the task fails."""
        has_room_for_two = not sample.device_mb or 2 * at_once * sample.memory_mb < _USABLE * sample.device_mb
        if change.neighbours == 1 and has_room_for_two:
            return found if isinstance(found := prober.ratio(spec, change.spec, at_once), float) else math.inf
        other = prober.sample(change.spec, at_once * change.neighbours)[1]
        return (
            other.update_seconds / change.neighbours / sample.update_seconds if isinstance(other, Sample) else math.inf
        )

    swept = {meaning(parameter.name).partition(".")[0] for parameter in sweep.space.swept}
    changes = _changes(spec, sample, spare_cores, may_share)
    timed = [(ratio(change), change) for change in changes if meaning(change.key).partition(".")[0] not in swept]
    paying = sorted((pair for pair in timed if pair[0] < _PAYS_BELOW), key=lambda pair: pair[0])
    if not paying:
        names = ", ".join(change.key.partition(".")[2] for _, change in timed)
        return [f"Speed: nothing that was timed ({names}) saves a tenth of the time."] * bool(timed)
    rows = [[f"{change.key}: {change.value}", f"{share:.2f} of the time"] for share, change in paying]
    return [
        f"Speed: each of these lines would pay, timed alone at batch size {spec.settings.training.batch_size}. "
        "Trials that have run without it would be set aside.",
        *(f"  {line}" for line in aligned(rows)),
    ]
