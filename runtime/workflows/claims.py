"""Tells a reply that claims something from one that only mentions it, as in "no success" or "not yet TASK_COMPLETE".

Words cannot prove a claim. These rules only keep plain denials from counting, and where they err they say no.
"""

import re
from collections.abc import Iterator
from typing import Any

from pinfold.runtime.errors import ConfigError

_LETTER = "[A-Za-z0-9_]"
_END = re.compile(r"[.!?](?!\w)|\n")  # of a sentence
_REACH = 300  # characters on either side of a phrase
_HEDGE = re.compile(
    r"\?|n['\u2019]t\b|\b(?:no|not|never|nor|neither|without|cannot|unable|false|far from|too early|premature|yet|"
    r"almost|nearly|partial|partially|partly|but|except|if|when|once|until|unless|before|after|whether|"
    r"will|would|should|could|might|may|maybe|hope|hopefully|need|needs|want|asked|told|pending)\b|['\u2019]ll\b",
    re.IGNORECASE,
)
_NONE_BEFORE = re.compile(r"\b(?:0|no|none|zero|nothing|without) +(?:\w+ +)?$", re.IGNORECASE)
_NONE_AFTER = re.compile(r"\s*[:=]\s*(?:0|none)\b", re.IGNORECASE)
_COUNT_BEFORE = re.compile(r"\b(?:[1-9]\d*|one|two|three|some|several|all|still) +(?:\w+ +)?$", re.IGNORECASE)


def checked_phrases(phrases: Any, what: str) -> tuple[str, ...]:
    if not isinstance(phrases, list | tuple) or not all(isinstance(each, str) and each.strip() for each in phrases):
        raise ConfigError(f"{what} must be a list of texts that are not empty, not {phrases!r}")
    return tuple(phrases)


def mentions(text: str, phrase: str) -> bool:
    """In any case, but not inside a longer word: "unsuccessful" does not mention SUCCESS."""
    return any(_mentions(text, phrase))


def claims(text: str, phrase: str) -> bool:
    """Whether the last sentence that has the phrase states it plainly."""
    stated = False
    for found in _mentions(text, phrase):
        before, after = rest_of_sentence(text, found)
        is_alone = not re.search(r"\w", before + after)
        if is_alone or not _is_in_passing(found, phrase):
            stated = not is_hedged(f"{before} {after}")
    return stated


def admits(text: str, phrase: str) -> bool:
    """Whether the text reports this failure. "0 failed" does not, and nor does "I fixed the error"."""
    for found in _mentions(text, phrase):
        before, after = rest_of_sentence(text, found)
        is_denied = _NONE_BEFORE.search(before) or _NONE_AFTER.match(after)
        is_verb = phrase.endswith("ED") and not re.match(r" *\w", after)  # as in "the build failed, but"
        if not is_denied and (is_verb or _COUNT_BEFORE.search(before) or not _is_in_passing(found, phrase)):
            return True
    return False


def is_hedged(words: str) -> bool:
    return _HEDGE.search(words) is not None


def _mentions(text: str, phrase: str) -> Iterator[re.Match[str]]:
    before = f"(?<!{_LETTER})" if re.match(_LETTER, phrase[0]) else ""
    after = f"(?!{_LETTER})" if re.match(_LETTER, phrase[-1]) else ""
    return re.finditer(before + re.escape(phrase) + after, text, re.IGNORECASE)


def _is_in_passing(found: re.Match[str], phrase: str) -> bool:
    """A marker such as SUCCESS is also an ordinary word, which is what it is when written in small letters."""
    return phrase.isalpha() and phrase.isupper() and found[0] != phrase


def rest_of_sentence(text: str, found: re.Match[str]) -> tuple[str, str]:
    before, after = text[max(0, found.start() - _REACH) : found.start()], text[found.end() : found.end() + _REACH]
    end = _END.search(after)
    return _END.split(before)[-1], after[: end.end()] if end else after
