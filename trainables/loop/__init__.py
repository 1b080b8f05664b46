"""The built-in training loop: building it, one update, evaluation and checkpoints."""
