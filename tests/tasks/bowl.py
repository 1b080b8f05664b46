"""A loop of the task's own whose loss is a formula, lowest at x = centre."""

import math
import random
import time


def train(
    report,
    seed,
    x=1.0,
    y=0.0,
    centre=1.0,
    epochs=6,
    warmup_epochs=0,
    turn=4,
    cliff=1e9,
    lucky=0.0,
    noise=0.0,
    pause=0.0,
    spare=0,
):
    luck = noise * random.Random(f"{x} {y} {seed}").gauss(0, 1) - (5 if x == lucky and seed == 0 else 0)
    for epoch in range(1, epochs + 1):
        time.sleep(pause)
        loss = 10 + math.log10(x / centre) ** 2 + y**2 + 0.1 * abs(epoch - turn) + luck + 3 * (epoch < warmup_epochs)
        report({"val_loss": math.nan if x >= cliff else loss})
