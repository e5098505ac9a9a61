"""Decides whether a patch has done its job."""
