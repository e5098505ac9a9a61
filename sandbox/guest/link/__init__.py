"""The guest's end of the stream to the daemon, and the sockets that it relays over it."""
