"""`make sweep`: what users call, on small and large inputs, beside the bare tool that does the same work."""
