"""Conversations and their stores."""

from pinfold.runtime.conversations.conversation import Conversation
from pinfold.runtime.conversations.sqlite import SQLiteStore
from pinfold.runtime.conversations.store import (
    ConversationStoreProtocol,
    MemoryStore,
    MessagePart,
    StoredConversation,
    StoredMessage,
)

__all__ = [
    "Conversation",
    "ConversationStoreProtocol",
    "MemoryStore",
    "MessagePart",
    "SQLiteStore",
    "StoredConversation",
    "StoredMessage",
]
