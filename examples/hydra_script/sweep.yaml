# Needs the `examples` extra.
name: hydra
program: train.py
command: ["${interpreter}", "${program}", "hydra.run.dir='${trial_dir}'", "seed=${seed}", "${args_no_hyphens}"]
metric: {name: val/accuracy, goal: maximize}
run_cap: 12

parameters:
  optimizer.lr: {distribution: log_uniform_values, min: 0.01, max: 1}
  model.hidden: [32, 128]

early_terminate: {min_iter: 3}
