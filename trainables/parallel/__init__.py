"""The workers of one trial: their process group, and the clocks that each keeps."""
