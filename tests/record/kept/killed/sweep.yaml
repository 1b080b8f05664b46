name: killed
task: task.py
parameters:
  width: [2, 4, 8]
training: {epochs: 6, batch_size: 5, learning_rate: 0.05}
resources: {max_concurrent: 1}
