"""Asking which series is meant, and applying the answer, which is `metric.series`."""

import functools
import itertools
from collections.abc import Iterable, Iterator

from sweeps.spec.metric import Metric, series_words
from sweeps.wording import number
from sweeps.worker.metrics.printed import words_in
from sweeps.worker.metrics.rows import Row
from sweeps.worker.metrics.series import Series

Reading = tuple[str, Series, dict[str, str]]
"""One way to read the metric: where its values are, those rows, and the keys of `metric` that choose it, if any do."""
_MOST_READINGS, _MOST_ROWS, _MOST_WORDS = 6, 200, 6
_words_of_shape = functools.lru_cache(1024)(words_in)


class Ambiguous(Exception):
    """Two series give different values, and nothing says which is meant."""

    def __init__(self, metric: Metric, readings: list[Reading]) -> None:
        ways = "two" if len(readings) == 2 else "several"
        lines = [f"the program gives `{metric.name}` in {ways} ways, which may rank the trials differently:"]
        for where, rows, keys in readings:
            shown = ", ".join(number(row.values[metric.name]) for row in rows[:5]) + ", ..." * bool(rows[5:])
            lines += [f"  {where}: {shown}", *[f"    For this one, write: {_metric_line(metric, keys)}"] * bool(keys)]
        remedy = "Put one of these lines in place of the present `metric`, or give the value a name of its own"
        super().__init__("\n".join([*lines, remedy]))


def _metric_line(metric: Metric, changes: dict[str, str]) -> str:
    keys = {"name": metric.name, "goal": metric.goal} | metric.model_dump(exclude_defaults=True) | changes
    return f"metric: {{{', '.join(f'{key}: {_as_yaml(value)}' for key, value in keys.items())}}}"


def _as_yaml(value: object) -> str:
    if str(value).replace("/", "_").isidentifier() or not isinstance(value, str):
        return str(value)
    return "'{}'".format(value.replace("'", "''"))


def _labels(row: Row) -> Iterator[str]:
    """The words around a value, the nearest first."""
    context = row.context
    yield from (*context.words[::-1], *context.ending.split())
    for shape in context.above[::-1]:
        yield from _words_of_shape(shape)[::-1]
    yield context.stream


def selected(rows: Iterable[Row], series: str) -> Series:
    """The nearest of the words decides. With both kinds, a value with neither goes with the one before it."""
    (wanted, unwanted), found = series_words(series), []
    counts = not wanted
    for row in rows:
        word = next((word for word in _labels(row) if word == wanted or word in unwanted), None)
        counts = word == wanted if word else counts if wanted and unwanted else not wanted
        found += [row] * counts
    return found


def _answer_for(own: Series, rivals: list[Series], rows: Series) -> str | None:
    """A value of `metric.series` that chooses just this series."""

    def peculiar(series: Series, others: list[Series]) -> list[str]:
        theirs = {word for other in others for row in other[1:_MOST_ROWS] or other for word in _labels(row)}
        words = dict.fromkeys(word for row in series[1:_MOST_ROWS] or series for word in _labels(row))
        return [word for word in words if word.isidentifier() and word not in theirs][:_MOST_WORDS]

    rows, meant = rows[:_MOST_ROWS], set(own)
    others = {row for other in rivals for row in other}
    unwanted = [peculiar(other, [own]) or [""] for other in rivals]
    for wanted, turn in itertools.product([*peculiar(own, rivals), "", *peculiar(own, [])], range(_MOST_WORDS)):
        against = dict.fromkeys(words[turn % len(words)] for words in unwanted)
        parts = [f"after {wanted}"] * bool(wanted) + [f"not after {word}" for word in against if word]
        chosen = set(selected(rows, ", ".join(parts))) if parts else others
        if chosen >= meant.intersection(rows) and chosen.isdisjoint(others):
            return ", ".join(parts)
    return None


def among_series(metric: Metric, found: list[Series], chosen: Series, rows: Series) -> Ambiguous:
    """`chosen` are those of all the `rows` that an earlier answer has left."""
    readings: list[Reading] = []
    kept = set(chosen)
    left_out = [row for row in rows if row not in kept]
    for series in found[-_MOST_READINGS:]:
        answer = _answer_for(series, [other for other in (*found, left_out) if other and other is not series], rows)
        answer = answer or ("last" if series is found[-1] else None)
        word = series_words(answer)[0] if answer and answer != "last" else None
        where = f"printed after `{word}`" if word else f"from {series[0].place}"
        readings.append((where, series, {"series": answer} if answer else {}))
    return Ambiguous(metric, readings + [("all of them as one curve", rows, {"series": "all"})] * (not left_out))
