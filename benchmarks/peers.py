"""What a user would write instead, on a grid's trials: python -m benchmarks.peers PEER SWEEP_FILE

Each peer trains two trials at a time, and validates and saves a checkpoint after every epoch, as a sweep does.
Run it through benchmarks.speed, which keeps Ray's defaults from reaching off the machine.
"""

import importlib
import itertools
import json
import math
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

Trial = dict[str, Any]
AT_ONCE = 2


def rate(trial: Trial, epoch: int, share: float) -> float:
    """`share` of the epoch will be done after this update."""
    if epoch < trial["warmup_epochs"]:
        return trial["learning_rate"] * (epoch + share) / trial["warmup_epochs"]
    return 1e-6 + (trial["learning_rate"] - 1e-6) * (1 + math.cos(math.pi * epoch / trial["epochs"])) / 2


def train(
    trial: Trial, after_epoch: Callable[[int, float, str], None], data: Any = None, careful: bool = False
) -> float:
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    task = importlib.import_module(trial["task"])
    training, validation = data or task.load_data()
    torch.manual_seed(0)
    model, losses = task.build_model(), []
    optimizer = torch.optim.AdamW(model.parameters(), fused=careful or None)
    batches = DataLoader(training, trial["batch_size"], shuffle=True)
    held_out = [validation.tensors] if isinstance(validation, TensorDataset) else DataLoader(validation, 250)
    for epoch in range(trial["epochs"]):
        for number, batch in enumerate(batches, 1):
            optimizer.param_groups[0]["lr"] = rate(trial, epoch, number / len(batches))
            optimizer.zero_grad()
            task.compute_loss(model, batch).backward()
            optimizer.step()
        with torch.no_grad():
            losses.append(sum(task.compute_loss(model, batch).item() for batch in held_out) / len(held_out))
        with tempfile.TemporaryDirectory() as folder:
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, Path(folder, "state.pt"))
            after_epoch(epoch, losses[-1], folder)
    return min(losses)


def forked(work: Callable[[int], None]) -> None:
    processes = [multiprocessing.get_context("fork").Process(target=work, args=(each,)) for each in range(AT_ONCE)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if any(process.exitcode for process in processes):
        raise SystemExit("a process failed")


def with_optuna(trials: list[Trial], scratch: str, careful: bool = True) -> float:
    """A careful user loads the data once and takes the fused optimizer. The tutorial does neither."""
    import optuna
    from optuna.storages import journal

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    data = importlib.import_module(trials[0]["task"]).load_data() if careful else None

    def open_study() -> optuna.Study:
        storage = journal.JournalStorage(journal.JournalFileBackend(f"{scratch}/journal"))
        return optuna.create_study(storage=storage, study_name="sweep", load_if_exists=True)

    def objective(asked: optuna.Trial) -> float:
        trial = trials[asked.suggest_int("trial", 0, len(trials) - 1)]
        return train(trial, lambda epoch, loss, _: asked.report(loss, epoch), data, careful)

    study = open_study()
    for index in range(len(trials)):
        study.enqueue_trial({"trial": index})
    forked(lambda _: open_study().optimize(objective, n_trials=len(trials) // AT_ONCE))
    return study.best_value


def _under_ray(library: str, config: dict[str, Trial]) -> None:
    api = importlib.import_module(library)
    train(
        config["trial"],
        lambda _, loss, folder: api.report({"loss": loss}, checkpoint=api.Checkpoint.from_directory(folder)),
    )


def _trainer_per_trial(config: dict[str, Trial], scratch: str) -> None:
    """Ray's documented way of tuning a Ray Train run."""
    import ray.train.torch
    from ray.tune.integration.ray_train import TuneReportCallback

    name = ray.tune.get_context().get_trial_id()
    run_config = ray.train.RunConfig(name=name, storage_path=scratch, callbacks=[TuneReportCallback()])
    ray.train.torch.TorchTrainer(lambda: _under_ray("ray.train", config), run_config=run_config).fit()


def with_tune(trials: list[Trial], scratch: str, reuse: bool = False, nested: bool = False) -> float:
    import ray.tune

    def trainable(config: dict[str, Trial]) -> None:
        return _trainer_per_trial(config, scratch) if nested else _under_ray("ray.tune", config)

    # A nested trial's Tune actor holds a CPU that it does not use.
    ray.init("local", num_cpus=AT_ONCE * (1 + nested), include_dashboard=False, log_to_driver=False)
    results = ray.tune.Tuner(
        trainable,
        param_space={"trial": ray.tune.grid_search(trials)},
        tune_config=ray.tune.TuneConfig(max_concurrent_trials=AT_ONCE, reuse_actors=reuse),
        run_config=ray.tune.RunConfig(storage_path=scratch, verbose=0),
    ).fit()
    if results.errors:
        raise results.errors[0]
    return float(results.get_dataframe("loss", "min")["loss"].min())


def floor(trials: list[Trial], scratch: str) -> float:
    """The seconds that the forward and backward passes and the updates take alone, on one batch in memory."""
    import torch
    from torch.utils.data import default_collate

    from trainables.config.training import Optimizer
    from trainables.optim.optimizers import build_optimizer

    task = importlib.import_module(trials[0]["task"])
    training, _ = task.load_data()
    torch.set_flush_denormal(True)

    def work(index: int) -> None:
        seconds = 0.0
        for trial in sorted(trials, key=lambda each: each["batch_size"])[index::AT_ONCE]:
            model, batch = task.build_model(), default_collate([training[row] for row in range(trial["batch_size"])])
            optimizer, parameters = build_optimizer(model, Optimizer(), 1e-5), list(model.parameters())
            began = time.perf_counter()
            for _ in range(trial["epochs"] * math.ceil(len(training) / trial["batch_size"])):
                for parameter in parameters:
                    parameter.grad = None
                task.compute_loss(model, batch).backward()
                optimizer.step()
            seconds += time.perf_counter() - began
        Path(scratch, str(index)).write_text(str(seconds))

    forked(work)
    return max(float(path.read_text()) for path in Path(scratch).iterdir())


PEERS: dict[str, Callable[[list[Trial], str], float]] = {
    "optuna": with_optuna,
    "optuna-tutorial": partial(with_optuna, careful=False),
    "tune": with_tune,
    "tune-reuse": partial(with_tune, reuse=True),
    "tune-train": partial(with_tune, nested=True),
    "floor": floor,
}


def main() -> None:
    sweep = json.loads(Path(sys.argv[2]).read_text())
    task, space = Path(sweep["task"]), sweep["parameters"]
    sys.path.insert(0, str(task.parent))
    os.environ.update(OMP_NUM_THREADS="1", PYTHONPATH=os.pathsep.join(sys.path[:2]))
    fixed = {"task": task.stem, "epochs": sweep["training"]["epochs"]}
    trials = [fixed | dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]
    with tempfile.TemporaryDirectory() as scratch:
        print(PEERS[sys.argv[1]](trials, scratch))


if __name__ == "__main__":
    main()
