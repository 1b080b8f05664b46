"""What reading a folder of format 3 takes. Its files are never rewritten."""

from sweeps.record.journal import Event


def upgrade(event: Event) -> Event:
    """The event as format 4 has it. Until then, `cwd` was `workdir` unless the file said otherwise."""
    return event | {"in_tree": event["sweep"].get("cwd") == "trial"} if event["event"] == "launch" else event
