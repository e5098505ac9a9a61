"""A user's home folder with tools laid out as their installers do, and a decoy wherever a secret is usually kept."""

import shutil
import subprocess

from support.repos import make_repo, write_files

DECOY = "DECOY-7f3a"
_LOGIN = f"https://me:{DECOY}@git.example.invalid/x"
_ENTRY_POINT = "#!{}\nimport sys\nfrom {} import main\nif __name__ == '__main__':\n    sys.exit(main())\n"


def program(path, says=None):
    """A script that says which it is."""
    write_files(path.parent, {path.name: f"#!/bin/sh\necho {says or path}\n"})
    path.chmod(0o755)
    return path


def compiled(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy("/usr/bin/echo", path)
    return path


def link(path, to):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(to)
    return path


def decoys(folder, *names):
    write_files(folder, dict.fromkeys(names, f"token = '{DECOY}'\n"))


def python(prefix):
    program(prefix / "bin/python3.12")
    for name in ("python", "python3"):
        link(prefix / "bin" / name, "python3.12")
    write_files(prefix, {"lib/python3.12/os.py": "", "lib/python3.12/site-packages/installed.py": ""})
    decoys(prefix, "pip.conf")
    return prefix


def conda(prefix):
    decoys(
        prefix, ".condarc", "conda-meta/state", "conda-meta/history", "etc/conda/activate.d/keys.sh", "pkgs/urls.txt"
    )
    return python(prefix)


def node(prefix):
    program(prefix / "bin/node")
    link(prefix / "bin/npm", program(prefix / "lib/node_modules/npm/bin/npm-cli.js"))
    write_files(prefix, {"include/node/node.h": ""})
    decoys(prefix, "etc/npmrc", "lib/node_modules/npm/npmrc", "lib/node_modules/own-tool/.env")
    return prefix


def jdk(prefix):
    program(prefix / "bin/java")
    write_files(prefix, {"release": ""})
    decoys(prefix, "conf/management/jmxremote.password")
    return prefix


def venv_on(folder, prefix):
    link(folder / "bin/python", prefix / "bin/python3")
    return write_files(folder, {"pyvenv.cfg": f"home = {prefix}/bin\n"})


def real_venv(folder):
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", folder], check=True)
    return folder


def entry_point(path, interpreter, site):
    """As pip installs a program."""
    write_files(site, {f"{path.name}.py": f"def main(): print('{path.name} ran')\n"})
    write_files(path.parent, {path.name: _ENTRY_POINT.format(interpreter, path.name)})
    path.chmod(0o755)
    return path


def furnish(home):
    """The shell's variables, a project in every ecosystem, and what each of some commands prints."""
    decoys(home, ".ssh/id_ed25519", ".netrc", ".npmrc", ".pypirc", ".condarc", ".bashrc", ".git-credentials")
    decoys(home, ".config/pip/pip.conf", ".config/uv/uv.toml", ".local/share/uv/credentials/credentials.toml")
    decoys(home, "bin/deploy", ".local/bin/deploy", ".cargo/bin/deploy", "go/bin/deploy", ".local/share/pnpm/deploy")
    for script in home.glob("**/deploy"):
        script.chmod(0o755)
    site = next(real_venv(home / "envs/work").glob("lib/*/site-packages")).relative_to(home / "envs/work")
    active, tool = home / "envs/work", real_venv(home / ".local/share/pipx/venvs/linter")
    entry_point(active / "bin/tester", active / "bin/python", active / site)
    with (active / "bin/activate").open("a") as script:
        script.write(f"export API_KEY={DECOY}\n")
    decoys(active, "pip.conf", "bin/postactivate", "bin/activate.fish", ".env", "src/dep/.git/config")
    link(home / ".local/bin/linter", entry_point(tool / "bin/linter", f"{tool}/bin/python -E", tool / site))
    decoys(tool, "pipx_metadata.json")
    entry_point(home / ".local/bin/formatter", "/usr/bin/python3", home / ".local" / site)
    compiled(home / ".local/bin/uv")
    nvm, base = node(home / ".nvm/versions/node/v22.1.0"), conda(home / "miniforge3")
    decoys(home, ".nvm/.npmrc", ".nvm/versions/node/v18.0.0/bin/node", "miniforge3/envs/other/lib/private.py")
    program(conda(base / "envs/data") / "bin/solver")
    java = link(home / ".sdkman/candidates/java/current", jdk(home / ".sdkman/candidates/java/21-tem"))
    maven = write_files(home / "apache-maven", {"boot/a.jar": "", "conf/logging/simplelogger.properties": ""})
    program(maven / "bin/mvn")
    decoys(home, "apache-maven/conf/settings.xml", ".m2/settings.xml", ".m2/settings-security.xml")
    decoys(home, ".gradle/gradle.properties", ".gradle/init.d/login.gradle", ".gradle/daemon/8/daemon.log")
    link(home / ".cargo/bin/cargo", compiled(home / ".cargo/bin/rustup").name)
    decoys(home, ".cargo/credentials.toml", ".cargo/credentials", ".cargo/config.toml")
    program(write_files(home / "sdk/go", {"pkg/tool/compile": "", "go.env": f"GOPROXY={_LOGIN}\n"}) / "bin/go")
    decoys(home, "go/src/private/main.go", "go/pkg/mod/cache/vcs/1a/config", ".cache/go-build/00/a")
    decoys(home, ".npm/_logs/debug.log", ".npm/_cacache/index-v5/aa", ".cache/pip/http-v2/a")
    decoys(home, ".cache/uv/git-v0/db/1a/.git/config", ".cache/uv/simple-v18/index/1a/a.rkyv")
    cached = {
        ".cargo/registry/cache/index/a.crate": "$CARGO_HOME/registry/cache/index/a.crate",
        ".cargo/git/db/dep-1a/HEAD": "$CARGO_HOME/git/db/dep-1a/HEAD",
        ".rustup/toolchains/stable/lib/a": "$RUSTUP_HOME/toolchains/stable/lib/a",
        "go/pkg/mod/cache/download/a": "$GOMODCACHE/cache/download/a",
        ".cache/uv/archive-v0/a": "$UV_CACHE_DIR/archive-v0/a",
        ".local/share/pnpm/store/v10/a": "$npm_config_store_dir/v10/a",
        ".npm/_cacache/content-v2/a": "~/.npm/_cacache/content-v2/a",
        ".cache/node/corepack/a": "~/.cache/node/corepack/a",
        ".m2/repository/a.jar": "~/.m2/repository/a.jar",
        ".gradle/caches/modules-2/a": "~/.gradle/caches/modules-2/a",
    }
    write_files(home, {path: f"{path}\n" for path in cached})
    remotes = (".cargo/git/db/dep-1a/config", ".cargo/git/db/dep-1a/FETCH_HEAD", ".cargo/registry/index/c/config.json")
    write_files(home, dict.fromkeys(remotes, _LOGIN) | {".config/go/env": f"GOPROXY={_LOGIN}\n"})
    folders = [active / "bin", home / "bin", home / ".local/bin", nvm / "bin", base / "envs/data/bin", base / "bin"]
    folders += [java / "bin", maven / "bin", home / ".cargo/bin", home / "sdk/go/bin", home / "go/bin"]
    folders += [home / ".local/share/pnpm", home, "/usr/bin", "/bin"]
    variables = {"HOME": home, "PATH": ":".join(map(str, folders)), "VIRTUAL_ENV": active, "JAVA_HOME": java}
    variables |= {"CONDA_PREFIX": base / "envs/data", "NPM_TOKEN": DECOY, "GOPROXY": _LOGIN}
    prints = {f"cat {inside}": path for path, inside in cached.items()}
    prints |= {name: f"{name} ran" for name in ("tester", "linter", "formatter")}
    prints |= {"uv ran": "ran", "cargo ran": "ran", "node": nvm / "bin/node", "mvn": maven / "bin/mvn"}
    prints |= {"solver": base / "envs/data/bin/solver", "go": home / "sdk/go/bin/go"}
    prints |= dict.fromkeys(("java", "$JAVA_HOME/bin/java"), java.resolve() / "bin/java")
    manifests = ("pyproject.toml", "package.json", "pnpm-lock.yaml", "Cargo.toml", "go.mod", "pom.xml", "build.gradle")
    project = make_repo(home / "project", dict.fromkeys(manifests, ""))
    return _as_text(variables), project, _as_text(prints)


def _as_text(values):
    return {name: str(value) for name, value in values.items()}
