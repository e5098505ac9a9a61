"""A set-up command: running it, keeping its secrets, saving what it leaves, and knowing when that is stale."""
