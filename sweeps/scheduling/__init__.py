"""What to try, when to stop it, and what comes next. No Ray here, so that it can be replayed."""
