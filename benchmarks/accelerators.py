"""What each accelerator is worth: the same sweep with all of them, and with all but that one, in alternation.

python -m benchmarks.accelerators [--rounds 3]
"""

import argparse

from benchmarks.harness import offline
from benchmarks.speed import spread
from benchmarks.workloads import WORKLOADS, run_ours, tiny
from trainables.accelerators import SWITCH

FORKS, NO_ENVIRONMENT = "forked Ray workers", "Tune's actors with no runtime environment"
CASES = {
    "a start on one worker": (tiny(2), ["a lean Ray", FORKS, NO_ENVIRONMENT, f"{FORKS} + {NO_ENVIRONMENT}"]),
    "a start on two workers": (tiny(1) | {"resources": {"workers": 2}}, ["a lean Ray Train trainer"]),
    "the MLP sweep": (WORKLOADS["mlp"], ["torch's multi-tensor kernels"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with offline():
        for case, (sweep, names) in CASES.items():
            seconds: dict[str, list[float]] = {name: [] for name in ("", *names)}
            for number in range(rounds):
                for name in sorted(seconds, reverse=number % 2 == 1):
                    seconds[name].append(run_ours(sweep, env={SWITCH: f"without {name}"})[0])
            print(f"{case}: {spread(seconds[''], 1)} s with all. Seconds more without one:")
            for name in names:
                extra = [without - with_all for without, with_all in zip(seconds[name], seconds[""], strict=True)]
                print(f"  {name:65}{spread(extra, 1)}", flush=True)


if __name__ == "__main__":
    main()
