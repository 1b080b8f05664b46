"""Turning what a script or a `train` function logs into reports."""
