"""Puts back the part of a file that is a test or launches tests, and keeps the patch's other changes to that file."""
