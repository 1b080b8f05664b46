"""Whether trials may go on from their checkpoints, and telling the user when one starts over instead.

Each resumed trial checks its own first updates and state (`trainables.loop.witness`). That misses state which Python
cannot see and which acts later, or only in an evaluation. So before a launch first resumes a paused trial, it
rehearses: one process trains on past a checkpoint to a whole evaluation, and a second must get the same from that
checkpoint. If it does not, a third shows whether two runs differ anyway.
"""

import json
from collections import Counter
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace

from sweeps.messages import BEGAN_AGAIN, RECORDED_TRAINING, Job, Rehearsed
from sweeps.record.checkpoints import WITNESS, Checkpoint
from sweeps.record.keeper import CheckpointKeeper
from sweeps.record.state import Record
from sweeps.record.trial import Trial
from sweeps.runners import RUNNERS
from sweeps.scheduling.scheduler import Scheduler
from sweeps.spec.length import named_length
from sweeps.spec.sweep import Sweep
from trainables.failures import Failure
from trainables.outcome import relative_gap, tolerance, trace_gap

REHEARSALS = ("rehearse", "repeat")
Jobs = Generator[Job, Rehearsed | None, None]
"""Gives any rehearsals and then the job itself. It is sent each rehearsal's outcome, or None if that failed."""

_REMEDY = (
    "That costs epochs, and changes no score. To keep such state, hold it in an attribute of the model, in a global of "
    "the task, or in a dataset or a global that has state_dict and load_state_dict."
)
_OWN_REMEDY = (
    "That costs epochs, and changes no score. To go on, the task must save and load all its state: its weights, its "
    "optimizer, its scheduler and its epoch."
)


@dataclass(frozen=True)
class _Verdict:
    noise: float | None = None
    problem: str | None = None


class Resumes:
    def __init__(
        self, sweep: Sweep, record: Record, keeper: CheckpointKeeper, scheduler: Scheduler, say: Callable[[str], None]
    ) -> None:
        self._sweep, self._record, self._keeper, self._scheduler, self._say = sweep, record, keeper, scheduler, say
        self._tried: Counter[str] = Counter()
        """For each checkpoint of a script, how many of its matches have failed."""
        self._verdicts: dict[str, _Verdict] = {}
        self._told: set[str] = set()
        self._began_again: str | None = None
        """Set once a task has ignored the checkpoint that it was given."""

    def jobs(self, trial: Trial, job: Job) -> Jobs:
        if job.checkpoint and (problem := self._why_not_joinable(trial, job)):
            self._start_over(trial, problem, _OWN_REMEDY)
            job = replace(job, checkpoint=None)
        elif RUNNERS[job.runner].is_overheard:
            job = self._for_script(trial, job)
        elif job.checkpoint and trial.facts.get("resumes_by") == "ray" and not all(job.own.counters):
            job = self._for_uncounted(trial, job)
        if not (resumes(job) and job.checkpoint and WITNESS in job.checkpoint.files):
            yield job
            return
        key = _code_paths(job)
        # An interruption is promised to cost two epochs at most, so it takes a reason to rehearse after one.
        is_wanted = trial.pauses or trial.facts.get("is_partly_opaque")
        if is_wanted and key not in self._verdicts and (found := (yield from self._rehearse(job))):
            self._verdicts[key] = found
        verdict = self._verdicts.get(key, _Verdict())
        if verdict.problem:
            self._start_over(trial, verdict.problem, _REMEDY)
        yield replace(
            job, loop=replace(job.loop, noise=verdict.noise), checkpoint=None if verdict.problem else job.checkpoint
        )

    def _why_not_joinable(self, trial: Trial, job: Job) -> str | None:
        is_placed = trial.facts.get("witnesses.0") or "resumes_by" in trial.facts
        if RUNNERS[job.runner].is_overheard and not (is_placed or all(job.own.counters)):
            return "its reports have no epoch or step, by which a resumed curve could be joined to them"
        return self._began_again

    def _must_prove(self, trial: Trial) -> bool:
        """Frameworks restore their own schedulers, so the witness is enough for them."""
        is_proved = any(each.facts.get("resumes_well") for each in self._record.members.values())
        return trial.facts.get("resumes_by") != "trainer" and bool(trial.facts.get("is_unsure") or not is_proved)

    def _usable(self, trial: Trial) -> Checkpoint | None:
        """A script that has yet to prove its resuming needs a checkpoint that a recorded report follows."""
        witnessed = [each["reports"] for each in trial.facts.get("witnesses.0", ())]
        last = max(witnessed, default=len(trial.epochs)) - 1 if self._must_prove(trial) else len(trial.epochs)
        return next((saved for saved in self._keeper.resumable(trial) if saved.step <= last), None)

    def would_go_on(self, trial: Trial, job: Job) -> bool:
        """Whether a script that has just saved would lose nothing by a pause, or would start over anyway."""
        is_ready = bool(self._began_again or self._usable(trial))
        return RUNNERS[job.runner].is_overheard and bool(trial.epochs) and is_ready

    def _for_script(self, trial: Trial, job: Job) -> Job:
        if saved := self._usable(trial):
            own = replace(job.own, must_prove=self._must_prove(trial), candidate=self._tried[saved.name])
            return replace(job, checkpoint=saved, own=own)
        was_paused = trial.pauses and trial.pauses[-1] == len(trial.epochs) and self._sweep.resumes
        if (was_paused or job.checkpoint) and "lost" not in self._told:
            self._told.add("lost")
            cause = "it saved none in time, or that was pruned (checkpoints.keep_paused)"
            cause = "no report follows it, by which to check the script's resuming" if job.checkpoint else cause
            self._say(f"{trial.id} starts over, since it has no checkpoint to go on from: {cause}.")
        self._keeper.discard(trial)
        return replace(job, checkpoint=None)

    def _for_uncounted(self, trial: Trial, job: Job) -> Job:
        """A function that restores its state and forgets its epoch shows that only by its number of reports."""
        if not self._must_prove(trial):
            return job
        arguments, members = job.settings["arguments"].get("train", {}), self._record.members.values()
        alike = (
            each for each in members if named_length(each.settings["arguments"], None) == named_length(arguments, None)
        )
        unbroken = (
            each for each in alike if each.status == "completed" and each.counted_from == len(each.attempts) - 1
        )
        if reports := next((len(each.epochs) for each in unbroken), None):
            return replace(job, own=replace(job.own, unbroken_reports=reports))
        self._keeper.discard(trial)
        return replace(job, checkpoint=None, rungs=[])

    def _rehearse(self, job: Job) -> Generator[Job, Rehearsed | None, _Verdict | None]:
        job = replace(job, loop=replace(job.loop, shared_bytes=0))  # its stretches are not those of the trials
        if not (unbroken := (yield replace(job, purpose="rehearse"))):
            return None
        assert unbroken.checkpoint
        repeat = replace(job, purpose="repeat", checkpoint=unbroken.checkpoint)
        resumed = again = yield repeat
        if resumed and (trace_gap(unbroken.trace, resumed.trace) or _differing(unbroken, resumed)):
            again = yield repeat
        self._keeper.delete_checkpoint(job.trial_id, unbroken.checkpoint)
        return _judge(unbroken, resumed, again) if resumed and again else None

    def starts_over(self, trial: Trial, job: Job, failure: Failure, has_reported: bool) -> bool:
        """Whether the failure may have come from resuming. If so, the trial's next job starts from further back."""
        is_own_loop = not RUNNERS[job.runner].follows_training
        if failure.kind == "not_resumed" and is_own_loop:
            problem = failure.message
        elif failure.kind == "not_resumed":
            problem = _lacks(failure.message) or "its first updates differ from those of the unbroken run"
        elif resumes(job) and not has_reported and failure.kind in ("error", "contract"):
            problem = f"it failed at once ({failure.message.splitlines()[0]})"
        else:
            return False
        if job.checkpoint and self._has_another_match(trial, job):
            self._tried[job.checkpoint.name] += 1
            return True
        if failure.origin == BEGAN_AGAIN:
            self._began_again = problem
        elif is_own_loop and job.checkpoint:
            self._keeper.delete_checkpoint(trial.id, job.checkpoint)
            if self._usable(trial) if RUNNERS[job.runner].is_overheard else self._keeper.resume_point(trial):
                self._say(f"{trial.id} cannot go on from its last checkpoint: {problem}. Trying the one before.")
                return True
        self._start_over(trial, problem, _OWN_REMEDY if is_own_loop else _REMEDY)
        return True

    def _has_another_match(self, trial: Trial, job: Job) -> bool:
        names_one = self._sweep.file.resume and any("${checkpoint}" in word for word in self._sweep.file.resume.args)
        return bool(
            names_one and job.checkpoint and job.own.candidate + 1 < trial.candidates.get(job.checkpoint.name, 1)
        )

    def _start_over(self, trial: Trial, problem: str, remedy: str) -> None:
        self._keeper.discard(trial)
        self._scheduler.expect_starting_over()
        self._told.add("lost")
        if problem not in self._told:
            self._told.add(problem)
            self._say(f"{trial.id} cannot go on from its checkpoint: {problem}. Such a trial starts over. {remedy}")


def resumes(job: Job) -> bool:
    return job.checkpoint is not None and job.purpose in RECORDED_TRAINING


def _code_paths(job: Job) -> str:
    """Arguments that are not numbers tend to choose among parts of the task's code, so each choice is rehearsed."""
    arguments = job.settings["arguments"]
    given = ((function, name, value) for function in arguments for name, value in arguments[function].items())
    return json.dumps(sorted((entry for entry in given if isinstance(entry[2], str | bool)), key=str))


def _lacks(names: str) -> str:
    return names and f"training changed {names}, which a checkpoint does not bring back"


def _differing(first: Rehearsed, second: Rehearsed) -> dict[str, float]:
    """The relative gap of each metric that differs."""
    gaps = {name: relative_gap([value], [second.metrics.get(name, 0.0)]) for name, value in first.metrics.items()}
    return {name: gap for name, gap in gaps.items() if gap}


def _judge(unbroken: Rehearsed, resumed: Rehearsed, again: Rehearsed) -> _Verdict:
    """`resumed` and `again` began at the same checkpoint, so all that differs between them is chance."""
    noise, chance, gaps = (
        trace_gap(resumed.trace, again.trace),
        _differing(resumed, again),
        _differing(unbroken, resumed),
    )
    drift = max([noise, *(gap for name, gap in chance.items() if name.endswith("_loss"))])
    if allowed := tolerance(drift, unbroken.on_cpu, unbroken.is_float32):
        # Rounding can move a metric that counts, such as accuracy, by a whole step.
        wrong = [name for name, gap in gaps.items() if name.endswith("_loss") and gap > allowed]
    else:
        wrong = [name for name in gaps if name not in chance]  # a timing differs in every run
    if not wrong:
        return _Verdict(noise if noise or not drift else None)
    return _Verdict(problem=_lacks(resumed.lacking) or f"in a rehearsal, resuming changed {', '.join(wrong)}")
