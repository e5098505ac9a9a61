"""Servers through which editors and other agents run jobs. Each is a client of the daemon."""
