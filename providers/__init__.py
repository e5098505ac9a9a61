"""One state machine per agent: what to launch, and how its lines become events."""
