"""Makes any Linux image fit to be a sandbox. The guest never goes in, and the agents only if asked for."""

import os
import re
import tarfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from pinfold.contract import layout
from pinfold.contract.errors import InvalidParams, SandboxUnavailable
from pinfold.sandbox.backends.base import Bind
from pinfold.sandbox.backends.docker.engine import Engine
from pinfold.sandbox.backends.upload import archive

DEFAULT_BASE = "debian:bookworm-slim"
DEFAULT_IMAGE = "pinfold-sandbox:latest"

# The engine checks the finer points. This keeps a name one plain word, also to the Dockerfile's parser.
_IMAGE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@-]{0,511}")
# The engine colours a step's stderr, and a base's programs may print anything.
_CONTROL = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_LINES_IN_ERROR = 5

_DOCKERFILE = """\
FROM {base}
USER 0
COPY add-tools.sh /add-tools.sh
RUN ["/bin/sh", "/add-tools.sh"]
"""

_ADD_TOOLS = """\
set -eu
rm "$0"
have() { command -v "$1" >/dev/null 2>&1; }
fail() { echo "$*"; exit 1; }

missing=
for program in python3 git bash curl; do
    have $program || missing="$missing $program"
done
have ps || missing="$missing procps"
[ -s /etc/ssl/certs/ca-certificates.crt ] || [ -s /etc/pki/tls/certs/ca-bundle.crt ] ||
    [ -s /etc/ssl/ca-bundle.pem ] || missing="$missing ca-certificates"

install_missing() {
    if have apt-get; then
        apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $missing &&
            rm -rf /var/lib/apt/lists/*
    elif have apk; then
        apk add --no-cache $missing
    elif dnf=$(command -v dnf || command -v microdnf); then
        $dnf install -y $(echo $missing | sed s/procps/procps-ng/) && $dnf clean all
    else
        fail "The base lacks$missing, and has no apt-get, apk or dnf. Add them to it, or choose another base."
    fi
}

if [ -z "$missing" ]; then
    echo "The base has everything that a sandbox needs."
else
    echo "Adding$missing."
    install_missing || fail "Could not install$missing. Check that a build can reach the base's package sources."
fi

python3 -c 'import sys; sys.exit(sys.version_info < (3, 9))' ||
    fail "A sandbox needs Python 3.9 or later, and the base has $(python3 -V 2>&1). Choose a newer base."
if ldd --version 2>&1 | grep -qi musl; then
    echo "Warning: the base uses musl, and claude needs glibc. For claude-code, choose a base such as Debian."
fi
"""


def build_image(base: str, tag: str, on_output: Callable[[str], None], agents: Sequence[Bind] = ()) -> None:
    """Blocks until `tag` is `base` plus the tools that it lacks and `agents`. `on_output` gets lines of plain text."""
    for name in (base, tag):
        if not _IMAGE_NAME.fullmatch(name):
            raise InvalidParams(f"{name!r} is not the name of an image; write it like {DEFAULT_BASE}")

    on_output(f"Building {tag} from {base}.")
    if failure := _follow(_build(base, tag, agents), on_output):
        raise SandboxUnavailable(f"could not build {tag} from {base}: {failure}")


def lacks(image: str, program: str) -> str:
    return f"the image {image} has no {program}; use the one that `pinfold image build --from {image}` makes of it"


def _build(base: str, tag: str, agents: Sequence[Bind]) -> Iterator[dict[str, Any]]:
    from pinfold.sandbox.backends.docker.client import Client  # most callers want only the constants

    engine = Engine(os.environ)
    engine.dial().close()  # for its own words on what is wrong
    context: Any = _context(base, agents)
    try:
        with closing(Client(engine)) as api:
            # No cache: a cached step would print no warning, and would keep old packages.
            yield from api.build(
                fileobj=context, custom_context=True, tag=tag, nocache=True, rm=True, forcerm=True, decode=True
            )
    except SandboxUnavailable:
        raise
    except Exception as error:  # docker lets the errors of its HTTP libraries through
        cause = getattr(error, "explanation", None) or error
        raise SandboxUnavailable(
            f"could not build {tag} from {base}: {cause}; check both names, and that the engine is running"
        ) from None


def _context(base: str, agents: Sequence[Bind]) -> Iterator[bytes]:
    dockerfile = _DOCKERFILE.format(base=base) + (f"COPY agent {layout.AGENT}\n" if agents else "")
    for name, text in {"Dockerfile": dockerfile, "add-tools.sh": _ADD_TOOLS}.items():
        entry = tarfile.TarInfo(name)
        entry.size = len(text.encode())
        yield entry.tobuf() + text.encode() + bytes(-entry.size % tarfile.BLOCKSIZE)
    placed = (replace(bind, target="agent" + bind.target.removeprefix(layout.AGENT)) for bind in agents)
    yield from archive(placed, private_too=True)


def _follow(messages: Iterable[dict[str, Any]], on_output: Callable[[str], None]) -> str | None:
    """Passes the build's output on, and returns why it failed, if it did."""
    recent: deque[str] = deque(maxlen=_LINES_IN_ERROR)
    for message in messages:
        if "errorDetail" in message or "error" in message:  # engines are dropping the second
            detail = message.get("errorDetail", {})
            if detail.get("code") and recent:  # the script ran, and said why
                return "\n".join(recent)
            cause = detail.get("message") or message.get("error")
            return f"{cause}; the base must be a Linux image with /bin/sh that the engine has or can pull"
        text = message.get("stream") or ("" if message.get("progressDetail") else message.get("status", ""))
        for line in _CONTROL.sub("", text).splitlines():
            if line.strip() and not re.match(r"Step \d+/\d+ :| ---> |Removing intermediate|Successfully ", line):
                recent.append(line)
                on_output(line)
    return None
