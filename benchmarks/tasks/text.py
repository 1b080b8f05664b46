"""Which module of Python's standard library a piece of source is from, tokenised in the dataset by a real tokenizer."""

import os
import sysconfig
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from torch import nn
from torch.utils.data import Dataset

os.environ["TOKENIZERS_PARALLELISM"] = "false"
PACKAGES, LENGTH, BUCKETS = ("asyncio", "email", "logging", "multiprocessing", "xml"), 96, 2048


class Texts(Dataset):
    def __init__(self, rows: list[tuple[str, int]]) -> None:
        self.rows = rows
        self.tokenizer = Tokenizer.from_file(
            hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json")
        )
        self.tokenizer.enable_truncation(LENGTH)
        self.tokenizer.enable_padding(length=LENGTH)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        text, label = self.rows[index]
        return torch.tensor(self.tokenizer.encode(text).ids), label


def load_data() -> tuple[Texts, Texts]:
    rows = []
    for label, package in enumerate(PACKAGES):
        files = sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py"))
        source = " ".join(word for file in files for word in file.read_text().split())
        rows += [(source[start : start + 250], label) for start in range(0, len(source), 250)]
    return Texts([row for at, row in enumerate(rows) if at % 6]), Texts(rows[::6])


def build_model() -> nn.Module:
    layers = nn.Conv1d(32, 32, 3), nn.ReLU(), nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(32, len(PACKAGES))
    return nn.ModuleList([nn.Embedding(BUCKETS, 32), nn.Sequential(*layers)])


def compute_loss(model: nn.ModuleList, batch: list[torch.Tensor]) -> torch.Tensor:
    embed, classify = model
    return nn.functional.cross_entropy(classify(embed(batch[0] % BUCKETS).transpose(1, 2)), batch[1])
