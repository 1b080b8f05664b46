"""A trial that only takes time."""

import time
from collections.abc import Callable


def train(report: Callable[..., None], index: int, pause: float) -> None:
    for epoch in range(3):
        time.sleep(pause)
        report({"val_loss": index / (epoch + 1)})
