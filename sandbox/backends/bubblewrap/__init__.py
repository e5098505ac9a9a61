"""Sandboxes made of namespaces, on the host's own system."""
