"""Stand-ins for tests: a runtime with no daemon, and a scripted model server."""

from pinfold.testing._memory import InMemoryAgentRuntime
from pinfold.testing._model import ScriptedModel
from pinfold.testing._model_reply import Reply

__all__ = ["InMemoryAgentRuntime", "Reply", "ScriptedModel"]
