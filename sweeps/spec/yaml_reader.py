"""YAML as plain data that remembers its lines. Built from the parser's events, so no tag can run anything."""

import math
import re
import warnings
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NoReturn

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from sweeps.errors import InputError
from trainables.fields import parse_number

DEEPEST = 20
MOST_VALUES = 50_000

Location = tuple[str | int, ...]

_WORDS: dict[str, Any] = {"": None, "~": None, "null": None, "true": True, "false": False}
_WORDS |= {".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf, ".nan": math.nan}
_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")}
_HINTS = (
    ("expected ',' or", "A comma or a closing bracket is missing"),
    (
        "mapping values are not allowed",
        "Check the indentation, and that the key above has a colon and a space after it",
    ),
    ("could not find expected ':'", "A key needs a colon and a space after it"),
    ("expected <block end>", "Check the indentation: keys of one block start in the same column"),
    ("unexpected end of stream", "A quote is not closed"),
)


@dataclass(frozen=True)
class Source:
    """Where a value was written, and how."""

    place: str
    text: str | None = None
    quoted: bool = False


@dataclass
class _Node:
    content: "str | list[_Node] | dict[str, tuple[int, _Node]]"
    line: int
    quoted: bool = False
    size: int = 1
    depth: int = 0
    start: int = 0
    end: int = 0


class YamlReader:
    def __init__(self, text: str, origin: str, numbered: bool = True) -> None:
        self._text, self._origin, self._numbered = text, origin, numbered
        self._anchors: dict[str, _Node] = {}
        self._events = YAML(typ="safe", pure=True).parse(text)
        self.sources: dict[Location, Source] = {}

    def read(self, at: Location = ()) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):
                documents = [self._node(event, 0) for event in self._events if isinstance(event, events.NodeEvent)]
        except (YAMLError, AssertionError, ValueError, OverflowError) as error:  # the last three: directives, escapes
            self._refuse_syntax(error)
        documents = [each for each in documents if each.content != ""]
        if len(documents) > 1:
            self._refuse(documents[1].line, "a second YAML document starts here. Keep one sweep in a file")
        return self._plain(documents[0], at, documents[0].line) if documents else None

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
        self._refuse(line, f"this is not valid YAML ({problem}). {hint}")

    def _node(self, event: Any, depth: int) -> _Node:
        line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                self._refuse(line, f"*{event.anchor} names no finished anchor. Define &{event.anchor} above it")
            return self._anchors[event.anchor]
        if event.tag is not None and str(event.tag) not in _PLAIN_TAGS:
            self._refuse(
                line,
                f"the tag {str(event.tag).replace('tag:yaml.org,2002:', '!!')} is not allowed. Write a plain value",
            )
        if isinstance(event, events.ScalarEvent):
            quoted = bool(event.style) or str(event.tag).endswith(":str")
            node = _Node(event.value, line, quoted, start=event.start_mark.index, end=event.end_mark.index)
            if re.search("[\0\ud800-\udfff]", event.value):
                self._refuse(line, "this text has an escape that is not a character. Remove it")
        else:
            node = self._collection(event, line, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _collection(self, event: Any, line: int, depth: int) -> _Node:
        too_deep = f"this is nested more than {DEEPEST} levels deep. Flatten it"
        if depth >= DEEPEST:
            self._refuse(line, too_deep)
        children, size = [], 1
        while not isinstance(inner := next(self._events), events.CollectionEndEvent):
            children.append(self._node(inner, depth + 1))
            size += children[-1].size
            if size > MOST_VALUES:
                self._refuse(
                    line, f"with its aliases expanded, this holds more than {MOST_VALUES:,} values. Use a range"
                )
        height = 1 + max((child.depth for child in children), default=0)
        if height > DEEPEST:
            self._refuse(line, too_deep)
        is_mapping = isinstance(event, events.MappingStartEvent)
        if event.flow_style:
            self._refuse_decimal_commas(children, is_mapping)
        return _Node(self._mapping(children) if is_mapping else children, line, size=size, depth=height)

    def _refuse_decimal_commas(self, children: list[_Node], is_mapping: bool) -> None:
        """`[0,001, 0,01]` is valid YAML for 0, 1, 0, 1."""
        numbers = [
            each for each in children if isinstance(each.content, str) and parse_number(each.content) is not None
        ]
        gaps = [(left, right, self._text[left.end : right.start]) for left, right in pairwise(numbers)]
        spaced = any(re.fullmatch(r",\s+", gap) for _, _, gap in gaps)
        values = [parse_number(str(each.content)) for each in numbers]
        for left, right, gap in gaps:
            if gap == "," and re.fullmatch(
                r"[-+]?\d+,\d+([eE][-+]?\d+)?", written := f"{left.content},{right.content}"
            ):
                repeats = len(set(values)) < len(values)
                if is_mapping or (spaced and (repeats or left.content == "0")) or re.match(r"0\d", str(right.content)):
                    self._refuse(
                        left.line,
                        f"{written} has a comma in a number. Write decimals with a point, "
                        "and put a space after each comma of a list",
                    )

    def _mapping(self, children: list[_Node]) -> dict[str, tuple[int, _Node]]:
        own: dict[str, tuple[int, _Node]] = {}
        merged: dict[str, tuple[int, _Node]] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.content, str):
                self._refuse(key.line, "a key must be a plain name. Check the brackets")
            if key.content == "<<" and not key.quoted:
                for each in value.content if isinstance(value.content, list) else [value]:
                    if not isinstance(each.content, dict):
                        self._refuse(key.line, "<< merges blocks only. Give it an alias of one")
                    merged = each.content | merged
            elif key.content in own:
                self._refuse(key.line, f"`{key.content}` is given twice, first on line {own[key.content][0]}. Keep one")
            else:
                own[key.content] = key.line, value
        return merged | own

    def _plain(self, node: _Node, at: Location, line: int) -> Any:
        content = node.content
        self.sources[at] = Source(self._place(line), content if isinstance(content, str) else None, node.quoted)
        if isinstance(content, list):
            return [self._plain(each, (*at, index), each.line) for index, each in enumerate(content)]
        if isinstance(content, dict):
            return {key: self._plain(each, (*at, key), line) for key, (line, each) in content.items()}
        if node.quoted:
            return content
        number = parse_number(content)
        return _WORDS.get(content.lower(), content) if number is None else number
