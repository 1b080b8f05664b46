"""How a lender finds a sweep, and what the two must have in common."""

import json
import os
import platform
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from pathlib import Path

from sweeps.digests import checksum
from sweeps.errors import InputError
from sweeps.record.lock import LOCKS
from sweeps.record.storage import Folder

INVITATION, TOKEN = f"{LOCKS}/invitation", "RAY_AUTH_TOKEN"


@dataclass(frozen=True)
class Invitation:
    host: str
    port: int
    token: str
    beat: int = 0
    """It rises while the driver lives, by which a lender tells a blocked address from a driver that has gone."""

    def write(self, folder: Folder) -> None:
        """An object store has no file that only its owner can read, so the token stays out of it."""
        if folder.remote:
            folder.write(INVITATION, json.dumps(asdict(replace(self, token=""))).encode())
            return
        with folder.trying("write", INVITATION):
            partial = Path(folder.path(f"{INVITATION}.partial"))
            partial.unlink(missing_ok=True)
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                json.dump(asdict(self), file)
            partial.replace(folder.path(INVITATION))

    @classmethod
    def read(cls, folder: Folder) -> "Invitation | None":
        if (data := folder.read(INVITATION)) is None:
            return None
        return cls(**json.loads(data) | ({"token": os.environ[TOKEN]} if folder.remote else {}))


def check_token(folder: Folder) -> None:
    if folder.remote and not os.environ.get(TOKEN):
        raise InputError(
            f"{folder.shown} is on an object store, where the token is never written. "
            f"Set {TOKEN} to the same long random text for the sweep and for its lenders."
        )


def versions() -> dict[str, str]:
    """Ours is known by its code, since a clone keeps its version number from one commit to the next."""
    root = Path(__file__).parents[2]
    files = sorted(path for package in ("sweeps", "trainables") for path in (root / package).rglob("*.py"))
    code = checksum(b"".join(path.read_bytes() for path in files))
    return {"Python": platform.python_version(), "Ray": metadata.version("ray"), "ray-sweeps": f"with checksum {code}"}
