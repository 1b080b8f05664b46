"""Reading a file that other processes append to."""

import json
from typing import Any


class Tail:
    """The file need not exist yet."""

    def __init__(self, path: str) -> None:
        self.path, self._offset = path, 0

    def read(self, whole_lines: bool = False) -> bytes:
        try:
            with open(self.path, "rb") as file:
                file.seek(self._offset)
                data = file.read()
        except OSError:
            return b""
        data = data[: data.rfind(b"\n") + 1] if whole_lines else data
        self._offset += len(data)
        return data

    def entries(self) -> list[Any]:
        return [json.loads(line) for line in self.read(whole_lines=True).splitlines()]
