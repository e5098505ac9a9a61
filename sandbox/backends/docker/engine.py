"""The way to the engine that DOCKER_HOST names: a Unix socket, TCP with TLS, or ssh."""

import http.client
import ipaddress
import re
import shlex
import socket
import ssl
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import anyio
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from pinfold.common.stream import SocketStream
from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.link.connection import Unreachable

DEFAULT_SOCKET = Path("/var/run/docker.sock")

_FORMS = "unix:///PATH, tcp://HOST:PORT or ssh://[USER@]HOST[:PORT]"
_RESTART = "(then restart the daemon: `pinfold daemon stop`)"  # it keeps the variables and groups that it began with
_CONNECT_SECONDS = 10
_OUTAGE_SECONDS = 600  # sessions wait this long for a remote engine to come back
_PLAIN_WORD = re.compile(r"\w[\w.:@-]*", re.ASCII)  # ssh may put a host or a user into a shell command
# Both notice a silent network before the guest would be blamed for it.
_TCP_OPTIONS = {
    socket.TCP_NODELAY: 1,
    socket.TCP_KEEPIDLE: 10,
    socket.TCP_KEEPINTVL: 10,
    socket.TCP_USER_TIMEOUT: 40_000,
}
_SSH_OPTIONS = (
    "BatchMode=yes",
    f"ConnectTimeout={_CONNECT_SECONDS}",
    "ServerAliveInterval=10",
    "ForwardAgent=no",
    "ClearAllForwardings=yes",
)


class Engine:
    """A wrong address is reported when it is dialled, so that a daemon's other backends still work."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._address = environment.get("DOCKER_HOST", "").strip() or f"unix://{DEFAULT_SOCKET}"
        self._uses_tls = self._address.startswith("tcp://") and bool(environment.get("DOCKER_TLS_VERIFY"))
        self.socket_path = Path(self._address.removeprefix("unix://")) if self._address.startswith("unix://") else None
        self.shown = re.sub(r"(://[^:@/]*):.*@", r"\1:***@", self._address)
        settings = environment.get("DOCKER_CONFIG") or Path(environment.get("HOME", "/"), ".docker")
        self.certificates = Path(environment.get("DOCKER_CERT_PATH") or settings)

    def dial(self) -> socket.socket:
        """Blocks. Raises SandboxUnavailable with the cause and the cure."""
        if self.socket_path:
            return self._dial_unix()
        if self._address.startswith("ssh://"):
            return self._dial_ssh()
        context = self._tls_context() if self._uses_tls else None
        connection = self._dial_tcp()
        try:
            if context:
                connection = context.wrap_socket(connection, server_hostname=self._parts()[1])
            _ping(connection)  # only an answer shows that our own certificate was accepted
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise self._refused(error) from None
        return connection

    async def open_stream(self, threads: anyio.CapacityLimiter) -> ByteStream:
        if not self._address.startswith("tcp://"):
            # Not anyio's Unix stream, which logs an error if a read is cancelled just as bytes come.
            return await SocketStream.open(sock=await anyio.to_thread.run_sync(self.dial, limiter=threads))
        context = self._tls_context() if self._uses_tls else None
        connection = await anyio.to_thread.run_sync(self._dial_tcp, limiter=threads)
        stream = await anyio.abc.SocketStream.from_socket(connection)
        if context is None:
            return stream
        try:
            with anyio.fail_after(_CONNECT_SECONDS):
                host = self._parts()[1]
                return await TLSStream.wrap(stream, hostname=host, ssl_context=context, standard_compatible=False)
        except BaseException as error:
            await anyio.aclose_forcefully(stream)
            if isinstance(error, OSError | anyio.BrokenResourceError | anyio.EndOfStream):
                raise self._refused(error) from None
            raise

    def failure(self, message: str) -> SandboxUnavailable:
        """For a connection that failed. A remote engine's containers are likely to be running still."""
        return SandboxUnavailable(message) if self.socket_path else Unreachable(message, _OUTAGE_SECONDS)

    def _dial_unix(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(5)
            connection.connect(str(self.socket_path))
        except OSError as error:
            connection.close()
            cure = "join the docker group" if isinstance(error, PermissionError) else "start it or set DOCKER_HOST"
            raise self._silent(error.strerror or error, f"{cure} {_RESTART}, or use the bubblewrap backend") from None
        return connection

    def _dial_tcp(self) -> socket.socket:
        _, host, port, _ = self._parts()
        if not self._uses_tls and not _is_loopback(host):
            raise SandboxUnavailable(
                f"{self.shown} would carry your files unencrypted; "
                "set DOCKER_TLS_VERIFY=1 and DOCKER_CERT_PATH, or use an ssh:// address"
            )
        try:
            connection = socket.create_connection((host, port or (2376 if self._uses_tls else 2375)), _CONNECT_SECONDS)
        except (OSError, UnicodeError) as error:
            raise self._silent(error, f"start it or correct DOCKER_HOST {_RESTART}") from None
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _TCP_OPTIONS.items():
            connection.setsockopt(socket.IPPROTO_TCP, option, value)
        return connection

    def _dial_ssh(self) -> socket.socket:
        user, host, port, path = self._parts()
        docker = ["docker", *(["--host", f"unix://{path}"] if path else [])]
        login = [*(["-l", user] if user else []), *(["-p", str(port)] if port else [])]
        command = ["ssh", "-T", *(f"-o{option}" for option in _SSH_OPTIONS), *login, "--", host]
        ours, theirs = socket.socketpair()
        with tempfile.TemporaryFile() as said:
            try:
                with theirs:
                    ssh = subprocess.Popen(
                        [*command, shlex.join([*docker, "system", "dial-stdio"])],
                        stdin=theirs.fileno(),
                        stdout=theirs.fileno(),
                        stderr=said,
                        env=self._environment,
                        start_new_session=True,
                    )
            except OSError as error:
                ours.close()
                raise SandboxUnavailable(f"{self.shown} needs ssh ({error.strerror}); install OpenSSH") from None
            try:
                ours.settimeout(2 * _CONNECT_SECONDS)
                _ping(ours)
            except (OSError, http.client.HTTPException) as error:
                ours.close()
                with suppress(subprocess.TimeoutExpired):
                    ssh.wait(1)
                ssh.kill()
                ssh.wait()
                said.seek(0)
                words = _plain(said.read().decode(errors="replace"))[-1000:] or error
                trial = shlex.join(["ssh", *login, host, shlex.join([*docker, "version"])])
                raise self._silent(words, f"`{trial}` must work, and ask no question") from None
        threading.Thread(target=ssh.wait, daemon=True).start()  # it ends when our end of the pair is closed
        return ours

    def _parts(self) -> tuple[str, str, int | None, str]:
        """User, host, port and path."""
        with suppress(ValueError):
            url = urlsplit(self._address)
            user, host, path = unquote(url.username or ""), url.hostname or "", unquote(url.path).rstrip("/")
            fits = url.scheme == "ssh" or (url.scheme == "tcp" and not user and not path)
            is_plain = all(_PLAIN_WORD.fullmatch(word) for word in (user or "me", host.lstrip(":")))
            is_whole = not (url.password or url.query or url.fragment) and (self._address + path).isprintable()
            if fits and is_plain and is_whole and self._address.startswith(url.scheme):
                return user, host, url.port, path
        raise SandboxUnavailable(f"DOCKER_HOST is {self.shown!r}; write it as {_FORMS}")

    def _tls_context(self) -> ssl.SSLContext:
        """Made for each connection, so that renewed certificates need no restart."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        authority, certificate, key = (self.certificates / f"{name}.pem" for name in ("ca", "cert", "key"))
        reading = str(authority)
        try:
            context.load_verify_locations(cadata=authority.read_text("ascii", errors="ignore"))
            reading = f"{certificate} with its unencrypted key.pem"
            if certificate.exists() or key.exists():
                context.load_cert_chain(certificate, key, password="")  # or OpenSSL would ask at the terminal
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise SandboxUnavailable(
                f"cannot load {reading} ({cause}); DOCKER_CERT_PATH must be a folder with ca.pem, cert.pem and key.pem"
            ) from None
        return context

    def _refused(self, error: BaseException) -> SandboxUnavailable:
        if isinstance(error, ssl.SSLCertVerificationError):
            return self.failure(
                f"the certificate of {self.shown} is not trusted ({error.verify_message}); "
                f"it must name that host, and be signed by {self.certificates}/ca.pem"
            )
        cure = "if it wants TLS, set DOCKER_TLS_VERIFY=1 and DOCKER_CERT_PATH"
        if self._uses_tls:
            cure = f"check that it speaks TLS, and accepts {self.certificates}/cert.pem"
        return self._silent(_plain(str(error)) or "the connection was closed", cure)

    def _silent(self, cause: object, cure: str) -> SandboxUnavailable:
        return self.failure(f"no Docker engine answers at {self.shown} ({cause}); {cure}")


def _ping(connection: socket.socket) -> None:
    connection.sendall(b"GET /_ping HTTP/1.1\r\nHost: docker\r\n\r\n")
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        response.read(1000)
        if response.status != 200:
            raise http.client.HTTPException(f"HTTP {response.status}")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _plain(text: str) -> str:
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())
