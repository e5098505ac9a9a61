"""What a store of conversations does, and the store in memory."""

import json
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal, Protocol

from pinfold.contract.errors import Conflict, InvalidParams, NotFound


def _new_id() -> str:
    return uuid.uuid4().hex


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True, kw_only=True)
class StoredConversation:
    id: str
    agent_name: str
    model: str | None
    created_at: datetime
    updated_at: datetime
    metadata: dict[str, Any]


@dataclass(frozen=True)
class CanonicalMessagePart:
    type: str
    """Ours are `text`, `image` (in base64), `tool_call`, `tool_result` and `vendor_data`."""
    content: str | None = None
    _: KW_ONLY
    metadata: dict[str, Any] = field(default_factory=dict)
    id: str = field(default_factory=_new_id)
    message_id: str = ""


@dataclass(frozen=True)
class CanonicalMessage:
    kind: Literal["request", "response"]
    parts: Sequence[CanonicalMessagePart]
    _: KW_ONLY
    run_id: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    created_at: datetime = field(default_factory=now)
    id: str = field(default_factory=_new_id)
    conversation_id: str = ""


class ConversationStoreProtocol(Protocol):
    """An unknown id reads as empty, and raises `NotFound` on a write."""

    async def create_conversation(
        self,
        agent_name: str,
        *,
        model: str | None = None,
        conversation_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> StoredConversation:
        """Raises `Conflict` if the id is taken."""

    async def get_conversation(self, conversation_id: str) -> StoredConversation | None: ...

    async def update_conversation(self, conversation_id: str, metadata: Mapping[str, Any]) -> StoredConversation:
        """Merges the metadata."""

    async def delete_conversation(self, conversation_id: str) -> None: ...

    async def add_message(
        self, conversation_id: str, message: CanonicalMessage, *more: CanonicalMessage
    ) -> CanonicalMessage:
        """All or none, so that no tool call is stored without its result. Returns the first, as stored."""

    async def get_messages(self, conversation_id: str, *, limit: int | None = None) -> list[CanonicalMessage]:
        """The last `limit`, oldest first."""

    async def get_message_parts(self, message_id: str) -> list[CanonicalMessagePart]: ...


class CheckedStore(ABC):
    """The checks and ids that our stores share, so that they take and refuse the same things."""

    async def create_conversation(
        self,
        agent_name: str,
        *,
        model: str | None = None,
        conversation_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> StoredConversation:
        at = now()
        made = StoredConversation(
            id=conversation_id or _new_id(),
            agent_name=agent_name,
            model=model,
            created_at=at,
            updated_at=at,
            metadata=as_json(metadata or {}),
        )
        if not await self._insert(made):
            raise Conflict(f"a conversation {made.id!r} exists already; use it, or choose another id")
        return made

    async def add_message(
        self, conversation_id: str, message: CanonicalMessage, *more: CanonicalMessage
    ) -> CanonicalMessage:
        messages = [_placed(each, conversation_id) for each in (message, *more)]
        await self._append(conversation_id, messages)
        return messages[0]

    async def get_messages(self, conversation_id: str, *, limit: int | None = None) -> list[CanonicalMessage]:
        if limit is not None and limit < 0:
            raise InvalidParams("'limit' cannot be negative; leave it out for all messages")
        return await self._last(conversation_id, limit)

    @abstractmethod
    async def _insert(self, conversation: StoredConversation) -> bool: ...

    @abstractmethod
    async def _append(self, conversation_id: str, messages: list[CanonicalMessage]) -> None: ...

    @abstractmethod
    async def _last(self, conversation_id: str, limit: int | None) -> list[CanonicalMessage]: ...


class MemoryStore(CheckedStore):
    def __init__(self) -> None:
        self._conversations: dict[str, StoredConversation] = {}
        self._messages: dict[str, list[CanonicalMessage]] = {}

    async def get_conversation(self, conversation_id: str) -> StoredConversation | None:
        return deepcopy(self._conversations.get(conversation_id))

    async def update_conversation(self, conversation_id: str, metadata: Mapping[str, Any]) -> StoredConversation:
        return deepcopy(self._touch(conversation_id, as_json(metadata)))

    async def delete_conversation(self, conversation_id: str) -> None:
        self._touch(conversation_id, {})
        del self._conversations[conversation_id], self._messages[conversation_id]

    async def get_message_parts(self, message_id: str) -> list[CanonicalMessagePart]:
        every = (message for messages in self._messages.values() for message in messages)
        return next((list(deepcopy(message.parts)) for message in every if message.id == message_id), [])

    async def _insert(self, conversation: StoredConversation) -> bool:
        if conversation.id in self._conversations:
            return False
        self._conversations[conversation.id], self._messages[conversation.id] = deepcopy(conversation), []
        return True

    async def _append(self, conversation_id: str, messages: list[CanonicalMessage]) -> None:
        self._touch(conversation_id, {})
        self._messages[conversation_id] += deepcopy(messages)

    async def _last(self, conversation_id: str, limit: int | None) -> list[CanonicalMessage]:
        messages = self._messages.get(conversation_id, [])
        return deepcopy(messages if limit is None else messages[max(len(messages) - limit, 0) :])

    def _touch(self, conversation_id: str, metadata: dict[str, Any]) -> StoredConversation:
        if (old := self._conversations.get(conversation_id)) is None:
            raise no_such_conversation(conversation_id)
        self._conversations[conversation_id] = replace(old, metadata=old.metadata | metadata, updated_at=now())
        return self._conversations[conversation_id]


def no_such_conversation(conversation_id: str) -> NotFound:
    return NotFound(f"there is no conversation {conversation_id!r}; create it first")


def as_json(metadata: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return dict(json.loads(json.dumps(dict(metadata))))
    except (TypeError, ValueError) as error:
        raise InvalidParams(f"metadata must be JSON: {error}") from None


def _placed(message: CanonicalMessage, conversation_id: str) -> CanonicalMessage:
    if message.kind not in ("request", "response"):
        raise InvalidParams(f"a message's kind is 'request' or 'response', not {message.kind!r}")
    message_id = _new_id()  # fresh, so that a message can be copied from one conversation to another
    parts = [
        replace(part, id=_new_id(), message_id=message_id, metadata=as_json(part.metadata)) for part in message.parts
    ]
    return replace(message, id=message_id, conversation_id=conversation_id, parts=parts)
