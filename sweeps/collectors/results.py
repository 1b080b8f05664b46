"""A results folder as pandas tables."""

import os
from functools import cached_property

import pandas as pd

from sweeps.collectors import tables, timing
from sweeps.errors import InputError
from sweeps.record.journal import has_record
from sweeps.record.state import Record
from sweeps.record.storage import Folder, open_folder
from sweeps.search.standings import Standings
from sweeps.spec.schema import SweepFile


class Results:
    """What `run_sweep` and `load_results` return. docs/results.md describes the columns."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._file = SweepFile.model_validate(record.launches[-1].sweep)
        self._standings = Standings.of(record, self._file)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row per trial, the winner first."""
        return tables.trials_table(self._standings, list(self._file.parameters))

    @cached_property
    def epochs(self) -> pd.DataFrame:
        """A row per trial and epoch."""
        return tables.epochs_table(self._record.members.values())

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
        """The winner's row of `trials`."""
        return self.trials.iloc[0] if self._standings.winner else None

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

    def __repr__(self) -> str:
        winner = self._standings.winner
        outcome = f"winner {winner.id} with {winner.metric.name} {winner.score:.4g}" if winner else "no winner"
        return f"<Results of {self._file.name}: {len(self._record.members)} trials, {outcome}>"


def read_record(folder: Folder) -> Record:
    record = Record.read(folder) if has_record(folder) else Record()
    if not record.launches:
        raise InputError(f"{folder.shown} holds no sweep's results. Name the folder that a sweep wrote: results/NAME.")
    return record


def load_results(location: str | os.PathLike[str]) -> Results:
    """Opens a results folder or URI, also while its sweep runs. It writes nothing and starts no Ray."""
    return Results(read_record(open_folder(location)))
