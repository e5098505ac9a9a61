"""Coding agents as runners, and tools that reach a sandbox, a folder, an MCP server or the web."""

from pinfold.runtime.sandboxed.check import CheckGoalEvaluator
from pinfold.runtime.sandboxed.folder import filesystem
from pinfold.runtime.sandboxed.mcp import mcp_tools
from pinfold.runtime.sandboxed.runner import ClaudeCodeRunner, CodexRunner, SessionRunner
from pinfold.runtime.sandboxed.sandbox import sandbox_tools
from pinfold.runtime.sandboxed.search import web_search

__all__ = [
    "CheckGoalEvaluator",
    "ClaudeCodeRunner",
    "CodexRunner",
    "SessionRunner",
    "filesystem",
    "mcp_tools",
    "sandbox_tools",
    "web_search",
]
