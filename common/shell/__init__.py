"""Reads a check's shell command, and rewrites it so that no failure in it goes unnoticed."""
