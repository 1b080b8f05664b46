"""The driver's side of every trial: it records each report, and decides what follows from it. No Ray here."""

import bisect
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from sweeps.errors import InputError, StorageError, SweepError
from sweeps.record.checkpoints import CheckpointKeeper
from sweeps.record.folder import Recorder
from sweeps.record.state import Trial, decode_figures
from sweeps.runtime.job import Report
from sweeps.search.adoption import Adoption
from sweeps.search.agenda import Agenda, Assignment
from sweeps.search.samplers import VARIED_AT_FIRST
from sweeps.search.standings import Standings, rank_key
from sweeps.search.stopping import EarlyStopper
from sweeps.spec.sweep import Sweep
from trainables.failures import Failure
from trainables.fields import suggestion

_STATUS_OF = {"diverged": "diverged", "out_of_memory": "out_of_memory"}


class Conductor:
    def __init__(
        self, sweep: Sweep, recorder: Recorder, adoption: Adoption, keeper: CheckpointKeeper, say: Callable[[str], None]
    ) -> None:
        self.sweep, self.record, self.keeper = sweep, recorder.record, keeper
        self._recorder, self._say = recorder, say
        self.agenda = Agenda(sweep, recorder, adoption, keeper)
        self.running: dict[str, Assignment] = {}
        self.ranked = sorted((trial for trial in self.record.members.values() if trial.finished), key=rank_key)
        self.reruns_ended = 0
        self._first: list[Trial] = []
        self._losses: Counter[str] = Counter()
        self._said: set[str] = set()
        self._stopper = EarlyStopper()
        for trial in self.record.members.values():
            for epoch, eta in sweep.checks(adoption.plans[trial.id]).items():
                if epoch <= len(trial.epochs):
                    self._passes_check(trial, epoch, eta)
        for assignment in self.agenda.waiting:  # cut short by an earlier time budget
            if assignment.trial.finished:
                self.ranked.remove(assignment.trial)

    def start_next(self) -> Assignment | None:
        if self.running and self._failing_so_far() and len(self._first) == VARIED_AT_FIRST:
            return None  # wait and see whether they all fail alike
        assignment = self.agenda.next(others_running=bool(self.running))
        if assignment is None:
            return None
        trial = assignment.trial
        self.running[trial.id] = assignment
        if assignment.purpose in ("search", "confirm"):
            self._recorder.write("start", trial=trial.id)
        if assignment.purpose == "search" and len(self._first) < VARIED_AT_FIRST and trial not in self._first:
            self._first.append(trial)
        if assignment.purpose == "retrain":
            self._say(f"The weights of the winner, {trial.id}, were pruned earlier. Retraining it for best.pt.")
        return assignment

    def on_report(self, assignment: Assignment, report: Report) -> bool:
        """Whether the trial goes on."""
        for notice in report.get("notices", ()):
            if notice not in self._said or "loss scale" in notice:
                self._said.add(notice)
                self._say(notice)
        if "failure" in report:
            self.on_failure(assignment, Failure(**report["failure"]))
        elif assignment.purpose in ("retrain", "test"):
            self._on_winners_report(assignment.trial, report)
        elif "epoch" in report:
            self._on_epoch(assignment, report["epoch"], "completed" in report)
        else:
            self._recorder.write(
                "end", trial=assignment.trial.id, end={"status": "completed", "figures": report["completed"]}
            )
            self._ended(assignment)
        return assignment.trial.id in self.running

    def _on_winners_report(self, trial: Trial, report: Report) -> None:
        if "test" in report:
            self._recorder.write("test", trial=trial.id, figures=report["test"])
        elif "completed" in report:
            epoch = report["epoch"]
            self._recorder.write("retrained", trial=trial.id, epoch=epoch["epoch"], checkpoint=epoch["checkpoint"])
            self.keeper.add(trial.id, epoch["checkpoint"])
            name = trial.metric.name
            if (again := decode_figures(epoch["figures"]).get(name)) != trial.score:
                self._say(
                    f"Retrained, {trial.id} has {name} {again}, not {trial.score}. best.pt is the retrained model."
                )
        else:
            return
        del self.running[trial.id]

    def _on_epoch(self, assignment: Assignment, fields: dict[str, Any], last: bool) -> None:
        trial, name, epoch = assignment.trial, self.sweep.file.metric.name, fields["epoch"]
        figures = decode_figures(fields["figures"])
        if epoch == 1 and name not in figures:
            raise unknown_metric(self.sweep, list(figures))
        ending = None
        if not math.isfinite(figures.get(name, 0.0)):
            ending = {"status": "diverged", "error": f"{name} was {figures[name]} in epoch {epoch}"}
        elif last:
            ending = {"status": "completed"}
        elif assignment.purpose == "search":
            eta = self.sweep.checks(assignment.plan).get(epoch)
            if eta and not self._passes_check(trial, epoch, eta, fields):
                ending = {"status": "stopped", "reason": "early_terminate"}
            elif self.agenda.out_of_time:
                ending = {"status": "stopped", "reason": "time_budget"}
        # In one event with its ending, so that no crash falls between the two.
        self._recorder.write("epoch", trial=trial.id, **fields, **({"end": ending} if ending else {}))
        if fields["checkpoint"]:
            self.keeper.add(trial.id, fields["checkpoint"])
        if ending:
            self._ended(assignment)
        else:
            self.keeper.prune(trial, keep_weights=assignment.purpose == "search")

    def _passes_check(self, trial: Trial, epoch: int, eta: float, unrecorded: dict[str, Any] | None = None) -> bool:
        metric, latest = self.sweep.file.metric, unrecorded or {}
        figures = [each.figures for each in trial.epochs[: epoch - bool(latest)]] + [
            decode_figures(latest.get("figures", {}))
        ]
        values = [
            metric.badness(each[metric.name]) for each in figures if math.isfinite(each.get(metric.name, math.nan))
        ]
        if not values:
            return True
        warmup_epochs = (trial.facts | latest.get("facts", {})).get("warmup_epochs", 0)
        return self._stopper.goes_on(
            trial.id, epoch, min(values) if metric.summary == "best" else values[-1], warmup_epochs, eta
        )

    def on_failure(self, assignment: Assignment, failure: Failure) -> None:
        trial = assignment.trial
        if failure.kind == "storage":
            raise StorageError(failure.message)
        if failure.kind == "import":
            raise InputError(failure.message)
        if failure.kind == "lost" and self._losses[trial.id] < self.sweep.file.retries:
            self._losses[trial.id] += 1
            retry = f"retry {self._losses[trial.id]} of {self.sweep.file.retries}"
            self._say(f"{trial.id}: {failure.message}. Going on from its last epoch ({retry}).")
            self.agenda.waiting.appendleft(self.running.pop(trial.id))
        elif assignment.purpose in ("retrain", "test"):
            doing = "Retraining" if assignment.purpose == "retrain" else "Testing"
            self._say(f"{doing} {trial.id} failed: {failure.traceback or failure.message}")
            del self.running[trial.id]
        else:
            ending = {
                "status": _STATUS_OF.get(failure.kind, "failed"),
                "error": failure.message,
                "reason": failure.kind,
            }
            ending |= {"traceback": failure.traceback, "origin": failure.origin, "code": self.sweep.code.fingerprint}
            self._recorder.write("end", trial=trial.id, end=ending)
            self._ended(assignment)

    def _ended(self, assignment: Assignment) -> None:
        trial = assignment.trial
        del self.running[trial.id]
        if assignment.purpose == "confirm":
            self.reruns_ended += 1
            self.keeper.prune(trial, keep_weights=False)
            return
        self.agenda.sampler.ended(trial)
        bisect.insort(self.ranked, trial, key=rank_key)
        file = self.sweep.file
        kept = max(file.checkpoints.keep_top, file.confirm.top if file.confirm else 0)
        self.keeper.prune(trial, keep_weights=trial.score is not None and trial in self.ranked[:kept])
        for pushed_out in self.ranked[kept : kept + 1]:
            self.keeper.prune(pushed_out, keep_weights=False)
        if (
            len(self._first) == VARIED_AT_FIRST
            and self._failing_so_far()
            and all(each.finished for each in self._first)
        ):
            raise all_failed(self._first, f"Giving up: the first {VARIED_AT_FIRST} trials failed alike")

    def _failing_so_far(self) -> bool:
        """Whether some of the first trials have ended, all with the same error, and nothing shows that any can work."""
        ended = [each for each in self._first if each.finished]
        if not ended or any(each.status != "failed" for each in ended) or self.ranked[0].score is not None:
            return False
        working = any(each.trial.epochs for each in self.running.values())
        return len({each.ending["origin"] for each in ended}) == 1 and not working

    def tidy(self, finished: bool) -> None:
        """Leaves the weights of the best `keep_top` trials, and what unfinished ones resume from."""
        file = self.sweep.file
        kept = max(file.checkpoints.keep_top, file.confirm.top if file.confirm and not finished else 0)
        best = {trial.id for trial in Standings.of(self.record, file).ranked[:kept] if trial.score is not None}
        self.keeper.rescan()
        for trial in self.record.trials.values():
            if trial.id in self.record.members:
                self.keeper.prune(trial, keep_weights=trial.id in best or not trial.finished)
            elif trial.confirms:
                self.keeper.prune(trial, keep_weights=False)


def all_failed(trials: list[Trial], opening: str) -> SweepError:
    """The error for a sweep that no trial came through, with the user's own traceback once."""
    ending = next((trial.ending for trial in trials if trial.ending.get("error")), {})
    if ending.get("reason") == "contract":
        return InputError(f"{opening}.\n{ending['error']}")
    return SweepError(f"{opening}.\n{ending.get('traceback') or ending.get('error', '')}".strip())


def unknown_metric(sweep: Sweep, figures: list[str]) -> InputError:
    name = sweep.file.metric.name
    hint = suggestion(name, figures)
    problem = f"the task gives no figure `{name}`. It gives {', '.join(figures) or 'none'}."
    return sweep.document.error(("metric", "name"), f"{problem} {hint if hint.endswith('?') else 'Name one of them'}")
