"""Fills the workspace, and finds what has changed in it."""
