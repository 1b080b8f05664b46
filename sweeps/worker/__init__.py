"""What runs on a node: the templates, the trials' processes and the host that watches each. No Ray here."""
