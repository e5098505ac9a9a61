"""The RPC server, session supervision and the store."""
