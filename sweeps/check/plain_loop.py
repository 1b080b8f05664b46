"""The loop that a user would write for the checks' task, with its tensors on the host, to time ours against."""

import time
from typing import Any

import torch

from sweeps.worker.preparation import Preparation


def examples_per_second(preparation: Preparation, device: str, parameters: dict[str, Any]) -> float:
    """In the quickest epoch."""
    task, rates = preparation.task.module, []
    images, labels = task.load_data(examples=parameters["examples"]).tensors
    model = task.build_model(width=parameters["width"]).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(parameters["epochs"]):
        began = time.perf_counter()
        for rows in torch.randperm(len(labels)).split(parameters["batch_size"]):
            optimizer.zero_grad()
            loss = task.compute_loss(model, (images[rows].to(device), labels[rows].to(device)))["loss"]
            loss.backward()
            optimizer.step()
        loss.item()  # which waits for the device
        rates.append(len(labels) / (time.perf_counter() - began))
    return max(rates)
