"""The daemon's end of the stream to a guest."""
