"""Stands for the task whose curves are replayed. It takes any parameter, and is never run."""


def load_data(**settings):
    raise NotImplementedError


def build_model():
    raise NotImplementedError


def compute_loss(model, batch):
    raise NotImplementedError
