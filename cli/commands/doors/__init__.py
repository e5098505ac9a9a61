"""`pinfold acp` and `pinfold mcp`."""
