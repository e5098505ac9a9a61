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
