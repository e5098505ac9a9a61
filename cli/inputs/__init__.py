"""Reads the values of flags, and the files that they name."""
