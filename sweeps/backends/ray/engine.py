"""The process that is Ray's driver: it starts or joins a Ray, and runs Tune for the controller."""

import contextlib
import gc
import os
import queue
import shutil
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import psutil

from sweeps.backends.ray import protocol
from sweeps.errors import SweepError
from sweeps.worker.code import write_whole


class Link:
    """The line to the driver. When it closes, all ends at once, wherever Ray is waiting."""

    def __init__(self, channel: Connection, scratch: str) -> None:
        self._channel, self.scratch = channel, scratch
        self.received = queue.SimpleQueue[Any]()

    def read(self) -> Any:
        try:
            return self._channel.recv()
        except (EOFError, OSError):
            self.end()

    def listen(self) -> None:
        def keep_reading() -> None:
            while True:
                self.received.put(self.read())

        threading.Thread(target=keep_reading, daemon=True).start()

    def send(self, message: Any) -> None:
        try:
            self._channel.send(message)
        except OSError:
            self.end()

    def end(self) -> NoReturn:
        """A private Ray keeps nothing, so it need not end in order. A cluster frees all that the job held."""
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()
        shutil.rmtree(self.scratch, ignore_errors=True)
        os._exit(0)


def main() -> None:
    link = Link(channel := Connection(int(sys.argv[1])), sys.argv[2])
    os.set_inheritable(channel.fileno(), False)  # the driver learns of this process's end by the line's closing
    os.register_at_fork(after_in_child=channel.close)
    try:
        gc.disable()  # collecting is a fifth of an import's time
        from sweeps.backends.ray import connection, tuner

        gc.freeze()
        gc.enable()
        connect: protocol.Connect = link.read()
        link.send(protocol.Connected(address := connection.connect(connect, link.scratch, link.listen)))
        with contextlib.suppress(FileNotFoundError):
            write_whole(connect.ray_file, address.encode())
        tuner.run(link, link.received.get())
        link.send(protocol.Finished())
    except SweepError as error:
        link.send(error)
    except BaseException:
        traceback.print_exc()
    link.end()


if __name__ == "__main__":
    main()
