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
from sweeps.spec.reading.validation import all_keys
from tests.helpers import events, finish, install_wheel, read_sweep, run, run_on_ray, write
from tests.reporting.browser import chromium
from tools.reference import generated

PAGES = {str(path.relative_to(ROOT)): path.read_text() for path in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]}
SCHEMA = json.loads((ROOT / "docs/sweep.schema.json").read_text())
# What each page's sweeps must find. Its Python examples have assertions of their own.
OUTCOMES = {
    "README.md": lambda found: 0.1 < found["script"].best.lr < 0.9 and "stopped" in set(found["script"].trials.status),
    "docs/migrating.md": lambda found: found["sweep"].best.lr == found["sweep"].trials.lr.min(),
    "docs/how-to/script.md": lambda found: found["sweep"].best.score == 0.0016,
    "docs/how-to/config-files.md": lambda found: list(found["sweep"].best_params.values()) == [0.4, 128],
    "docs/how-to/ray-tune.md": lambda found: found["sweep"].best.score == pytest.approx(25 * 0.2**18),
    "docs/how-to/reinforcement-learning.md": lambda found: found["sweep"].best.epsilon == 0.1,
    "docs/how-to/several-gpus.md": lambda found: found["sweep"].best[["lr", "workers_used"]].tolist() == [0.2, 2],
    "docs/how-to/two-machines.md": lambda found: found["sweep"].best.learning_rate == 0.01,
    "docs/how-to/small-to-large.md": lambda found: (
        found["small"].best.lr in set(found["large"].trials.lr) and 0.003 < found["large"].best.lr < 0.02
    ),
    "docs/how-to/comparing.md": lambda found: found["after"].best.score < found["before"].best.score,
    "docs/how-to/slurm.md": lambda found: found["sweep"].best.learning_rate == 0.01,
    "docs/how-to/resuming.md": lambda found: found["sweep"].best.score == pytest.approx(25 * 0.2**18),
    "docs/how-to/steering.md": lambda found: (
        {3e-3, found["short"].best.learning_rate} < set(found["sweep"].trials.learning_rate)
        and found["optuna"].best.val_accuracy > 0.8
    ),
    "docs/how-to/following.md": lambda found: found["sweep"].best.score == 0,
    "docs/how-to/several-objectives.md": lambda found: found["sweep"].pareto.hidden.nunique() > 1,
    "docs/how-to/final-model.md": lambda found: found["sweep"].refit.train_accuracy > 0.95,
    "docs/reference/task.md": lambda found: found["sweep"].best.step_size == 0.4,
}


def check_sweep_file(path):
    jsonschema.validate(YAML(typ="safe").load(path), SCHEMA)
    assert read_sweep(path).run_cap


def blocks_of(page):
    return re.findall(r"```(\w+)\n(.*?)```", PAGES[page], re.DOTALL)


def follow(page, run_sweep, **options):
    """Saves each block that opens with a file's name, runs the others, and gives the results by their folders' names."""
    for language, code in blocks_of(page):
        if named := re.match(r"# (\w+\.(py|yaml))\n", code):
            write(named[1], code)
        elif language == "python":
            finish(Launch([sys.executable, write("example.py", code)], **options))
        elif language == "sh":
            for command in re.findall(r"^(?:python -m sweeps.|sweeps )run (.*)", code, re.MULTILINE):
                assert re.search("Winner|Forecast", run_sweep(*shlex.split(command, comments=True), **options).stdout)
    for path in set(Path().glob("*.yaml")) - {Path("settings.yaml")}:
        jsonschema.validate(YAML(typ="safe").load(path), SCHEMA)
    if not Path("results").exists():  # its command needs a cluster, for which tests/runtime and tests/clusters stand
        run_sweep("sweep.yaml")
    return {folder.name: load_results(folder) for folder in Path("results").iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize("page", OUTCOMES)
def test_a_pages_examples(page):
    in_turns = ["--set=resources.max_concurrent=1"] * ("{around:" in PAGES[page])  # so that the search repeats
    assert OUTCOMES[page](follow(page, lambda *words, **options: run(*words, *in_turns, **options)))


@pytest.mark.slow
def test_the_tutorial_runs_as_written_from_an_installed_wheel():
    installed = {"PYTHONPATH": install_wheel()}
    results = follow("docs/tutorial.md", run_on_ray, env=installed)["rings"]
    assert (
        len(results.trials) > 17 and results.best.val_loss < results.trials.val_loss[results.trials.baseline].item() / 2
    )


def test_no_example_goes_unrun():
    for page in PAGES.keys() - OUTCOMES.keys() - {"docs/tutorial.md"}:
        for language, code in blocks_of(page):
            first, _, rest = code.partition("\n")
            assert language == "text" or (first.startswith("# examples/") and (ROOT / first[2:]).read_text() == rest)


def test_the_readmes_links_lead_somewhere():
    """`make docs` checks those of the other pages."""
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", PAGES["README.md"])):
        assert (ROOT / target).exists()
        assert not anchor or re.search(f"(?im)^#+ {anchor.replace('-', ' ')}$", PAGES[target])


def test_the_generated_pages_are_current_and_describe_every_key():
    for path, text in generated().items():
        assert path.read_text() == text, "run python -m tools.reference"
    rows = re.findall(r"^\| \[?`(\w+)`.*\| (.*) \|$", PAGES["docs/reference/keys.md"], re.MULTILINE)
    assert sorted(name for name, meaning in rows if meaning) == sorted(key[-1] for key in all_keys())


def test_the_json_schema_refuses_mistakes():
    for mistake in ({"run_capp": 1}, {"training": {"optimizer": "adamx"}}, {"parameters": {"lr": {"values": 3}}}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"task": "digits"} | mistake, SCHEMA)


def _needs(name):
    if name == "fashion_cnn" and not Path("/usr/share/datasets/fashion-mnist").exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    if name in ("text_classifier", "lora", "trainer_script"):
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
    run("example/sweep.yaml", "--output", "out", *(f"--set={each}" for each in ["run_cap=1", *shorter]))
    assert least < load_results("out").best[metric] <= most


@pytest.mark.slow
def test_the_lora_example_stops_within_its_epoch_and_keeps_small_checkpoints():
    shutil.copytree(ROOT / "examples/lora", "example")
    _needs("lora")
    check_sweep_file(Path("example/sweep.yaml"))
    changes = ["parameters.learning_rate=[1e-6, 2e-3]", "parameters.rank=16", "resources.max_concurrent=1"]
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "metric", "changes"),
    [
        ("trainer_script", "eval_loss", {"lora_rank": 4, "num_train_epochs": 3, "layers": 2, "examples": 300}),
        ("lightning_script", "val_loss", {"max_epochs": 4}),
    ],
)
def test_a_script_that_pauses_ends_with_the_curve_of_one_that_does_not(name, metric, changes):
    shutil.copytree(ROOT / "examples" / name, "example")
    _needs(name)
    check_sweep_file(Path("example/sweep.yaml"))
    changes = changes | {"learning_rate": [1e-4, 3e-3]}
    one_by_one = "--set=resources.max_concurrent=1"  # so that the better setting, which comes first, has to pause
    said = run_on_ray(
        "example/sweep.yaml", "--output=out", one_by_one, *(f"--set=parameters.{k}={v}" for k, v in changes.items())
    )
    assert "starts over" not in said.stderr and len(events("out", "start")) > 2
    run("out/best.yaml", "--output=unbroken")
    paused, unbroken = load_results("out"), load_results("unbroken").epochs[metric].tolist()
    assert paused.epochs[metric][paused.epochs.trial_id == paused.best.trial_id].tolist() == unbroken
    assert len(set(unbroken)) >= 3 and paused.trials.status[1] == "stopped"


@pytest.mark.slow
def test_the_sites_search_works_from_a_file_on_a_phone():
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "-q", "-d", Path("site").absolute()], cwd=ROOT, check=True)
    with chromium() as browser, browser.new_context(offline=True, viewport={"width": 390, "height": 800}) as context:
        (page := context.new_page()).goto(Path("site/reference/keys.html").absolute().as_uri())
        assert page.locator("table").evaluate_all("all => all.every(each => each.getBoundingClientRect().right <= 390)")
        page.mouse.wheel(0, 3000)
        page.locator("header label.md-header__button[for=__search]").click()
        page.get_by_role("textbox", name="Search").press_sequentially("lender drains")
        page.locator(".md-search-result__link", has_text="Run on Slurm").first.click()
        assert "sbatch --array" in page.locator("article.md-content__inner").inner_text()
