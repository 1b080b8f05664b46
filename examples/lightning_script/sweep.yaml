# Needs the `examples` extra.
name: lightning_script
program: train.py
command: ["${interpreter}", "${program}", "--out=${trial_dir}", "--seed=${seed}", "${args}"]
metric: {name: val_loss, file: "${trial_dir}/lightning_logs/*/metrics.csv"}

parameters:
  learning_rate: [1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-1]
  max_epochs: 9

resume:
  checkpoint: "*.ckpt"
  args: ["--resume=${checkpoint}"]
early_terminate: true
