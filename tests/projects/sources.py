"""Fetches toolchains and projects from the registries, with their ordinary clients."""

import functools
import http.server
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
SYSTEM_PATH = "/usr/bin:/bin"
DEBIAN_RELEASE = "bookworm"
_TO_REACH_REGISTRIES = (
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "PIP_CERT", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)


def run(command, folder, variables):
    """A shell command that may reach the registries. It runs strangers' code, so it gets no other variable."""
    env = {name: os.environ[name] for name in _TO_REACH_REGISTRIES if name in os.environ}
    env |= {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", **variables}
    done = subprocess.run(["bash", "-ec", command], cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise SystemExit(f"`{command}` failed in {folder}:\n{(done.stdout + done.stderr).decode()[-4000:]}")
    return done.stdout.decode().strip()


def toolchain(packages, places):
    """Copies parts of a conda-forge environment, which is kept for the next run, to where an installer puts them."""
    prefix = ROOT / "build/toolchains" / packages.partition("=")[0]
    subprocess.run([ROOT / "scripts/conda-install", prefix, *packages.split()], check=True)
    for part, place in places.items():
        place.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cp", "-a", "--no-preserve=links", "-T", prefix / part, place], check=True)


def pypi(requirement, folder):
    with tempfile.TemporaryDirectory() as scratch:
        name = requirement.partition("=")[0]
        download = f"{sys.executable} -m pip download -q --no-deps --no-binary {name} {requirement}"
        run(download, scratch, {"HOME": scratch, "PIP_NO_CACHE_DIR": "1"})
        _unpack(next(Path(scratch).glob("*.tar.gz")), folder)


def npm(package, folder, variables):
    with tempfile.TemporaryDirectory() as scratch:
        _unpack(Path(scratch, run(f"npm pack --silent {package}", scratch, variables)), folder)


def debian(package, part, folder):
    """What a package, given as NAME=VERSION, would install at that path under /usr/share."""
    with tempfile.TemporaryDirectory() as scratch:
        run(f"apt-get {_apt_options()} download {package}; dpkg-deb -x *.deb .", scratch, {})
        shutil.copytree(Path(scratch, "usr/share", part), folder)


def debian_source(source, folder):
    """The upstream tarball of a source package."""
    with tempfile.TemporaryDirectory() as scratch:
        run(f"apt-get {_apt_options()} source --download-only --only-source {source}", scratch, {})
        _unpack(next(Path(scratch).glob("*.orig.tar.*z*")), folder)


@functools.cache
def _apt_options():
    """Lists of our own, of one release, from the mirror that this machine uses."""
    state = ROOT / "build/toolchains/apt"
    for folder in ("lists/partial", "cache"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    known = run("apt-get indextargets --no-release-info --format '$(REPO_URI)'", "/", {}).split()
    mirror = next((address for address in known if address.endswith("/debian/")), None)
    if mirror is None:
        raise SystemExit("the Go, Rust and Java projects come from Debian's archive; run this on Debian")
    (state / "sources.list").write_text(
        "".join(f"{kind} {mirror} {DEBIAN_RELEASE} main\n" for kind in ("deb", "deb-src"))
    )
    places = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none", "State::Lists": "lists", "Cache": "cache"}
    options = " ".join(f"-o Dir::{name}={state}/{place}" for name, place in places.items())
    run(f"apt-get {options} -qq update", "/", {})
    return options


def _unpack(tarball, folder):
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["tar", "--no-same-owner", "-xf", tarball, "-C", scratch], check=True)
        (top,) = Path(scratch).iterdir()
        folder.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(top, folder)


def pack_crate(folder, target):
    with tarfile.open(target, "w:gz") as crate:
        crate.add(folder, folder.name)


@contextmanager
def serving(folder):
    """A registry on loopback, from which a tool fills its cache. It is gone by the time that a sandbox runs."""

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
