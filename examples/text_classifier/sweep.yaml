# Needs the `examples` extra, and a texts.csv: `python make_csv.py` writes one.
name: text_classifier
task: task.py
metric: {name: val_macro_f1, goal: maximize}

parameters:
  learning_rate: [5e-5, 2e-4]
  warmup_ratio: [0, 0.2]

training:
  epochs: 2
  batch_size: 16
  schedule: linear
  gradient_accumulation: {max_gradient_norm: 1.0}
  mixed_precision: auto
