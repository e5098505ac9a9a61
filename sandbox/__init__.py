"""Backends, the guest that runs in each sandbox, the link to it, and the workspace."""
