# The best learning_rate, 0.345, is at the upper edge of its range. Try up to 0.75.
# The finalists t0003, t0006 are tied on 2 seeds. Take the quickest to train, t0006 (0.049 s), or confirm on 4.
# It allows 12 trials. While it lies in this folder, it reuses those that still fit.
name: kept
task: /tmp/project/task.py
workdir: /tmp/project
metric: {name: val_loss, goal: minimize, summary: best}
method: sobol
run_cap: 12
parameters:
  learning_rate: {distribution: log_uniform_values, min: 0.01, max: 0.75}
  fault:
    values:
    - "none"
    - nan
    - raise
    probabilities: [0.75, 0.125, 0.125]
training: {epochs: 3, batch_size: 4}
early_terminate: true
confirm: {top: 2, seeds: 4}
