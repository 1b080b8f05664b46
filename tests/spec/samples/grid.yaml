# A grid, in the short forms.
name: grid
task: digits
method: grid
metric: {name: val_accuracy, goal: maximize}
parameters:
  learning_rate: [0.0005, 0.001, 0.01]
  warmup_epochs: [0, 1]
  batch_size: {values: [32, 64]}
  hidden: 48
training:
  epochs: 4
  shuffle: false
  optimizer: adamw
