program: train.py
parameters:
  x: [1, 2]
