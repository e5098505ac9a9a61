"""`pinfold ui`."""
