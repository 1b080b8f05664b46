"""A table as a CSV file that a spreadsheet can open without running anything."""

import json
import re
from typing import Any

import pandas as pd

from trainables.config.fields import parse_number

_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0b\uff0d\uff1d\uff20]")


def _harmless(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and parse_number(text) is None else text


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return _harmless(value) if isinstance(value, str) else value


def to_csv(table: pd.DataFrame) -> bytes:
    cells = table.copy()
    for name in (name for name, dtype in table.dtypes.items() if pd.api.types.is_string_dtype(dtype)):
        cells[name] = pd.Series([_cell(value) for value in table[name]], dtype=object)
    # Python's csv module quotes only the line ends that it writes itself, so it must write both kinds.
    text = cells.to_csv(index=False, header=[_harmless(name) for name in table.columns], lineterminator="\r\n")
    return text.encode(errors="backslashreplace")
