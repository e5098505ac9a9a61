"""Finds the files of the host's /etc that its programs need, and that hold no secret.

Most of /etc stays out. A file is taken if it is on the list below, or if it belongs to a program under /usr and is
still as its package shipped it, which makes it as public as /usr. Either way everyone must be allowed to read it, and
lines that look like a credential are left out.
"""

import glob
import hashlib
import os
import re
import stat
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

MAX_BYTES = 256 * 1024

# Files that an installation generates or an administrator adjusts, and those of systems that have no dpkg.
_LISTED = (
    *("*-release", "gai.conf", "host.conf", "ld.so.conf", "ld.so.conf.d/*.conf", "locale.alias", "magic", "papersize"),
    *("shells", "timezone", "xml/catalog", "xml/*.xml", "sgml/catalog", "sgml/*.cat", "odbcinst.ini", "X11/rgb.txt"),
    *("crypto-policies/back-ends/*.config", "gnutls/config", "pki/tls/openssl.cnf"),
    *(f"java*/**/{name}" for name in ("*.properties", "*.cfg", "*.policy", "*.jfc", "java.security", "*.certs")),
    *("java*/**/public_suffix_list.dat", "java/java.conf", "m2.conf", "maven/m2.conf", "maven/logging/*.properties"),
    *("php.ini", "php.d/*.ini", "php/php.ini", "php/conf.d/*.ini", "php/*/cli/php.ini", "php/*/cli/conf.d/*.ini"),
    *("R/Makeconf", "R/Renviron", "R/javaconf", "R/ldpaths", "R/repositories", "matplotlibrc", "mono/config"),
    *("dotnet/install_location*", "ocamlfind.conf", "clang/*.cfg", "ImageMagick-*/*.xml", "texmf/web2c/*.cnf"),
)
# These run the machine, and no build needs them. Debian's profile would also replace the sandbox's PATH.
_OF_THE_MACHINE = {
    *("PackageKit", "X11", "apache2", "apparmor", "apt", "containerd", "cron", "dbus-1", "docker", "dpkg", "grub"),
    *("init", "initramfs-tools", "kernel", "logrotate", "modprobe", "nginx", "pam", "profile", "security", "ssh"),
    *("ssl", "sysctl", "systemd", "udev"),
}
_PACKAGE_LIST = "/var/lib/dpkg/status"
_SHIPPED = re.compile(rb"\n (/etc/\S+) ([0-9a-f]{32})(?=\n)")
_SECRET_WORD = rb"pass(?:word|wd|phrase)|secret|token|credential|api.?key|access.?key"
_SECRET_NAME = re.compile(
    _SECRET_WORD + rb"|private|keystore|\.(?:key|pem|jks|p12|pfx)$|/settings.*\.xml$|npmrc|netrc|pip\.conf|gitconfig"
)
_SECRET_LINE = re.compile(rb"(?:%b|[._](?:pw|pwd|pass|auth))\w*[\"']?[ \t]*[=:][ \t]*\S|://[^/\s]+@" % _SECRET_WORD)
_SECRET_BLOCK = re.compile(rb"private key-|<\w*(?:%b)" % _SECRET_WORD)
_LINE = re.compile(rb"(?:[^\n]*\\\n)*[^\n]*\n?")  # with those that continue it


def public_settings() -> dict[str, bytes]:
    """Their content, by path. Each is read again only after a change."""
    found = {}
    for path, digest in _candidates(_version("/etc"), _version(_PACKAGE_LIST)).items():
        if (content := _public_content(path, digest, _version(path))) is not None:
            found[path] = content
    return found


def without_secrets(content: bytes) -> bytes | None:
    """None where a secret may span lines."""
    lowered = content.lower()
    if _SECRET_BLOCK.search(lowered):
        return None
    if not _SECRET_LINE.search(lowered):
        return content
    return b"".join(line for line in _LINE.findall(content) if not _SECRET_LINE.search(line.lower()))


def _version(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


@lru_cache(maxsize=1)
def _candidates(*_versions: object) -> dict[str, str | None]:
    """Paths, each with the MD5 that its content must have, if any."""
    found: dict[str, str | None] = {}
    with suppress(OSError):
        shipped = (
            (os.fsdecode(path), md5.decode()) for path, md5 in _SHIPPED.findall(Path(_PACKAGE_LIST).read_bytes())
        )
        found = {path: md5 for path, md5 in shipped if _is_of_a_program(path.split("/")[2])}
    for pattern in _LISTED:
        found |= dict.fromkeys(glob.glob(f"/etc/{pattern}", recursive=True))
    return {path: md5 for path, md5 in found.items() if not _SECRET_NAME.search(os.fsencode(path).lower())}


def _is_of_a_program(entry: str) -> bool:
    name = re.sub(r"(\.conf|\.cfg|\.d|\.?rc)$", "", entry)
    places = ("/usr/bin", "/usr/lib", "/usr/share")
    return name not in _OF_THE_MACHINE and any(os.path.exists(f"{place}/{name}") for place in places)


@lru_cache(maxsize=4096)
def _public_content(path: str, digest: str | None, _version: object) -> bytes | None:
    real = Path(os.path.realpath(path))
    try:
        status = real.stat()
        if not stat.S_ISREG(status.st_mode) or not status.st_mode & stat.S_IROTH or status.st_size > MAX_BYTES:
            return None
        if _SECRET_NAME.search(bytes(real).lower()) or not all(up.stat().st_mode & stat.S_IXOTH for up in real.parents):
            return None
        content = real.read_bytes()
    except OSError:
        return None
    if digest and hashlib.md5(content, usedforsecurity=False).hexdigest() != digest:
        return None
    return without_secrets(content)
