"""What changes the weights: optimizers, LR schedules, weight averages, mixed precision and phase training."""
