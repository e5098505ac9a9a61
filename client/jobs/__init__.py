"""Runs the daemon's jobs for a caller: its questions, its folder of results, and applying."""
