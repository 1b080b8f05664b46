"""The training settings and their field types. Nothing here imports torch."""
