"""From the task's datasets to each worker's batches."""
