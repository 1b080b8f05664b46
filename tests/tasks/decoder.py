"""A small Hugging Face decoder with tied weights: whole, with LoRA, or with LoRA on a 4-bit base."""

import os
import time

import torch
from torch.utils.data import TensorDataset
from transformers import BitsAndBytesConfig, LlamaConfig, LlamaForCausalLM


def load_data():
    starts = torch.randint(40, (41, 1), generator=torch.Generator().manual_seed(0))
    tokens = starts + torch.arange(12)
    return TensorDataset(tokens[:25]), TensorDataset(tokens[25:33]), TensorDataset(tokens[33:])


def base(width=128):
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": 2, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=64, tie_word_embeddings=True, **sizes))


def build_model(kind="whole"):
    if kind == "whole":
        return base()
    from peft import LoraConfig, get_peft_model

    if kind == "qlora":
        model = LlamaForCausalLM.from_pretrained("base", quantization_config=BitsAndBytesConfig(load_in_4bit=True))
    else:
        model = base()
    return get_peft_model(model, LoraConfig(r=2, target_modules=["q_proj", "v_proj"]))


def compute_loss(model, batch):
    model.calls = getattr(model, "calls", 0) + model.training
    while model.calls > 7 and os.path.exists("hold"):
        time.sleep(0.05)
    return model(input_ids=batch[0], labels=batch[0]).loss


def evaluate(model, loader):
    (tokens,) = next(iter(loader))
    written = model.generate(input_ids=tokens[:2, :4], max_new_tokens=2, do_sample=False)
    return {"right": (written == tokens[:2, : written.shape[1]]).float().mean()}
