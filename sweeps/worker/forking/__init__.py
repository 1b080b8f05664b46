"""Starting a trial's process quickly, as a fork of a template that has imported the task and loaded its data."""
