"""Fine-tunes the first layer of a pretrained MiniLM, to tell which package of Python's library a docstring is from."""

import ast
import copy
import random
import sysconfig
from functools import cache
from pathlib import Path

import torch
from torch.utils.data import TensorDataset
from transformers import AutoModel, AutoTokenizer

ENCODER, TOKENS = "sentence-transformers/all-MiniLM-L6-v2", 16
PACKAGES = ["email", "asyncio", "xml", "unittest", "logging", "tkinter"]


@cache
def _encoder() -> torch.nn.Module:
    return AutoModel.from_pretrained(ENCODER, num_hidden_layers=1).eval()


def load_data() -> tuple[TensorDataset, TensorDataset]:
    """The embeddings stay frozen, so they are looked up here."""
    labels = {}
    for label, package in enumerate(PACKAGES):
        for path in sorted(Path(sysconfig.get_path("stdlib"), package).glob("**/*.py")):
            tree = ast.parse(b"" if "test" in path.parts else path.read_bytes())
            nodes = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
            labels |= {text: label for node in nodes if len((text := ast.get_docstring(node) or "").split()) >= 10}
    texts = random.Random(0).sample(sorted(labels), 640)
    encoded = AutoTokenizer.from_pretrained(ENCODER)(texts, truncation=True, max_length=TOKENS, padding=True)
    with torch.no_grad():
        tensors = _encoder().embeddings(torch.tensor(encoded["input_ids"])), torch.tensor(list(map(labels.get, texts)))
    return TensorDataset(*(part[:384] for part in tensors)), TensorDataset(*(part[384:] for part in tensors))


def build_model() -> torch.nn.Module:
    return torch.nn.ModuleList([copy.deepcopy(_encoder().encoder.layer[0]), torch.nn.Linear(384, len(PACKAGES))])


def compute_loss(model: torch.nn.ModuleList, batch: list[torch.Tensor]) -> torch.Tensor:
    hidden = model[0](batch[0])
    hidden = hidden[0] if isinstance(hidden, tuple) else hidden
    return torch.nn.functional.cross_entropy(model[1](hidden.mean(1)), batch[1])
