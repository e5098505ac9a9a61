"""`pinfold check`, `init` and `trust`."""
