"""Turns a request for a session into a plan, or refuses it."""
