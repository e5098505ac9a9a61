"""`pinfold run`."""
