"""A runner for each kind of task. They run in the trial's own process."""
