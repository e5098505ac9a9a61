"""Which session has which sandbox, and what is put into it."""
