"""`pinfold completion`, and the answers that a shell asks for on Tab."""
