"""`pinfold pattern`."""
