name: kept
task: task.py
method: sobol
run_cap: 8
parameters:
  learning_rate: {distribution: log_uniform_values, min: 0.01, max: 0.5}
  fault: {values: [none, nan, raise], probabilities: [0.75, 0.125, 0.125]}
training: {epochs: 3, batch_size: 4}
early_terminate: true
confirm: {top: 2, seeds: 2}
