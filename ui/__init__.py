"""The console: pages over the daemon's public contract, served on loopback."""
