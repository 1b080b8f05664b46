"""The results folder, which is the only truth about a sweep."""
