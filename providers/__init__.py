"""One state machine per agent: what to launch, and how its lines become events."""

KINDS = {
    "claude-code": "claude.provider:ClaudeProvider",
    "codex": "codex.provider:CodexProvider",
    **dict.fromkeys(("opencode", "qwen-code", "openclaw")),
    "mock": "mock:MockProvider",
}
"""Where the class of each built-in kind is; None for a description in `acp/agents`.

The command line checks a name here, and so need not import them all.
"""
