"""A runner of a user's own, which knows nothing of budgets."""

from types import SimpleNamespace

from pinfold.contract.usage import Usage
from pinfold.runtime import RunResult


class ScriptedRunner:
    """Gives the replies in order, and then the last again. Each run costs a dollar and leaves a session."""

    def __init__(self, *replies, prefix="s"):
        self.replies, self.prefix, self.calls = replies or ("ok",), prefix, []

    async def run(self, agent, message, **options):
        reply = self.replies[min(len(self.calls), len(self.replies) - 1)]
        self.calls.append(SimpleNamespace(agent=agent.name, message=message, options=options))
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, RunResult):
            return reply
        usage = Usage(input_tokens=10, output_tokens=1, cost_usd=1.0)
        return RunResult(reply, usage=usage, session_id=f"{self.prefix}{len(self.calls)}")

    @property
    def messages(self):
        return [call.message for call in self.calls]

    @property
    def files(self):
        return [call.options.get("from_session_id") for call in self.calls]
