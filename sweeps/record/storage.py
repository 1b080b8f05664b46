"""A folder on a disk or behind a URI. A file that is written appears whole or not at all."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from sweeps.errors import InputError, StorageError

_SECONDS_TO_CONNECT = 4


class Folder:
    """Names are relative, with forward slashes."""

    location: str
    """What opens it again, on any node."""
    root: str
    shown: str

    @property
    def filesystem(self) -> Any:
        """The pyarrow file system in which `root` lies. None for the local one."""
        return None

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def show(self, name: str) -> str:
        return f"{self.shown}/{name}"

    @contextlib.contextmanager
    def trying(self, action: str, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = (
                "Check the address, the bucket and the credentials" if self.filesystem else "Make room or grant access"
            )
            reason = error.strerror or str(error)
            raise StorageError(
                f"cannot {action} {self.show(name)}: {reason}. {remedy}, then run the same command again."
            ) from None

    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""
        with self.trying("read", name), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return self._read(self.path(name))
        return None

    def write(self, name: str, data: bytes, durable: bool = False) -> None:
        with self.trying("write", name):
            self._write(self.path(name), data, durable)

    def delete(self, name: str) -> None:
        with self.trying("delete", name), contextlib.suppress(FileNotFoundError):
            self._delete(self.path(name))

    def list(self, name: str) -> dict[str, float]:
        """The names inside a subfolder, each with the time of its last change."""
        with self.trying("list", name), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return self._list(self.path(name).rstrip("/"))
        return {}

    def move(self, name: str, target: str) -> None:
        """Moves a file or a whole subfolder."""
        with self.trying("move", name):
            self._move(self.path(name), self.path(target))

    def _read(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def _write(self, path: str, data: bytes, durable: bool) -> None:
        parent = Path(path).parent
        parent.mkdir(parents=True, exist_ok=True)
        partial = parent / f".{uuid.uuid4().hex}.partial"
        try:
            with open(partial, "wb") as file:
                file.write(data)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
        except BaseException:
            with contextlib.suppress(OSError):
                partial.unlink()
            raise

    def _delete(self, path: str) -> None:
        os.unlink(path)

    def _list(self, path: str) -> dict[str, float]:
        found = {}
        for entry in os.scandir(path):
            with contextlib.suppress(FileNotFoundError):  # a running sweep deletes checkpoints
                found[entry.name] = entry.stat().st_mtime
        return found

    def _move(self, path: str, target: str) -> None:
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)


class LocalFolder(Folder):
    def __init__(self, path: str) -> None:
        self.location = self.root = os.path.abspath(os.path.expanduser(path))
        self.shown = os.path.normpath(path)
        try:
            os.fsencode(path)
        except UnicodeEncodeError:
            raise InputError(f"{path}: this locale has no such characters for a path. Set PYTHONUTF8=1.") from None


class RemoteFolder(Folder):
    """An object store shows an object only once it is whole, so nothing here needs a rename."""

    def __init__(self, uri: str) -> None:
        import pyarrow.fs

        self.location = uri
        self.shown = re.sub(r"//[^/]*@", "//", uri).partition("?")[0].rstrip("/")
        try:
            self._filesystem, root = pyarrow.fs.FileSystem.from_uri(_with_region(uri))
        except (ValueError, OSError, NotImplementedError) as error:
            reason = str(error).replace(uri, self.shown)
            raise InputError(
                f"cannot open {self.shown}: {reason}. Give a folder, or a URI such as s3://bucket/path."
            ) from None
        self.root = root.rstrip("/")
        if self._filesystem.type_name == "s3":
            rebuild, (options,) = self._filesystem.__reduce__()
            self._filesystem = rebuild(options | {"connect_timeout": _SECONDS_TO_CONNECT})

    @property
    def filesystem(self) -> Any:
        return self._filesystem

    def _read(self, path: str) -> bytes:
        with self._filesystem.open_input_stream(path, compression=None) as stream:
            return bytes(stream.readall())

    def _write(self, path: str, data: bytes, durable: bool) -> None:
        if self._filesystem.type_name not in ("s3", "gcs"):
            self._filesystem.create_dir(path.rpartition("/")[0])
        with self._filesystem.open_output_stream(path, compression=None) as stream:
            stream.write(data)

    def _delete(self, path: str) -> None:
        self._filesystem.delete_file(path)

    def _entries(self, path: str, recursive: bool = False) -> Any:
        from pyarrow.fs import FileSelector

        return self._filesystem.get_file_info(FileSelector(path, allow_not_found=True, recursive=recursive))

    def _list(self, path: str) -> dict[str, float]:
        return {entry.base_name: (entry.mtime_ns or 0) / 1e9 for entry in self._entries(path)}

    def _move(self, path: str, target: str) -> None:
        if self._filesystem.get_file_info(path).is_file:
            self._filesystem.move(path, target)
            return
        for entry in self._entries(path, recursive=True):
            if entry.is_file:
                self._filesystem.copy_file(entry.path, target + entry.path.removeprefix(path))
        self._filesystem.delete_dir(path)


def _with_region(uri: str) -> str:
    """With no region, pyarrow asks AWS itself for the bucket's, even when the endpoint is another server."""
    own_endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if not uri.startswith("s3://") or "region=" in uri or not own_endpoint:
        return uri
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    return f"{uri}{'&' if '?' in uri else '?'}region={region}"


def open_folder(location: str | os.PathLike[str]) -> Folder:
    location = os.fspath(location)
    if location.startswith("file://"):
        return LocalFolder(unquote(urlsplit(location).path))
    return RemoteFolder(location) if re.match(r"[a-zA-Z][\w+.-]+://", location) else LocalFolder(location)
