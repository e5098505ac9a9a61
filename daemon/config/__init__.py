"""The daemon's settings: their shape, their file, and edits while it runs."""
