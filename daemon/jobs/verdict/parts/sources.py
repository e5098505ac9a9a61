"""Finds the tests inside source files."""

import ast
import re
import warnings
from collections.abc import Iterator
from itertools import accumulate

from pinfold.daemon.jobs.verdict.parts.spans import Span, code_of, end_of, statements

_ATTRIBUTE = re.compile(r"\s*#\s*\[")
_FOR_TESTS = re.compile(r"#\s*\[\s*(?:(?:\w+::)*(?:test|rstest|test_case)\b|cfg\s*\(\s*(?:all\s*\(\s*)?test\b)")
_ITEM = re.compile(r"\b(?:mod|fn|struct|enum|trait|type|static|impl|use|macro_rules!)\s*(?:<[^>]*>)?\s*[\w:]+")
_RUST_DOCS = re.compile(r"(?:^[ \t]*//[/!].*\n)+", re.M)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

javascript_tests = statements(
    r"""^(?:(?:describe|suite|test|it)(?:\.\w+)?\(\s*['"`][^'"`\n]*|if \(import\.meta\.vitest\))"""
)


def rust_tests(text: str) -> Iterator[Span]:
    """The items that exist only for tests, each with all its attributes."""
    code, at = code_of(text), 0
    while (start := code.find("#", at)) >= 0:
        at = start
        while attribute := _ATTRIBUTE.match(code, at):
            at = end_of(code, attribute.end() - 1, "]")
        if _FOR_TESTS.search(code, start, at):
            end = end_of(code, at, ";}")
            end += code.startswith(";", end)
            if item := _ITEM.search(code, at, end):  # else it is a field or a statement, and part of the program
                yield Span(item[0], len(text[:start].rstrip(" \t")), end)
                at = end
        at = max(at, start + 1)


def rust_doctests(text: str) -> Iterator[Span]:
    """The comments that have an example, named by the item that they document."""
    for found in _RUST_DOCS.finditer(text):
        if "```" in found[0]:
            item = None if "//!" in found[0] else _ITEM.search(text, found.end(), found.end() + 1000)
            yield Span(item[0] if item else "the module", *found.span())


def python_tests(text: str, *, by_name: bool) -> Iterator[Span]:
    """The subclasses of `TestCase`; `by_name` adds what pytest would collect."""
    lines = _line_starts(text)
    for node in _module(text).body:
        if isinstance(node, _DEFINITIONS):
            bases = node.bases if isinstance(node, ast.ClassDef) else []
            is_case = any(ast.unparse(base).endswith("TestCase") for base in bases)
            if is_case or (by_name and node.name.startswith(("test", "Test"))):
                first = min(each.lineno for each in (node, *node.decorator_list))
                yield Span(node.name, lines[first - 1], lines[node.end_lineno or first])


def python_doctests(text: str) -> list[Span]:
    lines = _line_starts(text)
    return sorted(
        (
            Span(getattr(node, "name", ""), lines[node.body[0].lineno - 1], lines[node.body[0].end_lineno or 0])
            for node in ast.walk(_module(text))
            if isinstance(node, (ast.Module, *_DEFINITIONS)) and ">>>" in (ast.get_docstring(node) or "")
        ),
        key=lambda span: span.start,
    )


def is_python(text: str) -> bool:
    """Whether the finders above can read it."""
    return bool(_module(text).body)


def _module(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.removeprefix("\ufeff"))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def _line_starts(text: str) -> list[int]:
    return [0, *accumulate(map(len, re.findall(r"[^\r\n]*(?:\r\n?|\n|\Z)", text)))]
