"""The state of CUDA in one process, and `torch.cuda`'s view of it."""

import os
import time
import types
from pathlib import Path

import torch

MEMORY = 2**30
waits = []
"""What has made the host wait for the device."""
state = types.SimpleNamespace(pid=None, visible=None, current=0, fraction=1.0)
_ERRORS = {"old": "no kernel image is available for execution on the device", "lost": "unspecified launch failure"}
_FREE = {"full": 0, "crowded": MEMORY // 2}


def visible():
    """CUDA reads the variable once, when it starts."""
    return state.visible or list(filter(None, os.environ["CUDA_VISIBLE_DEVICES"].split(",")))


def start():
    if state.pid not in (None, os.getpid()):
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
    if not visible():
        raise RuntimeError("No CUDA GPUs are available")
    state.visible, state.pid = visible(), os.getpid()


def index_of(device):
    start()
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    if (index := state.current if index is None else index) >= len(state.visible):
        raise RuntimeError("CUDA error: invalid device ordinal")
    return index


def free_memory(index):
    file = Path(os.environ["PRETEND_CUDA"], state.visible[index])
    condition = os.readlink(file) if file.is_symlink() else "sound"
    if condition in _ERRORS:
        raise RuntimeError(f"CUDA error: {_ERRORS[condition]}")
    return _FREE.get(condition, MEMORY)


def allocate(index, size):
    if size >= min(free_memory(index), state.fraction * MEMORY):
        raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes")


class Event:
    def __init__(self, **_):
        self._at = None

    def record(self):
        start()
        self._at = time.perf_counter()

    def elapsed_time(self, later):
        return 1000 * (later._at - self._at)


def _limit(fraction, device=None):
    start()
    state.fraction = fraction


def install():
    properties = types.SimpleNamespace(major=9, minor=0, name="a pretended GPU", total_memory=MEMORY)
    vars(torch.cuda).update(
        Event=Event,
        init=start,
        _lazy_init=start,
        _lazy_call=lambda *_, **__: None,
        is_available=lambda: bool(visible()),
        is_initialized=lambda: state.pid == os.getpid(),
        is_current_stream_capturing=lambda: False,
        device_count=lambda: len(visible()),
        current_device=lambda: index_of(None),
        set_device=lambda device: setattr(state, "current", index_of(device)),
        get_device_properties=lambda *_: properties,
        synchronize=lambda *_: waits.append("synchronize"),
        mem_get_info=lambda device=None: (free_memory(index_of(device)), MEMORY),
        set_per_process_memory_fraction=_limit,
        reset_peak_memory_stats=lambda *_: None,
        max_memory_allocated=lambda *_: 2**20,
        memory_reserved=lambda *_: 2**20,
        manual_seed_all=lambda seed: None,
    )
    torch.backends.cuda.is_built, torch.accelerator.synchronize = lambda: True, torch.cuda.synchronize
    autocast, join = torch.autocast.__init__, torch.distributed.init_process_group
    torch.autocast.__init__ = lambda self, device_type, *given, **named: autocast(self, "cpu", *given, **named)
    torch.distributed.init_process_group = lambda backend=None, **named: join("gloo", **named)
