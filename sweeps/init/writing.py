"""A sweep file as text, with a comment above each key."""

import re
import textwrap
from typing import Any, NamedTuple

from sweeps.reporting.sweep_files import dump_yaml
from sweeps.wording import printable


class Entry(NamedTuple):
    key: str
    value: Any
    comment: str
    is_guess: bool = False


def sweep_text(entries: list[Entry]) -> str:
    parts = ["# Written by `sweeps init`. Run it with `sweeps run`.\n"]
    for entry in entries:
        comment = textwrap.fill(printable(entry.comment), 118, initial_indent="# ", subsequent_indent="# ")
        # A second key keeps the first out of a mapping on one line.
        text = dump_yaml({entry.key: entry.value, "_": []}).removesuffix("_: []\n")
        if entry.key == "command":  # its words are text anyway
            text = re.sub(r"(?m)^- !!str ", "- ", text)
        parts.append(f"{comment}\n{text}")
    return "\n".join(parts)
