"""`pinfold mcp`: jobs as tools of the Model Context Protocol, within bounds that the user sets at the start."""
