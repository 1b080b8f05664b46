"""How a script's values were typed. An option that takes text wants `on` and `007`, and not true and seven."""

import json
from collections.abc import Iterable

from sweeps.spec.reading.document import Document
from sweeps.spec.space.search_space import Parameter
from trainables.config.fields import as_switch, parse_number

Spellings = dict[str, dict[str, str]]
"""For a parameter's name and a value as JSON, the text."""


def read_spellings(document: Document, parameters: Iterable[Parameter]) -> Spellings:
    places = {each.location: each.name for each in parameters}
    places |= {(*at, key): name for at, name in places.items() for key in ("value", "values")}
    places |= {at: str(at[1]) for at in document.sources if len(at) == 2 and at[0] in ("baseline", "average_over")}
    typed: Spellings = {}
    for at, source in sorted(document.sources.items(), key=lambda each: each[0][:1] != ("parameters",)):
        name = places.get(at[:-1] if at and isinstance(at[-1], int) else at)
        if name is None or source.quoted or not (text := source.text):
            continue
        value = as_switch(text) if (number := parse_number(text)) is None else number
        if value is None or "e" in text.lower():  # true, false and 1e-3 are meant as what YAML makes of them
            continue
        first = typed.setdefault(name, {}).setdefault(json.dumps(value), text)
        if first != text and at[0] == "parameters":
            raise document.error(at, f"{first} and {text} are one value. Delete one, or put both in quotes as text")
    unusual = {name: {key: text for key, text in texts.items() if key != text} for name, texts in typed.items()}
    return {name: texts for name, texts in unusual.items() if texts}
