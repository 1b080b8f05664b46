"""The manual's examples run, and its reference is the schema's."""

import contextlib
import json
import math
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from benchmarks.harness import ROOT, SWEEP, Launch
from sweeps import load_results
from sweeps.spec.json_schema import json_schema
from sweeps.spec.reading.validation import all_keys
from tests.helpers import finish, read_sweep, run_on_ray, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SCHEMA = json.loads((ROOT / "docs/sweep.schema.json").read_text())


def check_sweep_file(path):
    jsonschema.validate(YAML(typ="safe").load(path), SCHEMA)
    assert read_sweep(path).run_cap


@pytest.mark.parametrize(
    "page", [each for each in PAGES if re.search("```(python|yaml)", each.read_text())], ids=lambda path: path.name
)
@pytest.mark.slow
def test_a_pages_examples(page):
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL):
        named = re.match(r"# (\w+\.(py|yaml))\n", code)
        path = write(named[1] if named else f"example.{language}", code)
        if language == "yaml":
            check_sweep_file(path)
        elif language == "python" and not named:
            finish(Launch([sys.executable, path]))
        elif language == "sh":
            for command in re.findall(r"^python -m sweeps.run (.*)", code, re.MULTILINE):
                assert re.search("Winner|Forecast", run_on_ray(*shlex.split(command, comments=True)).stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or re.search(f"(?im)^#+ {anchor.replace('-', ' ')}$", path.read_text())


def test_the_reference_lists_exactly_the_schemas_keys():
    keys = all_keys()
    leaves = {".".join(key).removeprefix("training.") for key in keys if not any(other[:-1] == key for other in keys)}
    listed = set()
    for page in ("sweep-file.md", "training.md"):
        for table in re.findall(r"\| key \|.*?\n\n", (ROOT / "docs" / page).read_text(), re.DOTALL):
            listed.update(
                name for row in table.strip().splitlines() for name in re.findall("`(.+?)`", row.split("|")[1])
            )
    assert listed == leaves | {"training"}


def test_the_json_schema_is_current_and_refuses_mistakes():
    assert json_schema() == SCHEMA
    for mistake in ({"run_capp": 1}, {"training": {"optimizer": "adamx"}}, {"parameters": {"lr": {"values": 3}}}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"task": "digits"} | mistake, SCHEMA)


def _needs(name):
    if name == "fashion_cnn" and not Path("/usr/share/datasets/fashion-mnist").exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    if name in ("text_classifier", "lora"):
        from huggingface_hub import try_to_load_from_cache

        if not try_to_load_from_cache("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"):
            pytest.skip("needs sentence-transformers/all-MiniLM-L6-v2 in the Hugging Face cache")
        subprocess.run([sys.executable, "example/make_csv.py"], check=True)


@pytest.mark.parametrize(
    ("name", "metric", "least", "most"),
    [
        ("argparse_script", "val_accuracy", 0.5, 1),
        ("hydra_script", "val/accuracy", 0.5, 1),
        ("wandb_script", "val_loss", 0, math.log(10) / 2),  # half the loss of guessing among ten digits
        ("fashion_cnn", "test_accuracy", 0.5, 1),
        ("language_model", "val_loss", 1, 3),  # letter frequencies alone give about 3.1, and below 1 it sees the answer
        ("lightning", "val_accuracy", 0.5, 1),
        ("text_classifier", "val_macro_f1", 0.1, 1),
    ],
)
@pytest.mark.slow
def test_a_short_run_of_an_example(name, metric, least, most):
    shutil.copytree(ROOT / "examples" / name, "example")
    _needs(name)
    check_sweep_file(Path("example/sweep.yaml"))
    shorter = (
        ["training.epochs=2"]
        if name == "lightning" or name.endswith("_script")
        else ["training.epochs=1", f"training.steps_per_epoch={10 if name == 'text_classifier' else 60}"]
    )
    run_on_ray("example/sweep.yaml", "--output", "out", *(f"--set={each}" for each in ["run_cap=1", *shorter]))
    assert least < load_results("out").best[metric] <= most


@pytest.mark.slow
def test_the_lora_example_stops_within_its_epoch_and_keeps_small_checkpoints():
    shutil.copytree(ROOT / "examples/lora", "example")
    _needs("lora")
    check_sweep_file(Path("example/sweep.yaml"))
    changes = ["parameters.learning_rate=[1e-6, 1e-3, 2e-3]", "parameters.rank=16", "resources.max_concurrent=1"]
    changes += ["early_terminate.min_iter=2"]
    sizes = set()
    with Launch([*SWEEP, "example/sweep.yaml", "--output", "out", *(f"--set={each}" for each in changes)]) as launch:
        while launch.poll() is None:
            with contextlib.suppress(FileNotFoundError):
                sizes |= {(each.stem, each.stat().st_size) for each in Path("out").glob("checkpoints/*/*.pt")}
            time.sleep(0.1)
        finish(launch)
    results, largest = load_results("out"), dict(sorted(sizes))
    assert largest["weights"] + largest["progress"] < Path("out/best.pt").stat().st_size / 20
    assert results.trials.epochs_run.min() < results.best.epochs_run == 1
    assert results.best.test_accuracy > 0.5
