"""What the winner gains over the user's present settings."""

from statistics import mean

from sweeps.reporting.evidence import Evidence
from sweeps.scheduling.standings import Finalist, interval
from sweeps.wording import counted, number


def against_baseline(evidence: Evidence) -> list[str]:
    standings = evidence.standings
    winner, baseline = standings.winner, next((trial for trial in standings.ranked if trial.is_baseline), None)
    if winner is None or baseline is None:
        return []
    if baseline is winner:
        return ["That is your baseline: no other setting did better."]
    if baseline.status != "completed":
        state = "has not ended" if not baseline.finished else f"ended as {baseline.status}"
        return [f"Your baseline, {baseline.id}, {state}, so there is no gain to give."]
    remark = [f"Your baseline, {baseline.id}, breaks `require`."] * bool(baseline.breach)
    confirmed = next((finalist for finalist in standings.finalists if finalist.trial is baseline), None)
    if confirmed and confirmed.gaps_to(standings.finalists[0]):
        return [_on_fresh_seeds(confirmed, standings.finalists[0]), *remark]
    gain = evidence.badness(baseline) - evidence.badness(winner)
    scored = f"which scored {number(baseline.score)}"
    return [
        f"It is {_gain(gain)} your baseline, {scored}. The best of many is also the luckiest, which flatters it.",
        *remark,
    ]


def _gain(gain: float) -> str:
    return f"{number(abs(gain))} {'better' if gain > 0 else 'worse'} than" if gain else "level with"


def _on_fresh_seeds(baseline: Finalist, winner: Finalist) -> str:
    gains = [2 * gap for gap in baseline.gaps_to(winner)]
    text = f"On {counted(len(gains), 'fresh seed')} it is {_gain(mean(gains))} your baseline"
    if len(gains) < 2 or (baseline.ignores_seed and winner.ignores_seed):
        return f"{text}, with no interval."
    low, high = interval(gains if mean(gains) >= 0 else [-each for each in gains])
    doubt = "" if low > 0 else ", so the gain may be luck" if mean(gains) > 0 else ", which may be luck"
    broken = f" The baseline diverged or failed on {counted(baseline.broken, 'other seed')}." * bool(baseline.broken)
    return f"{text} ({number(low)} to {number(high)}){doubt}.{broken}"
