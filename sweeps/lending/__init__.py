"""Machines that lend their cores and GPUs to a running sweep, as nodes of its own Ray."""
