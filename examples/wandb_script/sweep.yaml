# A Weights & Biases sweep file. Needs the `examples` extra.
name: wandb
program: train.py
method: bayes
run_cap: 12
metric: {name: val_loss, goal: minimize}
parameters:
  learning_rate: {distribution: log_uniform_values, min: 0.003, max: 1}
  weight_decay: {values: [0, 0.0001, 0.001]}
early_terminate: {type: hyperband, min_iter: 3}
