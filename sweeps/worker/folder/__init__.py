"""A trial's files: the launch's snapshot, the tree that is made from it, and what the trial reads and writes."""
