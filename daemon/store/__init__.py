"""The database, and each session's way into it."""
