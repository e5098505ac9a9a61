"""The proxy for model calls, which adds the key and counts tokens."""
