"""Writing tune/sweep."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sweeps.collectors.tune_trials import tune_trials
from sweeps.record.ownership import EXPERIMENT
from sweeps.record.storage import Folder
from sweeps.scheduling.standings import Standings

_UPLOADS_AT_A_TIME = 16


def write_experiment(folder: Folder, standings: Standings) -> str | None:
    """Gives a sentence if this release of Ray could not take it all."""
    from sweeps.backends.ray import export

    with tempfile.TemporaryDirectory() as scratch:
        made, problem = Path(scratch, "sweep"), None
        try:
            export.write_experiment(made, tune_trials(folder, standings))
        except (ImportError, AttributeError, TypeError) as error:
            problem = f"{EXPERIMENT} serves TensorBoard, and not this Ray's ExperimentAnalysis ({error})."
        files = {f"{EXPERIMENT}/{path.relative_to(made)}": path for path in made.rglob("*") if path.is_file()}
        for name in folder.list(EXPERIMENT).keys() - {path.name for path in made.glob("*")}:
            folder.delete(f"{EXPERIMENT}/{name}")
        with ThreadPoolExecutor(_UPLOADS_AT_A_TIME if folder.remote else 1) as pool:
            list(pool.map(folder.write_from, files, files.values()))
    return problem
