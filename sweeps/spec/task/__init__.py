"""What a sweep trains: a file or a module, functions from the caller, or a command."""
