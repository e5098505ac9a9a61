"""Reads a pattern and those that it runs; `pinfold pattern validate` and `compile`."""

import argparse
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace

from pinfold.cli import exits
from pinfold.cli.render import output
from pinfold.contract.errors import InvalidParams, NotFound
from pinfold.patterns import Finding, Pattern, PatternError, compile_to_json, compile_to_yaml, parse_pattern
from pinfold.patterns.library import find_pattern, steps_of
from pinfold.patterns.reading import MAX_CHARS
from pinfold.patterns.validation import PATTERN_NAME, check_one
from pinfold.runtime import ConfigError


@dataclass(frozen=True)
class FileFinding:
    """An error or warning about a pattern, with the file that it is in."""

    file: str
    finding: Finding

    def __str__(self) -> str:
        place = f"{self.file}:{self.finding.line}" if self.finding.line else self.file
        return output.one_line(f"{place}: {replace(self.finding, line=None)} [{self.finding.code}]")


class PatternFiles:
    """A pattern and those that it runs, read from files.

    `patterns` begins with the main one. The list is whole only if there are no `errors`.
    """

    def __init__(self, main: str, others: list[str] | None) -> None:
        self.patterns: list[Pattern] = []
        self.errors: list[FileFinding] = []
        self.warnings: list[FileFinding] = []
        self._files: list[str] = []
        self._tried: set[str] = set()
        for file in (main, *(others or ())):
            self._add(file)
        for file, pattern in zip(self._files, self.patterns, strict=True):  # Both lists grow during the loop.
            for _, step in steps_of(pattern):
                if step.pattern and not find_pattern(step.pattern, self.patterns):
                    self._add_neighbour(file, step.pattern.partition("@")[0])
        if not self.errors:  # An unreadable pattern must not be reported as unknown too.
            for file, pattern in zip(self._files, self.patterns, strict=True):
                found = check_one(pattern, self.patterns)
                self.errors += [FileFinding(file, error) for error in found.errors]
                self.warnings += [FileFinding(file, warning) for warning in found.warnings]

    def require_valid(self) -> Pattern:
        for warning in self.warnings:
            output.say(f"warning: {warning}")
        if self.errors:
            raise InvalidParams("\n".join(map(str, self.errors)))
        return self.patterns[0]

    def _add_neighbour(self, file: str, name: str) -> None:
        for suffix in (".yaml", ".yml", ".json") if PATTERN_NAME.match(name) else ():
            if os.path.isfile(path := os.path.join(os.path.dirname(file), name + suffix)):
                self._add(path)

    def _add(self, file: str) -> None:
        if (real := os.path.realpath(file)) in self._tried:
            return
        self._tried.add(real)
        try:
            self.patterns.append(parse_pattern(read_bytes(file)))
            self._files.append(file)
        except PatternError as error:
            self.errors += [FileFinding(file, each) for each in error.errors]


def read_bytes(file: str, limit: int = MAX_CHARS) -> bytes:
    """At most one byte past the limit, so that an endless file is refused too."""
    try:
        with open(0 if file == "-" else os.path.expanduser(file), "rb", closefd=file != "-") as stream:
            return stream.read(limit + 1)
    except OSError as error:
        raise NotFound(f"cannot read {file}: {error.strerror}") from None


@contextmanager
def blaming(source: str) -> Iterator[None]:
    """What is wrong inside it is the caller's fault."""
    try:
        yield
    except (ConfigError, InvalidParams) as error:
        raise InvalidParams(f"{source}: {error}") from None


def validate(args: argparse.Namespace) -> int:
    files = PatternFiles(args.file, args.pattern)
    found = {"errors": files.errors, "warnings": files.warnings}
    listed = {kind: [{"file": each.file, **asdict(each.finding)} for each in some] for kind, some in found.items()}
    lines = [f"{kind[:-1]}: {each}" for kind, some in found.items() for each in some]
    text = "\n".join(lines if files.errors else [*lines, "valid"])
    output.print_result(args.json, {"valid": not files.errors, **listed}, text)
    return exits.USAGE if files.errors else exits.DONE


def compile_pattern(args: argparse.Namespace) -> int:
    pattern = PatternFiles(args.file, args.pattern).require_valid()
    if args.json:
        output.print_json(json.loads(compile_to_json(pattern, sort_keys=args.sort_keys)))
    else:
        text = compile_to_yaml(pattern, include_comments=args.comments, minify=args.minify, sort_keys=args.sort_keys)
        output.print_bytes(text.encode())
    return exits.DONE
