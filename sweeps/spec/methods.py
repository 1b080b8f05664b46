"""The values of `method`, and what the sampler of each offers. The rest of the code asks this, and not for a name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SearchMethod:
    sampler: str
    """Its module and class in `sweeps.scheduling.samplers`. Only the chosen one is imported, since some are slow to."""
    enumerates: bool = False
    """It goes through the whole space, and so needs no run_cap."""
    ranks_paused: bool = False
    """It can tell which paused trial is the most promising, so a rung need not go by the score alone."""
    begins_in_middle: bool = False
    """Its first trial is the middle of every range. With `around`, that of any method is."""


METHODS = {
    "grid": SearchMethod("grid.GridSampler", enumerates=True),
    "random": SearchMethod("base.Sampler"),
    "sobol": SearchMethod("base.SobolSampler"),
    "bayes": SearchMethod("bayes.BayesSampler", ranks_paused=True, begins_in_middle=True),
    "tpe": SearchMethod("tpe.TpeSampler", begins_in_middle=True),
    "optuna": SearchMethod("any_optuna.AnyOptunaSampler"),
}
