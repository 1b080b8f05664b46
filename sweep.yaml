# The quick start: python -m sweeps.run sweep.yaml
name: digits
task: digits                  # built in; for your own model, the path of a .py file
metric: val_loss
method: bayes
run_cap: 32

parameters:
  learning_rate: {distribution: log_uniform_values, min: 1e-3, max: 3e-1}
  warmup_epochs: [0, 1, 3]
  batch_size: [16, 32, 64, 128]

training:
  epochs: 27

early_terminate: true         # stop trials that fall behind
confirm: {top: 3, seeds: 3}   # retrain the finalists on fresh seeds
