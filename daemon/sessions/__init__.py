"""Live sessions: their state, their owners, their agents and what they spend."""
