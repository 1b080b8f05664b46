"""`python -m sweeps.init`: from a command that someone types to a sweep file that runs."""
