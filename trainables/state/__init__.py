"""The state that a task keeps in Python objects: seeing it change, and saving what can be saved."""
