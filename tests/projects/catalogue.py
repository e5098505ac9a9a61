"""Public projects, each installed as its users would, with one bug to seed."""

import hashlib
import json
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from projects import sources
from projects.sources import SYSTEM_PATH, run
from support.repos import write_files

# Dependencies are resolved as on this day, so that a new release cannot change a result.
AS_OF = "2025-06-01"
UV = f"UV_EXCLUDE_NEWER={AS_OF} ~/.local/bin/uv"
PYENV, _CONDA = ".pyenv/versions/3.12.11", "miniforge3/envs/work"
NVM, GO, RUST = ".nvm/versions/node/v22", "sdk/go1.26.3", ".rustup/toolchains/1.95.0"
_JDK, _MAVEN = ".sdkman/candidates/java/current", ".sdkman/candidates/maven/current"
_IGNORED = (
    ".venv\nnode_modules\ntarget\n*.so\n*.egg-info\n__pycache__\n_version.py\n.nyc_output\ncoverage\nbuild\n!pom.xml\n"
)


@dataclass(frozen=True)
class Project:
    name: str
    install: Callable[[Path, dict[str, str]], None]
    check: str
    version: str  # a command that tells its runtime from the system's
    bug: tuple[str, str, str]  # a file, what is right, and what is wrong
    path: list[str]  # what its user's shell puts before the system's PATH, in the home folder
    folders: dict[str, str] = field(default_factory=dict)  # that shell's other variables

    def shell(self, home):
        path = ":".join([*(str(home / folder) for folder in self.path), SYSTEM_PATH])
        return {"HOME": str(home), "PATH": path, **{name: str(home / each) for name, each in self.folders.items()}}

    def folder(self, home):
        return home / "src" / self.name

    def ignore_build_output(self, home):
        """A published archive has no .gitignore, or one for publishing."""
        with (self.folder(home) / ".gitignore").open("a") as rules:
            rules.write(f"\n{_IGNORED}")


def install_toolchains(home):
    sources.toolchain("python=3.12.11 pip", {".": home / _CONDA})
    shutil.copytree(home / _CONDA, home / PYENV, symlinks=True, ignore=shutil.ignore_patterns("conda-meta"))
    write_files(home, {".pyenv/version": "3.12.11\n", ".pyenv/shims/python": ""})
    (home / ".local/bin").mkdir(parents=True)
    shutil.copy(Path(sys.executable).with_name("uv"), home / ".local/bin")
    sources.toolchain("nodejs=22.22.3 pnpm=10.33.0", {part: home / NVM / part for part in ("bin", "lib", "include")})
    sources.toolchain("go-nocgo=1.26.3", {"go": home / GO})
    sources.toolchain("rust=1.95.0", {part: home / RUST / part for part in ("bin", "lib")})
    java, maven = (home / _JDK).with_name("21"), (home / _MAVEN).with_name("3.9.9")
    sources.toolchain("openjdk=21.0.10 maven=3.9.9", {"lib/jvm": java, "opt/maven": maven})
    (home / _JDK).symlink_to(java)
    (home / _MAVEN).symlink_to(maven)


def _flask(folder, shell):
    sources.pypi("flask==3.1.1", folder)
    run(f"~/{PYENV}/bin/python -m venv .venv; {UV} pip install -q -e . pytest asgiref python-dotenv", folder, shell)


def _markupsafe(folder, shell):
    sources.pypi("markupsafe==3.0.2", folder)
    run(f"{UV} pip install -q --system -e . pytest; ls src/markupsafe/*.so", folder, shell)


def _humanize(folder, shell):
    sources.pypi("humanize==4.12.3", folder)
    write_files(folder, {"uv.toml": f'exclude-newer = "{AS_OF}T00:00:00Z"\n'})
    run("uv sync -q --extra tests", folder, shell)


def _minimist(folder, shell):
    sources.npm("minimist@1.2.8", folder, shell)
    run(f"npm install --silent --ignore-scripts --no-audit --before {AS_OF}", folder, shell)


def _fastq(folder, shell):
    sources.npm("fastq@1.17.1", folder, shell)
    run("pnpm install --silent --ignore-scripts --config.resolution-mode=time-based", folder, shell)


def _uuid(folder, shell):
    sources.debian("golang-github-pborman-uuid-dev=1.2.0-2", "gocode/src/github.com/pborman/uuid", folder)
    module, version = "github.com/google/uuid", "v1.3.0"
    with tempfile.TemporaryDirectory() as scratch, sources.serving(scratch) as proxy:
        sources.debian("golang-github-google-uuid-dev=1.3.0-1", f"gocode/src/{module}", source := Path(scratch, "uuid"))
        files = {f"{version}.mod": f"module {module}\n", f"{version}.info": json.dumps({"Version": version})}
        with zipfile.ZipFile(write_files(Path(scratch, module, "@v"), files) / f"{version}.zip", "w") as archive:
            for path in source.glob("*.go"):
                archive.write(path, f"{module}@{version}/{path.name}")
        fetch = f"rm -f go.sum; go mod edit -require {module}@{version}; go mod tidy"
        run(fetch, folder, shell | {"GOPROXY": proxy, "GOSUMDB": "off"})


def _heck(folder, shell):
    sources.debian("librust-heck-dev=0.4.0-1", "cargo/registry/heck-0.4.0", folder)
    name, version = "unicode-segmentation", "1.9.0"
    with tempfile.TemporaryDirectory() as scratch, sources.serving(scratch) as mirror:
        source = Path(scratch, f"{name}-{version}")
        sources.debian(f"librust-{name}-dev={version}-1", f"cargo/registry/{source.name}", source)
        sources.pack_crate(source, crate := Path(scratch, f"{name}.crate"))
        digest = hashlib.sha256(crate.read_bytes()).hexdigest()
        entry = {"name": name, "vers": version, "deps": [], "features": {}, "cksum": digest, "yanked": False}
        settings = {"dl": mirror + "/{crate}.crate"}
        write_files(Path(scratch), {"config.json": json.dumps(settings), f"un/ic/{name}": json.dumps(entry)})
        replacement = f"source.crates-io.replace-with = 'mirror'\nsource.mirror.registry = 'sparse+{mirror}/'\n"
        write_files(Path(shell["HOME"]), {".cargo/config.toml": replacement})
        run("cargo fetch -q", folder, shell)


def _json_simple(folder, shell):
    """Maven's plugins come from Debian too, so the project gets a pom.xml that names Debian's versions."""
    sources.debian_source("json-simple=2.3.0-1", folder)
    repository = Path(shell["HOME"], ".m2/repository")
    shutil.copytree("/usr/share/maven-repo", repository, copy_function=_copy_if_there)
    plugins = "".join(
        f"<plugin><artifactId>{plugin.parent.name}</artifactId><version>{plugin.name}</version></plugin>"
        for step in ("resources", "compiler", "surefire")
        for plugin in repository.glob(f"org/apache/maven/plugins/maven-{step}-plugin/*.*.*")
    )
    (folder / "pom.xml").write_text(f"""<project><modelVersion>4.0.0</modelVersion>
        <groupId>com.github.cliftonlabs</groupId><artifactId>json-simple</artifactId><version>2.3.0</version>
        <properties><maven.compiler.release>11</maven.compiler.release>
        <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding></properties>
        <dependencies><dependency>
        <groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version><scope>test</scope>
        </dependency></dependencies>
        <build><plugins>{plugins}</plugins></build></project>""")


def _copy_if_there(source, target):
    if Path(source).exists():
        shutil.copy(source, target)


_PYTHON_VERSION = "-c 'import sys; print(sys.version, sys.prefix)'"
PROJECTS = [
    Project(
        "flask",
        _flask,
        ".venv/bin/pytest -q tests/test_basic.py tests/test_config.py",
        f".venv/bin/python {_PYTHON_VERSION}",
        ("src/flask/config.py", "self[key] = getattr(obj, key)", "self[key] = getattr(obj, key.lower())"),
        [".pyenv/shims"],
    ),
    Project(
        "markupsafe",
        _markupsafe,
        "python -c 'import markupsafe._speedups' && pytest -q",
        f"python {_PYTHON_VERSION}",
        ("src/markupsafe/__init__.py", "if s is None:", "if s is ...:"),
        [f"{_CONDA}/bin"],
        {"CONDA_PREFIX": _CONDA},
    ),
    Project(
        "humanize",
        _humanize,
        "uv run pytest -q tests/test_filesize.py",
        "uv --version",
        ("src/humanize/filesize.py", "1024 if (gnu or binary) else 1000", "1000 if (gnu or binary) else 1024"),
        [".local/bin"],
    ),
    Project(
        "minimist",
        _minimist,
        "npm run tests-only",
        "node --version",
        ("index.js", "if (typeof x === 'number') { return true; }", "if (typeof x === 'string') { return true; }"),
        [f"{NVM}/bin"],
    ),
    Project(
        "fastq",
        _fastq,
        "pnpm test",
        "node --version; pnpm --version",
        ("queue.js", "    return _running\n", "    return _running + 1\n"),
        [f"{NVM}/bin"],
    ),
    Project(
        "uuid",
        _uuid,
        "go test -vet=off ./...",
        "go version",
        ("uuid.go", "return bytes.Equal(uuid1, uuid2)", "return !bytes.Equal(uuid1, uuid2)"),
        [f"{GO}/bin"],
    ),
    Project(
        "heck",
        _heck,
        "cargo test --features unicode",
        "cargo --version",
        ("src/kebab.rs", 'write!(f, "-")', 'write!(f, "+")'),
        [f"{RUST}/bin"],
    ),
    Project(
        "json-simple",
        _json_simple,
        "mvn test",
        "java --version",
        ("src/main/java/org/json/simple/Jsoner.java", r'builder.append("\\n");', r'builder.append("\\N");'),
        [f"{_JDK}/bin", f"{_MAVEN}/bin"],
        {"JAVA_HOME": _JDK},
    ),
]
