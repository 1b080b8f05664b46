seed: 0
epochs: 9
model:
  hidden: 64
optimizer:
  _target_: torch.optim.SGD
  lr: 0.1
  momentum: 0.9
