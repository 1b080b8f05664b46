"""The sweep file: read, checked and resolved, without torch or Ray."""
