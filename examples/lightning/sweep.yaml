# Needs the `examples` extra.
name: lightning
task: task.py
run_cap: 10

parameters:
  learning_rate: {distribution: log_uniform_values, min: 3e-4, max: 1e-1}
  batch_size: [32, 128]
  hidden: [32, 128]

early_terminate: true
