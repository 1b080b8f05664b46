name: argparse
program: train.py
command: ["${env}", "${interpreter}", "${program}", "--seed=${seed}", "${args}"]
metric: val_loss
run_cap: 12

parameters:
  lr: {distribution: log_uniform_values, min: 1e-3, max: 1e-1}
  batch-size: [32, 128]
  epochs: 9

early_terminate: true
confirm: true
