# Needs the four Fashion-MNIST files: `apt-get install dataset-fashion-mnist`, or --set parameters.root=FOLDER.
name: fashion_cnn
task: task.py
metric: {name: val_accuracy, goal: maximize}
method: sobol
run_cap: 12
parameters:
  learning_rate: {distribution: log_uniform_values, min: 3e-4, max: 2e-2}
  warmup_epochs: [0, 0.5]
  batch_size: [64, 128, 256]
training:
  epochs: 4
  schedule: smooth_cosine
early_terminate: true
