"""Stand-ins for tests: a runtime with no daemon, and a scripted model server."""
