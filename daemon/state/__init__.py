"""The state of a session and every change to it. Nothing here does I/O or reads a clock."""
