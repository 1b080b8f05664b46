"""The files that a forked process has inherited."""

import contextlib
import os
import stat
import sys


def descriptors() -> set[int]:
    found = set()
    for number in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # the listing's own is closed by now
            os.fstat(number)
            found.add(number)
    return found


def unshare_positions(loader_id: int | None = None) -> None:
    """Gives each file that is open for reading a position of its own, which the seeks of other forks do not move.

    It also serves as a DataLoader's `worker_init_fn`.
    """
    if sys.platform != "linux":
        return
    import fcntl

    for number in descriptors():
        if stat.S_ISREG(os.fstat(number).st_mode) and fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            own = os.open(f"/proc/self/fd/{number}", os.O_RDONLY)
            os.lseek(own, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(own, number, os.get_inheritable(number))
            os.close(own)
