"""The canonical form of a message is the one that conversations are stored in."""

from collections.abc import Iterable

from pinfold.runtime.conversations.conversation import messages_of
from pinfold.runtime.conversations.store import MessagePart, StoredMessage
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.llm import Message

CanonicalMessage = StoredMessage
CanonicalMessagePart = MessagePart


def convert_history(history: Iterable[CanonicalMessage | Message]) -> list[Message]:
    """Fit to be a run's `history`."""
    messages = []
    for each in history:
        if not isinstance(each, Message) and getattr(each, "kind", None) not in ("request", "response"):
            raise ConfigError(f"expected a CanonicalMessage of the kind 'request' or 'response', not {each!r:.80}")
        try:
            messages += [each] if isinstance(each, Message) else messages_of(each)
        except KeyError as error:
            raise ConfigError(f"a tool's part in the message {each!r:.80} lacks {error} in its metadata") from None
    return messages
