"""The proof that a resumed trial goes on as the unbroken one did.

The process that writes a checkpoint trains on for a few updates, and keeps a witness of them. A resumed process makes
the same updates. It must get the same outcome, and must hold each value that training had changed, either from the
checkpoint or, as with a cache that fills again, after those updates.
"""

from typing import Any

from trainables.loop.trainer import Trainer
from trainables.outcome import Trace, trace_gap
from trainables.state.digests import sample
from trainables.state.task_state import Changes
from trainables.state.walk import Place

Witness = dict[str, Any]
"""One rank's `trace`, and its digests `before` and `after` the updates."""

_FEWEST_UPDATES, _MOST_UPDATES, _SHARE_OF_STRETCH = 2, 8, 0.01
_TENSORS_SAMPLED, _ELEMENTS_SAMPLED = 32, 32


def trace_updates(trainer: Trainer) -> Trace:
    """Makes the first few updates after an evaluation. `advance` makes the rest."""
    count = int(min(max(_SHARE_OF_STRETCH * trainer.windows.updates_per_stretch, _FEWEST_UPDATES), _MOST_UPDATES))
    updater, trace = trainer.updater, Trace(loss=[], rate=[], gradient=[])
    for _ in range(count):
        if trainer.update():
            trace["loss"].append(updater.averages.sum_of("loss"))
            trace["rate"].append(updater.rate or 0.0)
    trainer.process_group.agree()
    for gradient in sample([grad for grad in updater.gradients() if not grad.is_sparse], _TENSORS_SAMPLED):
        spaced = gradient.detach().flatten()[:: 1 + gradient.numel() // _ELEMENTS_SAMPLED]
        trace["gradient"] += (spaced.abs() if spaced.is_complex() else spaced).float().nan_to_num(0, 0, 0).tolist()
    return trace


def take_witness(trainer: Trainer, changes: Changes) -> Witness:
    trace = trace_updates(trainer)
    return {"trace": trace, "before": changes, "after": trainer.state.digests_at(changes)}


def without_updates(changes: Changes) -> Witness:
    """For a process that failed in its next updates. The state must then be whole from the checkpoint alone."""
    return {"trace": {}, "before": changes}


def compare_with(trainer: Trainer, witness: Witness) -> tuple[Trace, float, set[Place]]:
    """Gives a newly restored trainer's own trace, the gap to the witness's, and the state that it lacks."""
    lacking = trainer.state.differing(witness["before"])
    trace = trace_updates(trainer)
    if witness["trace"]:
        lacking = trainer.state.differing({place: witness["after"][place] for place in lacking})
    return trace, trace_gap(witness["trace"], trace), lacking
