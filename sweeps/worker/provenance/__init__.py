"""Which version of the code a launch runs, and which files its trials read."""
