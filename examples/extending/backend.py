"""A whole backend: containers, through the `docker` command alone. A start for any engine that has such a command.

To add one like it, put the file in sandbox/ and its class in `BACKENDS`, in sandbox/backends/registry.py.
"""

import os
import socket
import subprocess

import anyio
from anyio.abc import ByteStream, UNIXSocketStream

from pinfold.contract import layout
from pinfold.contract.errors import SandboxUnavailable, Unsupported
from pinfold.contract.sessions import Limit
from pinfold.sandbox.backends.base import Backend, Bind, SandboxGone, SandboxSpec, guest_command
from pinfold.sandbox.backends.docker.image import DEFAULT_IMAGE
from pinfold.sandbox.guest.link.frames import TOKEN_VARIABLE

_PROGRAM = "docker"
_CONFINED = ("--network=none", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--read-only", "--init=false")


class ContainerCommand(Backend):
    name = "container-command"

    def default_image(self, configured: str | None) -> str:
        return configured or DEFAULT_IMAGE

    async def check(self, image: str | None, runtime: str | None) -> str:
        if runtime:
            raise Unsupported(f"{self.name} cannot choose a runtime; leave it out")
        await _run("image", "inspect", "--", str(image))
        return f"the {_PROGRAM} command, with the image {image}"

    async def start(self, spec: SandboxSpec) -> dict[str, Limit]:
        python, *arguments = guest_command(None, spec.name)  # it will talk on stdin and stdout
        await _run(
            *("run", "--detach", "--interactive", f"--name={self._prefix}{spec.name}", *_CONFINED),
            *(f"--user={spec.uid}:{spec.gid}", f"--workdir={layout.WORKSPACE}", *map(_mount, spec.binds)),
            *(f"--memory={spec.limits.memory_mb}m", f"--pids-limit={spec.limits.pids}"),
            "--log-driver=none",  # or all that crosses the stream is kept
            f"--env={TOKEN_VARIABLE}",  # its value stays out of the process list
            *(f"--entrypoint={python}", "--", str(spec.image), *arguments),
            **{TOKEN_VARIABLE: spec.token},
        )
        return spec.limits.enforced_by(memory="cgroup", cpus="affinity", pids="cgroup")  # the guest sets an affinity

    async def connect(self, name: str) -> ByteStream:
        if name not in await self._names("--filter=status=running"):
            raise SandboxGone("the sandbox's container has ended")
        ours, theirs = socket.socketpair()
        with theirs:
            command = [_PROGRAM, "attach", "--sig-proxy=false", self._prefix + name]
            attach = await anyio.open_process(command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=None)
        self._owner.tasks.start_soon(attach.aclose)  # it ends with the container, or with this daemon
        return await UNIXSocketStream.from_socket(ours)

    async def destroy(self, name: str) -> None:
        if name in await self.discover():
            await _run("rm", "--force", "--volumes", self._prefix + name)

    async def discover(self) -> list[str]:
        return await self._names("--all")

    async def _names(self, which: str) -> list[str]:
        containers = (await _run("ps", which, "--format={{.Names}}")).split()
        return [each.removeprefix(self._prefix) for each in containers if each.startswith(self._prefix)]

    @property
    def _prefix(self) -> str:
        return f"{self.name}-{self._owner.mark}-"


def _mount(bind: Bind) -> str:
    fields = ["type=bind", f"source={bind.source}", f"target={bind.target}"]
    fields += [] if bind.writable else ["readonly"]
    return "--mount=" + ",".join('"' + field.replace('"', '""') + '"' for field in fields)  # it is read as CSV


async def _run(*arguments: str, **variables: str) -> str:
    try:
        ran = await anyio.run_process([_PROGRAM, *arguments], env=os.environ | variables, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise SandboxUnavailable(f"{_PROGRAM} cannot be run ({error.strerror}); install it") from None
    except subprocess.CalledProcessError as error:
        raise SandboxUnavailable(f"{_PROGRAM} failed: {error.stderr.decode(errors='replace').strip()}") from None
    return ran.stdout.decode()
