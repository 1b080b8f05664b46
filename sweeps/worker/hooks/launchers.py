"""Lets torchrun and `accelerate launch` stay in a command. Each rank runs the launcher, which sets all that it would
and then starts the script only once, with the rank and the port that the sweep has given."""

from __future__ import annotations

import json
import os
import socket
import sys
from typing import Any

from .noting import note

RANK_VARIABLES = "SWEEPS_RANK_VARIABLES"


def restore_rank() -> None:
    """A launcher that starts one process itself may have overwritten these."""
    os.environ.update(json.loads(os.environ.get(RANK_VARIABLES, "{}")))


def follow(api: Any) -> None:
    """Both launchers end in `launch_agent` of torch.distributed.launcher.api."""
    launch_agent = api.launch_agent

    def launch(config: Any, entrypoint: Any, args: list[Any], *others: Any, **named: Any) -> Any:
        if RANK_VARIABLES not in os.environ:
            _give_own_port(config)
            return launch_agent(config, entrypoint, args, *others, **named)
        restore_rank()
        if (asked := config.nproc_per_node * config.max_nodes) not in (1, ranks := int(os.environ["WORLD_SIZE"])):
            note("notice", f"The launcher asks for {asked} ranks, and gets the {ranks} of resources.workers.")
        if callable(entrypoint):
            return {0: entrypoint(*args)}
        words = [str(word).replace("${local_rank}", os.environ["LOCAL_RANK"]) for word in args]
        sys.stdout.flush()
        return os.execvp(entrypoint, [entrypoint, *words])

    api.launch_agent = launch


def _give_own_port(config: Any) -> None:
    """For a launcher that starts all ranks within one worker, so that two trials do not meet on its fixed port."""
    if config.max_nodes == 1 and config.rdzv_backend == "static":
        with socket.create_server(("127.0.0.1", 0)) as server:
            config.rdzv_endpoint = f"{config.rdzv_endpoint.rpartition(':')[0]}:{server.getsockname()[1]}"
