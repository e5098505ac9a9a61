"""Why a check may fail in a sandbox though it passes in the user's shell, and the flag that cures each cause.

The check's output only suggests what to look for. A cause is something that this machine has and the sandbox lacks.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pinfold.cli.render.cures import flags_for
from pinfold.client.paths import host_path
from pinfold.client.surface import Surface
from pinfold.contract.errors import PinfoldError
from pinfold.contract.events import NetworkBlockedEvent
from pinfold.contract.jobs import CreateJobParams
from pinfold.contract.layout import HOME, WORKSPACE
from pinfold.contract.sessions import Session

_NAME = r"[\w.+@/-]+"
_MISSING_PROGRAM = re.compile(
    rf"({_NAME}): (?:command )?not found$"
    rf"|(?:^|[ /])(?:env|make(?:\[\d+\])?|timeout): (?:failed to run command )?\W?({_NAME})\W?: No such file"
    rf"|spawn(?:Sync)? ({_NAME}) ENOENT"
    rf'|(?:exec: |Cannot run program )"({_NAME})"',
    re.M,
)
_MISSING_PACKAGE = re.compile(r"No module named '?([\w.]+)|Cannot find (?:module|package) '([\w@][\w@./-]*)'")
_PROGRAM_FOLDERS = ("node_modules/.bin", ".venv/bin", "venv/bin")
_VARIABLE = re.compile(r"\b[A-Z][A-Z0-9_]{2,}\b")
_OF_THE_SHELL = {"PWD", "OLDPWD", "SHLVL", "TERM", "SHELL", "USER", "LOGNAME", "MAIL"}
_OF_A_VENDOR = ("ANTHROPIC_", "OPENAI_", "CLAUDE_")
_OF_THE_SANDBOX = ("/proc", "/sys", "/dev", "/run", "/bin", "/lib", WORKSPACE, HOME)
_LITTER = re.compile(r"\.(git|DS_Store|idea|vscode|coverage|tox|nox|\w+_cache)|__pycache__|.*(\.pyc|\.swp|\.log|~)")
_MOST_LOOKED_FOR, _MOST_LISTED, _MOST_SHOWN, _DEEPEST = 300, 3000, 5, 3

# Each line is a letter for the kind of thing, and its name. The script prints PATH, then the lines of the absent.
_ABSENT = """
printf '%s\\n' "$PATH"
while IFS= read -r line; do
    name=${line#?}
    case $line in
        f*) [ -e "$name" ] || [ -L "$name" ] ;;
        p*) command -v -- "$name" ;;
        v*) printenv "$name" ;;
    esac >/dev/null 2>&1 || printf '%s\\n' "$line"
done
"""


@dataclass(frozen=True)
class Cause:
    """One likely reason why a check failed, and its cure."""

    kind: str
    message: str
    flags: str | None = None
    """Ready to paste into a shell."""


def blocked_host(event: NetworkBlockedEvent) -> Cause:
    if not (flags := flags_for(event.problem)):
        return Cause("host", event.message)
    return Cause("host", f"the connection to {event.host}:{event.port} was blocked", flags)


async def find_causes(client: Surface, session: Session, job: CreateJobParams, output: str) -> list[Cause]:
    """Asks the sandbox in which the check has just failed."""
    folder, text = host_path("cwd", job.cwd or ".").resolve(), f"{job.check}\n{output}"
    programs = [name for name in _matches(_MISSING_PROGRAM, output) if "/" not in name]
    installed = {
        name: path
        for name in programs
        for each in _PROGRAM_FOLDERS
        if os.path.exists(folder / (path := f"{each}/{name}"))
    }
    named, listed = _named_paths(text, folder), list(islice(_top_paths(folder), _MOST_LISTED))
    named += installed.values()
    variables = [name for name in dict.fromkeys(_VARIABLE.findall(text)) if _is_the_users(name)]
    lines = [*(f"p{name}" for name in programs), *(f"v{name}" for name in variables)]
    lines += [f"f{path}" for path in (*listed, *(each for path in named for each in _way_to(path)))]
    search_path, absent = "", set[str]()
    with suppress(PinfoldError):  # the check's own result is worth more than its explanation
        asked = await client.processes.run(session.session_id, _ABSENT, stdin="".join(f"{line}\n" for line in lines))
        search_path, _, rest = asked.stdout.partition("\n")
        absent = set(rest.split("\n"))

    # The highest missing folder of a path is named: a venv's program is of no use without the venv.
    gaps = {path: next((each for each in _way_to(path) if f"f{each}" in absent), None) for path in named}
    lacking = [name for name in programs if f"p{name}" in absent and not gaps.get(installed.get(name, ""))]
    causes = [_missing_program(name, session, job, search_path) for name in lacking]
    causes += [_missing_path(gap, folder, session, job) for gap in dict.fromkeys(gaps.values()) if gap]
    for name in variables:
        if f"v{name}" in absent:
            causes.append(Cause("variable", f"{name} is set in this shell, and not in the sandbox", f"--env {name}"))
    if not causes:  # a program that misses a file need not say so
        for name in _matches(_MISSING_PACKAGE, output)[:1]:
            cure = "install it in the environment that this shell uses, or with --setup CMD"
            causes.append(Cause("package", f"the package {name} was not found; {cure}"))
        left_out = [path for path in listed if f"f{path}" in absent and f"f{os.path.dirname(path)}" not in absent]
        for path in left_out[:_MOST_SHOWN]:
            causes.append(Cause("file", f"the ignored {path} was left out, which may not matter", _include(path)))
    return causes


def _matches(pattern: re.Pattern[str], text: str) -> list[str]:
    lines = "\n".join(line[-500:] for line in text.splitlines())  # a search of one long word takes its length squared
    return list(dict.fromkeys(found[found.lastindex or 0] for found in pattern.finditer(lines)))[:_MOST_SHOWN]


def _is_the_users(variable: str) -> bool:
    return variable in os.environ and variable not in _OF_THE_SHELL and not variable.startswith(_OF_A_VENDOR)


def _named_paths(text: str, folder: Path) -> list[str]:
    """Those that exist on this machine. One within the folder is relative to it."""
    paths = []
    quoted = [word for pair in re.findall(r"'([^'\n]+)'|\"([^\"\n]+)\"", text) for word in pair if word]
    for word in dict.fromkeys([*quoted, *(word.rstrip(".") for word in re.findall(r"[\w.+@~/-]+", text))]):
        path = Path(os.path.normpath(folder / word.removeprefix(f"{WORKSPACE}/")))
        if word.startswith((f"{HOME}/", "~/")):
            path = Path(os.path.normpath(Path.home() / word.removeprefix(f"{HOME}/").removeprefix("~/")))
        if not word.isprintable() or folder.is_relative_to(path) or not os.path.exists(path):
            continue
        if path.is_relative_to(folder):
            paths.append(str(path.relative_to(folder)))
        elif word.startswith((f"{HOME}/", "~/")):
            paths += [f"{HOME}/{path.relative_to(Path.home())}"] if path.is_relative_to(Path.home()) else []
        elif not any(map(path.is_relative_to, _OF_THE_SANDBOX)):
            paths.append(str(path))
    return [path for path in dict.fromkeys(paths) if path.isprintable()][:_MOST_LOOKED_FOR]


def _top_paths(folder: Path) -> Iterator[str]:
    """The first few levels, nearest first, without empty folders and what tools leave lying about."""
    level = [""]
    for _ in range(_DEEPEST):
        parents, level = level, []
        for parent in parents:
            with suppress(OSError):
                for name in sorted(os.listdir(folder / parent)):
                    path = os.path.join(parent, name)
                    if not name.isprintable() or _LITTER.fullmatch(name):
                        continue
                    is_folder = (folder / path).is_dir() and not (folder / path).is_symlink()
                    if is_folder and not os.listdir(folder / path):
                        continue
                    yield path
                    level += [path] if is_folder and not _holds_dependencies(folder / path) else []


def _holds_dependencies(path: Path) -> bool:
    return path.name == "node_modules" or os.path.exists(path / "pyvenv.cfg")


def _way_to(path: str) -> list[str]:
    """The folders above a path of the project, outermost first, and the path. One outside the project stands alone."""
    return [path] if os.path.isabs(path) else [*map(str, reversed(Path(path).parents[:-1])), path]


def _missing_program(name: str, session: Session, job: CreateJobParams, search_path: str) -> Cause:
    if (found := shutil.which(name)) is None:
        cure = "correct the name, or install it with --setup CMD"
        return Cause("program", f"there is no program {name}, in the sandbox or in this shell; {cure}")
    lack = f"the program {name} is {found} in this shell"
    if session.backend != "bubblewrap":
        return Cause("program", f"{lack}, and the image lacks it; --image names another", "--backend bubblewrap")
    if job.sandbox and job.sandbox.host_tools is False:
        return Cause("program", f"{lack}, and no tools were lent", "--host-tools")
    mount = shlex.quote(f"{os.path.abspath(found)}:/opt/tools/{name}")
    variable = shlex.quote(f"PATH=/opt/tools:{search_path.removeprefix('/opt/tools:')}")
    return Cause("program", f"{lack}, and was not lent", f"--mount {mount} --env {variable}")


def _missing_path(path: str, folder: Path, session: Session, job: CreateJobParams) -> Cause:
    if not os.path.isabs(path):
        lends_nothing = job.sandbox and job.sandbox.host_tools is False
        if session.backend == "bubblewrap" and lends_nothing and _holds_dependencies(folder / path):
            return Cause("file", f"{path} is in your folder, and no tools were lent", "--host-tools")
        return Cause("file", f"{path} is in your folder, but git ignores it, so it was left out", _include(path))
    source = str(Path.home() / path.removeprefix(f"{HOME}/")) if path.startswith(f"{HOME}/") else path
    mount = shlex.quote(source if source == path else f"{source}:{path}")
    return Cause("file", f"{source} is outside {folder}, so the sandbox cannot see it", f"--mount {mount}")


def _include(path: str) -> str:
    return "--include " + shlex.quote("/" + re.sub(r"[][*?\\]", r"\\\g<0>", path))
