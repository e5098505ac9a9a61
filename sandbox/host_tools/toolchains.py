"""Recognises an installed toolchain by its layout, and lends it without the settings that are kept in it."""

import os
import re
from dataclasses import dataclass

from pinfold.sandbox.host_tools.contents import is_stock_activation, may_hold_secret
from pinfold.sandbox.host_tools.lender import Lender, is_system
from pinfold.sandbox.host_tools.project import ENVIRONMENT_HOOKS, ENVIRONMENT_PARTS
from pinfold.sandbox.host_tools.reading import is_within, link_chain, matching, names_in, read_settings, read_text

_UNIX = "bin|lib|lib64|libexec|include|share"
NODE_SETTINGS = ("npm/npmrc", "*/.npmrc", "*/.env", "*/.git", "@*/*/.npmrc", "@*/*/.env", "@*/*/.git")
_IN_GLOBAL_PACKAGES = tuple(f"lib/node_modules/{glob}" for glob in NODE_SETTINGS)
# The whole of conda-meta goes, since its records name each package's channel with its token.
_IN_ENVIRONMENT = (*(glob.removesuffix("/*") for glob in ENVIRONMENT_HOOKS), *_IN_GLOBAL_PACKAGES)
_CONDA_BASES = ("miniconda3", "anaconda3", "miniforge3", "mambaforge", "micromamba", ".conda", ".local/share/mamba")
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")


@dataclass(frozen=True)
class _Kind:
    name: str
    marks: tuple[str, ...]  # paths that it has
    parts: str  # a regular expression for the entries that are lent
    hidden: tuple[str, ...] = ()


_KINDS = (
    _Kind("venv", ("pyvenv.cfg",), ENVIRONMENT_PARTS, _IN_ENVIRONMENT),
    _Kind("conda", ("conda-meta",), ENVIRONMENT_PARTS, _IN_ENVIRONMENT),
    _Kind("brew", ("Cellar", "opt"), f"{_UNIX}|sbin|Cellar|opt", _IN_GLOBAL_PACKAGES),
    _Kind("python", ("bin/python3", "lib"), f"{_UNIX}|python", _IN_GLOBAL_PACKAGES),
    _Kind("python", ("bin/python2", "lib"), _UNIX),
    _Kind("node", ("bin/node", "include/node"), _UNIX, _IN_GLOBAL_PACKAGES),
    _Kind("npm packages", ("bin", "lib/node_modules"), "bin|lib", _IN_GLOBAL_PACKAGES),
    _Kind("yarn", ("bin/yarn.js", "lib/cli.js"), r"bin|lib|package\.json"),
    _Kind("go", ("bin/go", "pkg/tool"), r"bin|pkg|src|lib|api|misc|VERSION|go\.env"),
    _Kind("rust", ("bin/rustc", "lib/rustlib"), _UNIX),
    _Kind("java", ("bin/java", "release"), f"{_UNIX}|conf|jmods|jre|release", ("conf/management",)),
    _Kind("maven", ("bin/mvn", "boot"), "bin|boot|lib|conf/logging"),
    _Kind("gradle", ("bin/gradle", "lib/plugins"), "bin|lib"),
    _Kind("ruby", ("bin/ruby", "lib/ruby"), _UNIX),
)


class Toolchains:
    """Follows a shell's variables and PATH to the toolchains that they name."""

    def __init__(self, lender: Lender) -> None:
        self._lender = lender
        self._kinds: dict[str, str | None] = {}  # of each prefix that was tried; None if it was not lent
        self.pyenv = lender.place("PYENV_ROOT", "HOME/.pyenv")
        self.mise = lender.place("MISE_DATA_DIR", "XDG_DATA_HOME/mise")
        self.asdf = lender.place("ASDF_DATA_DIR", "HOME/.asdf")
        self.uv_pythons = lender.place("UV_PYTHON_INSTALL_DIR", "XDG_DATA_HOME/uv/python")
        self.tool_cache = lender.setting("RUNNER_TOOL_CACHE") or "/opt/hostedtoolcache"

    def lend(self, prefix: str, *, named: bool = True) -> bool:
        """False if it is no toolchain, or may not be lent. The shell must have named it, not the project."""
        real = self._lender.real(prefix)
        if real is None or (is_system(real) and is_system(prefix)):
            return real is not None
        if prefix not in self._kinds:
            self._kinds[prefix] = self._lend(prefix, real)
            if self._kinds[prefix] == "venv":
                self.lend_interpreter_of(prefix, trusted=True)
        if (kind := self._kinds[prefix]) and named:
            self._lender.name(kind, real)
        return kind is not None

    def lend_around(self, path: str, *, named: bool = True) -> bool:
        """The toolchain that a folder on PATH, or a program's folder, is part of."""
        lender = self._lender
        prefixes = [os.path.dirname(path)] if os.path.basename(path) in ("bin", "sbin") else [path]
        if "/Cellar/" in path or "/lib/node_modules/" in path:
            prefixes.insert(0, re.split("/Cellar/|/lib/node_modules/", path)[0])
        if any(self.lend(prefix, named=named) for prefix in prefixes) and lender.shows(path):
            return True
        return self._lend_managed(path) and lender.shows(path)

    def lend_interpreter_of(self, venv: str, *, trusted: bool) -> None:
        """A venv in the project is not trusted: it gets only a bare Python, from where installers keep theirs."""
        lender, settings = self._lender, read_settings(f"{venv}/pyvenv.cfg")
        chain = [path for path in link_chain(f"{venv}/bin/python") if not is_within(path, venv)]
        if not chain and settings.get("home", "").startswith("/"):  # it was made with --copies
            chain = link_chain(os.path.normpath(f"{settings['home']}/python3"))
        if not chain or not _PYTHON.fullmatch(os.path.basename(chain[-1])) or not (real := lender.real(chain[-1])):
            return
        prefix, real_prefix = (os.path.dirname(os.path.dirname(path)) for path in (chain[-1], real))
        if not lender.shows(real) or not lender.shows(chain[-1]):
            if lender.real(prefix) != real_prefix or not (trusted or self._is_installed_python(real_prefix)):
                return
            if not (trusted and settings.get("include-system-site-packages") == "true" and self.lend(prefix)):
                self.lend_bare_python(prefix, named=not trusted)
        for path in chain[:-1]:
            if not lender.shows(path) and lender.real(path) == real:
                lender.link(path, real)

    def lend_bare_python(self, prefix: str, *, named: bool = False) -> None:
        """The interpreter and its standard library, without the packages and programs that were installed beside."""
        lender, real = self._lender, self._lender.real(prefix)
        if real is None or not matching(real, "lib/py*/os.py"):
            return
        if lender.is_shared(real):
            libraries = [name for name in names_in(f"{real}/lib") if re.match(r"(lib)?python3\.", name)]
            lent = [lender.lend(f"{prefix}/lib/{name}", hidden=["site-packages"]) for name in libraries]
        else:
            lent = [lender.lend(f"{prefix}/lib", hidden=["py*/site-packages", "node_modules", "R"])]
            for part in ("include", "ssl/cacert.pem", "share/zoneinfo"):
                if matching(real, part):
                    lender.lend(f"{prefix}/{part}")
        if any(lent):
            for name in filter(_PYTHON.fullmatch, names_in(f"{real}/bin")):
                if is_within(lender.real(f"{real}/bin/{name}") or "/", real):
                    lender.lend(f"{prefix}/bin/{name}")
            if named:
                lender.name("python", real)

    def _lend(self, prefix: str, real: str) -> str | None:
        lender = self._lender
        if lender.project.holds(real) or lender.is_shared(real):
            return None
        kind = next((kind for kind in _KINDS if all(os.path.exists(f"{real}/{mark}") for mark in kind.marks)), None)
        if kind is None:
            return None
        if kind.name == "maven":  # it refuses an empty settings.xml, so that must be absent and not just hidden
            lent = any([lender.lend(f"{prefix}/{part}") for part in kind.parts.split("|")])  # noqa: C419
        else:
            lent = lender.lend_only(prefix, kind.parts, hidden=[*kind.hidden, *_edited_files(real, kind)])
        return kind.name if lent else None

    def _lend_managed(self, path: str) -> bool:
        """A tool of a kind that we do not know, in a folder that holds nothing but installed tools."""
        sdkman = self._lender.place("SDKMAN_DIR", "HOME/.sdkman")
        roots = {f"{self.mise}/installs": 2, f"{self.asdf}/installs": 2, f"{sdkman}/candidates": 2, self.tool_cache: 3}
        for root, depth in roots.items():
            parts = path[len(root) + 1 :].split("/")[:depth]
            if is_within(path, root) and len(parts) == depth:
                prefix = "/".join([root, *parts])
                if self._lender.lend_only(prefix, r"(?!\.|(etc|conf|config|var|init\.d)$|.*(rc|\.conf)$).*"):
                    self._lender.name(parts[0], prefix)
                    return True
        return False

    def _is_installed_python(self, prefix: str) -> bool:
        lender = self._lender
        bases = [lender.place("", f"HOME/{name}") for name in _CONDA_BASES] + ["/opt/conda"]
        entries = lender.variables.get("PATH", "").split(":")
        bases += [os.path.dirname(entry) for entry in entries if re.fullmatch("/.+/condabin", entry)]
        bases = [os.path.realpath(base) for base in bases if os.path.isdir(base)]
        roots = [self.uv_pythons, f"{self.pyenv}/versions", *(f"{base}/envs" for base in bases)]
        roots += [f"{manager}/installs/python" for manager in (self.mise, self.asdf)]
        roots += [lender.place("", "HOME/.rye/py"), lender.place("", "XDG_DATA_HOME/pdm/python")]
        parent = os.path.dirname(prefix)
        if prefix in bases or parent in map(os.path.realpath, roots):
            return True
        return os.path.dirname(parent) == os.path.realpath(f"{self.tool_cache}/Python")


def _edited_files(prefix: str, kind: _Kind) -> list[str]:
    if kind.name == "venv" and not is_stock_activation(read_text(f"{prefix}/bin/activate")):
        return ["bin/activate"]
    if kind.name == "go":
        settings = read_settings(f"{prefix}/go.env")
        return ["go.env"] if may_hold_secret("\n".join(settings.values())) else []
    return []
