# Needs the `examples` extra.
name: lightning_script
program: train.py
command: ["${interpreter}", "${program}", "--seed=${seed}", "${args}"]
metric: val_loss

parameters:
  learning_rate: [1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-1]
  max_epochs: 9

early_terminate: true
