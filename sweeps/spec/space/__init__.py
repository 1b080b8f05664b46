"""The search space, and the way from one of its points to the settings of a trial."""
