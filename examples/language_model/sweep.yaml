name: language_model
task: task.py
method: bayes
run_cap: 8

parameters:
  learning_rate: {distribution: log_uniform_values, min: 1e-3, max: 1e-1}
  warmup_steps: [0, 20, 60]

training:
  steps_per_epoch: 40   # validate after every 40 updates
  epochs: 6
  batch_size: 8
  schedule: smooth_cosine
  gradient_accumulation: {accumulation_steps: 2, max_gradient_norm: 1.0}

early_terminate: true
