"""The guest's entry point and its table of calls."""

from __future__ import annotations

import os
import sys

from pinfold.sandbox.guest import loop
from pinfold.sandbox.guest.files import beneath, calls, renames, transfers
from pinfold.sandbox.guest.harden import end_with_parent, forbid_setuid, harden
from pinfold.sandbox.guest.link import frames, inbound, relay, sockets
from pinfold.sandbox.guest.link.channels import Link
from pinfold.sandbox.guest.processes import agent, children, commands, limits, listing, started
from pinfold.sandbox.guest.snapshots import jobs, setup_watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pinfold.sandbox.guest.link.channels import Channel, Handler, Json


def main() -> None:
    """The first argument is the descriptor of a listening socket, or `-` to talk on stdin and stdout.

    In a pod neither is used, and a third argument gives the seconds to wait for a daemon. Any more are ports that
    `configure` may ask for.
    """
    if os.getpid() != 1:  # it signals every process that it can see
        sys.exit("the Pinfold guest runs only as PID 1 of a sandbox")
    os.umask(0o022)
    children.prepare()
    harden()
    # A pod's daemon connects over loopback, from a port that the kernel picks. It must not be given one of these.
    reserved = [sockets.listen_loopback(int(port)) for port in sys.argv[4:]]

    async def configure(_: Channel, request: Json) -> Json:
        if not children.environment:
            if request["noSetuid"]:
                forbid_setuid()
            if request.get("holdRenames"):
                renames.hold_renames()
            beneath.root_names[:] = map(os.fsencode, request.get("rootNames", ()))
            os.chdir(request.get("cwd", "."))
            children.environment.update(image_environment, **request["env"])
            for name, options in request.get("options", {}).items():
                children.environment[name] = f"{options} {children.environment.get(name, '')}".strip()
            for listener in reserved:
                listener.close()
            for port in request["ports"]:
                loop.Task(relay.serve(link, sockets.listen_loopback(port), port))
        missing = [name for name in request["needs"] if not children.is_installed(name)]
        return {"missing": missing, "python": sys.executable}

    async def set_variables(_: Channel, request: Json) -> Json:
        """One whose value is null is removed."""
        for name, value in request["env"].items():
            children.environment.pop(name, None)
            if value is not None:
                children.environment[name] = value
        return {}

    async def list_processes(_: Channel, request: Json) -> Json:
        return {"processes": listing.describe_all(), "started": started.describe_all()}

    handlers: dict[str, Handler] = {
        "configure": configure,
        "setVariables": set_variables,
        "setup.begin": setup_watch.begin,
        "setup.stop": setup_watch.stop,
        "run": commands.run,
        "job": jobs.run,
        "agent.start": agent.start,
        "agent.startScreen": agent.start,  # a name of its own, since an older guest would ignore `screen`
        "agent.read": agent.read,
        "agent.acknowledge": agent.acknowledge,
        "agent.write": agent.write,
        "agent.settle": agent.settle,
        "agent.kill": agent.kill,
        "limits.apply": limits.apply,
        "limits.watch": limits.watch,
        "limits.check": limits.check,
        "limits.stats": limits.stats,
        "processes.list": list_processes,
        "processes.runIn": commands.run,  # a name of its own, since an older guest's `run` would ignore `cwd`
        "processes.start": started.start,
        "processes.logs": started.logs,
        "processes.input": started.take_input,
        "processes.resize": started.resize,
        "processes.wait": started.wait,
        "processes.describe": started.describe,
        "processes.killStarted": started.kill,
        "processes.kill": listing.kill,
        "processes.killAll": listing.kill_everything,
        "fs.read": calls.read,
        "fs.write": _filling_the_disk(calls.write),
        "fs.list": calls.list_entries,
        "fs.delete": calls.delete,
        "fs.stat": calls.describe_entry,
        "fs.mkdir": _filling_the_disk(calls.make_folder),
        "fs.move": _filling_the_disk(calls.move),
        "fs.upload": _filling_the_disk(transfers.upload),
        "fs.download": transfers.download,
        "ports.check": inbound.check,
        "ports.connect": inbound.connect,
    }
    if len(sys.argv) > 3:
        from pinfold.sandbox.guest import pod

        link = Link(token := pod.take_token(), handlers)
        loop.Task(pod.Door(link, token, float(sys.argv[3])).keep())
    else:
        link = Link(os.environ.pop(frames.TOKEN_VARIABLE), handlers)
        loop.Task(link.serve(0, 1) if sys.argv[1] == "-" else _serve_daemons(link, int(sys.argv[1])))
    # The kubelet adds the API server's address, whatever the pod asks for.
    image_environment = {name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_")}
    loop.run_forever()


def _filling_the_disk(handler: Handler) -> Handler:
    """Has the disk measured afterwards."""

    async def handle(channel: Channel, request: Json) -> Json:
        try:
            return await handler(channel, request)
        finally:
            children.activity.set()

    return handle


async def _serve_daemons(link: Link, fd: int) -> None:
    end_with_parent()
    os.set_inheritable(fd, False)
    listener = sockets.inherit(fd)
    connection = await sockets.accept(listener)
    while True:
        with loop.Task(link.serve(connection.fileno(), connection.fileno())):
            newer = await sockets.accept(listener)
        connection.close()
        connection = newer
