"""A helper module of stateful.py, with state of its own."""

COUNT = 0
SETTINGS = {"level": 0}


def bump():
    global COUNT
    COUNT += 1
    return COUNT
