"""Splitting the values that one origin gave into series, by the shapes of their lines and by their counters."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from sweeps.messages import TOTAL
from sweeps.spec.length import counts_epochs
from sweeps.worker.metrics.restating import originals
from sweeps.worker.metrics.rows import WANDB_STEP, Row

Series = list[Row]
MOST_CLOSING_VALUES = 2  # after training, a script may score the validation set again, and then the test set


def split(rows: Series, name: str, ended: bool, known: Sequence[float] = ()) -> list[Series]:
    """The series that are no restatement of another, in the order in which they began."""
    by_words = defaultdict[object, Series](list)
    for row in rows:
        own = by_words[row.context.stream, row.context.words]
        is_echo = (
            own
            and row.counters
            and (own[-1].counters, own[-1].context.integers) == (row.counters, row.context.integers)
        )
        own += [] if is_echo and own[-1].values == row.values else [row]
    groups = _joined(originals(list(by_words.values()), name, known))
    groups = originals([part for group in groups for part in _by_heading(group, ended)], name, known)
    found = [run for group in groups for run in _by_run(group, name, ended)]
    order = {id(row): at for at, row in enumerate(rows)} if found[1:] else {}
    return sorted(found, key=lambda series: order.get(id(series[0]), 0))


def _joined(groups: list[Series]) -> list[Series]:
    """Lines that share out the steps of one counter are one series, with a word that varies, unless they take turns."""
    if not groups[1:] or len({group[0].context.stream for group in groups}) > 1:
        return groups
    rows = sorted(itertools.chain(*groups), key=lambda row: row.context.order)
    places = {row: float(at) for at, row in enumerate(rows)}
    turns = ([places[row] for row in group] for group in groups if group[2:])
    if any(_counts(own) and own[1] - own[0] > 1 for own in turns):
        return groups
    columns = (column for name, column in _columns(rows).items() if name[0] != "#" or column[2:])
    return [rows] if any(_counts([*column, 2 * column[-1] - column[-2]]) for column in columns) else groups


def _columns(rows: Series) -> dict[str, list[float]]:
    """Each number that all the rows have, and that may count something."""
    columns = {}
    for name in rows[0].counters.keys() - {WANDB_STEP, TOTAL}:
        columns[name] = [row.counters.get(name, math.nan) for row in rows]
    for name in rows[0].context.integers:
        columns[f"#{name}"] = [row.context.integers.get(name, math.nan) for row in rows]
    return {name: column for name, column in columns.items() if not math.isnan(sum(column))}


def _counts(column: list[float]) -> bool:
    """Whether it rises in even steps. The last may be shorter."""
    gaps = [later - earlier for earlier, later in itertools.pairwise(column)]
    return bool(gaps) and min(gaps) > 0 and all(math.isclose(gap, gaps[0], rel_tol=0.05) for gap in gaps[:-1])


def _rises(column: list[float]) -> bool:
    return all(earlier < later for earlier, later in itertools.pairwise(column))


def _has_counter(rows: Series) -> bool:
    """Whether each row is further on than the last. A number with no name must also rise evenly, unlike a clock."""
    return any(
        _counts(column if column[2:] else [0, *column, 3 * column[0]]) if name[0] == "#" else _rises(column)
        for name, column in _columns(rows).items()
    )


def _by_heading(rows: Series, ended: bool) -> list[Series]:
    """Lines of one wording are two series if other lines, such as headings, take turns before them."""
    if len(rows) < 2 or not any(row.context.above or row.context.ending for row in rows) or _has_counter(rows):
        return [rows]
    marks = defaultdict[str, list[int]](list)
    for at, row in enumerate(rows):
        for shape in filter(None, {*row.context.above, row.context.ending}):
            marks[shape].append(at)
    for first, second in _turns({shape: at for shape, at in marks.items() if len(at) < len(rows)}, len(rows), ended):
        parts: list[Series] = [[], []]
        turn, owners = 0, dict.fromkeys(first, 0) | dict.fromkeys(second, 1)
        for at, row in enumerate(rows):
            parts[turn := owners.get(at, turn)].append(row)
        return parts
    return [rows]


def _turns(marks: dict[str, list[int]], count: int, ended: bool) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
    """The rows at which the first of two series takes over, and those at which the second does."""
    openers = {shape: at for shape, at in marks.items() if at[0] == 0}
    others = {shape: at for shape, at in marks.items() if at[0] > 0}
    for (heading, first), (rival, second) in itertools.product(openers.items(), others.items()):
        if set(first).isdisjoint(second):
            in_turn = sorted([*first, *second])
            are_alike = _frame(heading) == _frame(rival) != "" or _differ_in_a_word(heading.split(), rival.split())
            if (first[1:] or are_alike) and (in_turn[1::2] == second or len(in_turn) == count or are_alike):
                yield first, second
    for first in openers.values():  # the lines that come before every value are missing before the last
        if ended and first[1:] and first[-1] == len(first) - 1 >= count - 1 - MOST_CLOSING_VALUES:
            yield first, [len(first)]
    for second in others.values():  # only the second series has a heading
        period = second[1] - second[0] if second[1:] else 0
        if second[0] < period and second == list(range(second[0], count, period)):
            yield range(0, count, period), second


def _differ_in_a_word(first: list[str], second: list[str]) -> bool:
    return len(first) == len(second) > 1 and sum(own != other for own, other in zip(first, second, strict=True)) == 1


def _frame(shape: str) -> str:
    """The punctuation of a line with no numbers, which two headings share."""
    return "" if "#" in shape.strip("# ") else re.sub(r"[\w\s.]", "", shape)


def _by_run(rows: Series, name: str, ended: bool) -> list[Series]:
    """A counter that starts again begins a new series, as in the folds of a cross-validation. So does a heading
    under which the values start again, and their mean."""
    columns, values = _columns(rows), [row.values[name] for row in rows]
    for key, column in columns.items():
        starts = [at for at in range(1, len(rows)) if column[at] < column[at - 1]]
        if not (starts and _counts(sorted(set(column[: starts[0]]))) and all(column[at] == column[0] for at in starts)):
            continue
        # A counter within another's steps starts again too. Unless that one counts epochs, only the values tell.
        outer = [name for name, other in columns.items() if all(other[at] > other[at - 1] for at in starts)]
        falls_back = any(_falls_back(values, *pair, shortest=2) for pair in itertools.pairwise([0, *starts]))
        is_nested = any(map(counts_epochs, outer)) or (outer and not (falls_back or counts_epochs(key)))
        if not (is_nested or _rises(values) or _rises(values[::-1])):
            return [rows[start:end] for start, end in itertools.pairwise([0, *starts, len(rows)])]
    headings = (shape for shape in rows[0].context.above if not counts_epochs(shape))
    for shape in () if _has_counter(rows) else headings:
        starts = [at for at, row in enumerate(rows) if shape in row.context.above]
        if starts[1:] and all(_falls_back(values, *pair) for pair in itertools.pairwise(starts)):
            return [rows[start:end] for start, end in itertools.pairwise([*starts, len(rows)])]
    if ended and len(set(values[:-1])) > 1 and all(map(math.isfinite, values)) and not _has_counter(rows):
        slack = 10.0 ** -rows[-1].context.decimals
        if math.isclose(fmean(values[:-1]), values[-1], rel_tol=1e-6, abs_tol=slack) and values[-1] not in values[:-1]:
            return [rows[:-1], rows[-1:]]
    return [rows]


def _falls_back(values: list[float], start: int, again: int, shortest: int = 3) -> bool:
    """Whether the values begin anew, nearer to where they began than to where they had come."""
    return again - start >= shortest and abs(values[again] - values[start]) < abs(values[again] - values[again - 1])


def closing_values(rows: Series) -> int:
    """How many rows at the end come at the last step again, as a test score does, where no earlier step has two."""
    labels = [{name: at for name, at in row.counters.items() if name != WANDB_STEP} for row in rows[-4:]]
    count = sum(1 for _ in itertools.takewhile(lambda label: label == labels[-1], labels[-2::-1]))
    if not (any(labels[-1].values()) and 0 < count <= MOST_CLOSING_VALUES) or _has_counter(rows):
        return 0
    if len(rows) == count + 1:  # an epoch may have several evaluations, and a step only one
        return count if count == 1 or "step" in labels[-1] else 0
    return count if any(_rises(column) for name, column in _columns(rows[:-count]).items() if name[0] != "#") else 0


def has_odd_first(rows: Series, lines_after: Sequence[str]) -> bool:
    """Whether a line comes before every value but the first, and not after the last: a heading that the first lacks."""
    if len(rows) < 3 or _has_counter(rows):
        return False
    shared = set.intersection(*({*row.context.above, row.context.ending} for row in rows[1:]))
    return bool(shared - {*rows[0].context.above, rows[0].context.ending, *lines_after, ""})


def has_odd_last(rows: Series, lines_after: Sequence[str]) -> bool:
    """Whether a line follows every value but the last, which has a line before it that no other has."""
    if len(rows) < 3 or not rows[-1].context.above:
        return False
    shared = set.intersection(*(set(row.context.above) for row in rows[1:])) - {*rows[0].context.above, *lines_after}
    earlier = {shape for row in rows[:-1] for shape in row.context.above}
    return bool(shared) and rows[-1].context.above[-1] not in earlier and not _has_counter(rows)


def in_order(rows: Series) -> Series:
    """For printed rows that are sorted by score."""
    epochs = _columns(rows).get("epoch", []) if rows[0].context.stream else []
    is_shuffled = epochs and _counts(sorted(epochs)) and min(epochs) <= 1
    return sorted(rows, key=lambda row: row.counters["epoch"]) if is_shuffled else rows
