"""Summing one tensor over the workers, update after update.

Both ways add in the order of the ranks, so a trial's bits do not depend on where its workers were placed.
"""

import contextlib
import mmap
import secrets
import socket
import sys
import tempfile
from collections.abc import Iterator, Sequence

import torch
import torch.distributed as dist

_SECONDS = 1800  # as torch waits for a rank


def _add(parts: Sequence[torch.Tensor], total: torch.Tensor) -> torch.Tensor:
    torch.add(parts[0], parts[1], out=total)
    for part in parts[2:]:
        total.add_(part)
    return total


class OverGloo:
    """Each rank adds up one slice. Two ranks swap their whole tensors, which saves a message."""

    def __init__(self, length: int) -> None:
        self._length, workers = length, dist.get_world_size()
        self._own, self._received, self._total = torch.zeros(3, workers, -(-length // workers), dtype=torch.float32)
        self._slice = torch.zeros_like(self._own[0])

    def own(self) -> torch.Tensor:
        """Where this rank's next term goes."""
        return self._own.view(-1)[: self._length]

    def total(self) -> torch.Tensor:
        if len(self._own) == 2:
            other = 1 - dist.get_rank()
            for work in filter(None, [dist.irecv(self._received, other), dist.isend(self._own, other)]):
                work.wait()
            _add([self._own, self._received], self._total)
        else:
            dist.all_to_all_single(self._received, self._own)
            dist.all_gather(list(self._total), _add(self._received.unbind(), self._slice))
        return self._total.view(-1)[: self._length]


class InSharedMemory:
    """For ranks on one Linux machine, where Gloo's hand-overs between threads take longer than a small model's update.

    Neither the memory nor the sockets have a name on disk, so a kill leaves nothing behind.
    """

    def __init__(self, length: int, memory: mmap.mmap, links: list[socket.socket]) -> None:
        """The first rank has a link to each of the others."""
        self._rank, self._links = dist.get_rank(), links
        # Two sets in turn, since a rank may write its next term while another still reads the last.
        terms = torch.frombuffer(memory, dtype=torch.float32).view(2, -1, length)
        self._now, self._next = (each.unbind() for each in terms)
        self._total = torch.zeros(length, dtype=torch.float32)

    def own(self) -> torch.Tensor:
        return self._now[self._rank]

    def total(self) -> torch.Tensor:
        with _as_lost_link():
            for step in (_signal, _await_signal) if self._rank else (_await_signal, _signal):
                for link in self._links:
                    step(link)
        self._now, self._next = self._next, self._now
        return _add(self._next, self._total)


@contextlib.contextmanager
def _as_lost_link() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise dist.DistNetworkError(str(error)) from error


def _signal(link: socket.socket) -> None:
    link.sendall(b".", socket.MSG_NOSIGNAL)


def _await_signal(link: socket.socket) -> None:
    if not link.recv(1):
        raise ConnectionError("connection closed")


def _offer(listener: socket.socket, secret: bytes, size: int) -> tuple[mmap.mmap, list[socket.socket]]:
    links = [listener.accept()[0] for _ in range(dist.get_world_size() - 1)]
    with tempfile.TemporaryFile() as file:  # conda's Python has no `os.memfd_create`
        file.write(bytes(size))  # a full disk is an error here, and would be a SIGBUS later
        file.flush()
        for link in links:
            link.settimeout(_SECONDS)
            if link.recv(len(secret)) != secret:  # any user of the machine can connect
                raise ConnectionError("a stranger connected")
            socket.send_fds(link, [b"."], [file.fileno()])
        return mmap.mmap(file.fileno(), size), links


def _take(link: socket.socket, size: int) -> tuple[mmap.mmap, list[socket.socket]]:
    if not (descriptors := socket.recv_fds(link, 1, 1)[1]):
        raise ConnectionError("connection closed")
    with open(descriptors[0], "r+b") as file:
        return mmap.mmap(file.fileno(), size), [link]


def summing(length: int) -> OverGloo | InSharedMemory:
    """Reaching the first rank's socket shows that a rank is on its machine."""
    if sys.platform != "linux":
        return OverGloo(length)
    rank, names, own = dist.get_rank(), [secrets.token_hex(16) for _ in range(2)], socket.socket(socket.AF_UNIX)
    own.settimeout(_SECONDS)
    if not rank:
        own.bind(f"\0{names[0]}")
        own.listen(dist.get_world_size())
    dist.broadcast_object_list(names)
    apart = torch.tensor([bool(rank and own.connect_ex(f"\0{names[0]}"))], dtype=torch.int32)
    dist.all_reduce(apart)
    if apart:
        own.close()
        return OverGloo(length)
    secret, size = names[1].encode(), 2 * dist.get_world_size() * length * 4
    with _as_lost_link():
        if rank:
            own.sendall(secret)
            return InSharedMemory(length, *_take(own, size))
        with own:
            return InSharedMemory(length, *_offer(own, secret, size))
