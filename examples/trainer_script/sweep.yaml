# Needs the `examples` extra, and a texts.csv: `python make_csv.py` writes one.
name: trainer_script
program: train.py
command:
  - ${interpreter}
  - ${program}
  - --output_dir=out
  - --seed=${seed}
  - --eval_strategy=epoch
  - --save_strategy=no
  - --report_to=none
  - --use_cpu  # delete this on a GPU
  - ${args}
metric: eval_loss

parameters:
  learning_rate: [1e-4, 1e-3, 5e-3]
  lora_rank: [4, 16]
  num_train_epochs: 9

resources: {workers: 2}  # as torchrun would start it
early_terminate: true
