"""A checkpoint is a directory of files. It is written once, and counts only when the record lists its files."""

import io
import uuid
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from sweeps.digests import ChecksumWriter, checksum, file_checksum
from sweeps.errors import SweepError
from sweeps.record.storage import Folder

CHECKPOINTS = "checkpoints"
BEST, REFIT = "best.pt", "refit.pt"
WEIGHTS, STATE, PROGRESS, WITNESS = "weights.pt", "state.pt", "progress.pt", "witness.pt"
SCORED = {WEIGHTS, STATE}
"""The files that make up the model that was scored."""
_TRAINED_ONLY = ".trained"


class UnusableCheckpoint(SweepError):
    """One of its files is missing, or is not as it was written."""


@dataclass(frozen=True, slots=True)
class Checkpoint:
    name: str
    files: dict[str, str]
    """The checksum of each file, by its name within the directory. Format 1 had none, and gives empty ones."""
    flat: bool = False
    """Formats 1 and 2 kept the files side by side, as NAME.FILE."""

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "files": self.files}

    @property
    def step(self) -> int:
        return int(self.name.split(".")[1].removeprefix("epoch"))

    @property
    def is_plain(self) -> bool:
        """Whether its weights file is the model's state_dict, and so can be copied to best.pt."""
        return not self.name.endswith(_TRAINED_ONLY)

    @property
    def is_resumable(self) -> bool:
        """A trial's last checkpoint holds only the model."""
        return bool(self.files.keys() - SCORED)

    def path(self, file: str) -> str:
        """Where one of its files lies in the results folder."""
        return f"{CHECKPOINTS}/{self.name}{'.' if self.flat else '/'}{file}"

    @property
    def paths(self) -> set[str]:
        return set(map(self.path, self.files))

    @property
    def scored_paths(self) -> set[str]:
        return set(map(self.path, self.files.keys() & SCORED))

    def read(self, folder: Folder, file: str) -> bytes:
        """Raises UnusableCheckpoint unless the file is as it was written."""
        if (data := folder.read(self.path(file))) is None or file not in self.files:
            raise UnusableCheckpoint(f"{folder.show(self.path(file))} is missing")
        if not (checksum(data) == self.files[file] if self.files[file] else _is_sound_archive(data)):
            raise UnusableCheckpoint(f"{folder.show(self.path(file))} is damaged")
        return data

    def write(self, folder: Folder, file: str, data: bytes) -> None:
        folder.write(self.path(file), data, durable=True)
        self.files[file] = checksum(data)

    def write_by(self, folder: Folder, file: str, save: Callable[[Any], None]) -> None:
        """As `write`, by a function that writes to a stream, so that no second copy is in memory."""

        def save_and_sum(stream: BinaryIO) -> None:
            writer = ChecksumWriter(stream)
            try:
                save(writer)
            except RuntimeError as error:
                raise writer.error or error from None
            self.files[file] = writer.checksum

        folder.write(self.path(file), save_and_sum, durable=True)

    def read_into(self, folder: Folder, file: str, target: Path) -> None:
        """As `read`, for a file of any size."""
        if not folder.read_into(self.path(file), target):
            raise UnusableCheckpoint(f"{folder.show(self.path(file))} is missing")
        if file_checksum(target) != self.files[file]:
            raise UnusableCheckpoint(f"{folder.show(self.path(file))} is damaged")

    def write_from(self, folder: Folder, file: str, source: Path) -> int:
        """As `write`, for a file of any size, which it gives."""
        self.files[file] = file_checksum(source)
        folder.write_from(self.path(file), source, durable=True)
        return source.stat().st_size


def new_checkpoint(trial_id: str, step: int, plain: bool) -> Checkpoint:
    """An empty one, under a name that no earlier attempt at the same step can have used."""
    return Checkpoint(f"{trial_id}.epoch{step}.{uuid.uuid4().hex[:8]}{'' if plain else _TRAINED_ONLY}", {})


def _is_sound_archive(data: bytes) -> bool:
    """torch's files are zip archives, which have checksums of their own."""
    try:
        return zipfile.ZipFile(io.BytesIO(data)).testzip() is None
    except Exception:
        return False
