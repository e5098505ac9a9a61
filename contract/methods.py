"""The method table. Dispatch, the clients, `rpc.discover` and the reference page all read it."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pinfold.contract import daemon, files, processes, sessions
from pinfold.contract.model import Params, Result

P = TypeVar("P", bound=Params)
R = TypeVar("R", bound=Result)


@dataclass(frozen=True)
class Method(Generic[P, R]):
    name: str
    params: type[P]
    result: type[R]
    summary: str


class NoParams(Params):
    pass


class Empty(Result):
    pass


class OpenRpcDocument(Result):
    openrpc: str


RPC_DISCOVER = Method("rpc.discover", NoParams, OpenRpcDocument, "This protocol, as an OpenRPC document.")
DAEMON_INFO = Method("daemon.info", daemon.InfoParams, daemon.DaemonInfo, "Its version, abilities and limits.")
DAEMON_STATUS = Method("daemon.status", NoParams, daemon.DaemonStatus, "Sessions, spend, disk use and health.")
DAEMON_STOP = Method("daemon.stop", daemon.StopDaemonParams, daemon.DaemonStopping, "The daemon answers, then exits.")
DAEMON_CONFIG = Method("daemon.config", NoParams, daemon.DaemonConfig, "The settings in force.")
DAEMON_GC = Method("daemon.gc", daemon.GcParams, daemon.GcResult, "Deletes ended sessions that are past retention.")

SESSIONS_CREATE = Method(
    "sessions.create", sessions.CreateParams, sessions.Session, "Answers at once; a slow start shows in events."
)
SESSIONS_GET = Method("sessions.get", sessions.SessionParams, sessions.Session, "One session.")
SESSIONS_LIST = Method("sessions.list", sessions.ListSessionsParams, sessions.SessionPage, "A page of sessions.")
SESSIONS_POST_MESSAGE = Method(
    "sessions.postMessage",
    sessions.PostMessageParams,
    sessions.Posted,
    "Queues a turn and answers at once. Turns run in order and never merge.",
)
SESSIONS_INTERRUPT = Method(
    "sessions.interrupt",
    sessions.SessionParams,
    sessions.Session,
    "Ends the running turn and its commands before it answers. The session stays.",
)
SESSIONS_STOP = Method(
    "sessions.stop", sessions.StopParams, sessions.Session, "Answers once ended. Stopping twice is harmless."
)
SESSIONS_DELETE = Method(
    "sessions.delete", sessions.SessionParams, Empty, "Stops a session, and removes its events and files."
)
SESSIONS_SET_MODEL_API = Method(
    "sessions.setModelApi", sessions.SetModelApiParams, Empty, "Offers a key again after the daemon restarts."
)
SESSIONS_STATS = Method(
    "sessions.stats", sessions.SessionParams, sessions.SessionStats, "Resource use, and how each limit is enforced."
)

EVENTS_SUBSCRIBE = Method(
    "events.subscribe",
    sessions.SubscribeParams,
    sessions.Subscribed,
    "After the answer come notifications `events.event {subscriptionId, event}`, stored events first, "
    "and `events.end {subscriptionId}` once the session has ended.",
)
EVENTS_UNSUBSCRIBE = Method("events.unsubscribe", sessions.UnsubscribeParams, Empty, "Ends a subscription.")
EVENTS_LIST = Method("events.list", sessions.ListEventsParams, sessions.EventPage, "A page of stored events.")

APPROVALS_LIST = Method("approvals.list", sessions.ListApprovalsParams, sessions.ApprovalList, "Open approvals.")
APPROVALS_RESPOND = Method("approvals.respond", sessions.RespondParams, Empty, "Answers an approval, once.")
TOOLS_RESPOND = Method(
    "tools.respond", sessions.RespondToolParams, Empty, "Answers the `agent.tool.start` of one of `clientTools`, once."
)

PROCESSES_LIST = Method(
    "processes.list", sessions.SessionParams, processes.ProcessList, "Every process, the agent's children too."
)
PROCESSES_KILL = Method(
    "processes.kill", processes.KillParams, processes.Killed, "Signals a process and its tree. PID 1 is refused."
)
PROCESSES_RUN = Method(
    "processes.run",
    processes.RunParams,
    processes.RunResult,
    "Answers when the command exits, whoever still holds its pipes.",
)

FS_READ = Method("fs.read", files.ReadParams, files.Chunk, "Part of a file. Works after the session ends.")
FS_WRITE = Method("fs.write", files.WriteParams, files.Written, "Atomic unless appending. Makes parent folders.")
FS_LIST = Method("fs.list", files.ListFilesParams, files.EntryPage, "A page of a folder. Works after the session ends.")
FS_DELETE = Method("fs.delete", files.DeleteParams, Empty, "Removes a file, a link or a folder.")
WORKSPACE_DIFF = Method(
    "workspace.diff",
    files.DiffParams,
    files.DiffChunk,
    "All changes since the start, as a git patch. Works after the session ends.",
)
WORKSPACE_COMMITS = Method(
    "workspace.commits",
    files.DiffParams,
    files.CommitsChunk,
    "The commits and refs that the session has made, as a git pack. Works after the session ends.",
)
WORKSPACE_ORIGINALS = Method(
    "workspace.originals", files.OriginalsParams, files.Originals, "What these paths held when the session started."
)

METHODS: dict[str, Method[Any, Any]] = {
    method.name: method for method in list(globals().values()) if isinstance(method, Method)
}
