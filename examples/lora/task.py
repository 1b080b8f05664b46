"""Fine-tunes a Hugging Face encoder with LoRA, on a `datasets` dataset with the columns `text` and `label`."""

from functools import cache
from typing import Any

import torch
from datasets import Dataset, DatasetDict
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer = cache(AutoTokenizer.from_pretrained)


def load_data(file: str = "texts.csv", encoder: str = ENCODER) -> DatasetDict:
    texts = Dataset.from_csv(file).class_encode_column("label")
    tokens = texts.map(
        lambda rows: tokenizer(encoder)(rows["text"], truncation=True, max_length=32),
        batched=True,
        remove_columns="text",
    )
    return tokens.rename_column("label", "labels").train_test_split(0.1, seed=0)


def collate(examples: list[dict[str, Any]], encoder: str = ENCODER) -> Any:
    return tokenizer(encoder).pad(examples, return_tensors="pt")


def build_model(train_set: Any, encoder: str = ENCODER, rank: int = 8) -> torch.nn.Module:
    classes = train_set.features["labels"].num_classes
    backbone = AutoModelForSequenceClassification.from_pretrained(encoder, num_labels=classes)
    return get_peft_model(backbone, LoraConfig(task_type="SEQ_CLS", r=rank, lora_alpha=2 * rank))


def compute_loss(model: torch.nn.Module, batch: Any) -> dict[str, torch.Tensor]:
    output = model(**batch)
    return {"loss": output.loss, "accuracy": (output.logits.argmax(1) == batch["labels"]).float().mean()}
