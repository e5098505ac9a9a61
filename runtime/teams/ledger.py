"""The state of a team's run, worked out from its events. No I/O.

Every process reads the same events in the same order, so all agree on who runs and who has what to answer. A message
stays in an inbox until a response names it, so a process that takes a role over finds the work that is left.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from pinfold.contract.usage import Usage
from pinfold.runtime.teams.events import AgentBroadcastEvent, AgentMessageEvent, NodeLifecycleEvent, TeamEvent

Letter = AgentMessageEvent | AgentBroadcastEvent
Status = Literal["pending", "running", "stopped", "failed", "lost"]

_ORDERLY_STOPS = ("idle", "stopped", "max_turns", "budget")


@dataclass
class Member:
    starts: int = 0
    stop_reason: str | None = None
    lost: bool = False
    """Its process does not answer. This alone is one process's own opinion."""
    inbox: dict[str, Letter] = field(default_factory=dict)
    refused: dict[str, Letter] = field(default_factory=dict)
    """Those that came when it had stopped."""
    turns: int = 0
    usage: Usage = field(default_factory=Usage)
    response: str = ""
    error: str | None = None

    @property
    def status(self) -> Status:
        if self.stop_reason:
            return "stopped" if self.stop_reason in _ORDERLY_STOPS else "failed"
        return "lost" if self.lost else "running" if self.starts else "pending"


class Ledger:
    def __init__(self, roles: Iterable[str]) -> None:
        self.members = {role: Member() for role in roles}
        self.seen: set[str] = set()
        self.has_begun = False

    @property
    def busy_roles(self) -> list[str]:
        """A member sends its messages before its response, so once this is empty only an injection can fill it."""
        return [role for role, each in self.members.items() if each.inbox and each.status in ("pending", "running")]

    def apply(self, event: TeamEvent) -> bool:
        """False for a repeat, and for an event that came too late to count."""
        if event.message_id in self.seen:
            return False
        self.seen.add(event.message_id)
        if isinstance(event, Letter):
            self._address(event)
        elif isinstance(event, NodeLifecycleEvent) and (member := self.members.get(event.origin.role)):
            if event.stop_reason == "idle" and member.inbox:
                return False  # a message overtook it, and the node will stay
            _advance(member, event)
        return True

    def _address(self, letter: Letter) -> None:
        self.has_begun = True
        for role, member in self.members.items():
            if isinstance(letter, AgentBroadcastEvent):
                is_for_it = not member.stop_reason
            else:
                is_for_it = letter.target is not None and letter.target.role == role
            if is_for_it and role != letter.origin.role:
                (member.refused if member.stop_reason else member.inbox)[letter.message_id] = letter


def _advance(member: Member, event: NodeLifecycleEvent) -> None:
    member.lost, member.stop_reason = False, event.stop_reason
    if event.node_event_type == "node.started":
        member.starts += 1
        member.error = None
    member.error = event.error or member.error
    if event.node_event_type == "node.response_sent":
        member.turns += 1
        member.usage += event.usage
        member.response = event.message
        for message_id in event.message_ids:
            member.inbox.pop(message_id, None)
