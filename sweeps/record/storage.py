"""A folder on a disk or behind a URI. A file that is written appears whole or not at all."""

import contextlib
import errno
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from urllib.parse import unquote, urlsplit

from sweeps.errors import InputError, StorageError

T = TypeVar("T")
PATIENCE_SECONDS = 180
_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER = 4, 20
_ROOM_TO_SPARE = 2**30
_LONGEST_PAUSE, _CHUNK = 5, 8 * 2**20

Content = bytes | BinaryIO | Callable[[BinaryIO], None]
"""A function writes to the file that it is given, and may be called again."""


class Folder:
    """Names are relative, with forward slashes."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        location = os.fspath(location)
        if location.startswith("file://"):
            location = unquote(urlsplit(location).path)
        self.remote = bool(re.match(r"[a-zA-Z][\w+.-]+://", location))
        self.patience = 0.0
        """How long a full disk or a silent object store is waited for."""
        self.keep_waiting: Callable[[StorageError], bool] = lambda error: True
        if self.remote:
            self.location, self.shown = location, re.sub(r"//[^/]*@", "//", location).partition("?")[0].rstrip("/")
            self.filesystem, self.root = _open_uri(location, self.shown)
            return
        self.location = self.root = os.path.abspath(os.path.expanduser(location))
        self.shown = os.path.normpath(location)
        try:
            os.fsencode(location)
        except UnicodeEncodeError:
            raise InputError(f"{location}: this locale has no such characters for a path. Set PYTHONUTF8=1.") from None

    @cached_property
    def filesystem(self) -> Any:
        """Not made ahead, since a trial only reads and writes, and would have to import pyarrow."""
        import pyarrow.fs

        return pyarrow.fs.LocalFileSystem()

    @property
    def absolute(self) -> str:
        """Names it from any working directory, and holds no credentials."""
        return self.shown if self.remote else self.root

    def path(self, name: str) -> str:
        return f"{self.root}/{name}".rstrip("/")

    def show(self, name: str) -> str:
        return f"{self.shown}/{name}"

    @contextlib.contextmanager
    def trying(self, action: str, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = "Check the address, the bucket and the credentials" if self.remote else "Make room or grant access"
            reason = os.strerror(error.errno) if error.errno else str(error)
            failure = StorageError(
                f"cannot {action} {self.show(name)}: {reason}. {remedy}, then run the same command again."
            )
            failure.is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            failure.may_pass = self.remote or failure.is_disk_full
            raise failure from None

    def patiently(self, action: str, name: str, work: Callable[[], T]) -> T:
        deadline, pause = time.monotonic() + self.patience, 0.1
        while True:
            try:
                with self.trying(action, name):
                    return work()
            except StorageError as error:
                if not (error.may_pass and time.monotonic() < deadline and self.keep_waiting(error)):
                    raise
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def read(self, name: str) -> bytes | None:
        """The file's content, or None if there is no such file."""

        def read() -> bytes | None:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                if not self.remote:
                    return Path(self.path(name)).read_bytes()
                with self.filesystem.open_input_stream(self.path(name), compression=None) as stream:
                    return bytes(stream.readall())
            return None

        return self.patiently("read", name, read)

    def read_end(self, name: str, size: int) -> bytes:
        """At most the file's last `size` bytes, from the start of a line."""
        opened: Any = self.filesystem.open_input_file if self.remote else partial(open, mode="rb")
        with self.trying("read", name), opened(self.path(name)) as file:
            file.seek(start := max(file.seek(0, os.SEEK_END) - size, 0))
            data = bytes(file.read())
        return (data.partition(b"\n")[2] or data) if start else data

    def read_into(self, name: str, target: Path) -> bool:
        """Copies a file of any size to this machine. False if there is no such file."""

        def copy() -> bool:
            opened: Any = (
                partial(self.filesystem.open_input_stream, compression=None)
                if self.remote
                else partial(open, mode="rb")
            )
            with contextlib.suppress(FileNotFoundError, NotADirectoryError), opened(self.path(name)) as source:
                target.parent.mkdir(parents=True, exist_ok=True)
                target.unlink(missing_ok=True)  # it may be a link to a file of the user's
                with open(target, "wb") as file:
                    shutil.copyfileobj(source, file, _CHUNK)
                return True
            return False

        return self.patiently("read", name, copy)

    def write_from(self, name: str, source: Path, durable: bool = False) -> None:
        """Copies a file of any size from this machine."""
        with open(source, "rb") as file:
            self.write(name, file, durable)

    def write(self, name: str, data: Content, durable: bool = False) -> None:
        path = self.path(name)

        def put() -> None:  # an object store shows an object only once it is whole
            if self.filesystem.type_name not in ("s3", "gcs"):
                self.filesystem.create_dir(path.rpartition("/")[0])
            with self.filesystem.open_output_stream(path, compression=None) as stream:
                _write_to(stream, data)

        self.patiently("write", name, put if self.remote else lambda: _replace(Path(path), data, durable))

    def delete(self, name: str, durable: bool = False) -> None:
        """A file, or a whole subfolder."""
        with self.trying("delete", name), contextlib.suppress(FileNotFoundError):
            try:
                self.filesystem.delete_file(self.path(name))
            except OSError:
                self.filesystem.delete_dir(self.path(name))
            if durable and not self.remote:
                sync_folder(Path(self.path(name)).parent)

    def _entries(self, name: str, recursive: bool = False) -> Any:
        from pyarrow.fs import FileSelector

        def entries() -> Any:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                return self.filesystem.get_file_info(FileSelector(self.path(name), True, recursive))
            return []

        return self.patiently("list", name, entries)

    def list(self, name: str) -> dict[str, float]:
        """The names inside a subfolder, each with the time of its last change."""
        return {entry.base_name: (entry.mtime_ns or 0) / 1e9 for entry in self._entries(name)}

    def walk(self, name: str, files_only: bool = False) -> set[str]:
        """The paths of all files below a subfolder, and of the folders directly inside it."""
        top = self.path(name) + "/"
        paths = ((entry.path.removeprefix(top), entry.is_file) for entry in self._entries(name, recursive=True))
        return {path for path, is_file in paths if is_file or not ("/" in path or files_only)}

    def is_nearly_full(self) -> bool:
        """Whether this is the disk that a trial found full. What it was writing may be gone again by now."""
        if self.remote:
            return False
        usage = shutil.disk_usage(self.root)
        return usage.free < max(_ROOM_TO_SPARE, usage.total / 50)

    def exists(self, name: str) -> bool:
        return bool(self.patiently("read", name, lambda: self.filesystem.get_file_info(self.path(name)).is_file))

    def size(self, name: str) -> int:
        return sum(entry.size or 0 for entry in self._entries(name, recursive=True))

    def move(self, name: str, target: str) -> None:
        """Moves a file or a whole subfolder."""
        path, goal = self.path(name), self.path(target)
        with self.trying("move", name):
            if not self.remote:
                make_folder(Path(goal).parent)
                os.rename(path, goal)
                sync_folder(Path(goal).parent)
                sync_folder(Path(path).parent)
            elif self.filesystem.get_file_info(path).is_file:
                self.filesystem.move(path, goal)
            else:
                for entry in self._entries(name, recursive=True):
                    if entry.is_file:
                        self.filesystem.copy_file(entry.path, goal + entry.path.removeprefix(path))
                self.filesystem.delete_dir(path)


def is_inside(path: str | Path, folder: str) -> bool:
    """False for what only a link leads to, which may be a file of the user's."""
    return Path(os.path.realpath(path)) == Path(os.path.realpath(folder), os.path.relpath(path, folder))


def sync_folder(path: Path) -> None:
    """A new name survives a power cut only once its folder is synced."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems refuse, and need none
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync_folder(path.parent)


def _write_to(file: Any, data: Content) -> None:
    if isinstance(data, bytes):
        file.write(data)
    elif callable(data):
        data(file)
    else:
        data.seek(0)  # this may be a second try
        shutil.copyfileobj(data, file, _CHUNK)


def _replace(path: Path, data: Content, durable: bool) -> None:
    make_folder(path.parent)
    unfinished = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(unfinished, "wb") as file:
            _write_to(file, data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        unfinished.replace(path)
    except BaseException:
        with contextlib.suppress(OSError):
            unfinished.unlink()
        raise
    if durable:
        sync_folder(path.parent)


def _open_uri(uri: str, shown: str) -> tuple[Any, str]:
    import pyarrow.fs

    try:
        filesystem, root = pyarrow.fs.FileSystem.from_uri(_with_region(uri))
    except (ValueError, OSError, NotImplementedError) as error:
        reason = str(error).replace(uri, shown)
        raise InputError(f"cannot open {shown}: {reason}. Give a folder, or a URI such as s3://bucket/path.") from None
    if filesystem.type_name == "s3":
        rebuild, (options,) = filesystem.__reduce__()
        options |= {"connect_timeout": _SECONDS_TO_CONNECT, "request_timeout": _SECONDS_TO_ANSWER}
        if "allow_delayed_open" in options:  # a small file is then one PUT, not a three-request upload
            options["allow_delayed_open"] = True
        filesystem = rebuild(options)
    return filesystem, root.rstrip("/")


def _with_region(uri: str) -> str:
    """With no region, pyarrow asks AWS itself for the bucket's, even when the endpoint is another server."""
    own_endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if not uri.startswith("s3://") or "region=" in uri or not own_endpoint:
        return uri
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    return f"{uri}{'&' if '?' in uri else '?'}region={region}"
