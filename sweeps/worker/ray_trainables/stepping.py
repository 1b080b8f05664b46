"""Running a `tune.Trainable` class, by its public methods."""

import copy
import pickle
import tempfile
from pathlib import Path
from typing import Any

import cloudpickle

_AS_DICT = "dict_checkpoint.pkl"


def run_class(own: type, config: dict[str, Any], epochs: int, done: int, session: Any) -> None:
    """`done` steps precede the session's checkpoint."""
    rays = next((base for base in own.__mro__[::-1] if base.__name__ == "Trainable"), object)
    context = session.get_context()

    class InSweep(rays):  # type: ignore[misc, valid-type]
        """Stands in for Ray's constructor, which makes a folder in the user's home and looks for the network."""

        logdir, trial_id, trial_name = context.get_trial_dir(), context.get_trial_id(), context.get_trial_id()

        def __init__(self, config: dict[str, Any], *_: Any, **__: Any) -> None:
            self.config, self._iteration = config, 0
            self.setup(copy.deepcopy(config))

    trainable, saves = type(own.__name__, (own, InSweep), {})(config), True
    try:
        if checkpoint := session.get_checkpoint():
            as_dict = Path(checkpoint.path, _AS_DICT)
            trainable._iteration = done
            trainable.load_checkpoint(pickle.loads(as_dict.read_bytes()) if as_dict.exists() else checkpoint.path)
        for iteration in range(done + 1, epochs + 1):
            result = trainable.step()
            trainable._iteration = iteration
            with tempfile.TemporaryDirectory() as folder:
                saves = saves and _save(trainable, folder)
                session.report_folder({"epoch": iteration, **result}, Path(folder) if saves else None)
            if result.get("done"):
                break
    finally:
        trainable.cleanup()


def _save(trainable: Any, folder: str) -> bool:
    try:
        state = trainable.save_checkpoint(folder)
    except NotImplementedError:
        return False
    if isinstance(state, dict):
        Path(folder, _AS_DICT).write_bytes(cloudpickle.dumps(state))
    return any(Path(folder).iterdir())
