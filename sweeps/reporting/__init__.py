"""What the results mean: the verdict, the advice and the page."""
