"""The versions of the packages that trials import. importlib's own map of modules takes a second to build."""

import contextlib
from pathlib import Path


class Packages:
    def __init__(self) -> None:
        self._seen: set[tuple[str, str]] = set()

    def new_versions(self, modules: dict[str, str]) -> dict[str, str]:
        """`modules` gives the folder that each is installed in."""
        new, versions = modules.items() - self._seen, {}
        self._seen |= new
        for folder in {folder for _, folder in new}:
            wanted = {name for name, own in new if own == folder}
            installed = {path.stem.partition("-")[0].lower(): path for path in Path(folder).glob("*.dist-info")}
            unnamed = [f"\n{name}".encode() for name in wanted if name.lower() not in installed]
            for name, path in installed.items():
                if name in map(str.lower, wanted) or (unnamed and _holds(path, unnamed)):
                    versions[name.replace("_", "-")] = path.stem.partition("-")[2]
        return versions


def _holds(distribution: Path, starts: list[bytes]) -> bool:
    with contextlib.suppress(OSError):
        if (top := distribution / "top_level.txt").exists():
            names = b"\n" + top.read_bytes() + b"\n"
            return any(start + b"\n" in names for start in starts)
        files = b"\n" + (distribution / "RECORD").read_bytes()
        return any(start + b"/__init__.py" in files for start in starts)
    return False
