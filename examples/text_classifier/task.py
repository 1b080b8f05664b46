"""Fine-tunes a Hugging Face encoder on a CSV file with the columns `text` and `label`."""

import csv
from functools import cache
from typing import Any

import torch
from sklearn.metrics import f1_score
from transformers import AutoModelForSequenceClassification, AutoTokenizer

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer = cache(AutoTokenizer.from_pretrained)


def load_data(file: str = "texts.csv", encoder: str = ENCODER, max_length: int = 32) -> list[dict[str, Any]]:
    with open(file, newline="", encoding="utf-8") as lines:
        rows = list(csv.DictReader(lines))
    labels = sorted({row["label"] for row in rows})
    return [
        {
            **tokenizer(encoder)(row["text"], truncation=True, max_length=max_length),
            "labels": labels.index(row["label"]),
        }
        for row in rows
    ]


def collate(examples: list[dict[str, Any]], encoder: str = ENCODER) -> Any:
    return tokenizer(encoder).pad(examples, return_tensors="pt")


def build_model(train_set: Any, encoder: str = ENCODER) -> torch.nn.Module:
    classes = 1 + max(example["labels"] for example in train_set)
    return AutoModelForSequenceClassification.from_pretrained(encoder, num_labels=classes)


def compute_loss(model: torch.nn.Module, batch: Any) -> torch.Tensor:
    return model(**batch).loss


def evaluate(model: torch.nn.Module, loader: Any) -> dict[str, float]:
    true, predicted = [], []
    for batch in loader:
        true += batch["labels"].tolist()
        predicted += model(**batch).logits.argmax(1).tolist()
    return {"macro_f1": f1_score(true, predicted, average="macro")}
