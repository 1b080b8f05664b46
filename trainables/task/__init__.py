"""The user's task: importing it, reading its signatures, routing parameters to it, and reading what it returns."""
