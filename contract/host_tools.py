"""The variables of a shell that say which toolchains it uses. They are stored, so none of them may be a secret."""

import re
from collections.abc import Mapping

_SEARCH_PATHS = {"PATH", "GOPATH", "LD_LIBRARY_PATH", "NODE_PATH", "PKG_CONFIG_PATH", "PYTHONPATH"}
_FOLDERS = {
    *("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYTHONUSERBASE", "POETRY_CACHE_DIR", "WORKON_HOME"),
    *("UV_CACHE_DIR", "UV_PROJECT_ENVIRONMENT", "UV_PYTHON_INSTALL_DIR"),
    *("COREPACK_HOME", "NPM_CONFIG_CACHE", "npm_config_cache", "PNPM_HOME", "VOLTA_HOME", "YARN_CACHE_FOLDER"),
    *("CARGO_HOME", "RUSTUP_HOME", "GOMODCACHE", "GOROOT"),
    *("JAVA_HOME", "GRADLE_USER_HOME", "MAVEN_HOME", "M2_HOME"),
    *("ASDF_DATA_DIR", "MISE_DATA_DIR", "SDKMAN_DIR", "RUNNER_TOOL_CACHE"),
}
_CHOICES = re.compile(
    r"CC|CXX|CGO_ENABLED|GOEXPERIMENT|GOTOOLCHAIN|PYENV_VERSION|RUSTUP_TOOLCHAIN|UV_PYTHON|(ASDF|MISE)_[A-Z]+_VERSION"
)
_WORD = re.compile(r"[\w.,:+/-]{1,200}")
# Other flags of Go, such as -ldflags, are a usual way to bake a key into a program.
_GO_FLAG = re.compile(r"-(mod|tags|buildvcs|trimpath|race|count|p)(=[\w.,]+)?")
_NOT_A_PATH = re.compile(r"://|[\0-\x1f\ud800-\udfff]")


def tool_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """What to send as `sandbox.hostTools`. A value that is not what its name promises, such as a URL, is left out."""
    return {name: kept for name, value in environ.items() if (kept := _kept(name, value))}


def _kept(name: str, value: str) -> str:
    if name in _SEARCH_PATHS:
        # A URL would fall apart at its colons, and the part with the password would look like a path.
        entries = re.sub(r"[A-Za-z][\w+.-]*://[^/]*[^:]*", _unless_a_path, value).split(":")
        return ":".join(entry for entry in entries if entry and not _NOT_A_PATH.search(entry))
    if name in _FOLDERS:
        return "" if _NOT_A_PATH.search(value) else value
    if name == "GOFLAGS":
        return " ".join(filter(_GO_FLAG.fullmatch, value.split()))
    return value if _CHOICES.fullmatch(name) and _WORD.fullmatch(value) and "://" not in value else ""


def _unless_a_path(found: re.Match[str]) -> str:
    """`/opt/bin://usr/bin` is two folders, though `bin://usr` looks like a URL."""
    return found[0] if found.string[: found.start()].endswith("/") and "@" not in found[0] else ""
