"""`pinfold doctor`."""
