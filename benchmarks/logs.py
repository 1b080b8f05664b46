"""Random printed logs with a known truth. Each must give the right score, or a question.

python -m benchmarks.logs [--draws 1000] [--first 0] [--show SEED]
"""

import argparse
import random
import re
import sys
from collections import Counter
from statistics import fmean
from typing import NamedTuple

from ruamel.yaml import YAML

from sweeps.spec.metric import Metric
from sweeps.worker.metrics.choice import Choice
from sweeps.worker.metrics.printed import PrintedLines
from sweeps.worker.metrics.questions import Ambiguous


class Words(NamedTuple):
    epoch: str
    step: str
    train: str
    val: str
    test: str
    best: str
    previous: str
    saved: str
    fold: str
    mean: str


_LANGUAGES = [
    Words(*text.split())
    for text in (
        "Epoch step Training Validation Test best prev Saved Fold mean",
        "epoch iter train val test top last checkpointed split average",
        "Época paso Entrenamiento Validación Prueba mejor anterior Guardado Pliegue media",
        "Epoche Schritt Lernen Prüfung Abschluss Bestwert vorher Gespeichert Teil Mittel",
        "Эпоха шаг Обучение Проверка Тест лучшая прежняя Сохранено Часть среднее",
        "轮次 步 训练 验证 测试 最佳 上次 已保存 折 平均",
    )
]
_NOISE = ("UserWarning: the loader is slow", "memory 1432 MB", "----------", "writing sample images")
_BAR = "\r 50%|##   | 5/10 [00:01<00:01, 5.1it/s, {0}=9.9]\r100%|#####| 10/10 [00:02<00:00, 5.0it/s, {0}=8.8]"


class Log(NamedTuple):
    text: str
    metric: Metric
    score: float
    is_single: bool
    """Whether it has only one real series."""


class _Writer:
    def __init__(self, seed: int) -> None:
        draw = self.draw = random.Random(seed)
        self.words, self.lines = draw.choice(_LANGUAGES), ["loading 60000 examples"] * draw.randint(0, 1)
        self.name, self.sign = draw.choice([("loss", 1), ("acc", -1), ("val_loss", 1), ("f1", -1)])
        self.digits, self.separator = draw.choice([3, 4, 4, 6]), draw.choice(["=", ": ", " = "])
        self.counter = draw.choice(["line", "line", "fraction", "heading", "none"])
        self.labels = draw.choice(["before", "before", "heading", "after"])
        self.restating = {kind for kind in ("best", "previous", "saved") if draw.random() < 0.25}
        self.has_train, self.has_test, self.has_folds = (draw.random() < chance for chance in (0.25, 0.2, 0.1))
        self.has_clock, self.has_bars, self.has_noise, self.has_steps = (draw.random() < 0.3 for _ in range(4))
        self.is_labelled = self.has_train or self.has_test or draw.random() < 0.4
        self.epochs, self.cadence = draw.randint(3, 12), draw.choice([[1], [1], [1], [3], [1, 2, 3], [0, 1, 1]])
        self.seconds = 0

    def pair(self, value: float) -> str:
        return f"{self.name}{self.separator}{value:.{self.digits}f}"

    def value(self, share: float, lead: float = 0) -> float:
        error = 0.15 + 0.5 * (1 - share) ** 2 + self.draw.gauss(0, 0.03) - lead
        return round(error if self.sign > 0 else 1 - error, self.digits)

    def say(self, text: str) -> None:
        self.seconds += self.draw.randint(0, 40)
        clock = (
            f"2024-05-01 10:{self.seconds // 60 % 60:02}:{self.seconds % 60:02},{self.draw.randrange(1000):03} INFO "
        )
        self.lines.append(clock * self.has_clock + text)
        self.lines += [self.draw.choice(_NOISE)] * (self.has_noise and self.draw.random() < 0.15)

    def score(self, label: str, opening: str, value: float, ending: str = "") -> None:
        labels = self.labels if self.is_labelled else ""
        if labels == "heading":
            self.say(f"{label}:")
        before, after = f"{label} " * (labels == "before"), f" [{label}]" * (labels == "after")
        self.say(f"{opening}{before}{self.pair(value)}{after}{ending}")

    def training(self) -> float:
        """Writes one, and gives its best value."""
        words, values, step = self.words, list[float](), 0
        for epoch in range(1, self.epochs + 1):
            counted = {"line": f"{words.epoch} {epoch} ", "fraction": f"{words.epoch} {epoch}/{self.epochs} "}
            if self.counter == "heading":
                self.say(f"{words.epoch} {epoch}")
            self.lines += [_BAR.format(self.name)] * self.has_bars
            for _ in range(max(self.draw.choice(self.cadence), epoch > self.epochs - 2)):
                step += 50
                opening = counted.get(self.counter, "") + f"{words.step} {step} " * self.has_steps
                if self.has_train:
                    self.score(words.train, opening, self.value(epoch / self.epochs, 0.08))
                previous = values[-1] if values else 9.0
                values.append(self.value(epoch / self.epochs))
                best = min(values, key=lambda each: self.sign * each)
                ending = f" ({words.best} {self.pair(best)})" * ("best" in self.restating)
                ending += f" ({words.previous} {self.pair(previous)})" * ("previous" in self.restating)
                self.score(words.val, opening, values[-1], ending)
                if "saved" in self.restating and best == values[-1]:
                    self.say(f"{words.saved}, {self.name}={best:.{self.digits - 1}f}")
        return best


def make_log(seed: int) -> Log:
    writer = _Writer(seed)
    test_is_first = writer.has_test and writer.draw.random() < 0.3
    if test_is_first:
        writer.score(writer.words.test, "", writer.value(1, 0.1))
    if writer.has_folds:
        bests = []
        for fold in (1, 2, 3):
            writer.say(f"{writer.words.fold} {fold}")
            bests.append(writer.training())
        writer.say(f"{writer.words.mean} {writer.pair(score := round(fmean(bests), writer.digits))}")
    else:
        score = writer.training()
    if writer.has_test and not test_is_first:
        writer.score(writer.words.test, "", writer.value(1, 0.1))
    metric = Metric(name=writer.name, goal="minimize" if writer.sign > 0 else "maximize")
    return Log(
        "\n".join([*writer.lines, ""]), metric, score, not (writer.has_train or writer.has_test or writer.has_folds)
    )


def score_of(text: str, metric: Metric, chunk: int = 97) -> float | None:
    """Reads it as it would arrive, and raises Ambiguous."""
    lines, choice, data, curve = PrintedLines("stdout", metric.name, None), Choice(metric, None), text.encode(), None
    for start in range(0, len(data), chunk):
        for row in lines.rows(data[start : start + chunk], ended := start + chunk >= len(data)):
            choice.add(row)
        curve = choice.curve(ended, list(lines.above))
    best = min if metric.goal == "minimize" else max
    return best(row.values[metric.name] for row in curve.rows) if curve else None


def judge(log: Log, questions: int = 2) -> str:
    """`right`, `wrong`, `asked` if the offered lines then lead to the right score, and else `asked in vain`."""
    try:
        return "right" if score_of(log.text, log.metric) == log.score else "wrong"
    except Ambiguous as question:
        offers = (Metric(**YAML(typ="safe").load(line)) for line in re.findall(r"write: metric: (.*)", str(question)))
        outcomes = (judge(log._replace(metric=each), questions - 1) for each in offers if questions)
        return "asked" if any(each in ("right", "asked") for each in outcomes) else "asked in vain"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--show", type=int, help="print the log of this seed")
    given, counts = parser.parse_args(), Counter[tuple[bool, str]]()
    if given.show is not None:
        print(*make_log(given.show), sep="\n")
        return
    for seed in range(given.first, given.first + given.draws):
        counts[(log := make_log(seed)).is_single, (outcome := judge(log))] += 1
        if outcome == "wrong":
            print(f"draw {seed} is wrong")
    for is_single in (True, False):
        outcomes = ", ".join(f"{count} {name}" for (kind, name), count in sorted(counts.items()) if kind == is_single)
        print(f"with {'one real series' if is_single else 'several'}: {outcomes}")
    sys.exit(counts[True, "wrong"] + counts[False, "wrong"] > 0)


if __name__ == "__main__":
    main()
