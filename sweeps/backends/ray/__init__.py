"""Ray Tune and Ray Train as a back end. Only `backend.py` runs in the user's process, and it imports no Ray."""
