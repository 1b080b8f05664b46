"""Whether the model that was tested is the one that won."""

from typing import Any

from sweeps.messages import Tested
from sweeps.record.trial import Trial, encode_metrics
from sweeps.wording import number
from trainables.outcome import relative_gap

_ROUNDING = 1e-3


def recorded_test(trial: Trial, tested: Tested) -> dict[str, Any]:
    """The fields of the `test` event. The score of a model that is known to lack some state is left out."""
    assert trial.scoring_epoch
    name = "val_loss" if "val_loss" in tested.validation else trial.metric.name
    then, now = trial.scoring_epoch.given.get(name), tested.validation.get(name)
    metrics = encode_metrics(tested.metrics)
    if then is None or now is None:
        doubt = tested.lacking and f"Its test ran without the values that training gave {tested.lacking}."
        return {"metrics": metrics, "doubt": doubt}
    if relative_gap([then], [now]) <= _ROUNDING:
        return {"metrics": metrics}
    restored = f"Restored from its checkpoint, it has {name} {number(now)}, not {number(then)}"
    if tested.lacking:
        return {"metrics": {}, "doubt": f"It has no test score. {restored}, since that lacks {tested.lacking}."}
    return {"metrics": metrics, "doubt": f"{restored}, so its test score may not be that of the model that won."}
