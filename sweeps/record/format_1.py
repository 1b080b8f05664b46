"""What reading a folder of format 1 takes. Its files are never rewritten."""

import ast
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from sweeps.digests import without_layout
from sweeps.record.journal import Event

_RENAMED = {"figures": "metrics", "shape": "resources"}


def upgrade(event: Event) -> Event:
    """The event as format 2 has it."""
    event = {_RENAMED.get(key, key): value for key, value in event.items()} | {"clock": event["time"]}
    if "end" in event:
        event["end"] = {_RENAMED.get(key, key): value for key, value in event["end"].items()}
    return event | ({"step": event["epoch"]} if "epoch" in event else {})


def fingerprint(file: Path, roots: list[Path]) -> tuple[str, list[Path]]:
    """Format 1 knew a task by the code of its file and of the modules under `roots` that it names in an import."""
    sources: dict[Path, bytes] = {}
    waiting = [file]
    try:
        while waiting:
            if (path := waiting.pop(0)) not in sources:
                sources[path] = path.read_bytes()
                waiting += _local_imports(ast.parse(sources[path]), path, roots)
    except (OSError, SyntaxError, ValueError):
        return "", []
    text = "\0".join(map(without_layout, sources.values()))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16], list(sources)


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
