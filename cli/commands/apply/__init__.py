"""`pinfold apply`."""
