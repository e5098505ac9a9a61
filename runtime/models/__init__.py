"""The vendors' models. Each imports its SDK when it is constructed."""

from pinfold.runtime.models.anthropic import AnthropicLLM

__all__ = ["AnthropicLLM"]
