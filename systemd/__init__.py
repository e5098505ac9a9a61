"""Unit files, and what fits them to an installation."""
