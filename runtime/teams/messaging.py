"""The tools with which members talk."""

from pinfold.runtime.errors import ConfigError
from pinfold.runtime.teams.agency import Agency
from pinfold.runtime.teams.channel import Channel
from pinfold.runtime.teams.events import AgentAddress, AgentBroadcastEvent, AgentMessageEvent
from pinfold.runtime.teams.transport import Transport
from pinfold.runtime.tools import Tool, tool


class MessagingToolbox:
    def __init__(
        self, transport: Transport, sender: AgentAddress | str, agency: Agency, *, run_id: str = "default"
    ) -> None:
        """`sender` is an address or a role."""
        if not isinstance(sender, AgentAddress | str):
            raise ConfigError(f"a sender is an AgentAddress or a role, not {sender!r}")
        self._channel = Channel.of(transport, agency, run_id)
        self._members = self._channel.ledger.members
        self._sender = AgentAddress(role=sender) if isinstance(sender, str) else sender
        self.tools: list[Tool] = [tool(self.send_message), tool(self.broadcast), tool(self.list_team, read_only=True)]

    async def send_message(self, to: str, content: str) -> str:
        """Send a message to one teammate. `to` is the teammate's role."""
        if to == self._sender.role or to not in self._members:
            problem = "that is your own role" if to in self._members else f"there is no role {to!r}"
            return f"Not sent: {problem}. Your teammates are: {_listed(self._teammates())}."
        sent = await self._channel.post(
            AgentMessageEvent(origin=self._sender, target=AgentAddress(role=to), content=content)
        )
        member = self._members[to]
        if sent.message_id in member.refused or (member.stop_reason and sent.message_id in member.inbox):
            return f"Not delivered: {to!r} has stopped ({member.stop_reason})."
        if member.status == "lost":
            return f"Not delivered yet: the process of {to!r} does not answer. It gets the message if it comes back."
        return f"Sent to {to!r}."

    async def broadcast(self, content: str) -> str:
        """Send a message to all teammates."""
        await self._channel.post(AgentBroadcastEvent(origin=self._sender, content=content))
        reached = [role for role in self._teammates() if self._members[role].status in ("pending", "running")]
        gone = [role for role in self._teammates() if role not in reached]
        return f"Sent to {_listed(reached)}." + (f" Not delivered to {_listed(gone)}: stopped." if gone else "")

    async def list_team(self) -> list[dict[str, str]]:
        """List the team's roles, and whether each is still running."""
        return [
            {"role": role, "agent_id": role, "status": self._members[role].status} for role in sorted(self._members)
        ]

    def _teammates(self) -> list[str]:
        return sorted(self._members.keys() - {self._sender.role})


def _listed(roles: list[str]) -> str:
    return ", ".join(map(repr, roles)) or "nobody"
