"""Which swept parameters changed nothing, by the trials' curves and by their optimizers' rates."""

import re
from collections import defaultdict
from collections.abc import Iterator

from sweeps.record.trial import Trial
from sweeps.spec.length import named_length
from sweeps.spec.space.search_space import Space
from sweeps.wording import value_text

RATE = re.compile(r"(.*\.)?(lr0?|learning[_-]rate|(base|init|max)[_-]lr)", re.IGNORECASE)


def idle_parameters(space: Space, scored: list[Trial]) -> Iterator[tuple[str, str]]:
    """Each name, with a sentence."""
    for name in (each.name for each in space.swept if not each.name.startswith("resources.")):
        trials = [trial for trial in scored if name in trial.parameters]
        if RATE.fullmatch(name) and (rate := _only_rate(name, trials)) is not None:
            yield name, f"{name} changed nothing: whatever its value, the optimizer's rate was {value_text(rate)}."
        elif not named_length({name: 1}, None) and _gave_equal_curves(name, trials):
            unknown = any(name in trial.facts.get("unparsed", ()) for trial in trials)
            cause = f" The script's parser has no option --{name}." * unknown
            yield name, f"{name} changed nothing: trials that differ only in it gave the very same curve.{cause}"


def _only_rate(name: str, trials: list[Trial]) -> float | None:
    """Of the trials that are past their warm-up, in which the rate may not depend on the parameter yet."""
    told = [
        each for each in trials if each.facts.get("own_rates") and each.facts.get("warming_until", 0) < len(each.epochs)
    ]
    rates = {tuple(each.facts["own_rates"]) for each in told}
    by_value = {repr(each.parameters[name]): each.facts.get("rate") for each in told}
    is_same = len(by_value) > 1 and len(rates) == 1 == len({each.facts.get("rate") for each in told})
    return max(rates.pop()) if is_same else None


def _gave_equal_curves(name: str, trials: list[Trial]) -> bool:
    """No pair may differ in any metric, and completed trials must tie each value to every other."""
    groups = defaultdict[str, list[Trial]](list)
    for trial in trials:
        groups[repr(sorted((key, repr(value)) for key, value in trial.parameters.items() if key != name))].append(trial)
    compared: set[str] = set()
    for group in (group for group in groups.values() if group[1:]):
        curves = [[repr([*map(epoch.given.get, _scores(trial))]) for epoch in trial.epochs] for trial in group]
        if any(curve != max(curves, key=len)[: len(curve)] for curve in curves):
            return False
        completed = [trial for trial in group if trial.status == "completed"]
        if len({len(trial.epochs) for trial in completed}) > 1:
            return False
        compared |= {repr(trial.parameters[name]) for trial in completed if completed[1:]}
    return len(compared) > 1 and compared == {
        repr(each.parameters[name]) for each in trials if each.status == "completed"
    }


def _scores(trial: Trial) -> list[str]:
    """Any loss counts too: an accuracy can stay the same by chance."""
    losses = (name for name in trial.epochs[0].given if "loss" in name.lower())
    return [trial.metric.name, *trial.objectives.further_names, *sorted(losses)]
