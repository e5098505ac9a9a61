"""Plumbing that several parts need, and that knows nothing of sessions."""
