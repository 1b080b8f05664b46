"""The ways of choosing which settings to try next."""

from importlib import import_module

from sweeps.scheduling.samplers.base import Sampler
from sweeps.spec.sweep import Sweep


def make_sampler(sweep: Sweep) -> Sampler:
    module, _, name = sweep.offers.sampler.partition(".")
    return getattr(import_module(f"{__name__}.{module}"), name)(sweep)
