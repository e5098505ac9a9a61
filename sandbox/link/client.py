"""The guest's calls as typed methods, with their answers checked."""

import base64
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict
from datetime import UTC, datetime

import anyio
from anyio.abc import ByteStream

from pinfold.contract import files, layout, processes
from pinfold.contract.errors import InvalidParams, Problem
from pinfold.contract.limits import MAX_CHUNK_BYTES, MAX_OUTPUT_BYTES
from pinfold.contract.sessions import Limit, SessionStats
from pinfold.sandbox.backends.base import Marks
from pinfold.sandbox.link.channels import Channel, Json
from pinfold.sandbox.link.connection import GuestConnection
from pinfold.sandbox.link.messages import (
    AgentExit,
    AgentLaunch,
    Configured,
    InstructionRules,
    LimitFacts,
    LoopbackRoute,
)
from pinfold.sandbox.link.started import StartedProcesses, argv_of, start_request

_LAST_DATE = 253402300799  # the end of the year 9999
_SCREEN_NAME = "chat"
_SCREEN_READER_SECONDS = 5


class AgentStdout:
    """An open read of the stdout of one process of the agent."""

    def __init__(self, guest: GuestConnection, channel: Channel) -> None:
        self._guest = guest
        self._channel = channel

    async def receive(self, max_bytes: int) -> bytes | AgentExit:
        try:
            return await self._channel.receive(max_bytes)
        except anyio.EndOfStream:
            with self._guest.checking():
                return AgentExit(int(self._channel.result["exitCode"]), _text(self._channel.result["stderr"]))


class GuestClient(GuestConnection):
    """One sandbox as the daemon sees it."""

    @property
    def started(self) -> StartedProcesses:
        return StartedProcesses(self)

    async def configure(
        self,
        env: Mapping[str, str] | None = None,
        *,
        options: Mapping[str, str] | None = None,
        marks: Marks | None = None,
        cwd: str = layout.WORKSPACE,
        root: str = layout.WORKSPACE,
        ports: Sequence[int | LoopbackRoute] = (),
        needs: Sequence[str] = (),
        no_setuid: bool = False,
    ) -> Configured:
        """Only the first call has an effect.

        `options` go before the values of their variables. `root` is one more name for the workspace in `fs` calls.
        """
        listeners = [port if isinstance(port, int) else asdict(port) for port in ports]
        settings = {"env": env or {"HOME": layout.HOME}, "ports": listeners, "needs": needs, "noSetuid": no_setuid}
        places = {"cwd": cwd, "rootNames": [layout.WORKSPACE, root], "holdRenames": marks == "user"}
        found = await self.call("configure", settings | places | {"options": options or {}})
        return Configured(str(found.get("python") or "python3"), bool(found.get("missing")))

    async def set_variables(self, env: Mapping[str, str | None]) -> None:
        """For all later processes. None unsets a variable."""
        await self.call("setVariables", {"env": env})

    async def begin_setup(self, roots: list[str], others: list[str], mounts: list[str]) -> list[str]:
        """Has the guest watch what a set-up command does in those folders. Returns the `others` that are writable."""
        answer = await self.wait_for("setup.begin", {"roots": roots, "others": others, "mounts": mounts})
        with self.checking():
            return [path for path in others if path in answer["others"]]

    async def stop_setup(self, *, forget: bool) -> None:
        await self.call("setup.stop", {"forget": forget})

    async def apply_limits(
        self, *, folders: list[str], mounts: list[str], disk_bytes: int, pids: int | None, cpus: int | None
    ) -> None:
        """`pids` and `cpus` are None where the backend enforces them."""
        request = {"folders": folders, "mounts": mounts, "diskBytes": disk_bytes, "pids": pids, "cpus": cpus}
        await self.wait_for("limits.apply", request)

    async def watch_limits(self, known: LimitFacts, *, with_activity: bool) -> LimitFacts:
        """Waits until the facts differ from those known; `with_activity`, also in `busy` or `agent_pid`."""
        names = {"disk_full", "oom_kills", *(("busy", "agent_pid") if with_activity else ())}
        answer = await self.wait_for("limits.watch", {"known": known.model_dump(include=names, by_alias=True)})
        with self.checking():
            return LimitFacts.from_wire(answer)

    async def check_limits(self) -> LimitFacts:
        answer = await self.wait_for("limits.check", {})
        with self.checking():
            return LimitFacts.from_wire(answer)

    async def stats(self, limits: Mapping[str, Limit]) -> SessionStats:
        used = await self.wait_for("limits.stats", {})
        with self.checking():
            figures = {name: used[name] for name in ("cpuSeconds", "memoryBytes", "diskBytes", "processCount")}
            return SessionStats.from_wire({**figures, "limits": limits})

    async def start_agent(self, launch: AgentLaunch) -> None:
        await self.call(*_launch_call(launch))

    async def start_instructed_agent(
        self, launch: AgentLaunch, rules: InstructionRules, from_outside: bytes
    ) -> list[str] | None:
        """Returns the guest's warnings, or None if the guest is of a release that gathers no instructions."""
        instructions = {
            "roots": rules.roots,
            "readRules": rules.read_rules,
            "names": rules.names,
            "notes": rules.notes_file,
            "alsoNotes": rules.shadowed_file,
            "folder": rules.skills_folder,
            "nativeSkills": rules.native_skills,
            "hookChars": rules.hook_chars,
        }
        call, request = _launch_call(launch)
        started = await self.call(call, request | {"instructions": instructions}, from_outside)
        with self.checking():
            return list(map(_text, started["warnings"])) if "warnings" in started else None

    async def write_to_agent(self, generation: int, offset: int, data: bytes) -> None:
        """The guest drops the part of `data` that it has had before."""
        await self.call("agent.write", {"generation": generation, "offset": offset}, data)

    @asynccontextmanager
    async def agent_stdout(self, generation: int, offset: int) -> AsyncIterator[AgentStdout]:
        """Raises `LinkBroken` when the link breaks; the caller then reads again from its own offset."""
        async with await self.open("agent.read", {"generation": generation, "offset": offset}) as channel:
            yield AgentStdout(self, channel)

    async def acknowledge_stdout(self, generation: int, offset: int) -> None:
        """Lets the guest forget the agent's output before that offset."""
        await self.call("agent.acknowledge", {"generation": generation, "offset": offset})

    async def settle_agent(self) -> None:
        """After a turn that the agent ended: what the turn left running will survive `kill_agent`."""
        await self.call("agent.settle")

    async def kill_agent(self) -> None:
        """Kills the agent's process, with all that the current turn has started."""
        await self.call("agent.kill")

    async def kill_all(self, *, until_freed: bool) -> None:
        await self.call("processes.killAll", {"untilFreed": until_freed})

    async def list_processes(self) -> processes.ProcessList:
        result = await self.call("processes.list")
        with self.checking():
            return processes.ProcessList.from_wire(result)

    async def kill(self, params: processes.KillParams) -> processes.Killed:
        if params.pid == 1:
            raise InvalidParams(Problem("PID 1 is the sandbox itself", "sessions.stop"))
        request = {
            "pid": params.pid,
            "id": params.process_id,
            "signal": processes.signal_number(params.signal),
            "tree": params.tree,
            "startedAt": params.started_at and params.started_at.timestamp(),
        }
        call = "processes.kill" if params.process_id is None else "processes.killStarted"
        result, _ = await self._promptly(self._exchange(call, request, None, 0))
        with self.checking():
            return processes.Killed.from_wire(result)

    async def run(
        self,
        command: str | list[str],
        stdin: str | None,
        timeout: float | None,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
    ) -> processes.RunResult:
        request: Json = {"argv": argv_of(command), "env": env or {}, "cwd": cwd, "timeout": timeout}
        request |= {"outputBytes": MAX_OUTPUT_BYTES, "hasInput": bool(stdin)}
        call = "processes.runIn" if cwd else "run"
        result, output = await self._exchange(call, request, stdin.encode() if stdin else None, 2 * MAX_OUTPUT_BYTES)
        with self.checking():
            return processes.RunResult(
                exit_code=result["exitCode"],
                stdout=output[: result["stdoutBytes"]].decode(errors="replace"),
                stderr=output[result["stdoutBytes"] :].decode(errors="replace"),
                timed_out=result["timedOut"],
                truncated=result["truncated"],
            )

    async def read(self, params: files.ReadParams) -> files.Chunk:
        length = MAX_CHUNK_BYTES if params.length is None else min(params.length, MAX_CHUNK_BYTES)
        result, data = await self._on_path("fs.read", params, {"offset": params.offset, "length": length}, None, length)
        content, encoding = files.encode_content(data, params.encoding)
        with self.checking():
            eof = params.offset + len(data) >= result["size"]
            return files.Chunk(content=content, encoding=encoding, size=result["size"], eof=eof)

    async def write(self, params: files.WriteParams) -> files.Written:
        data = files.decode_content(params.content, params.encoding)
        await self._on_path("fs.write", params, {"append": params.append, "mode": params.mode}, data)
        return files.Written(bytes_written=len(data))

    async def list_files(self, params: files.ListFilesParams) -> files.EntryPage:
        after = files.decode_content(params.cursor or "", "base64", "cursor").decode("latin-1")
        request = {"after": after, "limit": params.limit, "recursive": params.recursive}
        result, _ = await self._on_path("fs.list", params, request)
        with self.checking():
            rows = result["entries"][: params.limit]
            cursor = base64.b64encode(rows[-1][0].encode("latin-1")).decode() if result["more"] else None
            return files.EntryPage(entries=[_entry(*row) for row in rows], next_cursor=cursor)

    async def delete(self, params: files.DeleteParams) -> None:
        # No deadline: a large tree takes as long as it takes.
        request = {"path": params.raw_path.decode("latin-1"), "recursive": params.recursive}
        await self._exchange("fs.delete", request, None, 0)

    async def stat(self, params: files.StatParams) -> files.Status:
        result, _ = await self._on_path("fs.stat", params, {"follow": params.follow})
        with self.checking():
            return files.Status(**dict(_entry(*result["entry"])), mode=result["mode"], link_target=result["linkTarget"])

    async def make_folder(self, params: files.MkdirParams) -> None:
        await self._on_path("fs.mkdir", params, {"mode": params.mode})

    async def move(self, params: files.MoveParams) -> None:
        # No deadline: on an overlay, a folder may have to be copied.
        request: Json = {"path": params.raw_path.decode("latin-1"), "to": params.raw_to.decode("latin-1")}
        await self._exchange("fs.move", request | {"overwrite": params.overwrite}, None, 0)

    async def _on_path(
        self, call: str, params: files.PathParams, request: Json, data: bytes | None = None, limit: int = 0
    ) -> tuple[Json, bytes]:
        request = {"path": params.raw_path.decode("latin-1"), **request}
        return await self._promptly(self._exchange(call, request, data, limit))


async def no_relay(port: int, stream: ByteStream) -> None:
    """For a sandbox with no way out."""


def _launch_call(launch: AgentLaunch) -> tuple[str, Json]:
    request = {
        "generation": launch.generation,
        "argv": launch.argv,
        "env": launch.env,
        "homeFiles": launch.home_files,
        "spoolBytes": launch.spool_bytes,
    }
    if (screen := launch.screen) is None:
        return "agent.start", request
    size, env = processes.WindowSize(rows=screen.rows, cols=screen.cols), screen.env | launch.env
    params = processes.StartParams(
        session_id="", command=launch.argv, env=env, tty=size, name=_SCREEN_NAME, reader_timeout=_SCREEN_READER_SECONDS
    )
    return "agent.startScreen", request | {
        "screen": start_request(screen.process_id, params),
        "dialogs": screen.dialogs,
    }


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("not a string")
    return value


def _entry(raw_path: str, entry_type: str, size: int, modified: float) -> files.Entry:
    path, exact = files.encode_path(raw_path.encode("latin-1"))
    return files.Entry(
        name=path.rpartition("/")[2],
        path=path,
        path_base64=exact,
        entry_type=entry_type,
        size=size,
        modified=datetime.fromtimestamp(min(max(modified, 0), _LAST_DATE), UTC),
    )
