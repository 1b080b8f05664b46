"""This machine's own addresses."""

import contextlib
import socket

import psutil

from sweeps.errors import InputError


def interfaces() -> dict[str, str]:
    """The name of each interface that is up, by its IPv4 address."""
    states = psutil.net_if_stats()
    return {
        each.address: name
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family == socket.AF_INET and (name not in states or states[name].isup)
    }


def listening_address(given: str) -> str:
    """With none given, that of the host's name, or else the first that is not on loopback."""
    own, named = interfaces(), given
    with contextlib.suppress(OSError, UnicodeError):
        named = socket.gethostbyname(given or socket.gethostname())
    outward = [address for address in own if not address.startswith("127.")]
    if named in (own if given else outward):
        return named
    if given or not outward:
        problem = f"{given} is not an address of this machine" if given else "this machine is on no network"
        raise InputError(f"--listen: {problem}. Give one of {', '.join(own)}, with no port.")
    return outward[0]
