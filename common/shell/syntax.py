"""Finds the lists, pipelines and commands of a POSIX shell script, and where each lies in its text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

_BLANK = re.compile(r"(?:[ \t\r]|\\\n)*(?:#[^\n]*)?")
_OPERATOR = re.compile(r"&&|\|\||;;&?|;&|\|&|&(?!>)|[;|()\n]")
_REDIRECT = re.compile(r"(?![<>]\()(\d*)(<<<|<<-?|&>>?|>>|[<>]&|<>|>\||[<>])")
_KEYWORD = re.compile(r"(if|then|elif|else|fi|while|until|for|do|done|case|esac|function|[{}!])(?=[\s;&|()<>]|\Z)")
_VERBATIM = re.compile(r"`(?:\\.|[^`\\])*`|\$\(\((?:[^()]|\([^()]*\))*\)\)|\$\{(?:[^{}]|\{[^{}]*\})*\}", re.S)
_BASH_WORD = re.compile(r"\[\[\s.*?\s\]\]|\w+\+?=\([^()]*\)", re.S)  # `/bin/sh` is bash on some systems
_CLOSERS = {"if": "fi", "while": "done", "until": "done", "for": "done", "{": "}", "(": ")"}
_BLOCK_ENDS = {"", ")", "}", "then", "elif", "else", "fi", "do", "done", "esac", ";;", ";&", ";;&"}

Role = Literal["script", "body", "condition", "captured"]


class ShellSyntaxError(ValueError):
    """The text is no script that this module can read."""


@dataclass
class Command:
    start: int
    end: int = 0
    words: list[str] = field(default_factory=list)
    """Without their quotes, and not expanded. A compound command has none."""
    reads: list[str] = field(default_factory=list)
    """The files that `<` opens."""
    writes_to_file: bool = False
    """Its stdout or stderr is redirected to a file."""
    blocks: list["Block"] = field(default_factory=list)
    """The parts of a compound command, and the substitutions in the words."""


@dataclass
class Pipeline:
    commands: list[Command]
    is_negated: bool


@dataclass
class Chain:
    """Pipelines joined by `&&` and `||`."""

    pipelines: list[Pipeline]
    operators: list[str]
    is_background: bool

    @property
    def start(self) -> int:
        return self.pipelines[0].commands[0].start

    @property
    def end(self) -> int:
        return self.pipelines[-1].commands[-1].end


@dataclass
class Block:
    role: Role
    chains: list[Chain]

    def commands(self) -> Iterator[Command]:
        """At any depth."""
        for chain in self.chains:
            for pipeline in chain.pipelines:
                for command in pipeline.commands:
                    yield command
                    for block in command.blocks:
                        yield from block.commands()


def parse(text: str) -> Block:
    parser = _Parser(text)
    try:
        script = parser.block("script")
    except (IndexError, RecursionError):
        raise ShellSyntaxError("a quote is not closed, or the script nests too deeply") from None
    parser.expect("")
    return script


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._end = 0  # of the last token
        self._documents: list[str] = []  # the delimiters of the here-documents that begin on the next line

    def block(self, role: Role) -> Block:
        chains = []
        while self._after_newlines() not in _BLOCK_ENDS:
            pipelines, operators = [self._pipeline()], []
            while self._peek() in ("&&", "||"):
                operators.append(self._take())
                self._after_newlines()
                pipelines.append(self._pipeline())
            chains.append(Chain(pipelines, operators, is_background=self._peek() == "&"))
            if self._peek() in (";", "&"):
                self._take()
        return Block(role, chains)

    def expect(self, token: str) -> None:
        if self._take() != token:
            raise ShellSyntaxError(f"expected {token or 'the end'} before character {self._at}")

    def _pipeline(self) -> Pipeline:
        if is_negated := self._peek() == "!":
            self._take()
        commands = [self._command()]
        while self._peek() == "|":
            self._take()
            self._after_newlines()
            commands.append(self._command())
        return Pipeline(commands, is_negated)

    def _command(self) -> Command:
        opener = self._peek()
        command = Command(self._at)
        if opener == "case":
            self._case(command)
        elif opener in _CLOSERS:
            self._compound(command)
        elif opener == "function":
            self._take()
        if is_simple := not command.blocks and opener != "case":
            self._words(command, until="{" if opener == "function" else "")
        if is_simple and len(command.words) == 1 and self._peek() in ("(", "{"):
            self._function_body(command)
        elif not is_simple:
            self._redirections(command)
        command.end = self._end
        if command.end <= command.start:
            raise ShellSyntaxError(f"expected a command at character {command.start}")
        return command

    def _function_body(self, command: Command) -> None:
        if self._peek() == "(":
            self._take()
            self.expect(")")
        self._after_newlines()
        command.words, command.blocks = [], self._command().blocks

    def _compound(self, command: Command) -> None:
        keyword = self._take()
        closer = _CLOSERS[keyword]
        if keyword == "for":
            self._words(command, until="do")
            command.words = []
            if self._peek() == ";":
                self._take()
            self._after_newlines()
            self.expect("do")
        while keyword != closer:
            if not keyword:
                raise ShellSyntaxError(f"expected {closer} before the end")
            command.blocks.append(self.block("condition" if keyword in ("if", "elif", "while", "until") else "body"))
            keyword = self._take()

    def _case(self, command: Command) -> None:
        self._take()
        for _ in ("the subject", "in"):
            self._after_newlines()
            self._word(command)
        while self._after_newlines() != "esac":
            while (token := self._peek()) != ")":
                if token in ("(", "|"):
                    self._take()
                else:
                    self._word(command)
            self._take()
            command.blocks.append(self.block("body"))
            if self._peek().startswith(";"):
                self._take()
        self._take()

    def _words(self, command: Command, until: str) -> None:
        self._redirections(command)
        while (token := self._peek()) not in ("", until) and not _OPERATOR.match(token):
            command.words.append(self._word(command))
            self._redirections(command)

    def _redirections(self, command: Command) -> None:
        while self._peek() and (found := _REDIRECT.match(self._text, self._at)):
            self._at = found.end()
            self._peek()
            target, operator = self._word(command), found[2]
            if operator in ("<<", "<<-"):
                self._documents.append(target)
            elif operator == "<":
                command.reads.append(target)
            elif operator in (">", ">>", ">|", "&>", "&>>") and target != "/dev/null":
                command.writes_to_file = True

    def _word(self, command: Command) -> str:
        text, start, parts, is_quoted = self._text, self._at, [], False
        if found := _BASH_WORD.match(text, start):
            self._at = self._end = found.end()
            return found[0]
        while is_quoted or self._at < len(text):
            at, char = self._at, text[self._at]
            if found := _VERBATIM.match(text, at):
                self._at = found.end()
                parts.append(found[0])
            elif text.startswith("$(" if is_quoted else ("$(", "<(", ">("), at):
                self._at += 2
                command.blocks.append(self.block("captured"))
                self.expect(")")
                parts.append(text[at : self._at])
            elif char == "\\":
                self._at += 2
                parts.append(text[at + 1].strip("\n"))
            elif char == '"':
                self._at, is_quoted = at + 1, not is_quoted
            elif char == "'" and not is_quoted:
                if not (after := text.find("'", at + 1) + 1):
                    raise ShellSyntaxError("a quote is not closed")
                self._at = after
                parts.append(text[at + 1 : after - 1])
            elif char in " \t\r\n;&|()<>" and not is_quoted:
                break
            else:
                self._at += 1
                parts.append(char)
        if self._at == start:
            raise ShellSyntaxError(f"expected a word at character {start}")
        self._end = self._at
        return "".join(parts)

    def _peek(self) -> str:
        """The next operator or keyword; `word` for anything else, and nothing at the end."""
        blank = _BLANK.match(self._text, self._at)
        self._at = blank.end() if blank else self._at
        found = _OPERATOR.match(self._text, self._at) or _KEYWORD.match(self._text, self._at)
        return found[0] if found else "word" if self._at < len(self._text) else ""

    def _take(self) -> str:
        if (token := self._peek()) == "word":
            raise ShellSyntaxError(f"unexpected word at character {self._at}")
        self._at = self._end = self._at + len(token)
        return token

    def _after_newlines(self) -> str:
        while (token := self._peek()) == "\n":
            self._at += 1
            for delimiter in self._documents:
                last_line = re.compile(rf"^\t*{re.escape(delimiter)}$\n?", re.M).search(self._text, self._at)
                self._at = last_line.end() if last_line else len(self._text)
            self._documents.clear()
        return token
