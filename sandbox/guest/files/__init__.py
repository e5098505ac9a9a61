"""Reads and changes files among which an agent is at work."""
