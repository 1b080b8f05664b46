"""The one loop of a launch: it records what the back end reports, and acts on what the scheduler decides."""
