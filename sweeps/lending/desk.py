"""Where lenders call the driver again and again: a line of JSON each way. Nothing that they send is run."""

import contextlib
import hmac
import json
import re
import socket
import socketserver
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from sweeps.errors import StorageError
from sweeps.lending.invitation import INVITATION, Invitation, versions
from sweeps.record.storage import Folder

_SECONDS_BETWEEN_BEATS, _SECONDS_TO_ANSWER, _LONGEST_LINE = 4, 4, 4096


@dataclass(frozen=True)
class Call:
    token: str
    name: str
    versions: dict[str, str]
    mark: str | None
    """In its first call, a file that it has written, which the driver must see too."""
    is_draining: bool = False


@dataclass(frozen=True)
class Answer:
    refusal: str | None = None
    address: str | None = None
    """That of Ray's head, once it is up."""
    grouped: bool = False
    is_training: bool = False
    is_needed: bool = False
    """Whether trials are waiting that it could take."""
    is_drained: bool = False


def ask(invitation: Invitation, call: Call) -> tuple[Answer, str]:
    """Also gives this machine's address on the way to the driver. Raises OSError."""
    with socket.create_connection((invitation.host, invitation.port), _SECONDS_TO_ANSWER) as sock:
        sock.sendall(json.dumps(asdict(call)).encode() + b"\n")
        try:
            return Answer(**json.loads(sock.makefile("rb").readline(_LONGEST_LINE))), sock.getsockname()[0]
        except (ValueError, TypeError):
            raise ConnectionError("no sweep answers there") from None


class _Handler(socketserver.StreamRequestHandler):
    server: "Desk"
    timeout = _SECONDS_TO_ANSWER

    def handle(self) -> None:
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError, RecursionError, StorageError):
            answer = self.server.answer(Call(**json.loads(self.rfile.readline(_LONGEST_LINE))))
            self.wfile.write(json.dumps(asdict(answer)).encode() + b"\n")


class Desk(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128

    def __init__(self, host: str, token: str, folder: Folder, answer: Callable[[Call], Answer]) -> None:
        super().__init__((host, 0), _Handler)
        self._folder, self._answer, self._versions = Folder(folder.location), answer, versions()
        self._invitation, self._closed = Invitation(host, self.server_address[1], token), threading.Event()
        self._invitation.write(self._folder)
        self._beating = threading.Thread(target=self._beat, daemon=True)
        self._beating.start()
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def _beat(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_BEATS):
            self._invitation = replace(self._invitation, beat=self._invitation.beat + 1)
            with contextlib.suppress(StorageError):
                self._invitation.write(self._folder)

    def answer(self, call: Call) -> Answer:
        if not hmac.compare_digest(call.token.encode(), self._invitation.token.encode()):
            return Answer("the sweep has another token. Set RAY_AUTH_TOKEN to the one that it was started with.")
        for name, own in self._versions.items():
            if (theirs := call.versions.get(name)) != own:
                return Answer(f"this machine has {name} {theirs}, and the sweep {own}. Use the sweep's environment.")
        if call.mark and not (re.fullmatch(r"\.locks/lender-\w+", call.mark) and self._folder.exists(call.mark)):
            return Answer(
                f"this folder is only a copy of the sweep's {self._folder.absolute}. "
                "Give the sweep an --output that all machines share, or an s3:// URI."
            )
        return self._answer(call)

    def close(self) -> None:
        self._closed.set()
        self._beating.join()
        with contextlib.suppress(StorageError):
            self._folder.delete(INVITATION)
        self.shutdown()
        self.server_close()
