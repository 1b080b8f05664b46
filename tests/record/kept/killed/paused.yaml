name: paused
task: task.py
parameters:
  width: [2, 3, 4, 5, 6, 7, 8, 9, 10]
training: {epochs: 9, batch_size: 5, learning_rate: 0.02}
early_terminate: true
resources: {max_concurrent: 1}
