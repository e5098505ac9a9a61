"""Scripts that providers run inside the sandbox: standard library only, Python 3.9 or later."""
