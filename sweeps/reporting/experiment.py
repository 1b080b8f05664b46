"""Writing tune/sweep."""

from concurrent.futures import ThreadPoolExecutor

from sweeps.record.ownership import EXPERIMENT
from sweeps.record.storage import Folder

_UPLOADS_AT_A_TIME = 16


def write_experiment(folder: Folder, files: dict[str, bytes], earlier: dict[str, bytes] | None = None) -> None:
    """A file that is as it was `earlier` is not written again."""
    for name in folder.list(EXPERIMENT).keys() - {name.partition("/")[0] for name in files}:
        folder.delete(f"{EXPERIMENT}/{name}")
    changed = {f"{EXPERIMENT}/{name}": data for name, data in files.items() if (earlier or {}).get(name) != data}
    with ThreadPoolExecutor(_UPLOADS_AT_A_TIME if folder.remote else 1) as pool:
        list(pool.map(folder.write, changed, changed.values()))
