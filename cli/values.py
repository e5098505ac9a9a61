"""Types of flags. A bad value is refused before anything starts."""

import argparse

from pinfold.contract.units import parse_duration

_YEAR_SECONDS = 365 * 86400


def duration(text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not 0 < seconds <= _YEAR_SECONDS:
        raise argparse.ArgumentTypeError("must be more than zero and at most a year")
    return seconds


def dollars(text: str) -> float:
    try:
        return float(text.strip().removeprefix("$"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an amount; write it like 2 or 0.50") from None


def path(text: str) -> str:
    if not text:  # most likely an unset variable
        raise argparse.ArgumentTypeError("is empty; give a path")
    return text


def count(text: str) -> int:
    if not (text.isascii() and text.strip().isdigit() and len(text) < 19):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def count_or_all(text: str) -> int | None:
    return None if text == "all" else count(text)


def agent(name: str) -> str:
    return "claude-code" if name == "claude" else name


def label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} has no value; write it like team=search")
    return name, value


def json_object(text: str) -> dict[str, object]:
    import json

    try:
        value = json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError('must be a JSON object, like {"command": "ls"}')
    return value
