"""A small character-level transformer on the lines of Python's own help texts. Lines differ in length, so the loss is
weighted by tokens."""

import random
from collections.abc import Iterator
from pydoc_data.topics import topics

import torch
from torch import nn
from torch.utils.data import IterableDataset

LONGEST, PAD = 64, 0


class Stream(IterableDataset):
    def __init__(self, lines: list[torch.Tensor]) -> None:
        self.lines = lines

    def __iter__(self) -> Iterator[torch.Tensor]:
        return iter(random.sample(self.lines, len(self.lines)))


def load_data() -> tuple[Stream, list[torch.Tensor]]:
    texts = sorted({line.strip() for topic in topics.values() for line in topic.splitlines() if len(line.split()) > 2})
    lines = [torch.tensor(list(text.encode("ascii", "replace")[:LONGEST])) for text in texts]
    random.shuffle(lines)
    return Stream(lines[300:]), lines[:300]


def collate(examples: list[torch.Tensor]) -> torch.Tensor:
    return nn.utils.rnn.pad_sequence(examples, batch_first=True, padding_value=PAD)


class Model(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.characters, self.positions = nn.Embedding(128, width), nn.Embedding(LONGEST, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 2 * width, 0.0, batch_first=True, norm_first=True)
            for _ in range(depth)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 128))

    def forward(self, characters: torch.Tensor) -> torch.Tensor:
        length = characters.shape[1]
        hidden = self.characters(characters) + self.positions.weight[:length]
        mask = nn.Transformer.generate_square_subsequent_mask(length, device=hidden.device)
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        return self.head(hidden)


def build_model(width: int = 48, depth: int = 2) -> nn.Module:
    return Model(width, depth)


def compute_loss(model: nn.Module, batch: torch.Tensor) -> dict[str, torch.Tensor]:
    targets = batch[:, 1:]
    loss = nn.functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), targets.flatten(), ignore_index=PAD)
    return {"loss": loss, "count": (targets != PAD).sum()}
