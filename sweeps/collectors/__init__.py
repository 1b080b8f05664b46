"""The record as DataFrames and files, without torch or Ray."""
