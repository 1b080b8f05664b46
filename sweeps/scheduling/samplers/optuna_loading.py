"""Making the Optuna sampler that a sweep file names."""

import contextlib
import inspect
import pkgutil
import runpy
import sys
import warnings
from collections.abc import Iterator

import optuna

from sweeps.spec.schema import OptunaSampler
from sweeps.spec.sweep import Sweep
from trainables.failures import text_of, users_frames


def described(error: Exception) -> str:
    places = [frame for frame in users_frames(error) if "/optuna/" not in frame.filename]
    place = "".join(f" at {frame.filename}:{frame.lineno}" for frame in places[-1:])
    return f"{type(error).__name__}{place}: {text_of(error).rstrip('.')}"


def load_sampler(sweep: Sweep) -> optuna.samplers.BaseSampler:
    settings, made = sweep.file.sampler or OptunaSampler(), sweep.document.sampler
    file, _, function = settings.name.rpartition(":")
    try:
        if made is None:
            with warnings.catch_warnings(action="ignore"), _importing_from(str(sweep.workdir)):
                is_file = file.endswith(".py")
                make = (
                    runpy.run_path(str(sweep.workdir / file))[function]
                    if is_file
                    else pkgutil.resolve_name(settings.name)
                )
                seed = {"seed": sweep.file.seed % 2**32} if "seed" in inspect.signature(make).parameters else {}
                made = make(**seed | settings.arguments)
    except Exception as error:
        remedy = "Give a name such as optuna.samplers.CmaEsSampler or file.py:function, and arguments that it takes"
        raise sweep.document.error(("sampler",), f"{settings.name} gave {described(error)}. {remedy}") from None
    if not isinstance(made, optuna.samplers.BaseSampler):
        problem = f"this gives a {type(made).__name__}. Give an instance of optuna.samplers.BaseSampler"
        raise sweep.document.error(("sampler",), problem)
    return made


@contextlib.contextmanager
def _importing_from(folder: str) -> Iterator[None]:
    sys.path.insert(0, folder)
    try:
        yield
    finally:
        sys.path.remove(folder)
