"""What the winner gains over the user's present settings."""

import math
from dataclasses import dataclass
from statistics import mean

from sweeps.record.trial import Trial
from sweeps.reporting.evidence import Evidence
from sweeps.scheduling.standings import interval
from sweeps.spec.objectives import are_level
from sweeps.wording import counted, number


@dataclass(frozen=True)
class Gain:
    size: float
    """Above 0 where the winner is better."""
    baseline_score: float
    seeds: int = 0
    """The fresh seeds that both had. With none, the search's own scores are compared."""
    interval: tuple[float, float] = math.nan, math.nan
    broken: int = 0

    @property
    def words(self) -> str:
        return f"{number(abs(self.size))} {'better' if self.size > 0 else 'worse'}" if self.size else "level"

    @property
    def interval_words(self) -> str:
        low, high = self.interval if self.size >= 0 else (-self.interval[1], -self.interval[0])
        return "" if math.isnan(low) else f" (95% interval {number(low)} to {number(high)})"


def baseline_of(evidence: Evidence) -> Trial | None:
    return next((trial for trial in evidence.standings.ranked if trial.is_baseline), None)


def gain_over_baseline(evidence: Evidence) -> Gain | None:
    winner, finalists, baseline = evidence.standings.winner, evidence.standings.finalists, baseline_of(evidence)
    if not (winner and baseline and baseline is not winner and baseline.status == "completed"):
        return None
    assert winner.score is not None and baseline.score is not None
    confirmed = next((finalist for finalist in finalists if finalist.trial is baseline), None)
    if not (confirmed and (gains := [2 * gap for gap in confirmed.gaps_to(finalists[0])])):
        size = evidence.badness(baseline) - evidence.badness(winner)
        return Gain(0 if are_level(winner.score, baseline.score) else size, baseline.score)
    size = 0 if are_level(confirmed.mean, finalists[0].mean) else mean(gains)
    shows_luck = size and not (confirmed.ignores_seed and finalists[0].ignores_seed)
    return Gain(size, confirmed.mean, len(gains), interval(gains if shows_luck else []), confirmed.broken)


def against_baseline(evidence: Evidence, with_scores: bool) -> list[str]:
    winner, baseline = evidence.standings.winner, baseline_of(evidence)
    if winner is None or baseline is None:
        return []
    if baseline is winner:
        return [f"That is your baseline{'' if evidence.stopped_ahead else ': no other setting did better'}."]
    if (gain := gain_over_baseline(evidence)) is None:
        state = "has not ended" if not baseline.finished else f"ended as {baseline.status}"
        return [f"Your baseline, {baseline.id}, {state}, so there is no gain to give."]
    remarks = [f"Your baseline, {baseline.id}, breaks `{limit.text}`." for limit in baseline.broken_limits]
    remarks += [f"The baseline diverged or failed on {counted(gain.broken, 'other seed')}."] * bool(gain.broken)
    if not gain.seeds and gain.size:
        remarks.insert(0, "The best of many is also the luckiest, which flatters its gain.")
    elif gain.size and not (gain.interval[0] > 0 or gain.interval[1] < 0):
        remarks.insert(0, "Its gap to the baseline may be luck.")
    compared, score = f"{gain.words} {'than' if gain.size else 'with'} your baseline", number(gain.baseline_score)
    text = f"It is {compared}, which scored {score}."
    if gain.seeds:
        text = f"On {counted(gain.seeds, 'fresh seed')} it is {compared}{gain.interval_words}, whose mean is {score}."
    return [text] * with_scores + remarks
