"""python -m sweeps.check: tries a trial's whole way on this machine's GPU, without Ray."""
