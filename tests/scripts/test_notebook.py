"""The example notebook in a real kernel, with its sweep's cell run again before and after an edit."""

import sys

import nbformat
import pytest

from benchmarks.harness import ROOT, Launch
from tests.helpers import events, finish

pytestmark = pytest.mark.slow


def test_running_a_cell_again_trains_nothing_and_editing_a_helper_retrains():
    notebook = nbformat.read(ROOT / "examples/notebook/sweep.ipynb", 4)
    sources = [cell.source for cell in notebook.cells[1:]]
    helper, sweep = sources[1], sources[3]
    more = [*sources, helper.replace("ReLU", "Tanh"), sweep]
    notebook.cells += map(nbformat.v4.new_code_cell, more)
    nbformat.write(notebook, "sweep.ipynb")
    script = "import nbclient, nbformat; nbformat.write(nbclient.execute(nbformat.read('sweep.ipynb', 4)), 'ran.ipynb')"
    finish(Launch([sys.executable, "-c", script]))
    kinds = "".join(each["event"][0] for each in events("results/notebook") if each["event"] in ("launch", "start"))
    assert kinds == "lssss" + "l" + "lssss"
    cells = nbformat.read("ran.ipynb", 4).cells
    shown = [each.data["text/html"] for each in cells[4].outputs if "data" in each]
    assert "4/4 trials" in shown[0]
    assert "<table" in shown[1]
    assert not [each for each in cells[4].outputs if each.get("name") == "stderr"]
    parameters, accuracy = eval(cells[5].outputs[0].data["text/plain"])
    assert (set(parameters), accuracy > 0.9) == ({"lr", "hidden"}, True)
