"""The state of torch that a trial depends on: its device, numerical switches and random streams."""
