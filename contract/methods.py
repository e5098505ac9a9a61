"""The method table. Dispatch, the clients, `rpc.discover` and the reference page all read it."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, Literal, TypeVar

from pinfold.contract import chat, daemon, files, jobs, overview, ports, processes, sessions
from pinfold.contract.limits import MAX_LOG_READ_BYTES, MAX_OUTPUT_BYTES
from pinfold.contract.model import Params, Result

P = TypeVar("P", bound=Params)
R = TypeVar("R", bound=Result)


Effect = Literal["read_only", "idempotent", "keyed", "changes"]


@dataclass(frozen=True)
class Method(Generic[P, R]):
    """One row of the table: a method's types, and every trait for which a transport or a client treats it apart."""

    name: str
    params: type[P]
    result: type[R]
    summary: str
    _: KW_ONLY
    effect: Effect = "changes"
    """What a second, equal call does. With `keyed` it does nothing new if both carry the same `idempotencyKey`."""
    on_connection: bool = False
    """It acts on the connection that it came on, so its handler also gets that connection's streams."""
    large_answer: bool = False
    """The daemon makes a few such answers at a time, and no faster than the client reads them."""
    long_running: bool = False
    """It may take any time, so it is cancelled as soon as its caller hangs up."""
    reserved_bytes: int = 0
    """Of the client's quota, set aside for the answer before the call starts."""
    starts_session: bool = False
    """A client first checks that the daemon has the configuration that its user expects."""

    @property
    def read_only(self) -> bool:
        return self.effect == "read_only"

    @property
    def ends_with_caller(self) -> bool:
        """Any other call is carried out to its end, even if nobody is left to read the answer."""
        return self.large_answer or self.long_running

    def is_repeatable(self, params: P) -> bool:
        """Whether this call may be sent again when nobody knows if it arrived."""
        if self.effect == "keyed":
            return getattr(params, "idempotency_key", None) is not None
        return self.effect != "changes"


class NoParams(Params):
    pass


class Empty(Result):
    pass


class OpenRpcDocument(Result):
    openrpc: str


RPC_DISCOVER = Method(
    "rpc.discover",
    NoParams,
    OpenRpcDocument,
    "This protocol, as an OpenRPC document.",
    effect="read_only",
    large_answer=True,
)
DAEMON_INFO = Method(
    "daemon.info", daemon.InfoParams, daemon.DaemonInfo, "Its version, abilities and limits.", effect="read_only"
)
DAEMON_STATUS = Method(
    "daemon.status", NoParams, daemon.DaemonStatus, "Sessions, spend, disk use and health.", effect="read_only"
)
DAEMON_STOP = Method("daemon.stop", daemon.StopDaemonParams, daemon.DaemonStopping, "The daemon answers, then exits.")
DAEMON_CONFIG = Method("daemon.config", NoParams, daemon.DaemonConfig, "The settings in force.", effect="read_only")
DAEMON_GC = Method("daemon.gc", daemon.GcParams, daemon.GcResult, "Deletes ended sessions that are past retention.")

SESSIONS_CREATE = Method(
    "sessions.create",
    sessions.CreateParams,
    sessions.Session,
    "Answers at once; a slow start shows in events.",
    effect="keyed",
    starts_session=True,
)
SESSIONS_GET = Method(
    "sessions.get", sessions.SessionParams, sessions.Session, "One session.", effect="read_only", large_answer=True
)
SESSIONS_LIST = Method(
    "sessions.list",
    sessions.ListSessionsParams,
    sessions.SessionPage,
    "A page of sessions.",
    effect="read_only",
    large_answer=True,
)
SESSIONS_POST_MESSAGE = Method(
    "sessions.postMessage",
    sessions.PostMessageParams,
    sessions.Posted,
    "Queues a turn and answers at once. Turns run in order and never merge.",
    effect="keyed",
)
SESSIONS_CHAT = Method(
    "sessions.chat",
    chat.ChatParams,
    chat.Chat,
    "Waits until the session has no turn or job to finish, then runs its agent's own screen on a terminal, "
    "as one turn. If a chat is open, it gives that one.",
    effect="idempotent",
    long_running=True,
)
SESSIONS_INTERRUPT = Method(
    "sessions.interrupt",
    sessions.SessionParams,
    sessions.Session,
    "Ends the running turn and its commands before it answers. The session stays.",
)
SESSIONS_STOP = Method(
    "sessions.stop",
    sessions.StopParams,
    sessions.Session,
    "Answers once ended. Stopping twice is harmless.",
    effect="idempotent",
)
SESSIONS_DELETE = Method(
    "sessions.delete", sessions.SessionParams, Empty, "Stops a session, and removes its events and files."
)
SESSIONS_SET_MODEL_API = Method(
    "sessions.setModelApi", sessions.SetModelApiParams, Empty, "Offers a key again after the daemon restarts."
)
SESSIONS_STATS = Method(
    "sessions.stats",
    sessions.SessionParams,
    sessions.SessionStats,
    "Resource use, and how each limit is enforced.",
    effect="read_only",
)

JOBS_CREATE = Method(
    "jobs.create",
    jobs.CreateJobParams,
    jobs.JobInfo,
    "Starts all that `pinfold run` does, but for applying. Follow it with `events.subscribe`.",
    effect="keyed",
    starts_session=True,
)
JOBS_GET = Method(
    "jobs.get", jobs.JobParams, jobs.JobInfo, "One job, with its result.", effect="read_only", large_answer=True
)
JOBS_LIST = Method(
    "jobs.list", jobs.ListJobsParams, jobs.JobPage, "A page of jobs.", effect="read_only", large_answer=True
)
JOBS_EVENTS = Method(
    "jobs.events",
    jobs.JobEventsParams,
    jobs.JobEventPage,
    "A page of a job's stored events.",
    effect="read_only",
    large_answer=True,
)
JOBS_STOP = Method(
    "jobs.stop",
    jobs.JobParams,
    jobs.JobInfo,
    "Answers once it and its sessions have ended. Their patches stay.",
    effect="idempotent",
)
JOBS_DELETE = Method("jobs.delete", jobs.JobParams, Empty, "Stops a job, and removes it with its sessions.")
JOBS_SET_SECRETS = Method(
    "jobs.setSecrets",
    jobs.SetSecretsParams,
    Empty,
    "Answers `job.secrets.needed`: offers a job's keys again after the daemon restarts.",
    effect="idempotent",
)

OVERVIEW_LIST = Method(
    "overview.list",
    overview.ListWorkParams,
    overview.WorkPage,
    "Searches jobs and sessions together.",
    effect="read_only",
    large_answer=True,
)
OVERVIEW_SPEND = Method(
    "overview.spend",
    overview.SpendParams,
    overview.SpendOverTime,
    "What the stored sessions have spent, by period and by agent.",
    effect="read_only",
    large_answer=True,
)

EVENTS_SUBSCRIBE = Method(
    "events.subscribe",
    sessions.SubscribeParams,
    sessions.Subscribed,
    "After the answer come notifications `events.event {subscriptionId, event}`, stored events first, "
    "and `events.end {subscriptionId}` once the session or the job has ended. "
    "With `jobId`, each `events.event` also has a `cursor`.",
    effect="read_only",
    on_connection=True,
)
EVENTS_UNSUBSCRIBE = Method(
    "events.unsubscribe", sessions.UnsubscribeParams, Empty, "Ends a subscription.", on_connection=True
)
EVENTS_LIST = Method(
    "events.list",
    sessions.ListEventsParams,
    sessions.EventPage,
    "A page of stored events.",
    effect="read_only",
    large_answer=True,
)

APPROVALS_LIST = Method(
    "approvals.list",
    sessions.ListApprovalsParams,
    sessions.ApprovalList,
    "Open approvals.",
    effect="read_only",
    large_answer=True,
)
APPROVALS_RESPOND = Method("approvals.respond", sessions.RespondParams, Empty, "Answers an approval, once.")
TOOLS_RESPOND = Method(
    "tools.respond", sessions.RespondToolParams, Empty, "Answers the `agent.tool.start` of one of `clientTools`, once."
)

PROCESSES_LIST = Method(
    "processes.list",
    sessions.SessionParams,
    processes.ProcessList,
    "Every process, the agent's children too.",
    effect="read_only",
    large_answer=True,
)
PROCESSES_KILL = Method(
    "processes.kill", processes.KillParams, processes.Killed, "Signals a process and its tree. PID 1 is refused."
)
PROCESSES_RUN = Method(
    "processes.run",
    processes.RunParams,
    processes.RunResult,
    "Answers when the command exits, whoever still holds its pipes. Hanging up kills it.",
    long_running=True,
    reserved_bytes=2 * MAX_OUTPUT_BYTES,
)
PROCESSES_START = Method(
    "processes.start",
    processes.StartParams,
    processes.StartedProcess,
    "Answers at once. The process and its output last as long as the sandbox, whatever becomes of the daemon.",
    effect="keyed",
)
PROCESSES_LOGS = Method(
    "processes.logs",
    processes.LogsParams,
    processes.Logs,
    "Part of a started process's output. To follow it, set `follow` and call again at `nextOffset` until `eof`.",
    effect="read_only",
    long_running=True,
    reserved_bytes=MAX_LOG_READ_BYTES,
)
PROCESSES_INPUT = Method(
    "processes.input",
    processes.InputParams,
    Empty,
    "Writes to its stdin or terminal. The answer waits while the process is far behind with reading.",
    effect="keyed",
    long_running=True,
)
PROCESSES_RESIZE = Method(
    "processes.resize", processes.ResizeParams, Empty, "Sets the size of its terminal.", effect="idempotent"
)
PROCESSES_WAIT = Method(
    "processes.wait",
    processes.WaitParams,
    processes.StartedProcess,
    "Answers when a started process has ended, with its `exitCode`.",
    effect="idempotent",
    long_running=True,
)

FS_READ = Method(
    "fs.read",
    files.ReadParams,
    files.Chunk,
    "Part of a file. Works after the session ends.",
    effect="read_only",
    large_answer=True,
)
FS_WRITE = Method("fs.write", files.WriteParams, files.Written, "Atomic unless appending. Makes parent folders.")
FS_LIST = Method(
    "fs.list",
    files.ListFilesParams,
    files.EntryPage,
    "A page of a folder. Works after the session ends.",
    effect="read_only",
    large_answer=True,
)
FS_DELETE = Method("fs.delete", files.DeleteParams, Empty, "Removes a file, a link or a folder.")
FS_STAT = Method(
    "fs.stat", files.StatParams, files.Status, "Describes one path. Works after the session ends.", effect="read_only"
)
FS_MKDIR = Method(
    "fs.mkdir", files.MkdirParams, Empty, "Makes a folder and its parents, unless it exists.", effect="idempotent"
)
FS_MOVE = Method("fs.move", files.MoveParams, Empty, "Renames a file, a link or a folder. Makes parent folders.")
FS_UPLOAD = Method(
    "fs.upload",
    files.UploadParams,
    files.Copied,
    "Streams a file or folder of the host into the workspace, with modes, times and links. Folders are merged.",
    effect="idempotent",
    long_running=True,
)
FS_DOWNLOAD = Method(
    "fs.download",
    files.DownloadParams,
    files.Copied,
    "The same, from the workspace to the host. It writes nothing outside `target`. Works after the session ends.",
    effect="idempotent",
    long_running=True,
)

PORTS_FORWARD = Method(
    "ports.forward",
    ports.ForwardParams,
    ports.ForwardedPort,
    "Leads a TCP port of the host's 127.0.0.1 to the sandbox's loopback, until it is closed or the session ends.",
    effect="idempotent",
)
PORTS_LIST = Method("ports.list", sessions.SessionParams, ports.PortList, "The forwarded ports.", effect="read_only")
PORTS_CLOSE = Method("ports.close", ports.PortParams, Empty, "Stops forwarding a port, and cuts its connections.")

WORKSPACE_DIFF = Method(
    "workspace.diff",
    files.PatchParams,
    files.DiffChunk,
    "All changes since the start, as a git patch. Works after the session ends.",
    effect="read_only",
    large_answer=True,
)
WORKSPACE_COMMITS = Method(
    "workspace.commits",
    files.DiffParams,
    files.CommitsChunk,
    "The commits and refs that the session has made, as a git pack. Works after the session ends.",
    effect="read_only",
    large_answer=True,
)
WORKSPACE_ORIGINALS = Method(
    "workspace.originals",
    files.OriginalsParams,
    files.Originals,
    "What these paths held when the session started.",
    effect="read_only",
    large_answer=True,
)

METHODS: dict[str, Method[Any, Any]] = {
    method.name: method for method in list(globals().values()) if isinstance(method, Method)
}
