"""JSON-RPC on the daemon's socket: connections, framing, quotas and streams."""
