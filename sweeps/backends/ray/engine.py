"""The process that is Ray's driver: it starts or joins a Ray, and runs Tune for the controller.

On a lender, it only keeps a node running.
"""

import contextlib
import gc
import os
import sys
import traceback
from multiprocessing.connection import Connection

from sweeps.backends.ray import protocol
from sweeps.backends.ray.link import Link
from sweeps.errors import SweepError
from sweeps.worker.code import write_whole


def main() -> None:
    link = Link(channel := Connection(int(sys.argv[1])), sys.argv[2])
    os.set_inheritable(channel.fileno(), False)  # the driver learns of this process's end when the socket closes
    os.register_at_fork(after_in_child=channel.close)
    try:
        gc.disable()  # collecting is a fifth of an import's time
        from sweeps.backends.ray import connection, tuner

        gc.freeze()
        gc.enable()
        connect: protocol.Connect | protocol.Join = link.read()
        if isinstance(connect, protocol.Join):
            connection.run_node(connect, link.scratch, link.listen)
            link.end()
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
