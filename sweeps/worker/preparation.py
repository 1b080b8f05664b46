"""What a trial needs before its first step. A template does it once for many, and any other process for itself."""

import ast
import contextlib
import ctypes
import gc
import importlib
import importlib.util
import itertools
import os
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from sweeps.worker import hooks
from sweeps.worker.code import Code
from sweeps.worker.ray_trainables import api as rays_api
from trainables.task.loading import IMPORT_SEED, Task, load_task

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_seed: int | None = None
_SEEDERS = {
    "numpy.random": lambda module, seed: module.seed(seed % 2**32),
    "torch": lambda module, seed: module.manual_seed(seed),
}


def seed_everything(seed: int) -> None:
    """Seeds Python, NumPy and torch without importing them: a library is seeded when the task imports it."""
    global _seed
    for name, seeder in _SEEDERS.items():
        if name in sys.modules:
            seeder(sys.modules[name], seed)
        elif _seed is None:
            hooks.after_import(name, lambda module, seeder=seeder: seeder(module, _seed))  # type: ignore[misc]
    random.seed(_seed := seed)


def use_threads(cpus: float) -> None:
    """Until now there was one, since a fork hangs if its parent has used OpenMP's pool."""
    if (threads := max(1, int(cpus))) == 1:
        return
    os.environ["OMP_NUM_THREADS"] = str(threads)
    if (torch := sys.modules.get("torch")) and torch.get_num_threads() == 1:  # else the task has chosen
        torch.set_num_threads(threads)
    if "numpy" in sys.modules:
        from threadpoolctl import threadpool_limits

        threadpool_limits(threads, "blas")


def _prefer_determinism(torch: Any) -> None:
    """Runs before the task's own statements, which may choose otherwise."""
    torch.backends.cudnn.deterministic = True


def import_compiler() -> None:
    """torch's optimizers import it on first use, which takes seconds."""
    if torch := sys.modules.get("torch"):
        torch.optim.SGD([torch.zeros(1, device="cpu")])


def _keep_freed_blocks() -> None:
    """By default glibc hands large blocks back at once, so that each step faults its activations in anew."""
    library = ctypes.CDLL(None)
    if hasattr(library, "gnu_get_libc_version"):
        library.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        library.mallopt(_M_TRIM_THRESHOLD, -1)  # never: the snapshot for a checkpoint may take gigabytes


def return_large_blocks() -> None:
    """Undoes `_keep_freed_blocks`. The weights that a sharded model gathers and frees would leave the heap in holes."""
    if hasattr(library := ctypes.CDLL(None), "gnu_get_libc_version"):
        library.mallopt(_M_MMAP_THRESHOLD, 2**17)


def release_freed_blocks() -> None:
    if hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(0)


class Preparation:
    def __init__(self, code: Code) -> None:
        self.code = code
        self._lasting = contextlib.ExitStack()
        self._in_tree: Callable[[str], str] = str
        os.chdir(code.workdir)
        _keep_freed_blocks()

    @cached_property
    def task(self) -> Task:
        """The task comes before torch, as in a script of its own, so that the variables that it sets count."""
        code = self.code
        sys.path += [path for path in map(self._in_tree, code.paths) if path not in sys.path]
        sys.argv[:] = [code.file or code.task]
        seed_everything(IMPORT_SEED)
        hooks.after_import("torch", _prefer_determinism)
        rays_api.install(hooks.after_import)
        with _importing():
            if code.functions:
                import pickle

                from sweeps.spec.task.functions import as_task

                task = as_task(pickle.loads(code.functions))
            else:
                task = load_task(code.task, Path(code.workdir))
            if code.start_method != "spawn" and not code.in_tree:
                self._import_ahead(_lazy_imports(self._syntax(code.file)))
        hooks.after_import("torch", self._set_numerics)
        return task

    def _set_numerics(self, torch: Any) -> None:
        from trainables.runtime.numerics import trial_numerics

        self._lasting.enter_context(trial_numerics())

    def import_shared(self) -> None:
        """A script, and a task that runs in a tree, are run anew by each trial. Only their libraries are shared."""
        code = self.code
        if not (code.command or code.in_tree):
            _ = self.task
        elif code.start_method != "spawn":
            if not code.command:
                hooks.after_import("torch", _prefer_determinism)
            with _importing():
                syntax = self._syntax(code.file)
                is_whole = self._import_ahead(itertools.chain(code.libraries, _leading_imports(syntax)))
                if is_whole and not code.command and "environ" not in ast.unparse(syntax):
                    self._import_ahead(itertools.chain(_top_imports(syntax), _lazy_imports(syntax)))

    def enter(self, folders: dict[str, Any]) -> None:
        """Moves this process to its trial's tree, if it has one."""
        places = hooks.enter(folders)
        if places.root:
            self.code, self._in_tree = self.code.in_folder(places.cwd), partial(hooks.tree.in_tree, places)

    def load_data(self, arguments: dict[str, Any]) -> None:
        from trainables.data.datasets import call_load_data

        call_load_data(self.task, arguments)

    def _syntax(self, path: str | None) -> ast.Module:
        with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            return ast.parse(self.code.pinned.get(path or "", b""))
        return ast.Module([], [])

    def _import_ahead(self, names: Iterator[str], seen: set[str] | None = None) -> bool:
        """Installed libraries only, also those that the user's modules begin with.

        False if it stopped at a module of the user's that may set variables for the later ones.
        """
        folder, seen = Path(self.code.file or self.code.workdir).parent, set() if seen is None else seen
        for name in names:
            top = name.partition(".")[0]
            own = [path for path in self.code.pinned if path.startswith((f"{folder}/{top}.py", f"{folder}/{top}/"))]
            if any(word in self.code.pinned[path] for path in own for word in (b"environ", b"putenv", b"dotenv")):
                return False
            stem = f"{folder}/{name.replace('.', '/')}"
            for path in sorted({f"{stem}.py", f"{stem}/__init__.py"}.intersection(own) - seen):
                seen.add(path)
                if not self._import_ahead(_leading_imports(self._syntax(path)), seen):
                    return False
            with contextlib.suppress(Exception):  # the trial meets the error itself
                spec = None if own else importlib.util.find_spec(top)
                if spec and hooks.is_installed(spec.origin or ""):
                    importlib.import_module(name)
        return True


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    gc.disable()  # collecting is a fifth of an import's time
    try:
        yield
    finally:
        gc.enable()


def _imported_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return [node.module]
    return []


def _leading_imports(tree: ast.Module) -> Iterator[str]:
    """A script's imports, up to its first statement that could change what a library sees at its own."""
    for node in tree.body:
        if any(isinstance(each, ast.Call | ast.Subscript) for each in ast.walk(node)):
            return
        yield from _imported_by(node)


def _top_imports(tree: ast.Module) -> Iterator[str]:
    return (name for node in tree.body for name in _imported_by(node))


def _lazy_imports(tree: ast.Module) -> Iterator[str]:
    """Those inside a task's functions, which each trial would repeat."""
    if not any(isinstance(each, ast.FunctionDef) and "environ" in ast.unparse(each) for each in ast.walk(tree)):
        for function in (each for each in tree.body if isinstance(each, ast.FunctionDef)):
            yield from (name for node in function.body for name in _imported_by(node))
