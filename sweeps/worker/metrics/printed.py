"""The metrics in the lines that a script prints to one stream."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from sweeps.spec.metric import group_name
from sweeps.worker.metrics.rows import NUMBER, Origin, Precedence, Row, counters_in, to_number
from trainables.task.logged import plain_numbers

_START = r"(?:(?<![\w/.@-])|(?<=\.\.))"  # of a name, which may follow a row of dots
_VALUE = rf"""['"]?\s*[:=]\s*(?:tensor\(|np\.float\d+\(|['"])?({NUMBER})(?![\w/:]|[.,]\d)"""
_PAIR = re.compile(rf"{_START}([A-Za-z_][\w/.@-]{{0,80}}){_VALUE}", re.IGNORECASE)
_COUNTER = re.compile(r"(?<![\w/])(epoch|step|global_step|iter|iteration)[\s:=\[]*(\d+(?:\.\d+)?)", re.IGNORECASE)
_NO_COUNTER = re.compile(r"\b(per|best|avg) (?=(epoch|step|iter|iteration)[\s:=]*\d)", re.IGNORECASE)
_SPLITS = {"train": "train|training", "validation": "val|valid|validation|eval|dev", "test": "test|testing"}
_NO_SPLIT = re.compile(r"\b((before|after) training|training (finished|complete|done|ended)\w*|\w+[. ]py)\b", re.I)
# tqdm's and rich's. A bar repeats a rounded value many times, and what is printed after it on its line still counts.
_PROGRESS_BAR = re.compile(r"(\d%\||\d\w* \[\d+:\d\d(:\d\d)?, )[^\]]*\]?|━.*it/s.*")
_BEST = re.compile(r"\b(best|lowest|highest|min|max)(\W+so\W+far)?[\s:(]*$", re.IGNORECASE)
_OTHER_RANK = re.compile(r"(?<![\w/.-])(global_|local_)?rank[\s:=]*[1-9]|^\[default[1-9]", re.IGNORECASE)
_FIRST_RANK = re.compile(r"(?<![\w/.-])(global_|local_)?rank[\s:=]*0|^\[default0", re.IGNORECASE)
_COLOURS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_LONGEST_LINE, _MOST_JSON_LINES, _LINES_SURVEYED = 10_000, 20_000, 20_000


class Unordered(Exception):
    """A printed list of results does not say in which order they came."""


def without_bar(line: str) -> str:
    bars = list(_PROGRESS_BAR.finditer(line))
    return line[bars[-1].end() :] if bars else line


@functools.lru_cache(256)
def split_in(text: str) -> tuple[str, str]:
    """The last split of the data that the text names, and its word for that. Both are empty if it names none."""
    later = set[str]()
    for word in re.findall(r"\w+", _NO_SPLIT.sub("", text))[::-1]:
        head, joined, _ = word.partition("_")
        split = next((split for split, names in _SPLITS.items() if re.fullmatch(names, head, re.I)), None)
        if split and not joined:
            return (split, word) if later <= {split} else ("", "")  # after `val_loss`, `train` no longer holds
        later |= {split} if split else set()
    return "", ""


def _counters_on(line: str) -> dict[str, float]:
    """The first of each name counts, as in `epoch 3 (lowest at epoch 2)`, unless a later one is for all of training."""
    counters, line = dict[str, float](), _NO_COUNTER.sub(r"\1_", line)  # not `time per epoch: 12`
    for found in _COUNTER.finditer(line):
        if (name := found[1].lower()) not in counters or line[: found.start()].lower().endswith(("global ", "train ")):
            counters[name] = float(found[2])
    return counters


def pairs_in(line: str) -> dict[str, float]:
    with contextlib.suppress(ValueError, RecursionError, OverflowError):
        return plain_numbers(json.loads(line[line.index("{") : line.rindex("}") + 1]))
    return {name: to_number(text) for name, text in _PAIR.findall(line)}


def _by_pattern(line: str, metric: str, pattern: str) -> dict[str, float]:
    found = re.search(pattern, line)
    texts = {} if found is None else found.groupdict() or {metric: found[1]}
    named = {metric if name == group_name(metric) else name: text for name, text in texts.items()}
    numbers = {name: re.match(NUMBER, (text or "").strip(), re.IGNORECASE) for name, text in named.items()}
    return {name: to_number(number[0]) for name, number in numbers.items() if number}


def read_line(line: str, metric: str, pattern: str | None) -> tuple[dict[str, float], str]:
    """The line's metrics, and its text before the sweep's own. A line without that one has none."""
    if pattern:
        return _by_pattern(line, metric, pattern), ""
    if metric.rpartition(".")[2] not in line:
        return {}, ""
    line = without_bar(line)
    with contextlib.suppress(ValueError, RecursionError, OverflowError):
        numbers = plain_numbers(json.loads(line[line.index("{") : line.rindex("}") + 1]))
        return (numbers if metric in numbers else {}), line[: line.index("{")]
    found = [at for at in re.finditer(rf"{_START}{re.escape(metric)}{_VALUE}", line, re.I) if at[0].startswith(metric)]
    if not found:
        return {}, ""
    present = [at for at in found if not _BEST.search(line[: at.start()])] or found
    own = ([at for at in present if split_in(line[: at.start()])[0] == "validation"] or present)[-1]
    others = dict(_PAIR.findall(line[: found[0].start()] + " " + line[found[-1].end() :]))
    return {name: to_number(text) for name, text in (others | {metric: own[1]}).items()}, line[: own.start()]


class PrintedLines:
    def __init__(self, stream: str, metric: str | None, pattern: str | None, further: Sequence[str] = ()) -> None:
        """With no `metric`, every line gives all its pairs. A line without it gives only the `further` metrics."""
        self._stream, self._metric, self._pattern, self._further = stream, metric, pattern, further
        is_plain = stream == "stdout" or pattern  # a pattern is the user's word on which lines count
        self._origin = Origin(
            "stdout", "" if is_plain else stream, Precedence.STDOUT if is_plain else Precedence.STDERR
        )
        self._unended, self._number, self._names_ranks = b"", 0, False
        self._json: list[str] = []
        self.names: dict[str, None] = {}
        """Those of all the pairs that the first lines hold."""

    def rows(self, output: bytes, ended: bool) -> Iterator[Row]:
        *lines, unended = (self._unended + output + b"\n" * ended).split(b"\n")
        self._unended = unended[-_LONGEST_LINE:]
        for raw in lines:
            self._number += 1
            shown = raw.rstrip(b"\r").rpartition(b"\r")[2][:_LONGEST_LINE].decode(errors="replace")
            yield from self._take(_COLOURS.sub("", shown))

    def _take(self, line: str) -> Iterator[Row]:
        """Indented JSON is gathered, and read as a whole."""
        if self._json and line[:1] in (" ", "\t") and len(self._json) < _MOST_JSON_LINES:
            self._json.append(line)
            return
        if gathered := self._json:
            self._json, first = [], self._number - len(gathered)
            try:
                parsed = json.loads("".join([gathered[0].rstrip()[-1], *gathered[1:], line]))
            except (ValueError, RecursionError):
                for number, earlier in enumerate(gathered[1:], first + 1):
                    yield from self._of_line(earlier, number)
            else:
                yield from self._of_json(parsed, first)
                return
        if line.rstrip().endswith(("{", "[")) and not self._pattern:
            self._json = [line]
        yield from self._of_line(line, self._number)

    def _of_line(self, line: str, number: int) -> Iterator[Row]:
        pairs = pairs_in(without_bar(line)) if number < _LINES_SURVEYED else {}
        self.names |= dict.fromkeys(pairs)
        values, before = read_line(line, self._metric, self._pattern) if self._metric else (pairs, "")
        if not values and any(name in line for name in self._further):
            values = {name: value for name, value in pairs_in(without_bar(line)).items() if name in self._further}
        if not values:
            return
        self._names_ranks = self._names_ranks or bool(_FIRST_RANK.search(line))
        if self._names_ranks and _OTHER_RANK.search(line):  # without a rank 0, it may be the rank of LoRA
            return
        origin = Origin("stdout", "best so far", Precedence.BEST_SO_FAR) if _BEST.search(before) else self._origin
        counters = _counters_on(without_bar(line))
        for _, name in _NO_COUNTER.findall(line):
            values.pop(name, None)
        wording = " ".join(re.findall(r"[^\W\d]+", before))
        yield Row(origin, values, f"{self._stream} line {number}", counters, wording)

    def _of_json(self, parsed: Any, number: int) -> Iterator[Row]:
        entries = [self._with_metric(plain_numbers(entry)) for entry in _dicts_in(parsed, self._metric)]
        self.names |= dict.fromkeys(name for entry in entries for name in entry)
        entries, origin = [entry for entry in entries if self._metric in entry or not self._metric], self._origin
        if len(entries) > 1:
            if self._metric and not all(map(counters_in, entries)):
                raise Unordered(f"{self._stream} line {number}")
            entries.sort(key=lambda entry: list(counters_in(entry).values()))
            origin = Origin("stdout", "closing list", Precedence.CLOSING_LIST)
        yield from (Row(origin, entry, f"{self._stream} line {number}") for entry in entries)

    def _with_metric(self, values: dict[str, float]) -> dict[str, float]:
        """An inner key stands alone on its line, so it may be named by itself, as `top1` for `validation.top1`."""
        inner = [name for name in values if name.endswith(f".{self._metric}")]
        return (
            values | {self._metric: values[inner[-1]]}
            if self._metric and self._metric not in values and inner
            else values
        )


def _dicts_in(parsed: Any, metric: str | None) -> list[dict[str, Any]]:
    """The entries of a list, also where that is a value of an object which does not give the metric itself."""
    if isinstance(parsed, list):
        return [entry for entry in parsed if isinstance(entry, dict)]
    lists = [value for value in parsed.values() if isinstance(value, list) and metric not in parsed]
    return [entry for listed in lists for entry in _dicts_in(listed, metric)] or [parsed]
