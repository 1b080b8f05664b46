"""A two-layer transformer that predicts the next character of Python's own help texts."""

from pydoc_data.topics import topics

import torch
from torch import nn
from torch.utils.data import TensorDataset

CONTEXT, WIDTH = 24, 32


def load_data() -> tuple[TensorDataset, TensorDataset]:
    text = " ".join(" ".join(topics.values()).split()).encode("ascii", "ignore")
    windows = torch.tensor(list(text)).unfold(0, CONTEXT + 1, CONTEXT + 1)
    windows = windows[torch.randperm(len(windows), generator=torch.Generator().manual_seed(0))]
    return TensorDataset(windows[:2048]), TensorDataset(windows[2048:2560])


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.characters, self.positions = nn.Embedding(128, WIDTH), nn.Parameter(torch.randn(CONTEXT, WIDTH))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, 0.0, batch_first=True) for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, 128)

    def forward(self, characters: torch.Tensor) -> torch.Tensor:
        hidden = self.characters(characters) + self.positions
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT, device=hidden.device)
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        return self.head(hidden)


def build_model() -> nn.Module:
    return Transformer()


def compute_loss(model: nn.Module, batch: list[torch.Tensor]) -> torch.Tensor:
    (windows,) = batch
    return nn.functional.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())
