"""Lends the packages that were downloaded for the project's own ecosystems, without the logins kept beside them.

Caches of HTTP answers stay behind (pip's, and npm's index), since they record request headers. So do build caches,
which hold other projects' programs.
"""

import base64
import hashlib
import os
import re

from pinfold.contract import layout
from pinfold.contract.host_tools import tool_variables
from pinfold.sandbox.host_tools.contents import has_login, may_hold_secret
from pinfold.sandbox.host_tools.lender import Lender, is_system
from pinfold.sandbox.host_tools.reading import matching, names_in, normal, read_settings, read_text
from pinfold.sandbox.host_tools.toolchains import Toolchains

_GRADLE_FILES = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")
# What came from another index, an address or a git remote may be recorded with its login.
_UV_PARTS = ("archive-v*", "wheels-v*/pypi", "sdists-v*/pypi", "simple-v*/pypi")
_GIT_RECORDS = ("config", "FETCH_HEAD", "logs/HEAD")
# Maven uses a cached file only if it knows the repository that it came from, and settings.xml is not lent.
_ANY_REPOSITORY = "-Daether.enhancedLocalRepository.trackingFilename=_lent -Daether.lrm.enhanced.trackingFilename=_lent"


def lend_caches(lender: Lender, toolchains: Toolchains) -> None:
    project = lender.project
    if project.has("pyproject.toml", "setup.py", "requirements.txt", "uv.lock", "Pipfile"):
        _uv(lender, toolchains)
        _managed_venvs(lender, toolchains)
    if project.has("package.json"):
        _node(lender)
    if project.has("Cargo.toml"):
        _cargo(lender)
    if project.has("go.mod", "go.work"):
        _go(lender)
    if project.has("pom.xml"):
        _maven(lender)
    if project.has(*_GRADLE_FILES):
        _gradle(lender)


def cargo_home(lender: Lender) -> str:
    return lender.place("CARGO_HOME", "HOME/.cargo")


def go_settings(lender: Lender) -> dict[str, str]:
    """With those of `go env -w`, whose file may also name a proxy with its password."""
    return tool_variables(read_settings(lender.place("", "XDG_CONFIG_HOME/go/env"))) | dict(lender.variables)


def go_path(lender: Lender) -> str:
    first = go_settings(lender).get("GOPATH", "").partition(":")[0]
    return normal(first) if first.startswith("/") else lender.place("", "HOME/go")


def _uv(lender: Lender, toolchains: Toolchains) -> None:
    if not any(os.path.exists(f"{folder}/uv") for folder in lender.variables.get("PATH", "").split(":")):
        return
    cache = lender.place("UV_CACHE_DIR", "XDG_CACHE_HOME/uv")
    if (parts := matching(cache, *_UV_PARTS)) and lender.make_room(cache):
        for part in parts:
            if lender.lend(f"{cache}/{part}", at=f"{cache}/{part}", is_cache=True):
                lender.name("uv's cache", cache)
        lender.env["UV_CACHE_DIR"] = cache  # its own links may be absolute
    if not lender.project.venvs:  # `uv run` is going to make one
        for name in matching(toolchains.uv_pythons, "*python-*"):
            if toolchains.lend(f"{toolchains.uv_pythons}/{name}") and lender.make_room(toolchains.uv_pythons):
                lender.env["UV_PYTHON_INSTALL_DIR"] = toolchains.uv_pythons


def _managed_venvs(lender: Lender, toolchains: Toolchains) -> None:
    """Poetry and Pipenv name a project's venv after a hash of its path, which a repository cannot choose."""
    poetry = lender.place("POETRY_CACHE_DIR", "XDG_CACHE_HOME/pypoetry") + "/virtualenvs"
    pipenv = lender.place("WORKON_HOME", "XDG_DATA_HOME/virtualenvs")
    for folder in lender.project.upwards:
        for variable, venvs, glob in (
            ("POETRY_VIRTUALENVS_PATH", poetry, f"*-{_short_hash(folder)}-py*"),
            ("WORKON_HOME", pipenv, f"*-{_short_hash(f'{folder}/Pipfile')}"),
        ):
            for name in matching(venvs, glob):
                if toolchains.lend(f"{venvs}/{name}") and lender.make_room(venvs):
                    lender.env[variable] = venvs


def _short_hash(path: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(path)).digest()).decode()[:8]


def _node(lender: Lender) -> None:
    npm = lender.setting("npm_config_cache") or lender.place("NPM_CONFIG_CACHE", "HOME/.npm")
    _in_home(lender, "npm's cache", npm, ".npm", "_cacache/content-v2")
    _in_home(lender, "corepack", lender.place("COREPACK_HOME", "XDG_CACHE_HOME/node/corepack"), ".cache/node/corepack")
    if lender.project.has("pnpm-lock.yaml"):
        store = lender.place("PNPM_HOME", "XDG_DATA_HOME/pnpm") + "/store"
        if lender.lend_only(store, r"v\d+", is_cache=True):
            lender.env["npm_config_store_dir"] = lender.env["pnpm_config_store_dir"] = store
            lender.name("pnpm's store", store)
    if lender.project.has("yarn.lock"):
        cache = lender.place("YARN_CACHE_FOLDER", "XDG_CACHE_HOME/yarn")
        if not _may_record_login(lender, "yarn's cache", lender.place("", "HOME"), ".npmrc", ".yarnrc"):
            _in_home(lender, "yarn's cache", cache, ".cache/yarn", "v6")
        berry = lender.place("", "HOME/.yarn/berry")
        if lender.lend(f"{berry}/cache", is_cache=True) and lender.make_room(berry):  # .pnp.cjs has this path
            lender.env["YARN_GLOBAL_FOLDER"] = berry
            lender.name("yarn's cache", berry)


def _cargo(lender: Lender) -> None:
    home = cargo_home(lender)
    # At the host's path where that can be, or else cargo builds every dependency again.
    inside = home if lender.make_room(home) else f"{layout.HOME}/.cargo"
    records = [f"{each}/{name}" for each in ("git/db/*", "git/checkouts/*/*/.git") for name in _GIT_RECORDS]
    records += ["git/checkouts/*/*/.git/modules/*/config", *(f"registry/index/*/.git/{name}" for name in _GIT_RECORDS)]
    hidden = [path for path in matching(home, *records) if _names_login(read_text(f"{home}/{path}"))]
    indexes = matching(home, "registry/index/*/config.json")
    hidden += [path for path in indexes if may_hold_secret(read_text(f"{home}/{path}"))]
    for part in ("registry", "git"):
        within = [path.removeprefix(f"{part}/") for path in hidden if path.startswith(f"{part}/")]
        if lender.lend(f"{home}/{part}", at=f"{inside}/{part}", hidden=within, is_cache=True):
            lender.name("cargo's cache", home)
    for name in ("config.toml", "config"):  # it may name the mirror that the cache was filled from
        if not may_hold_secret(read_text(f"{home}/{name}")):
            lender.lend(f"{home}/{name}", at=f"{inside}/{name}")
    if os.path.isdir(home):
        lender.env["CARGO_HOME"] = inside


def _names_login(text: str | None) -> bool:
    return text is None or has_login(text) or "extraheader" in text.lower()


def _go(lender: Lender) -> None:
    settings = go_settings(lender)
    lender.env |= {name: settings[name] for name in ("GOFLAGS", "GOTOOLCHAIN", "CGO_ENABLED") if name in settings}
    chosen = settings.get("GOMODCACHE", "")
    cache = normal(chosen) if chosen.startswith("/") else f"{go_path(lender)}/pkg/mod"
    if os.path.isdir(f"{cache}/cache/download"):
        for target in (cache, f"{layout.HOME}/go/pkg/mod"):
            if not is_system(target) and lender.lend(cache, at=target, hidden=["cache/vcs"], is_cache=True):
                lender.env["GOMODCACHE"] = target
                lender.name("Go's modules", cache)
                return


def _maven(lender: Lender) -> None:
    home = lender.place("", "HOME/.m2")
    if _may_record_login(lender, "Maven's repository", home, "settings.xml"):
        return
    settings = re.sub(r"<!--.*?-->", "", read_text(f"{home}/settings.xml") or "", flags=re.DOTALL)
    named = re.search(r"<localRepository>\s*(.*?)\s*</localRepository>", settings)
    chosen = re.sub(r"\$\{(user\.home|env\.HOME)\}", lambda _: lender.home or "", named[1]) if named else ""
    repository = normal(chosen) if chosen.startswith("/") else f"{home}/repository"
    settings_files = [name for name in names_in(repository) if name.endswith(".xml")]
    if lender.lend(repository, at=f"{layout.HOME}/.m2/repository", hidden=settings_files, is_cache=True):
        lender.env["MAVEN_OPTS"] = _ANY_REPOSITORY
        lender.name("Maven's repository", repository)
    _in_home(lender, "Maven's wrapper", home, ".m2", "wrapper/dists")


def _gradle(lender: Lender) -> None:
    home = lender.place("GRADLE_USER_HOME", "HOME/.gradle")
    if not _may_record_login(lender, "Gradle's cache", home, "gradle.properties", "init.gradle*", "init.d/*"):
        _in_home(lender, "Gradle's cache", home, ".gradle", "caches/modules-2", "wrapper/dists", "jdks")


def _may_record_login(lender: Lender, what: str, folder: str, *settings: str) -> bool:
    """These caches note the address of each download, in too many files to read, so their settings must tell."""
    links_too = {*matching(folder, *settings), *settings}
    for name in sorted(links_too):
        if has_login(read_text(f"{folder}/{name}") or ""):
            lender.name(f"not {what}", f"{folder}/{name} has a login in an address")
            return True
    return False


def _in_home(lender: Lender, what: str, folder: str, inside: str, *parts: str) -> None:
    """At the tool's default place in the sandbox's home, so that no variable is needed."""
    for part in parts or [""]:
        if lender.lend(normal(f"{folder}/{part}"), at=normal(f"{layout.HOME}/{inside}/{part}"), is_cache=True):
            lender.name(what, folder)
