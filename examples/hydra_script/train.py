"""A Hydra script that writes TensorBoard scalars into the folder of its run."""

import hydra
import torch
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig
from sklearn.datasets import load_digits
from tensorboardX import SummaryWriter
from torch import nn


@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(config: DictConfig) -> None:
    torch.manual_seed(config.seed)
    pixels, digits = load_digits(return_X_y=True)
    images, labels = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
    model = nn.Sequential(nn.Linear(64, config.model.hidden), nn.ReLU(), nn.Linear(config.model.hidden, 10))
    optimizer = hydra.utils.instantiate(config.optimizer, model.parameters())
    with SummaryWriter(HydraConfig.get().runtime.output_dir) as writer:
        for epoch in range(config.epochs):
            for batch in torch.randperm(1400).split(64):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
                optimizer.step()
            writer.add_scalar("val/accuracy", (model(images[1400:]).argmax(1) == labels[1400:]).float().mean(), epoch)
            writer.flush()


if __name__ == "__main__":
    main()
