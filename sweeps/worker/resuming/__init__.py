"""Checkpoints that a script or a `train` function writes itself: keeping a copy, bringing it back, joining curves."""
