"""Types of flags. A bad value is refused before anything starts."""

import argparse

from pinfold.contract.units import MAX_SECONDS, parse_duration


class Default(int):
    """The value of a flag that was left out, which `pinfold.toml` may replace."""


def _seconds(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def age(text: str) -> float:
    """Whoever types 30 may mean days, and 30 seconds would delete nearly all."""
    if (seconds := _seconds(text)) and not text.strip()[-1].isalpha():
        raise argparse.ArgumentTypeError(f"{text!r} has no unit; write it like 12h or 30d")
    return seconds


def duration(text: str) -> float:
    if not 0 < (seconds := _seconds(text)) <= MAX_SECONDS:
        raise argparse.ArgumentTypeError("must be more than zero and at most a year")
    return seconds


def dollars(text: str) -> float | str:
    if text.strip().lower() == "none":
        return "none"
    try:
        return float(text.strip().removeprefix("$"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an amount; write it like 2 or 0.50, or none") from None


def path(text: str) -> str:
    if not text:  # An unset shell variable gives an empty value.
        raise argparse.ArgumentTypeError("is empty; give a path")
    return text


def sha256(text: str) -> str:
    digest = text.strip().lower().removeprefix("sha256:")
    if len(digest) != 64 or digest.strip("0123456789abcdef"):
        raise argparse.ArgumentTypeError("must be the 64 hex digits that `pinfold trust` or `sha256sum` prints")
    return digest


def count(text: str) -> int:
    if not (text.isascii() and text.strip().isdigit() and len(text) < 19):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def count_or_all(text: str) -> int | None:
    return None if text == "all" else count(text)


def full_name(kind: str) -> str:
    return "claude-code" if kind == "claude" else kind


def kinds() -> list[str]:
    from pinfold.providers import KINDS

    return [*KINDS, "none"]


def own_agents() -> list[str]:
    """Those in the configuration. Reading it is slow, so ask only about a name that is not built in."""
    from pinfold.contract.locations import config_path
    from pinfold.daemon.config.file import load_config

    return list(load_config(config_path(), required=False).agents)


def agent(text: str) -> str:
    if (kind := full_name(text)) not in kinds() and kind not in (own := own_agents()):
        raise argparse.ArgumentTypeError(f"there is no agent {text!r}; choose from {', '.join([*kinds(), *own])}")
    return kind


def label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} has no value; write it like team=search")
    return name, value


def json_object(text: str) -> dict[str, object]:
    import json

    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError('must be a JSON object, like {"command": "ls"}')
    return value
