"""The commands that work on existing sessions."""
