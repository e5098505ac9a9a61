"""Jobs: one prompt from its start to a verified patch, built from sessions."""
