"""What the benchmarks and the tests share: starting Ray's processes with no way off the machine, and finding them."""

import compileall
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).parent.parent
TASKS = ROOT / "benchmarks" / "tasks"
SWEEP = [sys.executable, "-m", "sweeps.run"]
_MARK = "SWEEPS_LAUNCHED_AS"


@contextlib.contextmanager
def offline() -> Iterator[Path]:
    """Ray's head asks cloud metadata addresses unless HOME holds ray_bootstrap_config.yaml, `ray start` sends a usage
    report even when they are off, and S3 clients ask the metadata address for credentials. This stops all three,
    and keeps wandb and MLflow from their makers' servers."""
    for package in ("sweeps", "trainables"):  # as pip does. Under PYTHONDONTWRITEBYTECODE, each process would have to
        compileall.compile_dir(ROOT / package, quiet=1)
    before = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="home-", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
        os.environ.pop("RAY_ADDRESS", None)
        os.environ.update(
            HOME=home,
            HF_HUB_OFFLINE="1",
            WANDB_MODE="offline",
            WANDB_ERROR_REPORTING="false",
            WANDB_BASE_URL="http://127.0.0.1:9",
            MLFLOW_DISABLE_TELEMETRY="true",
            AWS_EC2_METADATA_DISABLED="true",
            RAY_USAGE_STATS_ENABLED="0",
            RAY_USAGE_STATS_REPORT_URL="file:///dev/null",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
            PYTHONPATH=str(ROOT),
        )
        try:
            yield Path(home)
        finally:
            os.environ.clear()
            os.environ.update(before)


@contextlib.contextmanager
def chromium() -> Iterator[Any]:
    """Debian's, with no name that it can look up."""
    from playwright.sync_api import sync_playwright

    quiet = [f"--disable-{each}" for each in ("background-networking", "component-update", "sync", "quic")]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[*quiet, "--host-resolver-rules=MAP * ~NOTFOUND"]
        )


class Launch(subprocess.Popen[str]):
    """A command whose processes can all be found, however they were orphaned, by a mark in their environment."""

    def __init__(self, command: Sequence[Any], env: dict[str, str] | None = None, **options: Any) -> None:
        self._mark, self._known = uuid.uuid4().hex, set[psutil.Process]()
        # Without SPT_NOENV, Ray's process titles overwrite the environment that /proc shows.
        marked = os.environ | (env or {}) | {_MARK: self._mark, "SPT_NOENV": "1"}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        super().__init__(list(map(str, command)), env=marked, text=True, start_new_session=True, **streams)

    def processes(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            self._known.update(psutil.Process(self.pid).children(recursive=True) if self.returncode is None else ())
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                ours = process in self._known or process.environ().get(_MARK) == self._mark
                found += [process] if ours and process.status() != psutil.STATUS_ZOMBIE else []
        return found

    def survivors(self, seconds: float = 20) -> list[psutil.Process]:
        deadline = time.monotonic() + seconds
        while (left := self.processes()) and time.monotonic() < deadline:
            time.sleep(0.1)
        return left

    def kill_all(self) -> None:
        while processes := self.processes():
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(0.02)

    def __exit__(self, *exception: Any) -> None:
        self.kill_all()
        super().__exit__(*exception)


def timed(command: Sequence[Any], **options: Any) -> tuple[float, str]:
    """A whole process's wall time, and what it printed."""
    began = time.perf_counter()
    with Launch(command, **options) as launch:
        output, errors = launch.communicate()
        seconds = time.perf_counter() - began
        launch.survivors()
    if launch.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} exited with {launch.returncode}:\n{errors[-3000:]}")
    return seconds, output
