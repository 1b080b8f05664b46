"""What reading a folder of format 2 takes. Its files are never rewritten."""

from sweeps.record.checkpoints import PROGRESS, WEIGHTS
from sweeps.record.journal import Event
from sweeps.runners import LOOP


def upgrade(event: Event) -> Event:
    """The event as format 3 has it."""
    if "precision" in event.get("facts", ()):  # no event named the runner, but only the built-in loop told this
        event = event | {"runner": LOOP.name}
    if name := event.get("checkpoint"):
        files = {path.rpartition(f"{name}.")[2]: digest for path, digest in event.get("checksums", {}).items()}
        event = event | {"checkpoint": {"name": name, "files": files or {WEIGHTS: "", PROGRESS: ""}, "flat": True}}
    return event
