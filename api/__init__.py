"""Pinfold runs coding agents in one sandbox per session."""
