"""Which of a project's ignored files are dependencies or build output, and so are lent with its starting files."""

import os
import re
from pathlib import Path

from pinfold.sandbox.host_tools.contents import has_login, is_stock_activation
from pinfold.sandbox.host_tools.reading import read_text

# A folder of this name is lent if one of these paths exists, counted from the folder.
_FOLDERS = {
    b"target": (b"../Cargo.toml", b"../pom.xml"),
    b"vendor": (b"modules.txt", b"../Cargo.toml"),
    b"build": (b"config.gypi",),
    b".yarn": (b"../yarn.lock",),
}
_IN_YARN = (b"cache", b"unplugged", b"releases", b"install-state.gz")
_FILES = re.compile(rb".+\.(so(\.\d+)*|node)|\.pnp\.(cjs|js|loader\.mjs|data\.json)", re.DOTALL)
_LOCK_FILES = (b"Cargo.lock", b"uv.lock")  # a library often ignores its own, and without it the tool asks the registry
_VERSION_FILE = re.compile(rb"_{0,2}version_{0,2}\.py")
_MAX_LOCK_BYTES = 8 * 2**20

_NEVER = (b".npmrc", b".yarnrc.yml", b".pypirc", b".netrc", b".git", b".env", b".envrc", b"pip.conf", b"config.gypi")
_WITHHELD = {
    # Bundlers cache what they built, with variables filled in. The installers' records name registries with logins.
    b"node_modules": rb"\.(cache|vite|vite-temp|vitest|tmp|astro|package-lock\.json|yarn-integrity)(/|$)",
    b"vendor": rb"(?!)",
    b".yarn": rb"(?!(%s)(/|$))" % b"|".join(map(re.escape, _IN_YARN)),
    # Maven fills resources in from the user's settings, packs them, and lists the environment in its reports.
    b"target": (
        rb"(surefire|failsafe)[^/]*(/|$)|(site|package|tmp)(/|$)|[^/]+\.[jwe]ar(\.original)?$|[^/]+/WEB-INF(/|$)"
        rb"|(test-)?classes/.*\.(properties|ya?ml|xml|json|conf|txt|jks|p12|pem|key)$"
    ),
}
_WITHHELD_BY_FOLDER = {name: re.compile(pattern, re.DOTALL) for name, pattern in _WITHHELD.items()}
_ADDON = re.compile(rb"(Release|Debug)(/[^/]+\.(node|so[\d.]*))?", re.DOTALL)
_INSTALL_RECORDS = (b".modules.yaml", b".pnpm/lock.yaml")

ENVIRONMENT_PARTS = (
    r"bin|sbin|lib|lib64|libexec|include|share|pyvenv\.cfg|CACHEDIR\.TAG|\.gitignore"
    r"|conda-meta|ssl|go|opt|jre|fonts|plugins|targets|nvvm|compiler_compat|\w+-conda\w*-linux-gnu"
)
"""What may be lent of a venv or a conda environment. Their settings lie beside these."""
ENVIRONMENT_HOOKS = ("bin/activate.*", "bin/Activate.ps1", "bin/p*activate", "conda-meta/*", "opt/maven/conf")
_ENVIRONMENT_PART = re.compile(ENVIRONMENT_PARTS.encode())
_ENVIRONMENT_HOOK = re.compile("|".join(re.escape(hook).replace(r"\*", ".*") for hook in ENVIRONMENT_HOOKS).encode())


def is_lent(folder: int, name: bytes, *, is_folder: bool) -> bool:
    """For an ignored file or folder, never a link, in the open `folder`."""
    if name in _IN_YARN and _has(folder, b"../yarn.lock") and _is_same(folder, b"../.yarn"):
        return True
    if not is_folder:
        return _is_lent_file(folder, name)
    if name == b"node_modules" or name.endswith(b".egg-info"):
        return True
    if any(_has(folder, name + b"/" + mark) for mark in _FOLDERS.get(name, ())):
        return True
    marks = (b"/pyvenv.cfg", b"/conda-meta/history")
    return name not in _WITHHELD and any(_has(folder, name + mark) for mark in marks)


def is_build_output(path: bytes) -> bool:
    """For what `is_lent`: whether it was made from the project's own source, as that stood on the host."""
    name = path.rpartition(b"/")[2]
    return name in (b"target", b"build") or (bool(_FILES.fullmatch(name)) and not name.startswith(b".pnp."))


def is_withheld(path: bytes, parent: Path | None = None) -> bool:
    """For a path inside a lent folder, starting with that folder's name. What is under a withheld folder is too.

    `parent` is the host's folder that the path starts from. Without it, a file that only its text could clear, such as
    a venv's `bin/activate`, is withheld.
    """
    top, _, inner = path.partition(b"/")
    name = path.rpartition(b"/")[2]
    if name in _NEVER or name.startswith(b".env."):
        return True
    if not inner or top in _IN_YARN or top.endswith(b".egg-info"):
        return False
    if top == b"node_modules" and inner in _INSTALL_RECORDS:
        text = _text(parent, path)
        return text is None or has_login(text)
    if rule := _WITHHELD_BY_FOLDER.get(top):
        return bool(rule.match(inner))
    if inner == b"bin/activate":
        return not is_stock_activation(_text(parent, path))
    if top == b"build" and _ADDON.fullmatch(inner):
        return False
    return not _ENVIRONMENT_PART.fullmatch(inner.partition(b"/")[0]) or bool(_ENVIRONMENT_HOOK.fullmatch(inner))


def _is_lent_file(folder: int, name: bytes) -> bool:
    if name in _LOCK_FILES:
        text = read_text(os.fsdecode(name), _MAX_LOCK_BYTES, folder)
        return text is not None and not has_login(text)
    if _VERSION_FILE.fullmatch(name):
        return "version" in (read_text(os.fsdecode(name), 8192, folder) or "").lower()
    return bool(_FILES.fullmatch(name)) and not name.startswith(b".env")


def _text(parent: Path | None, path: bytes) -> str | None:
    return None if parent is None else read_text(f"{parent}/{os.fsdecode(path)}", _MAX_LOCK_BYTES)


def _has(folder: int, path: bytes) -> bool:
    return os.access(path, os.F_OK, dir_fd=folder)


def _is_same(folder: int, path: bytes) -> bool:
    try:
        return os.path.samestat(os.fstat(folder), os.stat(path, dir_fd=folder))
    except OSError:
        return False
