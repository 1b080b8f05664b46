"""YAML as plain data that remembers its lines. It is only composed, never constructed, so no tag can run anything."""

import math
import re
import warnings
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NoReturn

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from sweeps.errors import InputError
from trainables.config.fields import parse_number

DEEPEST = 20
MOST_VALUES = 50_000

Location = tuple[str | int, ...]

_WORDS: dict[str, Any] = {"": None, "~": None, "null": None, "true": True, "false": False}
_WORDS |= {".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf, ".nan": math.nan}
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = ("str", "int", "float", "bool", "null", "seq", "map", "timestamp", "value", "merge")
_TOO_DEEP = f"this is nested more than {DEEPEST} levels deep. Flatten it"
_QUOTED_IN_A_ROW = re.compile(r"""["'](?:[ \t]+["']|[ \t]*,)\Z""")
_HINTS = (
    ("expected ',' or", "A comma or a closing bracket is missing"),
    (
        "mapping values are not allowed",
        "Check the indentation, and that the key above has a colon and a space after it",
    ),
    ("could not find expected ':'", "A key needs a colon and a space after it"),
    ("expected <block end>", "Check the indentation: keys of one block start in the same column"),
    ("undefined alias", "Define the anchor above it"),
    ("for merging", "<< merges blocks only"),
    ("unexpected end of stream", "A quote is not closed"),
)


@dataclass(frozen=True)
class Source:
    """Where a value was written, and how."""

    place: str
    text: str | None = None
    quoted: bool = False
    tagged: bool = False
    """Whether it has the tag !!str, which keeps text that looks like a number."""


class YamlReader:
    def __init__(self, text: str, origin: str, numbered: bool = True) -> None:
        self._text, self._origin, self._numbered = text, origin, numbered
        self._yaml = YAML(typ="safe", pure=True)
        self._values = 0
        self.sources: dict[Location, Source] = {}

    def read(self, at: Location = ()) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):
                documents = [each for each in self._yaml.compose_all(self._text) if each.value != ""]
            if len(documents) > 1:
                self._refuse(_line(documents[1]), "a second YAML document starts here. Keep one sweep in a file")
            return self._plain(documents[0], at, _line(documents[0])) if documents else None
        except RecursionError:
            self._refuse(1, _TOO_DEEP)
        except (YAMLError, AssertionError, ValueError, OverflowError) as error:  # the last three: directives, escapes
            self._refuse_syntax(error)

    def _place(self, line: int) -> str:
        return f"{self._origin}:{line}" if self._numbered else self._origin

    def _refuse(self, line: int, message: str) -> NoReturn:
        raise InputError(f"{self._place(line)}: {message}.") from None

    def _refuse_syntax(self, error: Exception) -> NoReturn:
        problem = str(getattr(error, "problem", None) or str(error).partition("\n")[0])
        mark, opened = getattr(error, "problem_mark", None), getattr(error, "context_mark", None)
        line = mark.line + 1 if mark else self._text.count("\n", 0, getattr(error, "position", 0)) + 1
        if opened and any(word in str(getattr(error, "context", "")) for word in ("flow", "quoted", "simple key")):
            line = opened.line + 1
        hint = next((hint for symptom, hint in _HINTS if symptom in problem), "Correct the line")
        if mark and _QUOTED_IN_A_ROW.search(self._text[: mark.index + 1]):
            hint = 'Several values need commas between them and brackets around them: ["a", "b"]'
        self._refuse(line, f"this is not valid YAML ({problem}). {hint}")

    def _plain(self, node: Node, at: Location, line: int) -> Any:
        self._values += 1
        if self._values > MOST_VALUES:
            top = self.sources[next(at[:end] for end in (1, 0, len(at) - 1) if at[:end] in self.sources)].place
            raise InputError(
                f"{top}: with its aliases expanded, this holds more than {MOST_VALUES:,} values. Use a range."
            )
        if len(at) > DEEPEST:
            self._refuse(line, _TOO_DEEP)
        if (tag := str(node.tag).replace(_TAG, "!!")).removeprefix("!!") not in _PLAIN_TAGS:
            self._refuse(_line(node), f"the tag {tag} is not allowed. Write a plain value")
        if isinstance(node, ScalarNode):
            return self._scalar(node, at, line)
        self.sources[at] = Source(self._place(line))
        if isinstance(node, SequenceNode):
            self._refuse_decimal_commas(node, node.value)
            return [self._plain(each, (*at, index), _line(each)) for index, each in enumerate(node.value)]
        pairs = self._pairs(node)
        return {name: self._plain(value, (*at, name), _line(key)) for name, (key, value) in pairs.items()}

    def _scalar(self, node: ScalarNode, at: Location, line: int) -> Any:
        text = node.value
        tagged = self._text.startswith("!!str", node.start_mark.index)
        quoted = bool(node.style) or tagged
        if re.search("[\0\ud800-\udfff]", text):
            self._refuse(line, "this text has an escape that is not a character. Remove it")
        self.sources[at] = Source(self._place(line), text, quoted, tagged)
        if quoted:
            return text
        number = parse_number(text)
        return _WORDS.get(text.lower(), text) if number is None else number

    def _pairs(self, node: Any) -> dict[str, tuple[Node, Node]]:
        own, merged = dict[str, int](), getattr(node, "merge", None) or []  # ruamel notes there what `<<` brought in
        written = node.value[len(merged) :]
        self._refuse_decimal_commas(node, [each for pair in written for each in pair])
        for key, _ in written:
            if not isinstance(key, ScalarNode) or re.search("[\0\ud800-\udfff]", key.value):
                self._refuse(_line(key), "a key must be a plain name. Check the brackets")
            if key.value in own:
                self._refuse(_line(key), f"`{key.value}` is given twice, first on line {own[key.value]}. Keep one")
            own[key.value] = _line(key)
        self._yaml.constructor.flatten_mapping(node)
        return {str(key.value): (key, value) for key, value in node.value}

    def _refuse_decimal_commas(self, node: Any, children: list[Node]) -> None:
        """`[0,001, 0,01]` is valid YAML for 0, 1, 0, 1."""
        if not node.flow_style:
            return
        numbers = [each for each in children if isinstance(each, ScalarNode) and parse_number(each.value) is not None]
        gaps = [
            (left, right, self._text[left.end_mark.index : right.start_mark.index]) for left, right in pairwise(numbers)
        ]
        spaced = any(re.fullmatch(r",\s+", gap) for _, _, gap in gaps)
        repeats = len({parse_number(each.value) for each in numbers}) < len(numbers)
        for left, right, gap in gaps:
            written = f"{left.value},{right.value}"
            if gap != "," or left.style or not re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", written):
                continue
            if (
                isinstance(node, MappingNode)
                or (spaced and (repeats or left.value == "0"))
                or re.match(r"0\d", right.value)
            ):
                self._refuse(
                    _line(left),
                    f"{written} has a comma in a number. Write decimals with a point, "
                    "and put a space after each comma of a list",
                )


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1
