"""Random curves go through the real libraries, and we must read back what each library itself reads back."""

import csv
import io
import json
import os
import re
import struct
import tempfile
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from tqdm import tqdm

from benchmarks import logs
from sweeps import load_results
from sweeps.spec.metric import Metric
from sweeps.worker.metrics.choice import Choice
from sweeps.worker.metrics.files import MetricFiles
from sweeps.worker.metrics.questions import Ambiguous
from sweeps.worker.metrics.rows import Origin, Unreadable
from sweeps.worker.metrics.sources import Sources
from sweeps.worker.metrics.tables import TableFile
from tests.helpers import write
from tests.scripts.test_running import OUT, curves, sweep

VALUES = st.floats(-1e6, 1e6, width=32)
CURVES = st.lists(st.tuples(VALUES, st.integers(1, 50), st.booleans()), min_size=1, max_size=12)
"""For each report: its value, how many steps it comes after the last, and whether there is noise before it."""


class Reader:
    def __init__(self, **keys):
        self.folder, metric = tempfile.mkdtemp(dir=os.getcwd()), Metric(**keys)
        self._name = metric.name
        self._sources, self._choice = (
            Sources(metric, MetricFiles(metric.file, self.folder, self.folder, None)),
            Choice(metric, None),
        )

    def read(self, output=b"", ended=False):
        self._sources.files._next_look = 0
        for row in self._sources.rows((output, b""), [], ended):
            self._choice.add(row)
        return self._choice.curve(ended, list(self._sources.printed[0].above))

    def values(self, output=b""):
        return [row.values[self._name] for row in self.read(output, ended=True).rows]


@settings(max_examples=25)
@given(CURVES)
def test_tensorboard(curve):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    reader, step = Reader(), 0
    with SummaryWriter(f"{reader.folder}/run") as writer:
        for value, steps, noise in curve:
            writer.add_scalar("train_loss", 1, step := step + steps)
            writer.add_text("val_loss_notes", "val_loss=3", step)
            writer.add_scalar("val_loss", value, step)
            if noise:
                writer.flush()
                reader.read()
    theirs = EventAccumulator(f"{reader.folder}/run").Reload().Scalars("val_loss")
    ours = [(row.counters["step"], row.values["val_loss"]) for row in reader.read(ended=True).rows]
    assert ours == [(event.step, event.value) for event in theirs]


@settings(max_examples=25)
@given(CURVES)
def test_lightnings_csv_logger_which_rewrites_its_file(curve):
    from lightning.fabric.loggers import CSVLogger

    reader, step = Reader(file="${trial_dir}/*/*/metrics.csv"), 0
    logger = CSVLogger(reader.folder, flush_logs_every_n_steps=1)
    for value, steps, noise in curve:
        logger.log_metrics({"val_loss": value}, step := step + steps)
        if noise:
            reader.read()
            logger.log_metrics({f"another_{steps}": steps}, step)
    with open(f"{logger.log_dir}/metrics.csv") as file:
        theirs = [(float(row["step"]), float(row["val_loss"])) for row in csv.DictReader(file) if row["val_loss"]]
    assert [(row.values["step"], row.values["val_loss"]) for row in reader.read(ended=True).rows] == theirs


@given(
    CURVES,
    st.sampled_from(["epoch {0} val_loss={1!r}", "....val_loss: {1!r}, 3.5 it/s", '{{"val_loss": {1!r}}}']),
    st.integers(1, 300),
)
def test_print_among_bars(curve, line, chunk):
    reader, out = Reader(), io.StringIO()
    for epoch, (value, _, noise) in enumerate(bar := tqdm(curve, file=out, mininterval=0)):
        bar.set_postfix(val_loss=7)
        print(
            line.format(epoch, value),
            *[f"best_val_loss=3 train/val_loss=4\nNew best val_loss: {min(curve[: epoch + 1])[0]!r}"] * noise,
            sep="\n",
            file=out,
        )
    data = out.getvalue().encode()
    for start in range(0, len(data), chunk):
        reader.read(data[start : start + chunk])
    assert reader.values() == [value for value, _, _ in curve]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("loss=3 (time per epoch: 9)\nloss=2 (time per epoch: 9)\nloss=1 (time per epoch: 8)", [3, 2, 1]),
        ("epoch 1 loss=1, best epoch 1\nepoch 2 loss=2, best epoch 1\nepoch 3 loss=3, best epoch 1", [1, 2, 3]),
        ("loss=3 sec_per_step=1\nloss=2 sec_per_step=1\nloss=1 sec_per_step=0.5", [3, 2, 1]),
        ("loss=0.51234\nSaving at loss=0.51\nloss=0.4", [0.51234, 0.4]),
        ("loss=0.51234\nNew best model! loss=0.51\nloss=0.4", [0.51234, 0.4]),
        ("Step 50/50 (global step 50) loss=3\nStep 50/50 (global step 100) loss=2", [3, 2]),
        ("valid/epoch=1 loss=3\nvalid/epoch=2 loss=2\nvalid/epoch=2 loss=1", [3, 2]),
        ("Epoch 1 loss=1 (1 at epoch 1)\nEpoch 2 loss=2 (1 at epoch 1)", [1, 2]),
        ("loss=2 n_epoch=2 tokens/step=9\nloss=1 n_epoch=2 tokens/step=9", [2, 1]),
        ("epoch=1 loss=0.9 (prev loss=9.0)\nepoch=2 loss=0.1 (prev loss=0.9)", [0.9, 0.1]),
        ("vorher loss=9.0, loss=0.9\nvorher loss=0.9, loss=0.1", [0.9, 0.1]),
        ("epoch 1 loss=3\nepoch 1 loss=2\nepoch 1 loss=1", [3, 2, 1]),
        (
            "epoch 1 step 5 loss=3\nepoch 1 step 10 loss=4\nepoch 2 step 5 loss=3.5\nepoch 2 step 10 loss=1",
            [3, 4, 3.5, 1],
        ),
        ("epoch 1 loss: 0.8\nepoch 1 loss: 0.1", [0.8]),
        ("epoch 1 [frozen] loss=0.3\nepoch 2 [free] loss=0.5\nepoch 3 [free] loss=0.6", [0.3, 0.5, 0.6]),
        ("[1, 20] loss: 9\n[1, 40] loss: 5\n[2, 20] loss: 4\n[2, 40] loss: 4.5", [9, 5, 4, 4.5]),
        ("Epoch 1\nloss: 9 [1/2]\nloss: 5 [2/2]\nEpoch 2\nloss: 8 [1/2]\nloss: 4 [2/2]", [9, 5, 8, 4]),
        ("loss: 5 (95/100)\nloss: 5 (95/100)\nloss: 5 (95/100)", [5, 5, 5]),
        ("Before training: loss=7\nepoch 1 loss=3\nepoch 2 loss=2", [3, 2]),
    ],
    ids=[
        "time_per_epoch",
        "best_epoch",
        "rate",
        "rounded",
        "rounded_best",
        "two_steps",
        "closing",
        "an_earlier_epoch",
        "constants",
        "previous",
        "previous_first",
        "one_label",
        "steps_within_epochs",
        "one_step_twice",
        "a_word_that_varies",
        "unnamed_counters",
        "epochs_in_headings",
        "plateau",
        "before_training",
    ],
)
def test_printed_lines_that_mislead(text, values):
    assert Reader(name="loss").values(text.encode()) == values


def worded(words):
    return "".join(f"{word.replace(',', ' ')} loss: {index}\n" for index, word in enumerate(words.split()))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        (worded("train val"), [1]),
        (worded("Train,train_acc Val,val_acc"), [1]),
        (worded("train train test"), [2]),
        (worded("val test val"), [0, 2]),
        (worded("epoch val epoch val"), [1, 3]),
        (worded("val val test"), [0, 1]),
        (worded("eval epoch epoch eval"), [0, 1, 2, 3]),
        ("val: val_acc=1 loss=2 test: test_acc=1 loss=1", [2]),
        ("train loss: 9 val loss: 2 test loss: 7\ntrain loss: 8 val loss: 1 test loss: 6", [2, 1]),
        ("Training:\nloss: 1\nValidation:\nloss: 4\nTraining:\nloss: 0\nValidation:\nloss: 3", [4, 3]),
        ("loss: 1\nPrüfung\nloss: 4\nloss: 0\nPrüfung\nloss: 3", [4, 3]),
        ("epoch 1 loss=9\nepoch 2 loss=3\nepoch 1 loss=8\nepoch 2 loss=5\nmean loss=4", [4]),
        ('{"split": "train", "loss": 1}\n{"split": "val", "loss": 2}', [2]),
        ("Scoring the dev set\nloss: 2\nScoring the test set\nloss: 1", [2]),
        ("epoch 1 loss: 1 (9/50)\nepoch 1 loss: 4 (2/10)\nepoch 2 loss: 0 (8/50)\nepoch 2 loss: 3 (1/10)", [4, 3]),
        ("loss=5\nRound 1 done\nloss=4\nRound 2 done\nTesting\nloss=1", [5, 4]),
        ("fold a loss=3\nfold a loss=6\nfold a loss=4.5", [4.5]),
    ],
)
def test_several_real_series_are_asked_about_and_an_offered_line_gives_the_one_that_is_meant(text, meant):
    with pytest.raises(Ambiguous) as asked:
        Reader(name="loss").values(text.encode())
    offers = re.findall(r"series: '?([^'}]*)", str(asked.value))
    assert meant in [Reader(name="loss", series=each).values(text.encode()) for each in offers]


def test_random_logs_give_their_true_score_or_a_question():
    outcomes = [(log.is_single, logs.judge(log)) for log in map(logs.make_log, range(150))]
    single = [outcome for is_single, outcome in outcomes if is_single]
    assert "wrong" not in [outcome for _, outcome in outcomes] and single.count("right") >= 0.9 * len(single)


def wandbs_own_history(path):
    """A run's file is LevelDB's log format: records in blocks of 32 KiB, each with a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, whole = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        length, kind = struct.unpack_from("<HB", data, at + 4)
        whole, at = whole + data[at + 7 : at + 7 + length], at + 7 + length
        at += -at % 2**15 if -at % 2**15 < 7 else 0
        if kind in (1, 4):
            record, whole = Record.FromString(whole), b""
            if record.HasField("history"):
                yield {
                    item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item
                }


CALLS = st.tuples(
    st.sampled_from(["val_loss", "other"]), VALUES, st.none() | st.integers(0, 12), st.none() | st.booleans()
)


@settings(max_examples=2, phases=[Phase.generate])
@given(st.lists(st.lists(CALLS, min_size=8, max_size=20), min_size=8, max_size=8))
def test_wandb(runs):
    write("calls.json", runs)
    source = """
        import json, wandb
        run = wandb.init()
        for name, value, step, commit in [*json.load(open("calls.json"))[run.config.x], ("val_loss", 1, 99, True)]:
            run.log({name: value}, step=step, commit=commit)
            print("val_loss=5")
    """
    sweep(source, parameters={"x": list(range(len(runs)))})
    for trial in load_results(OUT).trials.itertuples():
        (file,) = OUT.glob(f"trials/{trial.trial_id}/wandb/offline-run-*/*.wandb")
        assert curves()[trial.x] == [row["val_loss"] for row in wandbs_own_history(file) if "val_loss" in row]


def table_values(table, ended=False):
    return [row.values["loss"] for _, row in table.rows(ended) if "loss" in row.values]


@pytest.mark.parametrize(
    "text",
    [
        "loss,note\n1,a\n2,b\n",
        '\ufeff loss , note\r\n 1,"two\nlines, 7"\r\n,\r\nnote,loss\r\n"",tensor(2.)',
        "loss;note\n1,0;a\n2;b\n",
        "sep=;\nloss;note\n1,0;a\n2;b\n",
        "Results of run 7, second try\n\nnote,loss\na,1\nb,2\n",
        "Loss,note\r1,a\r2,b\r",
        "note\tloss\na\t1\nb\t2\nc",
        '{"loss": 1}\nnot JSON\n{"loss": 2, "inner": {"a": 1}}\n{"loss": 3',
        '{\n  "log_history": [{"loss": 1}, {"loss": 2}]\n}',
    ],
)
def test_a_file_as_it_is_really_written_a_byte_at_a_time(text):
    table, found = TableFile("log", Origin("file"), is_older=False, metric="loss"), []
    for byte in text.encode():
        with open("log", "ab") as file:
            file.write(bytes([byte]))
        found += table_values(table)
    assert found + table_values(table, ended=True) == [1, 2]


def test_a_number_with_grouped_digits_is_read_or_named():
    write("log", "epoch;loss\n1;1.250,75\n")
    assert table_values(TableFile("log", Origin("file", "log"), False, "loss"), ended=True) == [1250.75]
    write("log", 'epoch,loss\n1,"1.250,75"\n')
    with pytest.raises(Unreadable, match="'1.250,75' as `loss` in log, line 2"):
        table_values(TableFile("log", Origin("file", "log"), False, "loss"), ended=True)


def test_rows_of_an_earlier_run_do_not_count():
    write("log", "loss\n9\n")
    table = TableFile("log", Origin("file"), is_older=True)
    write("log", "loss\n9\n1\n")
    assert table_values(table) == [1]
    write("log", "loss\n2\n")
    assert table_values(table) == [2]


def test_a_new_run_may_begin_with_the_same_row_as_an_earlier_one():
    write("log", "loss\n9\n8\n7\n")
    table = TableFile("log", Origin("file"), is_older=True)
    write("log", "loss\n9\n2\n1\n")
    assert table_values(table) == [2, 1]


def test_a_huge_file_is_read_in_bounded_memory():
    reader = Reader(file="log.csv")
    Path(reader.folder, "log.csv").write_text("loss,val_loss,note\n" + f"1,,{'x' * 2000}\n" * 10_000 + "1,2,\n")
    tracemalloc.start()
    values, (_, peak) = reader.values(), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert values == [2] and peak < 2e6
