"""One conversation in a store, as the messages that a model takes."""

import base64
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from pydantic_core import to_jsonable_python

from pinfold.contract.errors import Conflict, NotFound
from pinfold.runtime.conversations.store import (
    CanonicalMessage,
    CanonicalMessagePart,
    ConversationStoreProtocol,
    MemoryStore,
    now,
)
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.images import Image
from pinfold.runtime.llm import Message, ToolCall
from pinfold.runtime.run import ToolCallRecord, result_message

_PARTS = {"request": ("text", "image", "tool_result"), "response": ("text", "tool_call", "vendor_data")}


class Conversation:
    """It is made in the store at its first write; one that is there already is carried on."""

    def __init__(
        self,
        conversation_id: str,
        agent_name: str,
        *,
        store: ConversationStoreProtocol | None = None,
        model: str | None = None,
    ) -> None:
        if not isinstance(conversation_id, str) or not conversation_id:
            raise ConfigError(f"a conversation needs an id, not {conversation_id!r}")
        if store is not None and (isinstance(store, type) or not hasattr(store, "add_message")):
            raise ConfigError(f"store must be a store, such as SQLiteStore('conversations.db'), not {store!r}")
        self.id = conversation_id
        self.agent_name = agent_name
        self.store = MemoryStore() if store is None else store
        self._model = model

    async def add_exchange(
        self,
        *,
        user_message: str,
        assistant_message: str,
        input_tokens: int = 0,
        output_tokens: int = 0,
        tool_calls: Sequence[ToolCallRecord] = (),
        timestamp: datetime | str | None = None,
    ) -> None:
        if not all(isinstance(call, ToolCallRecord) for call in tool_calls):
            raise ConfigError("tool_calls must be a list of ToolCallRecord, such as a result's `tool_calls`")
        at, messages = _moment(timestamp), [Message("user", user_message)]
        if tool_calls:
            calls = [ToolCall(call.id, call.name, call.arguments) for call in tool_calls]
            messages += [Message("assistant", tool_calls=calls), *map(result_message, tool_calls)]
        reply = _stored(Message("assistant", assistant_message))
        stored = [*map(_stored, messages), replace(reply, input_tokens=input_tokens, output_tokens=output_tokens)]
        await self._add([replace(message, created_at=at) for message in stored])

    async def load(self) -> list[Message]:
        """Fit to be a run's `history`."""
        return [message for stored in await self.store.get_messages(self.id) for message in _messages_of(stored)]

    async def save(self, messages: Sequence[Message]) -> None:
        """Takes a whole transcript, and adds what is new in it. What another run saved meanwhile stays."""
        known, stored = await self.load(), [_stored(message) for message in messages]
        same = 0
        while same < min(len(known), len(stored)) and [known[same]] == _messages_of(stored[same]):
            same += 1
        if same < min(len(known), len(stored)):  # they have parted, so keep this exchange whole
            same = max((index for index in range(same + 1) if messages[index].role == "user"), default=0)
        await self._add(stored[same:])

    async def clear(self) -> None:
        with suppress(NotFound):
            await self.store.delete_conversation(self.id)

    async def _add(self, messages: list[CanonicalMessage]) -> None:
        if messages:
            with suppress(Conflict):
                await self.store.create_conversation(self.agent_name, model=self._model, conversation_id=self.id)
            await self.store.add_message(self.id, *messages)


def convert_history(history: Iterable[CanonicalMessage | Message]) -> list[Message]:
    """Fit to be a run's `history`."""
    messages = []
    for each in history:
        if isinstance(each, Message):
            messages.append(each)
            continue
        if getattr(each, "kind", None) not in _PARTS:
            raise ConfigError(f"expected a CanonicalMessage of the kind 'request' or 'response', not {each!r:.80}")
        for part in each.parts:
            if part.type not in _PARTS[each.kind]:
                known = ", ".join(_PARTS[each.kind])
                raise ConfigError(f"a model cannot be given a {each.kind}'s part {part.type!r}, only {known}")
        try:
            messages += _messages_of(each)
        except KeyError as error:
            raise ConfigError(f"a tool's part in the message {each!r:.80} lacks {error} in its metadata") from None
    return messages


def _moment(timestamp: object) -> datetime:
    """One with no zone is local time."""
    with suppress(ValueError):
        timestamp = datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else timestamp
    if not isinstance(timestamp, datetime | None):
        raise ConfigError(f"timestamp must be a datetime or ISO 8601 text, not {timestamp!r}")
    return timestamp.astimezone(UTC) if timestamp else now()


def _stored(message: Message) -> CanonicalMessage:
    of_call: dict[str, Any] = {"id": message.tool_call_id} if message.role == "tool" else {}
    images = [CanonicalMessagePart("image", image.base64, metadata=of_call) for image in message.images]
    if message.role == "tool":
        result = CanonicalMessagePart("tool_result", message.content, metadata=of_call | {"is_error": message.is_error})
        return CanonicalMessage("request", [result, *images])
    parts = [CanonicalMessagePart("text", message.content), *images]
    for call in message.tool_calls:
        about = {"id": call.id, "name": call.name, "input": to_jsonable_python(call.input, fallback=str)}
        parts.append(CanonicalMessagePart("tool_call", metadata=about))
    if message.vendor_data:
        parts.append(CanonicalMessagePart("vendor_data", metadata=dict(message.vendor_data)))
    return CanonicalMessage("request" if message.role == "user" else "response", parts)


def _messages_of(stored: CanonicalMessage) -> list[Message]:
    def parts(kind: str) -> list[CanonicalMessagePart]:
        return [part for part in stored.parts if part.type == kind]

    def images(call_id: str | None) -> list[Image]:
        return [
            Image(base64.b64decode(part.content or "")) for part in parts("image") if part.metadata.get("id") == call_id
        ]

    texts = [part.content or "" for part in parts("text")]
    if stored.kind == "response":
        calls = [
            ToolCall(part.metadata["id"], part.metadata["name"], part.metadata["input"]) for part in parts("tool_call")
        ]
        vendor_data = next((part.metadata for part in parts("vendor_data")), None)
        return [Message("assistant", "\n".join(texts), tool_calls=calls, vendor_data=vendor_data)]
    results = [
        Message(
            "tool",
            part.content or "",
            images=images(part.metadata["id"]),
            tool_call_id=part.metadata["id"] or part.id,  # a store of the first release may hold a result with no id
            is_error=bool(part.metadata.get("is_error")),
        )
        for part in parts("tool_result")
    ]
    said = Message("user", "\n".join(texts), images=images(None))
    return [*results, said] if texts or said.images else results
