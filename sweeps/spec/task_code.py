"""What a task's source says without being run: its signatures, the files it imports, and their fingerprint."""

import ast
import hashlib
import importlib.util
import inspect
import json
import os
import subprocess
import sys
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from trainables.failures import TaskError, TaskImportError
from trainables.signatures import LEADING, Argument, Signature, Signatures, apply_contract
from trainables.task import BUILT_IN, find_source, is_path, load_task


@dataclass(frozen=True)
class TaskCode:
    name: str
    """As workers import it: an absolute path, or a module's name."""
    file: Path | None
    signatures: Signatures
    files: dict[Path, bytes]
    """The task's file and the user's modules that it imports."""
    fingerprint: str
    """The same for code that differs only in comments, docstrings and layout."""


def read_task_code(name: str, workdir: Path) -> TaskCode:
    file = find_source(name, workdir)
    if file is None:
        return TaskCode(name, None, _signatures_by_import(name, workdir), {}, name)
    roots = [] if name in BUILT_IN else [file.parent, workdir] if is_path(name) else [workdir]
    trees = _import_closure(file, roots)
    name = str(file) if is_path(name) else name
    tree = trees[file][1]
    signatures = _signatures_by_reading(tree, str(file)) if _imports_resolve(tree, roots) else None
    fingerprint = hashlib.sha256(
        "\0".join(_without_docstrings(tree) for _, tree in trees.values()).encode(errors="replace")
    )
    files = {path: source for path, (source, _) in trees.items()}
    return TaskCode(name, file, signatures or _signatures_by_import(name, workdir), files, fingerprint.hexdigest()[:16])


def _import_closure(file: Path, roots: list[Path]) -> dict[Path, tuple[bytes, ast.Module]]:
    trees: dict[Path, tuple[bytes, ast.Module]] = {}
    waiting = [file]
    while waiting:
        path = waiting.pop(0)
        if path in trees:
            continue
        try:
            source = path.read_bytes()
            with warnings.catch_warnings(action="ignore"):
                trees[path] = source, ast.parse(source, str(path))
        except SyntaxError as error:
            raise TaskImportError(f"{path}:{error.lineno or 1}: {error.msg}. Correct the task's code.") from None
        except (OSError, ValueError) as error:
            raise TaskImportError(f"{path}: cannot read it as Python ({error}).") from None
        waiting += _local_imports(trees[path][1], path, roots)
    return trees


def _local_imports(tree: ast.Module, path: Path, roots: list[Path]) -> Iterator[Path]:
    for node in ast.walk(tree):
        folders, names = roots, []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            folders = list(path.parents[node.level - 1 : node.level]) if node.level else roots
            names = [f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            names = [
                each.value for each in node.args[:1] if isinstance(each, ast.Constant) and isinstance(each.value, str)
            ]
        for parts in (name.split(".") for name in names):
            for stem in (folder.joinpath(*parts[:end]) for folder in folders for end in range(1, len(parts) + 1)):
                yield from (each for each in (Path(f"{stem}.py"), stem / "__init__.py") if os.path.isfile(each))


def _without_docstrings(tree: ast.Module) -> str:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(tree)


def _imports_resolve(tree: ast.Module, roots: list[Path]) -> bool:
    names = [alias.name for node in tree.body if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in tree.body if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    return all(
        top in sys.modules
        or any((root / top).is_dir() or (root / f"{top}.py").is_file() for root in roots)
        or importlib.util.find_spec(top)
        for top in {name.partition(".")[0] for name in names}
    )


def _signatures_by_reading(tree: ast.Module, place: str) -> Signatures | None:
    """None unless every function of the contract is a plain `def`. Importing a task and torch takes seconds."""
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            if node.name in LEADING and any("no_grad" not in ast.unparse(each) for each in node.decorator_list):
                return None
        elif {*LEADING, "*"} & set(_names_bound(node)):
            return None
    constants = {
        target.id: node.value
        for node in tree.body
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    found = {name: _signature(node, constants) for name, node in functions.items() if name in LEADING}
    return apply_contract(found, functions, place)


def _names_bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"):
        for child in ast.iter_child_nodes(node):
            yield from _names_bound(child)


def _signature(node: ast.FunctionDef, constants: dict[str, ast.expr]) -> Signature:
    def argument(each: ast.arg, default: ast.expr | None) -> Argument:
        annotation = ast.unparse(each.annotation) if each.annotation else ""
        if default is None:
            return Argument.of(annotation, inspect.Parameter.empty)
        try:
            literal = ast.literal_eval(constants.get(default.id, default) if isinstance(default, ast.Name) else default)
        except (ValueError, TypeError):
            return Argument.of(annotation, object())
        return Argument.of(annotation, literal)

    given = node.args
    positional = given.posonlyargs + given.args
    defaults: list[ast.expr | None] = [*[None] * (len(positional) - len(given.defaults)), *given.defaults]
    ordered = {each.arg: argument(each, default) for each, default in zip(positional, defaults, strict=True)}
    named = {
        each.arg: argument(each, default) for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True)
    }
    return Signature.of(node.name, node.lineno, ordered, named, bool(given.vararg), bool(given.kwarg))


def _signatures_by_import(name: str, workdir: Path) -> Signatures:
    """In a process of its own, which takes torch and the task's side effects away with it."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *filter(None, sys.path)])
    }
    command = [sys.executable, "-P", "-m", __name__, name]
    done = subprocess.run(
        command, cwd=workdir, env=environment, capture_output=True, stdin=subprocess.DEVNULL, check=False
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise TaskImportError(f"importing the task ended Python with status {done.returncode}. {said}")
    answer = json.loads(done.stdout)
    if "error" in answer:
        raise TaskError(answer["error"])
    return {
        function: Signature(
            **each | {"arguments": {key: Argument(**value) for key, value in each["arguments"].items()}}
        )
        for function, each in answer["signatures"].items()
    }


def _answer(name: str) -> dict[str, Any]:
    try:
        return {
            "signatures": {function: asdict(each) for function, each in load_task(name, Path.cwd()).signatures.items()}
        }
    except TaskError as error:
        return {"error": str(error)}


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as reply:
        os.dup2(2, 1)  # what the task prints is not part of the answer
        json.dump(_answer(sys.argv[1]), reply)
