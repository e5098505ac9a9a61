"""Follows a check through Makefiles, package scripts and shell scripts, to see what it runs. Nothing is executed."""

import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import dropwhile, pairwise

from pinfold.common.shell.syntax import Block, Command, ShellSyntaxError, parse
from pinfold.daemon.jobs.verdict.parts.makefile import Makefile
from pinfold.daemon.jobs.verdict.parts.settings import scripts_of
from pinfold.daemon.jobs.verdict.tree import Tree, text_of

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")  # in the order in which make looks for them

# These match a command with its program's folder and version taken off.
_RUNNER = re.compile(
    r"(?:py\.?test|unittest|doctest|nose2?|tox|nox|jest|vitest|_?mocha|ava|tape?|jasmine|prove|ctest|bats|rspec|phpunit"
    r"|gotestsum|node .*--test|(?:go|deno|bun|dotnet|mix|swift|hatch) test|cargo (?:\+\S+ )?(?:test|t|nextest)"
    r"|(?:mvn|gradle)w? (?:.* )?(?:\S*[tT]est|check|build|verify|package|install))(?: .*)?",
    re.S,
)
_LINTER = re.compile(
    r"(?:ruff|flake8|pylint|pyflakes|mypy|pyright|black|isort|eslint|prettier|biome|standard|xo|tsc .*--noEmit|gofmt"
    r"|go vet|staticcheck|golangci-lint|cargo (?:clippy|fmt|check)|shellcheck|codespell)(?: .*)?",
    re.S,
)
_READER = re.compile(
    r"(?:[ef]?grep|rg|test|\[\[?|cat|head|tail|wc|sort|jq|ls|find|echo|printf|git|py_compile)(?: .*)?", re.S
)
_WRAPPER = re.compile(
    r"(?:\w+=\S*|(?:env|exec|command|time|nice|nohup|npx|bunx|uvx|cross-env|c8|nyc|xvfb-run|timeout(?: -\S+)* [\d.]+\w?"
    r"|(?:uv|poetry|pipenv|pdm|hatch|coverage) run|(?:npm|pnpm|yarn|bundle) exec)(?: -(?!m )\S+)*"
    r"|python(?: -[A-Za-z]+| -[WX] \S+| -[WX]\S+)*? -m|-m) "
)
_SHELLS = {"sh", "bash", "dash", "ash", "zsh", ".", "source"}
_INTERPRETERS = {"python", "node", "tsx", "ts-node", "deno", "ruby", "perl", "php", "lua", *_SHELLS}
_TASK_FILES = {"just": ("justfile", "Justfile", ".justfile"), "task": ("Taskfile.yml",), "rake": ("Rakefile",)}
_FOLDER_FLAGS = {"-C", "--directory", "--prefix", "--dir", "--cwd"}
_SETTINGS_FLAGS = {"-c", "--config", "--config-file", "--rcfile", "--require", "-r", "--import"}
_TEST_WORD = re.compile(r"(?i)(?<![a-z])(?:run|unit|self|doc)?(?:tests?|specs?|e2e)(?![a-z])")
_JUDGING_NAME = re.compile(r"(?i)(?:(?:run|do)[_-]?)?(?:checks?|verify|ci|lint|smoke|grade|accept(?:ance)?)(?![a-z])")
_TESTING_IMPORT = re.compile(r"""^\s*(?:import|from) (?:unittest|pytest)\b|['"](?:node:test|tape)['"]""", re.M)
_ASSERTION = re.compile(r"^\s*assert\b", re.M)
_MAX_COMMANDS = 2000


@dataclass
class Launch:
    """What a check reaches. Paths are within the workspace, and need not exist."""

    runs_tests: bool = False
    runners: list[str] = field(default_factory=list)
    """The commands that start a known test runner."""
    scripts: set[str] = field(default_factory=set)
    """Files that judge the program or launch what does, from their first line to their last."""
    programs: set[str] = field(default_factory=set)
    """Files that it runs, and that may be the program under repair."""
    arguments: set[str] = field(default_factory=set)
    """What it hands to a test runner."""
    compared: set[str] = field(default_factory=set)
    make_checks: dict[str, set[str]] = field(default_factory=dict)
    """By Makefile, the targets that judge the program."""
    make_builds: dict[str, set[str]] = field(default_factory=dict)
    package_scripts: dict[str, set[str]] = field(default_factory=dict)
    """By `package.json`."""
    linters: list[tuple[str | None, str]] = field(default_factory=list)
    """Each command as it is written, after its file. None stands for the check itself."""
    hides_counts: bool = False
    """A runner's summary may show after a failure and not after a pass, or show twice."""


def follow(check: str, files: Tree) -> Launch:
    follower = _Follower(files)
    follower.script(check, None, "")
    return follower.found


class _Follower:
    def __init__(self, files: Tree) -> None:
        self.found = Launch()
        self._files = files
        self._seen: set[tuple[str, ...]] = set()
        self._commands = 0
        self._judgments = 0  # how many runners and linters it has met

    def script(self, text: str, source: str | None, folder: str) -> None:
        with suppress(ShellSyntaxError):
            self._block(parse(text), text, source, folder)

    def _block(self, block: Block, text: str, source: str | None, folder: str) -> str:
        """Returns the folder that it ends in."""
        for chain in block.chains:
            for operator, pipeline in zip(["", *chain.operators], chain.pipelines, strict=True):
                is_filtered = source and any(each.words[:1] != ["tee"] for each in pipeline.commands[1:])
                for command in pipeline.commands:
                    runners = len(self.found.runners)
                    folder = self._command(command, text, source, folder)
                    is_hidden = command.writes_to_file or block.role == "captured" or operator == "||" or is_filtered
                    self.found.hides_counts |= bool(is_hidden) and len(self.found.runners) > runners
        return folder

    def _command(self, command: Command, text: str, source: str | None, folder: str) -> str:
        self._commands += 1
        if self._commands > _MAX_COMMANDS:
            return folder
        for block in command.blocks:
            self._block(block, text, source, folder)
        if not (words := _unwrapped(command.words)):
            return folder
        if words[0] == "cd":
            return _join(folder, words[-1]) if "$" not in words[-1] else ""
        name, line = _program(words[0]), " ".join([_program(words[0]), *words[1:]])
        if _LINTER.fullmatch(line):
            self._judgments += 1
            self.found.linters.append((source, text[command.start : command.end]))
        elif name in ("diff", "cmp"):
            self.found.compared.update(_join(folder, word) for word in words[1:])
        elif _RUNNER.fullmatch(line):
            self._runner(line, words, folder)
        elif not _READER.fullmatch(line) and not line.startswith("[["):
            self.found.runs_tests |= bool(_TEST_WORD.search(" ".join([*words, *command.reads])))
            self._other(name, words, source, folder)
        return folder

    def _runner(self, line: str, words: list[str], folder: str) -> None:
        self._judgments += 1
        self.found.runs_tests = True
        self.found.runners.append(line)
        if "/" in words[0]:
            self.found.scripts.add(_join(folder, words[0]))
        for before, word in _with_flags(words):
            path = _join(folder, word.partition("::")[0])
            if before in _SETTINGS_FLAGS:
                self.found.scripts.add(path)
            elif not word.startswith("-") and not before.startswith("--cov"):
                self.found.arguments.add(path)
                if line.startswith("unittest"):
                    modules = word.split(".")
                    self.found.arguments.update(_join(folder, "/".join(modules[:n]) + ".py") for n in range(1, 6))

    def _other(self, name: str, words: list[str], source: str | None, folder: str) -> None:
        flags = dict(_with_flags(words))
        inner = _join(folder, next((flags[flag] for flag in _FOLDER_FLAGS if flag in flags), "."))
        valued = {*_FOLDER_FLAGS, "-f", "--file", "-W", "-X", "-o", "--require", "--import", "--filter", "--workspace"}
        operands = [word for before, word in pairwise(words) if not word.startswith("-") and before not in valued]
        if name in ("make", "gmake"):
            goals = [word for word in operands if "=" not in word and not word.isdigit() and "$" not in word]
            self._make(inner, flags.get("-f") or flags.get("--file"), goals)
        elif name in ("npm", "pnpm", "yarn", "bun", "turbo", "lerna", "run-s", "run-p", "npm-run-all"):
            self._package(inner, name, words, operands)
        elif name in _TASK_FILES:
            self.found.scripts.update(_join(folder, each) for each in _TASK_FILES[name])
        elif name in _SHELLS and (script := next((flags[each] for each in flags if re.match(r"-\w*c$", each)), None)):
            self.script(script, source or "", folder)
        elif name in _INTERPRETERS and operands and (name in _SHELLS or words[1] not in ("-c", "-e")):
            self._file(_join(folder, operands[0]), folder, is_shell=name in _SHELLS)
        elif "/" in words[0]:
            path = _join(folder, words[0])
            self._file(path, folder, is_shell=not re.match(r"#!(?!.*sh\b)|\x7fELF", text_of(self._files, path)))
        elif (module := _join(folder, words[0].replace(".", "/") + ".py")) in self._files:
            self._file(module, folder, is_shell=False)

    def _file(self, path: str, folder: str, *, is_shell: bool) -> None:
        if not self._is_new(path):
            return
        text, judgments, others = text_of(self._files, path), self._judgments, len(self.found.programs)
        if is_shell:
            self.script(text, path, folder)
            is_comparison = re.search(r"(?:^|\| *)(?:\[|test|diff|cmp|grep) .*\s*\Z", text[-500:], re.M)
            judges = self._judgments > judgments or bool(is_comparison and len(self.found.programs) > others)
        else:
            judges = self._is_test_script(path, text)
        if judges or _JUDGING_NAME.match(posixpath.basename(path)) or _TEST_WORD.search(path):
            self.found.scripts.add(path)
            self.found.runs_tests |= not is_shell or not self.found.linters
        else:
            self.found.programs.add(path)

    def _is_test_script(self, path: str, text: str) -> bool:
        """Whether it tests another file of the project, or starts a runner, and is no program itself."""
        if re.search(
            r"^(?:(?:async )?(?:def|function) (?!test|main|check)|class (?!.*Test)|export |module\.exp)", text, re.M
        ):
            return False
        imported = re.findall(r"^(?:from|import) (\w+)", text, re.M)
        near = [_join(posixpath.dirname(path), name) for name in imported]
        uses_project = any(f"{each}{ending}" in self._files for each in near for ending in (".py", "/__init__.py"))
        uses_project |= bool(re.search(r"""(?:require\(|from )['"]\.\.?/""", text))
        return bool(_TESTING_IMPORT.search(text) or (uses_project and _ASSERTION.search(text)))

    def _make(self, folder: str, given: str | None, goals: list[str]) -> None:
        names = (_join(folder, name) for name in ([given] if given else MAKEFILES))
        if (path := next((each for each in names if each in self._files), None)) is None:
            return
        paths = [path, *(_join(folder, name) for name in Makefile(self._files[path].text).includes)]
        makefile = Makefile("\n".join(text_of(self._files, each) for each in paths))
        checks: set[str] = set()

        def visit(target: str) -> bool:
            if target in makefile.rules and self._is_new(path, target):
                needs_checks = [visit(need) for need in makefile.rules[target].needs]
                judgments, scripts = self._judgments, len(self.found.scripts)
                for command in makefile.commands_of(target):
                    self.script(command, path, folder)
                is_named = "." not in target and (_JUDGING_NAME.match(target) or re.match(r"tests?\b", target))
                if is_named or any(needs_checks) or (self._judgments, len(self.found.scripts)) > (judgments, scripts):
                    checks.add(target)
            return target in checks

        goals = [goal for goal in goals or [makefile.default_goal] if goal in makefile.rules]
        builds = {goal for goal in goals if not visit(goal)}
        for each in paths if goals else ():
            self.found.make_checks.setdefault(each, set()).update(checks)
            self.found.make_builds.setdefault(each, set()).update(builds)

    def _package(self, folder: str, tool: str, words: list[str], operands: list[str]) -> None:
        names = ["test" if name == "t" else name for name in dropwhile({"run", "run-script"}.__contains__, operands)]
        packages: Iterable[str] = [_join(folder, "package.json")]
        spreads = re.search(r" (?:-r|-w|-ws|--recursive|--filter|(?:--)?workspaces?)\b", " ".join(words))
        if spreads or tool in ("turbo", "lerna"):
            packages = [path for path in self._files if re.fullmatch(r"(?!.*node_modules/)(.*/)?package\.json", path)]
        elif tool in ("npm", "pnpm", "yarn", "bun"):
            names = names[:1]
        for path in packages:
            scripts = scripts_of(text_of(self._files, path))
            for name in scripts:
                if any(re.fullmatch(re.escape(each).replace(r"\*", ".*"), name) for each in names):
                    self._package_script(path, scripts, name)
        if tool != "npm" and names and _RUNNER.fullmatch(line := " ".join(operands)):  # as in `yarn jest`
            self._runner(line, operands, folder)

    def _package_script(self, path: str, scripts: dict[str, str], name: str) -> None:
        if self._is_new(path, name):
            self.found.package_scripts.setdefault(path, set()).add(name)
            for when in ("pre", "", "post"):
                self.script(scripts.get(when + name, ""), path, posixpath.dirname(path))

    def _is_new(self, *step: str) -> bool:
        is_new = step not in self._seen
        self._seen.add(step)
        return is_new


def _unwrapped(words: list[str]) -> list[str]:
    """Without the variables and the programs, such as `env` and `npx`, that only start the rest."""
    while words:
        solid = [re.sub(r"\s", "_", word) for word in words]
        if not (
            found := _WRAPPER.match(" ".join([solid[0] if "=" in solid[0] else _program(solid[0]), *solid[1:], ""]))
        ):
            break
        words = words[found[0].count(" ") :]
    return words


def _with_flags(words: list[str]) -> Iterable[tuple[str, str]]:
    """Each argument after the word before it. `--flag=value` counts as two."""
    return pairwise(part for word in words for part in word.split("=", 1))


def _program(word: str) -> str:
    name = posixpath.basename(word)
    return "python" if re.fullmatch(r"(?i)(?:python|pypy)[\d.]*|\$.?python.*", name) else name


def _join(folder: str, name: str) -> str:
    """The top is the empty path. A script's own folder or a variable, as in `$ROOT/test.sh`, counts as `folder`."""
    path = posixpath.normpath(posixpath.join(folder, re.sub(r"^(?:/workspace|\$\w+|\$\{\w+\}|\$\(.*\))/", "", name)))
    return "" if path == "." else path
