"""A real sweep of the CNN, against Optuna's TPE with Hyperband: python -m benchmarks.race

Optuna runs a fixed number of trials. We then get its time, and note when a completed trial first matches its loss.
"""

import argparse
import math
import sys
import tempfile
from statistics import median

from benchmarks import peers
from benchmarks.harness import ROOT, TASKS, offline, timed

EPOCHS, TRAIN_SIZE = 9, 5000
RATES, WARMUPS, BATCH_SIZES = (3e-4, 0.1), [0, 1, 3, 5], [32, 64, 128]


def with_optuna(seed: int, trials: int, scratch: str) -> float:
    import optuna
    from optuna.storages import journal

    sys.path.insert(0, str(TASKS))
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    data = __import__("cnn").load_data(TRAIN_SIZE)

    def open_study(process: int) -> optuna.Study:
        return optuna.create_study(
            storage=journal.JournalStorage(journal.JournalFileBackend(f"{scratch}/journal")),
            sampler=optuna.samplers.TPESampler(seed=seed * peers.AT_ONCE + process),
            pruner=optuna.pruners.HyperbandPruner(1, EPOCHS),
            study_name=str(seed),
            load_if_exists=True,
        )

    def objective(asked: optuna.Trial) -> float:
        def after_epoch(epoch: int, loss: float, _: str) -> None:
            asked.report(loss, epoch + 1)
            if epoch + 1 < EPOCHS and asked.should_prune():
                raise optuna.TrialPruned

        trial = {
            "learning_rate": asked.suggest_float("learning_rate", *RATES, log=True),
            "warmup_epochs": WARMUPS[asked.suggest_int("warmup", 0, len(WARMUPS) - 1)],
            "batch_size": BATCH_SIZES[asked.suggest_int("batch", 0, len(BATCH_SIZES) - 1)],
        }
        return peers.train(trial | {"task": "cnn", "epochs": EPOCHS}, after_epoch, data, careful=True)

    study = open_study(0)
    peers.forked(lambda process: open_study(process).optimize(objective, n_trials=trials // peers.AT_ONCE))
    return study.best_value


def race(seed: int, trials: int) -> float:
    from benchmarks.workloads import run_ours

    command = [sys.executable, "-m", "benchmarks.race", "--peer", seed, "--trials", trials]
    theirs, output = timed(command, cwd=ROOT, env={"OMP_NUM_THREADS": "1"})
    rates = {"distribution": "log_uniform_values", "min": RATES[0], "max": RATES[1]}
    # The seed of the file moves the search. The trials' own is 0, as the peer's is.
    parameters = {"learning_rate": rates, "warmup_epochs": WARMUPS, "batch_size": BATCH_SIZES, "seed": 0}
    sweep = {"task": str(TASKS / "cnn.py"), "parameters": parameters | {"train_size": TRAIN_SIZE}, "seed": seed}
    sweep |= {"method": "bayes", "early_terminate": True, "run_cap": 1000, "training": {"epochs": EPOCHS}}
    whole, record = run_ours(sweep | {"time_budget": theirs})
    ends = {each: each.attempts[-1].ended for each in record.members.values()}
    completed = [each for each in ends if each.status == "completed"]
    reached = min((ends[each] for each in completed if each.score <= float(output)), default=math.inf)
    ours = whole - (max(ends.values()) - reached)  # start-up, shutdown and reports count
    print(
        f"seed {seed}: Optuna ends on {float(output):.4f} after {theirs:.0f} s. We reach that after {ours:.0f} s "
        f"({ours / theirs:.2f}), and end on {min(each.score for each in completed):.4f}",
        flush=True,
    )
    return ours / theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--trials", type=int, default=40, help="Optuna's")
    parser.add_argument("--peer", type=int, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.peer is not None:
        with tempfile.TemporaryDirectory() as scratch:
            print(with_optuna(given.peer, given.trials, scratch))
        return
    with offline():
        print(
            f"median of our time over Optuna's: {median(race(seed, given.trials) for seed in range(given.seeds)):.2f}"
        )


if __name__ == "__main__":
    main()
