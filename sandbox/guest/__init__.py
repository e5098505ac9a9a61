"""PID 1 of every sandbox: standard library only, Python 3.9 or later, relative imports only."""
