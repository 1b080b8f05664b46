"""From indices to batches: reading a dataset's examples, in loader processes, and once for all the trials of a node."""
