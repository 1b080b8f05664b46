name: ranges
task: digits
seed: 3
method: random
run_cap: 12
time_budget: 45m
parameters:
  learning_rate:
    distribution: log_uniform_values
    min: 0.0001
    max: 0.1
  optimizer:
    values:
      - adamw
      - sgd
  momentum:
    min: 0.5
    max: 0.99
    when:
      optimizer: sgd
  batch_size:
    values: [16, 128]
constraints:
  - batch_size * accumulation_steps <= 200
training:
  epochs: 9
  gradient_accumulation:
    accumulation_steps: 2
    max_gradient_norm: 1.5
early_terminate:
  type: hyperband
  min_iter: 2
confirm: true
