# Needs the `examples` extra, and a texts.csv: `python make_csv.py` writes one.
name: lora
task: task.py

parameters:
  learning_rate: [1e-4, 1e-3, 1e-2]
  rank: [4, 16]

training:
  epochs: 1
  evaluations_per_epoch: 6
  batch_size: 8
  schedule: {name: wsd, warmup_ratio: 0.1, decay_ratio: 0.3}
  gradient_accumulation: {max_gradient_norm: 1.0}

early_terminate: true
