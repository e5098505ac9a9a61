"""Every agent that speaks the Agent Client Protocol. Each is a description: `agents/` has those that we ship."""
