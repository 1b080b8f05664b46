"""Running commands as if this machine had CUDA devices. The numbers are the CPU's, and nothing is said of speed."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

_HERE = Path(__file__).parent


class PretendGpus:
    def __init__(self, count):
        if not shutil.which("cc"):
            pytest.skip("needs a C compiler")
        self._folder = Path("pretend-gpus").absolute()
        self._folder.mkdir()
        # Ray counts GPUs through NVIDIA's management library.
        library = self._folder / "libnvidia-ml.so.1"
        subprocess.run(["cc", "-shared", "-fPIC", f"-DCOUNT={count}", "-o", library, _HERE / "nvml.c"], check=True)
        self.env = {
            "PRETEND_CUDA": str(self._folder),
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(count))),
            "LD_LIBRARY_PATH": str(self._folder),
            "PYTHONPATH": f"{_HERE / 'site'}:{os.environ['PYTHONPATH']}",
        }

    def set(self, gpu, state):
        """`state` is sound, full, crowded, old or lost. Running processes see it at their next allocation."""
        (self._folder / "next").symlink_to(state)  # a file that trials read would count as their data
        (self._folder / "next").replace(self._folder / str(gpu))
