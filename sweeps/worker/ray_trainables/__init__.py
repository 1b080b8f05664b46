"""Tune functions, Trainable classes and Train loops as the task of a trial. Only Ray's public names are replaced."""
