"""The vendors' models. Each imports its SDK when it is constructed."""

from pinfold.runtime.models.anthropic import AnthropicLLM
from pinfold.runtime.models.gemini import GeminiLLM
from pinfold.runtime.models.openai import OpenAILLM

__all__ = ["AnthropicLLM", "GeminiLLM", "OpenAILLM"]
