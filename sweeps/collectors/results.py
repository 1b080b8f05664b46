"""A results folder as pandas tables."""

import copy
import html
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from sweeps.collectors import tables, timing
from sweeps.collectors.outcome import Outcome
from sweeps.collectors.tune_files import experiment_files
from sweeps.collectors.tune_trials import tune_trials
from sweeps.errors import InputError
from sweeps.record.journal import has_record
from sweeps.record.lock import is_held
from sweeps.record.ownership import TRIAL_DIRS
from sweeps.record.state import Record
from sweeps.record.storage import Folder

if TYPE_CHECKING:
    import torch

    from sweeps.backends.ray.result_grid import ResultGrid


class Results:
    """What `run_sweep` and `load_results` return. docs/reference/results.md describes the columns."""

    def __init__(self, outcome: Outcome, folder: Folder) -> None:
        self._outcome, self._folder = outcome, folder
        self._record, self._file, self._standings = outcome.record, outcome.file, outcome.standings
        self._names = list(outcome.space.parameters | (self._file.baseline or {}))
        self._functions: dict[str, Any] | None = None

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row per trial, the winner first."""
        return tables.trials_table(self._standings, self._names, self._file)

    @cached_property
    def pareto(self) -> pd.DataFrame:
        """The rows of `trials` on the Pareto front. Empty without `metrics`."""
        return self.trials[self.trials.trial_id.isin([trial.id for trial in self._standings.front])]

    @cached_property
    def refit(self) -> pd.Series | None:
        """The metrics of the model in refit.pt, with its test scores. None if there is no such model."""
        if (refit := self._standings.refit) is None or not refit.finished or refit.score is None:
            return None
        return pd.Series(tables.scoring_metrics(refit, self._standings), name="refit")

    @cached_property
    def epochs(self) -> pd.DataFrame:
        """A row per trial and epoch."""
        return tables.epochs_table(self._record.members.values())

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row per trial and value of `average_over`."""
        return tables.runs_table(self._record, self._file)

    @cached_property
    def workers(self) -> pd.DataFrame:
        """A row per trial and worker."""
        return tables.workers_table(self._record.members.values())

    @cached_property
    def confirmation(self) -> pd.DataFrame:
        """A row per finalist, the winner first. Empty without `confirm`."""
        return tables.confirmation_table(self._standings.finalists)

    @property
    def best(self) -> pd.Series | None:
        """The winner's row of `trials`. None where the verdict names no winner."""
        return self.trials.iloc[0] if self._outcome.winner else None

    @property
    def best_params(self) -> dict[str, Any] | None:
        """The winner's parameters, as plain Python values."""
        if (winner := self._outcome.winner) is None:
            return None
        return {name: copy.deepcopy(winner.parameters[name]) for name in self._names if name in winner.parameters}

    @property
    def best_dir(self) -> Path | str | None:
        """The winner's own folder, or its URI on an object store. None for the built-in loop, which has best.pt."""
        if (winner := self._standings.winner) is None or winner.runner.gives_weights:
            return None
        name = f"{TRIAL_DIRS}/{winner.id}"
        return self._folder.show(name) if self._folder.remote else Path(self._folder.path(name))

    def load_model(self, trial_id: str | None = None) -> "torch.nn.Module":
        """The winner, another trial or the "refit", with the weights of its scoring epoch: on the CPU, in eval mode."""
        from sweeps.collectors.model import load_model

        named = {None: self._standings.winner, "refit": self._standings.refit if self.refit is not None else None}
        trial = named.get(trial_id) or self._record.members.get(trial_id or "")
        if trial is None:
            raise InputError(
                f"there is no {f'trial {trial_id!r}' if trial_id else 'winner'}. `trials` lists what there is."
            )
        return load_model(self._folder, self._file, trial, self._functions)

    @cached_property
    def nodes(self) -> pd.DataFrame:
        """`workers`, summed by node."""
        return timing.nodes_table(self.workers)

    @cached_property
    def straggler(self) -> pd.Series | None:
        """The node and rank that the others waited longest for. None unless some trial had several workers."""
        return timing.straggler(self.workers)

    @cached_property
    def time(self) -> pd.Series:
        """The sweep's wall time in seconds, split into start-up, data, compute, sync, checkpoints and idle."""
        return timing.time_account(self._record)

    @cached_property
    def environment(self) -> pd.DataFrame:
        """A row per launch: `commit`, `clean`, `python`, and the version of each package that trials imported."""
        unknown = dict.fromkeys(("commit", "clean", "python"))
        rows = {
            each.number: unknown | each.environment | dict(sorted(each.packages.items()))
            for each in self._record.launches
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("launch")

    @cached_property
    def tune(self) -> "ResultGrid":
        """The sweep as Ray Tune shows one, with a result per trial. It starts no Ray."""
        from sweeps.backends.ray.result_grid import result_grid

        return result_grid(self._tune_files(), self._file.objectives.maximize)

    def _tune_files(self) -> dict[str, bytes]:
        return experiment_files(tune_trials(self._folder, self._standings))

    def __repr__(self) -> str:
        winner = self._outcome.winner
        outcome = f"winner {winner.id} with {winner.metric.name} {winner.score:.4g}" if winner else "no winner"
        return f"<Results of {self._file.name}: {len(self._record.members)} trials, {outcome}>"

    def _repr_html_(self) -> str:
        shown = ["trial_id", "status", "score", "best_epoch", "epochs_run"]
        shown += [name for name in self._names if name in self.trials and name not in shown]
        table = self.trials[shown].head(10).to_html(index=False, na_rep="", float_format="{:.4g}".format)
        where = html.escape(self._folder.show("report.html"))
        return f"<p><b>{html.escape(repr(self)[1:-1])}</b></p>{table}<p>The report is <code>{where}</code>.</p>"


def read_record(folder: Folder, salvage: bool = False) -> Record:
    record = Record.read(folder, salvage) if has_record(folder) else Record()
    if not record.launches:
        raise InputError(f"{folder.shown} holds no sweep's results. Name the folder that a sweep wrote: results/NAME.")
    record.is_live = record.launches[-1].outcome is None and is_held(folder)
    return record


def load_results(location: str | os.PathLike[str]) -> Results:
    """Opens a results folder or URI, also while its sweep runs. It writes nothing and starts no Ray."""
    folder = Folder(location)
    return Results(Outcome(read_record(folder)), folder)
