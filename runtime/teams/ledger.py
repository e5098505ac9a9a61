"""The state of a team's run, worked out from its events. No I/O.

Every process reads the same events in the same order, so all agree on who runs and who has what to answer. A message
stays in an inbox until a response names it, so a process that takes a role over finds the work that is left.

A member's message to someone whose question it is working on is an answer. Any other is a question. A turn works on the
questions that it reads, and takes up again those that led to the answers that it reads. An answer thus leads back to
an earlier question, and replies cannot go round in a circle.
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
    owed: dict[str, list[Letter]] = field(default_factory=dict)
    """For each letter in the inbox, the questions that a turn which reads it works on."""
    behind: dict[str, list[Letter]] = field(default_factory=dict)
    """For each question that it has read, those that the asker was working on."""
    working_on: list[Letter] = field(default_factory=list)
    told: set[str] = field(default_factory=set)
    """The roles that it has sent something to in this turn."""
    turns: int = 0
    usage: Usage = field(default_factory=Usage)
    response: str = ""
    is_response_cut: bool = False
    session_id: str | None = None
    error: str | None = None

    @property
    def status(self) -> Status:
        if self.stop_reason:
            return "stopped" if self.stop_reason in _ORDERLY_STOPS else "failed"
        return "lost" if self.lost else "running" if self.starts else "pending"


class Ledger:
    def __init__(self, roles: Iterable[str], coordinator: str) -> None:
        self._coordinator = coordinator
        self.members = {role: Member() for role in roles}
        self.seen: set[str] = set()
        self.has_begun = False

    @property
    def busy_roles(self) -> list[str]:
        """A member sends its messages before its response, so once this is empty only an injection can fill it."""
        return [role for role, each in self.members.items() if each.inbox and each.status in ("pending", "running")]

    def unanswered_askers(self, role: str) -> list[str]:
        """Those whom the reply of its present turn must reach."""
        member = self.members[role]
        askers = dict.fromkeys(question.origin.role for question in member.working_on)
        return [each for each in askers if each not in member.told and self.members[each].starts]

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
                self._relate(letter, role)

    def _relate(self, letter: Letter, role: str) -> None:
        if (sender := self.members.get(letter.origin.role)) is None:
            return
        sender.told.add(role)
        if role == self._coordinator:  # its replies are the team's, so it owes none to a member
            return
        reader = self.members[role]
        if answered := [each for each in sender.working_on if each.origin.role == role]:
            reader.owed[letter.message_id] = [one for each in answered for one in sender.behind[each.message_id]]
        else:
            reader.owed[letter.message_id], reader.behind[letter.message_id] = [letter], sender.working_on


def _advance(member: Member, event: NodeLifecycleEvent) -> None:
    member.lost, member.stop_reason = False, event.stop_reason
    if event.node_event_type == "node.started":
        member.starts += 1
        member.error = None
    member.error = event.error or member.error
    if event.node_event_type == "node.message_received":
        questions = {each.message_id: each for read in event.message_ids for each in member.owed.get(read, ())}
        member.working_on, member.told = list(questions.values()), set()
    if event.node_event_type == "node.response_sent":
        member.turns += 1
        member.usage += event.usage
        member.session_id = event.session_id or member.session_id
        if event.message.strip():  # a later turn with nothing to say takes no answer away
            member.response, member.is_response_cut = event.message, bool(event.metadata.get("truncated"))
        for message_id in event.message_ids:
            member.owed.pop(message_id, None)
            member.inbox.pop(message_id, None)
