"""The proxy for the hosts that a sandbox may reach."""
