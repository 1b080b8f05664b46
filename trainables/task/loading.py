"""Finding and importing a task."""

import hashlib
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from trainables.config.fields import suggestion
from trainables.failures import TaskImportError, text_of, users_frames
from trainables.task.signatures import Signatures, inspect_module

BUILT_IN = {"digits": "trainables.tasks.digits"}

IMPORT_SEED = 0
"""What a task draws at its import, such as a layer's first weights, is the same in every process."""

_imported: dict[Path, tuple[bytes, ModuleType]] = {}


@dataclass(frozen=True)
class Task:
    module: ModuleType
    signatures: Signatures

    @classmethod
    def of(cls, module: ModuleType, entry: str = "") -> "Task":
        """`entry` names the function or the class that stands for `train`."""
        if entry:
            own, module = module, ModuleType(module.__name__)
            if not callable(found := getattr(own, entry, None)):
                hint = suggestion(entry, (name for name, value in vars(own).items() if callable(value)))
                raise TaskImportError(f"{own.__file__}: it has no function or class `{entry}`. {hint}")
            vars(module).update(train=found, __file__=own.__file__)
        return cls(module, inspect_module(module, getattr(module, "__file__", None) or module.__name__))

    @property
    def train_function(self) -> Callable[..., object] | None:
        """The task's `train`, or None where the built-in loop trains it."""
        return self.module.train if "train" in self.signatures else None

    def place(self, function: str) -> str:
        """`file:line: function`, to open a message with."""
        file = getattr(self.module, "__file__", None)
        return f"{file}:{self.signatures[function].line}: {function}" if file else function


def split_entry(name: str) -> tuple[str, str]:
    """`old.py:objective` is a file and a name in it."""
    source, _, entry = name.rpartition(":")
    return (source, entry) if source and entry.isidentifier() else (name, "")


def is_path(name: str) -> bool:
    return split_entry(name)[0].lower().endswith(".py") or "/" in name or os.sep in name


def find_source(name: str, workdir: Path) -> Path | None:
    """The file that holds the task, found without running any of it. None for a module with no plain source."""
    name = split_entry(name)[0]
    if is_path(name):
        file = Path(os.path.abspath(workdir / os.path.expanduser(name.replace("\\", "/"))))
        if not os.path.isfile(file):
            beside = [each.name for each in file.parent.glob("*.py")] if os.path.isdir(file.parent) else []
            hint = suggestion(file.name, beside) if beside else f"A relative path starts at {workdir}."
            raise TaskImportError(f"there is no task file {file}. {hint}")
        return file
    folders, spec = [str(workdir), str(Path(__file__).parents[2]), *sys.path], None
    parts = BUILT_IN.get(name, name).split(".")
    for depth, part in enumerate(parts):
        spec = importlib.machinery.PathFinder.find_spec(part, folders) if part.isidentifier() else None
        if spec is None and depth == 0 and part.isidentifier():
            spec = importlib.util.find_spec(part)  # an editable install has a finder of its own
        if spec is None:
            hint = suggestion(name, [*BUILT_IN, *(each.name for each in workdir.glob("*.py"))])
            raise TaskImportError(f"{name!r} is not a built-in task, a .py file or an importable module. {hint}")
        folders = list(spec.submodule_search_locations or [])
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def load_task(name: str, workdir: Path) -> Task:
    """Imports a task, which may in turn import the modules in `workdir` and those beside it."""
    file, (name, entry) = find_source(name, workdir), split_entry(name)
    for folder in [workdir, *([file.parent] if file and is_path(name) else [])]:
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
    try:
        module = _import_file(file) if file and is_path(name) else importlib.import_module(BUILT_IN.get(name, name))
    except SyntaxError as error:
        raise TaskImportError(f"{error.filename}:{error.lineno}: {error.msg}. Correct the task's code.") from None
    except (Exception, SystemExit) as error:
        frames = [frame for frame in users_frames(error) if frame.filename == str(file)]
        place = f"{file}:{frames[-1].lineno}" if frames else name
        remedy = "Install it on every node." if isinstance(error, ModuleNotFoundError) else "Correct the task's code."
        if isinstance(error, SystemExit):
            remedy = "If it is a script, name it as `program` in place of `task`."
        if "relative import" in text_of(error):
            remedy = "Import a module beside the task by its plain name, with no dot."
        raise TaskImportError(
            f"{place}: importing the task raised {type(error).__name__}: {text_of(error)}. {remedy}"
        ) from error
    return Task.of(module, entry)


def _import_file(file: Path) -> ModuleType:
    with open(file, "rb") as opened:
        source = opened.read()
    if file in _imported and _imported[file][0] == source:
        return _imported[file][1]
    # Under its own name where that is free, so that spawned data loaders can import it again.
    name = file.stem
    if not name.isidentifier() or name in sys.modules or name in sys.stdlib_module_names:
        name = f"task_{hashlib.sha256(os.fsencode(file)).hexdigest()[:12]}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    try:
        # Compiled from the bytes read: cached bytecode misses an edit of the same size within the same second.
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    _imported[file] = source, module
    return module
