"""One exception class for each `error.data.type`, and the fields from which a caller can word a cure of its own."""

from dataclasses import asdict, dataclass
from typing import Any, Self

# The message for each cure, in the protocol's terms. The command line has a table of its own, with its flags.
CURES = {
    "approvals.list": "{cause}; approvals.list shows the open ones",
    "budget.pool": "{cause}; use a new pool",
    "budget.timeoutMs": "{cause}; raise 'budget.timeoutMs'",
    "budget.tokens": "{cause}; raise 'budget.tokens'",
    "budget.usd": "{cause}; raise 'budget.usd'",
    "events.list": "{cause}; its agent.turn.started events have them",
    "fromSessionId": "{cause}; a session that is created from it, with 'fromSessionId', can do that",
    "fs.list": "{cause}; fs.list shows what is there",
    "fs.read": "{cause}; fs.read reads a file",
    "jobs.list": "{cause}; jobs.list shows those that exist",
    "model": '{cause}; say whose it is, as in {{"codex": "MODEL"}}',
    "processes.list": "{cause}; processes.list shows those that it has",
    "recursive": "{cause}; set 'recursive' to delete it all",
    "sandbox.allowHosts": "{cause}; to allow it, add {values} to 'sandbox.allowHosts'",
    "sandbox.setup": "{cause}; correct it, install it with 'sandbox.setup', or use a 'sandbox.image' that has it",
    "sandbox.setupAllowHosts": "{cause}; to allow it for the set-up, add {values} to 'sandbox.setupAllowHosts'",
    "sessions.list": "{cause}; sessions.list shows those that exist",
    "sessions.stop": "{cause}; end it with sessions.stop",
    "workspace.include": "{cause}\nto bring such a file, add {values} to 'workspace.include'",
}


@dataclass(frozen=True)
class Problem:
    """The parts of a message, for a program that acts on them or words the cure in its own terms."""

    cause: str
    """What went wrong, for a person."""
    cure: str
    """The setting to change or the method to call: [one of these](#errors), or one that a later daemon adds."""
    values: tuple[str, ...] = ()
    """What to add to that setting, if it is a list."""

    def __str__(self) -> str:
        return CURES.get(self.cure, "{cause}").format(cause=self.cause, values=", ".join(self.values))

    @classmethod
    def from_wire(cls, wire: dict[str, Any]) -> Self:
        return cls(wire["cause"], wire["cure"], tuple(wire["values"]))


def message_and_problem(error: str | Problem | None) -> tuple[str | None, Problem | None]:
    """For the `error` and `problem` fields of an event or a result."""
    return (str(error), error) if isinstance(error, Problem) else (error, None)


class PinfoldError(Exception):
    """The root of all our errors. Raised as it is for a type that a newer daemon has added."""

    type: str = "internal"
    code: int = -32603
    problem: Problem | None = None

    def __init__(self, *args: object) -> None:
        """Takes a message, or a `Problem` that gives one."""
        if args and isinstance(args[0], Problem):
            self.problem, args = args[0], (str(args[0]),)
        super().__init__(*args)


class InvalidRequest(PinfoldError):
    """The line is not JSON (code -32700), or not a JSON-RPC 2.0 request."""

    type, code = "invalid_request", -32600


class ParseError(InvalidRequest):
    code = -32700


class MethodNotFound(PinfoldError):
    """No such method."""

    type, code = "method_not_found", -32601


class InvalidParams(PinfoldError):
    """A parameter is missing, unknown or has a wrong value."""

    type, code = "invalid_params", -32602


class InternalError(PinfoldError):
    """A fault of the daemon or of its storage."""

    type, code = "internal", -32603


class SessionNotFound(PinfoldError):
    """No session has that id."""

    type, code = "session_not_found", -32000


class SessionEnded(PinfoldError):
    """The call needs a live session."""

    type, code = "session_ended", -32001


class NotFound(PinfoldError):
    """No such job, file, folder, process, turn, approval, tool call or subscription."""

    type, code = "not_found", -32002


class OutsideWorkspace(PinfoldError):
    """The path, or a link on it, leaves the workspace."""

    type, code = "outside_workspace", -32003


class Conflict(PinfoldError):
    """The call does not fit the present state of its target."""

    type, code = "conflict", -32004


class TooLarge(PinfoldError):
    """A size limit was passed."""

    type, code = "too_large", -32005


class Unsupported(PinfoldError):
    """This daemon, agent or backend cannot do that."""

    type, code = "unsupported", -32006


class ProviderUnavailable(PinfoldError):
    """The agent's binary or key is missing."""

    type, code = "provider_unavailable", -32007


class SandboxUnavailable(PinfoldError):
    """The backend, its engine or its image is missing or does not work."""

    type, code = "sandbox_unavailable", -32008


class Overloaded(PinfoldError):
    """Too many sessions, connections or calls; try again later."""

    type, code = "overloaded", -32009


WIRE_ERRORS = tuple(PinfoldError.__subclasses__())


class DaemonUnavailable(PinfoldError):
    """No daemon answers on the socket. Raised by clients; never on the wire."""

    type = "daemon_unavailable"


_BY_TYPE = {error.type: error for error in PinfoldError.__subclasses__()}


def error_of_type(error_type: str, message: str | Problem) -> PinfoldError:
    error = _BY_TYPE.get(error_type, PinfoldError)(message)
    error.type = error_type
    return error


def error_to_wire(error: PinfoldError) -> dict[str, Any]:
    fields = {"problem": asdict(error.problem)} if error.problem else {}
    return {"code": error.code, "message": str(error), "data": {"type": error.type, **fields}}


def error_from_wire(wire: dict[str, Any]) -> PinfoldError:
    data = wire.get("data") or {}
    error = error_of_type(data.get("type", "internal"), wire.get("message", ""))
    error.problem = Problem.from_wire(data["problem"]) if data.get("problem") else None
    error.code = wire.get("code", error.code)
    return error


def first_cause(error: BaseException) -> BaseException:
    """What a task group has wrapped."""
    return first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
