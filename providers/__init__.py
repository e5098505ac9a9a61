"""One state machine per agent: what to launch, and how its lines become events."""

KINDS = ("claude-code", "codex", "opencode", "qwen-code", "openclaw", "mock")
"""Those that are built in. The command line checks a name here, and so need not import them all."""
