"""Sweep files as people type them."""

import codecs
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeps.errors import InputError
from sweeps.scheduling.samplers import make_sampler
from tests.helpers import BLOBS, read_sweep, refusal, run, sweep_of, write

SAMPLES = sorted((Path(__file__).parent / "samples").glob("*.yaml"))


def values(sweep, name):
    return list(sweep.space.parameters[name].distribution.values)


def meaning(sweep):
    sampler, identities = make_sampler(sweep), []
    while len(identities) < sweep.run_cap and (spec := sampler.propose()):
        sampler.exclude(spec)
        identities.append((spec.identity, sweep.rungs(spec)))
    return identities, sweep.file.model_dump(exclude={"parameters", "training", "constraints"})


def test_numbers_in_every_spelling():
    sweep = sweep_of('parameters: {lr: [5e-4, 15e-5, .001, "0.002", 1], hidden: [1_000, "8", 64.0], batch_size: 64.0}')
    assert values(sweep, "lr") == [0.0005, 0.00015, 0.001, 0.002, 1]
    assert [repr(each) for each in values(sweep, "hidden") + values(sweep, "batch_size")] == ["1000", "8", "64", "64"]


def test_a_str_argument_keeps_its_text():
    assert values(sweep_of("parameters: {label: [1.10, 5e-4, '007', no]}"), "label") == ["1.10", "5e-4", "007", "no"]


def test_a_q_distribution_feeds_an_integer_field():
    sweep = sweep_of("parameters: {batch_size: {distribution: q_uniform, min: 8, max: 32, q: 8.0}}")
    assert {repr(spec.settings.training.batch_size) for spec in sweep.survey.specs} == {"8", "16", "24", "32"}


@pytest.mark.parametrize("goal", ["maximise", "Maximize", "max"])
def test_words_in_any_case(goal):
    sweep = sweep_of(f"metric: {{name: val_accuracy, goal: {goal}}}\nmethod: Bayes\ntraining: {{shuffle: no}}")
    assert (sweep.file.metric.goal, sweep.method, sweep.survey.specs[0].settings.training.shuffle) == (
        "maximize",
        "bayes",
        False,
    )


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("metric: {name: val_loss, goal: biggest}", 1, "'biggest' is not one of minimize, maximize"),
        ("metric: val_accuracy", 1, "goal: maximize"),
        ("method: bayse", 1, "Did you mean `bayes`"),
        ("training:\n  shuffle: maybe", 2, "true or false"),
        ("training:\n  batch_size: 64.5", 2, "whole number"),
        ("training:\n  batch_size: [1, 2]", 2, "move it to `parameters`"),
        ("parameters:\n  batch_size: {distribution: q_uniform, min: 1, max: 9, q: 0.5}", 2, "whole"),
        ("parameters:\n  batch_size:\n    values: 32", 3, "Did you mean `value`?"),
        ("parameters:\n  lr: {min: 0.5, max: 0.1}", 2, "min (0.5) is above max (0.1)"),
        ("parameters:\n  lr: {distribution: log_uniform_values, min: 0, max: 0.1}", 2, "not 0 and 0.1"),
        (
            "parameters:\n  lr: {distribution: log_uniform, min: 0.0001, max: 0.1}",
            2,
            "1.0001 to 1.105. Use log_uniform_values",
        ),
        ("seed: 1\nseed: 2", 2, "given twice, first on line 1"),
        ("parameters:\n  lr: [0.1]\n  learning_rate: [0.2]", 3, "same parameter as `lr`"),
        ("parameters:\n  lr:\n    values: [0.1]\n    hidden:\n      values: [1]", 4, "indent it like its neighbours"),
        ("seed: 0\nrun_capp: 3", 2, "Did you mean `run_cap`?"),
        ("epochs: 3", 1, "belongs under `training`"),
        ("parameters:\n  learning_rat: [0.1, 0.2]", 2, "Did you mean `learning_rate`?"),
        ("parameters:\n  momentum: [0.1, 0.2]", 2, "adamw has no momentum"),
        ("training:\n\tepochs: 3", 2, "tab"),
        ("```yaml\nseed: 1", 1, "Markdown fence"),
        ("parameters:\n  lr: [0.1 0.2]", 2, "Put commas"),
        ("parameters:\n  lr: {min: 0.1 max: 0.2}", 2, "comma"),
        ("training:\n  learning_rate: 0,001", 2, "comma in a number"),
        ("parameters:\n  lr: [0,001, 0,01]", 2, "comma in a number"),
        ("seed: !!python/object/apply:os.mkdir [ran]", 1, "tag !!python"),
        ("constraints:\n  - __import__('os').mkdir('ran')", 2, "a call is not allowed"),
        ("constraints: [batch_siz < 3]", 1, "Did you mean `batch_size`?"),
        ("parameters: {hidden: [1, 2]}\nconstraints: [hidden > 2]", 2, "no combination is left"),
        ("parameters: {lr: {min: 0.1, max: 0.2}}\nconstraints: [lr > 2]", 2, "none of 10,000 sampled"),
        ("parameters:\n  hidden: {values: [1, 2], when: {depth: 1}}", 2, "`depth` is not a parameter"),
        (
            "parameters:\n  hidden: {values: [1, 2], when: {size: 9}}\n  size: {values: [9, 8], when: {hidden: 1}}",
            2,
            "cycle",
        ),
        ("parameters:\n  warmup_epochs: [5, 6]\ntraining: {epochs: 4}", 2, "longer than epochs (4)"),
        ("early_terminate: {min_iter: 10}", 1, "no rung comes before"),
        ("method: grid\nparameters:\n  lr: {min: 0.1, max: 0.2}", 3, "cannot cover a continuous range"),
        ("run_cap: 100001", 1, "100000"),
        ("parameters: {hidden: {min: 1, max: 1000000000}}", 1, "1,000,000,000 points"),
        ("parameters: " + "[" * 40 + "]" * 40, 1, "nested more than 20"),
        (
            "a: &a [1,2,3,4,5,6,7,8,9]\n"
            + "\n".join(f"{b}: &{b} [{f'*{a}, ' * 9}]" for a, b in zip("abcdefg", "bcdefgh", strict=True)),
            5,
            "aliases expanded",
        ),
    ],
)
def test_a_refusal_names_the_line_and_the_cause(text, line, said):
    message = refusal(text)
    assert f"sweep.yaml:{line}: " in message
    assert said in message
    assert not Path("ran").exists()


def test_a_huge_file_is_refused():
    assert "128 KiB" in refusal("#" * 200_000)


def test_warmups_that_do_not_fit_are_left_out_and_counted():
    sweep = sweep_of("parameters: {warmup_epochs: [0, 3], epochs: [2, 4]}")
    assert len(make_sampler(sweep).specs) == 3
    assert sweep.notices == ["1 of 4 combinations are left out: warmup_epochs (3) is longer than epochs (2)."]


def test_foreign_keys_and_unused_constants_get_a_notice():
    first, second = sweep_of("program: train.py\nproject: mine\nparameters: {unused: 1}").notices
    assert first.endswith("not acted on: program, project.")
    assert "parameters.unused" in second


def test_a_field_that_the_tasks_function_replaces_must_be_named():
    write("task.py", Path(BLOBS).read_text() + "\n\ndef build_optimizer(model, lr): ...\n")
    assert read_sweep({"task": "task.py", "parameters": {"lr": [0.1, 0.2]}}).run_cap == 2
    with pytest.raises(InputError, match="`build_optimizer` replaces this setting"):
        read_sweep({"task": "task.py", "parameters": {"weight_decay": [0.1, 0.2]}})


def test_anchors_merges_and_empty_blocks():
    short = sweep_of("parameters:\n  lr: &r {min: 0.1, max: 0.5}\n  dropout: {<<: *r, max: 0.3}\ntraining:\nresources:")
    assert meaning(short) == meaning(sweep_of("parameters: {lr: {min: 0.1, max: 0.5}, dropout: {min: 0.1, max: 0.3}}"))


def test_set_changes_any_key():
    sweep = sweep_of(
        "parameters: {lr: {min: 0.1, max: 0.5}}\ntraining: {optimizer: sgd}",
        "training.optimizer.momentum=0.9",
        "parameters.lr.max=2e-1",
        "resources.workers=2",
        "parameters.schedule.eta_min=[0, 1e-3]",
    )
    spec = sweep.survey.specs[0]
    assert (
        spec.settings.training.optimizer.name,
        spec.settings.training.optimizer.momentum,
        spec.resources.workers,
    ) == (
        "sgd",
        0.9,
        2,
    )
    assert (sweep.space.parameters["lr"].distribution.high, values(sweep, "schedule.eta_min")) == (0.2, [0, 0.001])
    assert refusal("seed: 0", "training.epoch=3").startswith(
        "--set training.epoch=3: training.epoch: unknown key. Did you mean `epochs`?"
    )


SAVED_AS = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be without a mark": lambda text: text.encode("utf-16-be"),
    "cp1252 comment": lambda text: f"# Größe\n{text}".encode("cp1252"),
    "utf-8 comment": lambda text: f"# 学习率\n{text}".encode(),
    "letter case": lambda text: re.sub(
        r"(?<!name):? (grid|random|maximize|adamw|sgd|true|false|hyperband)\b",
        lambda found: found[0].upper(),
        text.replace("name: grid", "name: 'grid'"),
    ).encode(),
    "quoted numbers": lambda text: re.sub(r"(?<=[:\[,] )([\d.]+)(?=[,\]\n])", r'"\1"', text).encode(),
    "spacing": lambda text: (
        re.sub(r"(?m)^ +", lambda found: found[0] * 2, text).replace(": ", ":\t ").replace("\n", "  \n\n").encode()
    ),
    "document marks": lambda text: f"---\n{text}...\n".encode(),
}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_saved_another_way_means_the_same(sample, way):
    path = write("Größe 学习/sweep.yaml", "")
    path.write_bytes(SAVED_AS[way](sample.read_text()))
    assert path.read_bytes() != sample.read_bytes()
    assert meaning(read_sweep(path)) == meaning(read_sweep(sample))


PIECES = [
    *":-[]{},#&*!|>'\"%@`\t\n\0 ",
    "",
    "null",
    "1e999",
    "-1",
    "0",
    ".nan",
    "true",
    "<<: ",
    "? ",
    "9" * 30,
    "\u2028",
    "{}",
    "[]",
]
DAMAGE = st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(PIECES) | st.text(max_size=3))


@settings(max_examples=400)
@given(
    sample=st.sampled_from(SAMPLES),
    cuts=st.lists(DAMAGE, max_size=2),
    swaps=st.lists(st.tuples(st.integers(0, 99), st.sampled_from(PIECES)), max_size=2),
)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(sample, cuts, swaps):
    lines = sample.read_text().splitlines()
    for index, piece in swaps:
        lines[index % len(lines)] = f"{lines[index % len(lines)].partition(':')[0]}: {piece}"
    text = "\n".join(lines)
    for share, length, piece in cuts:
        at = int(share * len(text))
        text = text[:at] + piece + text[at + length :]
    Path("damaged.yaml").write_bytes(text.encode())
    try:
        sweep = read_sweep("damaged.yaml")
    except InputError as error:
        assert str(error).startswith("damaged.yaml")
    else:
        assert make_sampler(sweep).propose()


def test_the_command_exits_with_2_and_writes_nothing():
    write("task.py", "def load_data(): ...\ndef build_modle(): ...\ndef compute_loss(model, batch): ...")
    errors = run(write("sweep.yaml", "task: task.py"), status=2).stderr
    assert "sweep.yaml:1: task: " in errors
    assert "no function `build_model`. Did you mean `build_modle`?" in errors
    assert not Path("results").exists()


def test_reading_a_file_imports_neither_torch_nor_ray():
    script = f"import sys, sweeps.launch; sweeps.launch.read_draft({str(SAMPLES[0])!r}); print({{'torch', 'ray', 'pandas'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_sqlite_is_loaded_before_pyarrow_as_a_conda_environment_needs():
    script = "import sys, sweeps.reporting.reports; print(*(each for each in sys.modules if each in ('_sqlite3', 'pyarrow.lib')))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["_sqlite3", "pyarrow.lib"]


def test_likely_slips_get_a_notice():
    assert "only 0 and 1" in sweep_of("parameters: {dropout: {min: 0, max: 1}}").notices[0]
    assert "highest loss" in sweep_of("metric: {goal: maximize}").notices[0]
    assert not sweep_of("parameters: {rank: {distribution: int_uniform, min: 0, max: 1}}").notices


def test_a_joiner_is_refused_only_where_it_hides():
    assert sweep_of("name: \U0001f469\u200d\U0001f52c").name == "\U0001f469\u200d\U0001f52c"
    assert "invisible" in refusal("seed\u200d: 1")


def test_a_name_that_the_locale_cannot_write():
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "Set PYTHONUTF8=1" in run(write("sweep.yaml", "task: digits\nname: Zoë"), status=2, env=env).stderr


@pytest.mark.parametrize("values", ['"a" "b"', "'a', 'b'", '["a" "b"]', '{values: "a" "b"}'])
def test_quoted_values_in_a_row_are_told_of_their_commas(values):
    assert "need commas between them" in refusal(f"parameters:\n  label: {values}")
