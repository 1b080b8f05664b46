"""The metrics in the lines that a script prints to one stream."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from sweeps.messages import DONE, TOTAL
from sweeps.spec.metric import group_name
from sweeps.worker.metrics.rows import NUMBER, Context, Origin, Precedence, Row, Unreadable, counters_in, to_number
from trainables.task.logged import plain_numbers

_START = r"(?:(?<![\w/.@-])|(?<=\.\.))"  # of a name, which may follow a row of dots
_VALUE = rf"""['"]?\s*[:=\uff1a]\s*(?:tensor\(|np\.float\d+\(|['"])?((?i:{NUMBER}))(?![\w/:]|[.,]\d)"""
_PAIR = re.compile(rf"{_START}([A-Za-z_][\w/.@-]{{0,80}}){_VALUE}")
_COUNTER = re.compile(r"(?<![\w/])(epoch|step|global_step|iter|iteration)[\s:=\[]*(\d+(?:\.\d+)?)", re.IGNORECASE)
_FIGURE = re.compile(r"[-+]?\d(?:[\d.,:]|e[-+]?\d)*[a-z]{0,3}(?![a-z])|-?\b(?:nan|inf)\b", re.IGNORECASE)
_INTEGER = re.compile(r"(?<![A-Za-z\d.,-])(?<!\d[:/])(\d{1,15})(?:\s*/\s*(\d{1,15}))?(?![\d%]|[.,:-]\d)")
_WORD = re.compile(r"[^\W\d_][^\W\d]*")
# tqdm's and rich's. A bar repeats a rounded value many times, and what is printed after it on its line still counts.
_PROGRESS_BAR = re.compile(r"(\d%\||\d\w* \[\d+:\d\d(:\d\d)?, )[^\]]*\]?|━.*it/s.*")
_RANK = re.compile(r"(?<![\w/.-])(?:global_|local_)?rank[\s:=]*(\d)|^\[default(\d)", re.IGNORECASE)
_COLOURS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_LONGEST_LINE, _MOST_JSON_LINES, _LINES_SURVEYED, _MOST_SHAPES, _MOST_INTEGERS = 10_000, 20_000, 2_000, 30, 8
PRINTED = Origin("stdout", "", Precedence.PRINTED)


class Found(NamedTuple):
    """One value of the metric on a line."""

    values: dict[str, float]
    before: str
    after: str = ""
    decimals: int = 17


def without_bar(line: str) -> str:
    bars = list(_PROGRESS_BAR.finditer(line))
    return line[bars[-1].end() :] if bars else line


def words_in(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(_FIGURE.sub("#", text)))


def _integers_in(text: str, prefix: str = "") -> dict[str, float]:
    """By their places. Dates, times and the parts of names and decimals are left out."""
    found = _INTEGER.findall(text)[:_MOST_INTEGERS]
    return {f"{prefix}{place}": float(digits) for place, (digits, _) in enumerate(found)}


def _counters_on(line: str, before: str) -> dict[str, float]:
    """The first of each name counts, as in `epoch 3 (lowest at epoch 2)`, and the first fraction before the value."""
    counters = {name.lower(): float(digits) for name, digits in _COUNTER.findall(line)[::-1]}
    return counters | _fraction_in(before)


def _fraction_in(text: str) -> dict[str, float]:
    fraction = next((pair for pair in _INTEGER.findall(text) if pair[1]), None)
    return {DONE: float(fraction[0]), TOTAL: float(fraction[1])} if fraction else {}


def _json_in(line: str) -> dict[str, float] | None:
    with contextlib.suppress(ValueError, RecursionError, OverflowError):
        return plain_numbers(json.loads(line[line.index("{") : line.rindex("}") + 1]))
    return None


def pairs_in(line: str) -> dict[str, float]:
    return _json_in(line) or {name: to_number(text) for name, text in _PAIR.findall(line)}


def _decimals(text: str) -> int:
    exponent = Decimal(text.replace(",", "")).as_tuple().exponent
    return min(-exponent, 17) if isinstance(exponent, int) else 0


def _by_pattern(line: str, metric: str, pattern: str) -> list[Found]:
    if (found := re.search(pattern, line)) is None:
        return []
    own, texts = group_name(metric), found.groupdict() or {metric: found[1]}
    named = {metric if name == own else name: text for name, text in texts.items()}
    numbers = {name: re.match(NUMBER, (text or "").strip(), re.IGNORECASE) for name, text in named.items()}
    values = {name: to_number(number[0]) for name, number in numbers.items() if number}
    if not (number := numbers.get(metric)):
        return [Found(values, "")] if values else []
    start, end = found.span(own if found.groupdict() else 1)
    return [Found(values, line[:start], line[end:], _decimals(number[0]))]


def read_line(line: str, metric: str, pattern: str | None) -> list[Found]:
    if pattern:
        return _by_pattern(line, metric, pattern)
    if metric.rpartition(".")[2] not in line:
        return []
    line = without_bar(line)
    if (numbers := _json_in(line)) is not None:
        labels = " ".join(re.findall(r': *"([^"]*)"', line))  # such as the name of a split
        return [Found(numbers, f"{line[: line.index('{')]} {labels} {metric}")] if metric in numbers else []
    if not (found := list(re.finditer(rf"{_START}{re.escape(metric)}{_VALUE}", line))):
        return []
    rest = line[: found[0].start()] + " " + line[found[-1].end() :]
    others = {name: to_number(text) for name, text in _PAIR.findall(rest)}
    # Between two values, only what a bracket closes belongs to the first.
    afters = [re.sub(r"[^)\]]*$", "", line[at.end() : later.start()]) for at, later in itertools.pairwise(found)]
    return [
        Found(others | {metric: to_number(at[1])}, line[: at.start(1)], after, _decimals(at[1]))
        for at, after in zip(found, [*afters, line[found[-1].end() :]], strict=True)
    ]


class PrintedLines:
    def __init__(self, stream: str, metric: str | None, pattern: str | None, further: Sequence[str] = ()) -> None:
        """With no `metric`, every line gives all its pairs. A line without it gives only the `further` metrics."""
        self._stream, self._metric, self._pattern, self._further = stream, metric, pattern, further
        self._unended, self._number, self._values, self._names_ranks = b"", 0, 0, False
        self._json: list[str] = []
        self._heading: dict[str, float] = {}
        """The counters of the last line that began with an epoch."""
        self.above: dict[str, str] = {}
        """The last line of each shape since the last value."""
        self.names: dict[str, None] = {}
        """Those of all the pairs that the first lines hold."""
        self.strays: set[str] = set()
        """The names that lines without the metric were seen to give."""
        self._companions: set[str] = set()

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
        pairs = pairs_in(without_bar(line)) if number < _LINES_SURVEYED or not self._metric else {}
        self.names |= dict.fromkeys(pairs)
        place, found = f"{self._stream} line {number}", []
        if not self._metric:
            found = [Found(pairs, "")] * bool(pairs)
        elif not (found := read_line(line, self._metric, self._pattern)) and any(
            name in line for name in self._further
        ):
            found = [Found({name: at for name, at in pairs_in(without_bar(line)).items() if name in self._further}, "")]
        if found and (rank := _RANK.search(line)):
            self._names_ranks |= (is_first := "0" in rank.groups())
            if self._names_ranks and not is_first:  # without a rank 0, it may be the rank of LoRA
                return
        if self._metric and found and self._metric in found[0].values:
            self._companions.update(found[0].values)
            yield from self._with_context(without_bar(line), found, place)
            return
        self.strays.update(pairs, (name for name in self._companions if name in line))
        yield from (Row(PRINTED, each.values, place) for each in found)
        if (heading := _COUNTER.search(line[:300])) and words_in(line[: heading.end()]) in (("Epoch",), ("epoch",)):
            self._heading = {"epoch": float(heading[2])} | _fraction_in(line[heading.start(2) :][:20].split(",")[0])
        if shape := " ".join(_FIGURE.sub("#", _PROGRESS_BAR.split(line[:300])[0]).split()):
            self.above.pop(
                shape if shape in self.above or len(self.above) < _MOST_SHAPES else next(iter(self.above)), ""
            )
            self.above[shape] = _PROGRESS_BAR.split(line[:300])[0]

    def _with_context(self, line: str, found: list[Found], place: str) -> Iterator[Row]:
        above, self.above = self.above, {}
        integers, counters = _integers_in(found[0].before + " " + found[0].after), _counters_on(line, found[0].before)
        counters |= {} if "epoch" in counters else self._heading
        for shape, text in above.items():
            integers |= _integers_in(text, shape)
        for each in found:
            self._values += 1
            words, ending = words_in(each.before), " ".join([*words_in(each.after), *re.findall(r"/\d+", each.after)])
            context = Context(self._stream, self._values, words, ending, tuple(above), integers, each.decimals)
            yield Row(PRINTED, each.values, place, counters, context)

    def _of_json(self, parsed: Any, number: int) -> Iterator[Row]:
        entries = [self._with_metric(plain_numbers(entry)) for entry in _dicts_in(parsed, self._metric)]
        self.names |= dict.fromkeys(name for entry in entries for name in entry)
        entries = [entry for entry in entries if self._metric in entry or not self._metric]
        place = f"{self._stream} line {number}"
        if len(entries) == 1:
            yield from self._with_context("", [Found(entries[0], "JSON")], place)
        elif self._metric and not all(map(counters_in, entries)):
            raise Unreadable(
                f"prints `{self._metric}` in a list ({place}) with no epoch or step, so the order of its curve is "
                "unknown. Name a file of its metrics as metric.file, or a line as metric.pattern"
            )
        else:
            entries.sort(key=lambda entry: list(counters_in(entry).values()))
            yield from (Row(Origin("stdout", "closing list", Precedence.CLOSING_LIST), each, place) for each in entries)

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
