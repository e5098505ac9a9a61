"""The ways to start, reach, list and destroy a sandbox."""
