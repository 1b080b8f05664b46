"""`--dry-run`: what a sweep would do and cost, without Ray and without writing results."""
