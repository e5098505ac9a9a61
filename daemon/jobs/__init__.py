"""Jobs: one prompt from its start to a judged patch, built from sessions."""
