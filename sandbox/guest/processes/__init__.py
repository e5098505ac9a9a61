"""Starts, lists, limits and ends the sandbox's processes."""
