# Replays t0003, which scored 0.035920081266130395.
name: kept-best
task: /tmp/project/task.py
workdir: /tmp/project
metric: {name: val_loss, goal: minimize, summary: best}
parameters:
  learning_rate: {value: 0.34462032122229014}
  fault:
    value: "none"
training: {epochs: 3, batch_size: 4}
