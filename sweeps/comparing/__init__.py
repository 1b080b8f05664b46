"""Several sweeps side by side."""

import os
from collections.abc import Iterable
from pathlib import PurePosixPath

import pandas as pd

from sweeps.collectors.results import read_record
from sweeps.errors import InputError
from sweeps.record.storage import Folder
from sweeps.reporting.evidence import Evidence

Sweeps = dict[str, Evidence]


def read_sweeps(locations: Iterable[str | os.PathLike[str]], salvage: bool = False) -> Sweeps:
    """Each is named by as much of the end of its path as tells them all apart."""
    folders = list(map(Folder, locations))
    paths = [PurePosixPath(folder.absolute).parts for folder in folders]
    if twice := next((folder for folder, path in zip(folders, paths, strict=True) if paths.count(path) > 1), None):
        raise InputError(f"{twice.shown} is named twice. Name each sweep once.")
    if not folders:
        raise InputError("there is nothing to compare. Name the results folders.")
    depth = next(
        count for count in range(1, max(map(len, paths)) + 1) if len({path[-count:] for path in paths}) == len(paths)
    )
    return {
        str(PurePosixPath(*path[-depth:])): Evidence(read_record(folder, salvage), folder)
        for path, folder in zip(paths, folders, strict=True)
    }


def trials_of(sweeps: Sweeps) -> pd.DataFrame:
    tables = []
    for name, evidence in sweeps.items():
        table = evidence.results.trials.rename(columns={"sweep": "parameter_sweep"})
        table.insert(0, "sweep", name)
        tables.append(table)
    return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)


def compare(*locations: str | os.PathLike[str]) -> pd.DataFrame:
    """The trials of these results folders or URIs, with a column `sweep`. It writes nothing and starts no Ray."""
    return trials_of(read_sweeps(locations))
