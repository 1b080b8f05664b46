"""Changing one value in the text of a YAML or JSON file. Every other character stays, and nothing is constructed."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events

from trainables.config.fields import as_switch, parse_number

_CORE_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|seq|map)")
_PROPERTIES = re.compile(r"(?:[&!]\S*\s*)*")
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class Opaque:
    """A value that only the script's own loader can tell, such as one with a tag."""


class Shared(Exception):
    """The value lies inside what an alias stands for. Its argument is the alias's node."""


def flow(value: Any) -> str:
    """JSON that YAML 1.1 and 1.2 read alike. PyYAML takes `1e-05` for text, and `1.0e-05` for a number."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(str(key))}: {flow(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    text = json.dumps(value, ensure_ascii=False)
    if isinstance(value, float):
        return re.sub(r"^(-?\d+)e", r"\1.0e", text)
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


@dataclass
class Node:
    event: Any
    end: int
    items: list["Node"] = field(default_factory=list)
    """Of a mapping, its keys and values in turn."""
    target: "Node | None" = None
    """What an alias stands for."""

    @property
    def line(self) -> int:
        return int(self.event.start_mark.line) + 1

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.event, events.MappingStartEvent)

    @property
    def pairs(self) -> dict[str, tuple["Node", "Node"]]:
        """A mapping's own keys."""
        pairs = zip(self.items[::2], self.items[1::2], strict=True) if self.is_mapping else ()
        return {key.event.value: (key, value) for key, value in pairs if isinstance(key.event, events.ScalarEvent)}

    @property
    def children(self) -> dict[str, "Node"]:
        """With the keys that `<<` brings in. A list's are numbered."""
        if not self.is_mapping:
            return self.target.children if self.target else {str(at): each for at, each in enumerate(self.items)}
        own, merged = {name: value for name, (_, value) in self.pairs.items()}, dict[str, Node]()
        if sources := own.pop("<<", None):
            for source in [sources] if sources.target or sources.is_mapping else sources.items:
                merged = source.children | merged
        return merged | own

    @property
    def has_own_tag(self) -> bool:
        return bool((tag := getattr(self.event, "tag", None)) and not _CORE_TAG.fullmatch(tag))

    def plain(self, room: list[int]) -> Any:
        """`room` holds how many more values may be read, since aliases can multiply them."""
        room[0] -= 1
        if self.has_own_tag or room[0] < 0:
            return Opaque()
        if self.target:
            return self.target.plain(room)
        if not isinstance(self.event, events.ScalarEvent):
            inner = {name: each.plain(room) for name, each in self.children.items()}
            return inner if self.is_mapping else list(inner.values())
        text, tag = self.event.value, self.event.tag or ""
        if tag.endswith(":str") or (self.event.style and not tag):
            return text
        if (number := parse_number(text)) is not None:
            return float(number) if tag.endswith(":float") else number
        return (
            None if text in ("", "~", "null", "Null", "NULL") else text if as_switch(text) is None else as_switch(text)
        )


def parse(text: str) -> Node | None:
    """Raises YAMLError or ValueError. None for a file with no value."""
    # Each stand-in is as long as what it replaces: a byte that is not UTF-8, and a tab, which JSON may be indented by.
    text = re.sub("[\udc80-\udcff]", "?", text)
    stream = iter(
        YAML(typ="safe", pure=True).parse(text.replace("\t", " ") if text.lstrip("\ufeff \t\r\n")[:1] in "{[" else text)
    )
    documents = [_node(next(stream), stream, {}) for event in stream if isinstance(event, events.DocumentStartEvent)]
    if documents[1:]:
        raise ValueError(f"a second document starts on line {documents[1].line}")
    return documents[0] if documents else None


def _node(event: Any, stream: Iterator[Any], anchors: dict[str, Node]) -> Node:
    node = Node(event, event.end_mark.index)
    if isinstance(event, events.AliasEvent):
        if event.anchor not in anchors:
            raise ValueError(f"the alias *{event.anchor} on line {node.line} has no anchor above it")
        node.target = anchors[event.anchor]
        return node
    if isinstance(event, events.CollectionStartEvent):
        while not isinstance(inner := next(stream), events.CollectionEndEvent):
            node.items.append(_node(inner, stream, anchors))
        node.end = inner.end_mark.index if event.flow_style else node.items[-1].end
    if event.anchor:
        anchors[event.anchor] = node
    return node


def with_value(text: str, keys: list[str], value: Any) -> str:
    """Keys that are missing are added."""
    node, key = parse(text), None
    if node is None:
        return f"{text}\n{flow(_nested(keys, value))}\n"
    for depth, name in enumerate(keys):
        if node.target or (name in node.children and node.is_mapping and name not in node.pairs and keys[depth + 1 :]):
            raise Shared(node if node.target else node.pairs["<<"][1])
        if node.is_mapping and name in node.pairs:
            key, node = node.pairs[name]
        elif node.is_mapping and node.items:
            return _with_key(text, node, f"{flow(name)}: {flow(_nested(keys[depth + 1 :], value))}")
        elif name in node.children:
            key, node = None, node.children[name]
        else:
            return _replaced(text, key, node, flow(_nested(keys[depth:], value)))
    return _replaced(text, key, node, flow(value))


def _nested(keys: list[str], value: Any) -> Any:
    return {keys[0]: _nested(keys[1:], value)} if keys else value


def _with_key(text: str, mapping: Node, entry: str) -> str:
    first = mapping.items[0].event.start_mark
    gap = ", " if mapping.event.flow_style else "\r" * ("\r\n" in text) + "\n" + " " * first.column
    return text[: first.index] + entry + gap + text[first.index :]


def _replaced(text: str, key: Node | None, node: Node, written: str) -> str:
    """The anchor stays, so its aliases follow. So does a tag of the script's own."""
    start, opening = node.event.start_mark.index, ""
    properties = "" if node.target else _PROPERTIES.match(text[start : node.event.end_mark.index])[0]  # type: ignore[index]
    kept = [word for word in properties.split() if word[0] == "&" or node.has_own_tag]
    is_block = isinstance(node.event, events.CollectionStartEvent) and not node.event.flow_style
    end = len(text[: node.end].rstrip())
    if node.end == start:  # an empty value, which the parser may place anywhere after its colon or dash
        start = end = text.index(":", key.end) + 1 if key and ":" in text[key.end : start + 1] else end
        opening = " "
    elif key and is_block:  # a list may stand in its key's own column
        start, opening = key.end, ": "
    return text[:start] + opening + " ".join([*kept, written]) + text[end:]
