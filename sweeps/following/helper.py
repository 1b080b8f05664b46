"""Starting one of our modules as a process beside the driver."""

import os
import subprocess
import sys

from sweeps.python_path import with_our_root


def start_helper(module: str, *arguments: str) -> subprocess.Popen[bytes]:
    paths = with_our_root(os.environ.get("PYTHONPATH"))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"},
        start_new_session=True,  # so that it hears of a Ctrl-C from the driver
    )
