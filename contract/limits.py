"""Bounds that both ends of the socket rely on. `daemon.info` reports them."""

KIB = 1024
MIB = 1024 * KIB

MAX_LINE_BYTES = 32 * MIB
MAX_NESTING = 200
MAX_LINE_VALUES = 100_000  # each takes far more memory than its bytes
MAX_ID_CHARS = 1024
MAX_BATCH = 1000
MAX_CONNECTIONS = 2048
MAX_CLIENT_CONNECTIONS = 1024  # a client is a process
MAX_HELD_BYTES = 1536 * MIB  # unfinished lines, calls in flight and unread answers
MAX_CLIENT_HELD_BYTES = 768 * MIB
MAX_CALLS_IN_FLIGHT = 1024  # on one connection, subscriptions included
MAX_AGENT_LINE_BYTES = 16 * MIB
MAX_EVENT_FIELD_CHARS = 256 * KIB
MAX_PROMPT_CHARS = 1_000_000  # codex refuses a little more
MAX_QUEUED_TURNS = 1000
MAX_CHUNK_BYTES = 4 * MIB  # of one `fs.read` or `workspace.diff` answer
MAX_OUTPUT_BYTES = 1 * MIB  # of each stream of `processes.run`
MAX_STARTED_PROCESSES = 128  # that run in one session
MAX_LOG_BYTES = 4 * MIB  # of a started process's latest output
MAX_LOG_READ_BYTES = 512 * KIB  # of one `processes.logs` answer
MAX_ENDED_PROCESSES = 128  # that a session remembers
MAX_ENDED_LOG_BYTES = 32 * MIB  # of their output together
MAX_COPY_BYTES = 64 * 1024 * MIB  # of one upload or download
MAX_COPY_ENTRIES = 1_000_000
MAX_COPY_DEPTH = 200
MAX_COPIES = 256  # under way, in the whole daemon
MAX_PORTS = 32  # that are forwarded to one session
MAX_PORT_CONNECTIONS = 256  # through them
MAX_CLIENT_TOOLS = 128
MAX_TOOL_RESULT_CHARS = 1 * MIB  # of `tools.respond`
MAX_PAGE = 10_000


def by_wire_name() -> dict[str, int]:
    """`MAX_LINE_BYTES` is `lineBytes`."""
    limits = {name.title().replace("_", "")[3:]: value for name, value in globals().items() if name.startswith("MAX_")}
    return {name[0].lower() + name[1:]: value for name, value in limits.items()}
