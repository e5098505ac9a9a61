"""What a sandbox's terminal may do to the user's."""

import random
import re

import pytest

from pinfold.cli.commands.live.escapes import EscapeFilter
from pinfold.cli.commands.live.terminal import DetachKeys

HARMLESS = [
    "plain é 漢 🙂\r\n\t\b\a",
    "\x1b[1;38;2;1;2;3m\x1b[4:3m\x1b[m",
    "\x1b[H\x1b[2J\x1b[10;20H\x1b[K\x1b[3A\x1b[2;9r\x1b7\x1b8\x1bM\x1b[5 q",
    "\x1b[?1049h\x1b[?25l\x1b[?2004h\x1b(0q\x1b(B",
    "\x1b[6n\x1b[c\x1b]11;?\x07\x1b]10;?\x1b\\",
]
HARMFUL = [
    "\x1b]52;c;ZXZpbA==\x07",  # sets the clipboard
    "\x1b]52;c;?\x1b\\",  # reads it
    "\x1b]52;c;" + "A" * 5000 + "\x07",
    "\x1b]0;rm -rf ~\x07\x1b[21t",  # has a title typed back
    "\x1bkname\x1b\\",
    "\x1b]8;;file:///etc/passwd\x1b\\",
    "\x1b]1337;File=name=eA==:eA==\x07",
    "\x1b]11;#000\x07",
    "\x1bP$qrm\x1b\\",
    "\x1bPtmux;\x1b\x1b]52;c;eA==\x07\x1b\\",
    "\x1b_Ga=T,t=f;L2V0Yy9wYXNzd2Q=\x1b\\",  # reads a file of the host
    "\x1b[5i\x1b[8;1;1t\x1b[>1u\x1b[>4;2m\x1b[?5522h\x1b[?2031h\x1b[12l",
    "\x05\x1bZ\x1b%@\x1b G\x9b\x9d\x90",
]


def in_pieces(data, chance):
    screen, shown, at = EscapeFilter(), b"", 0
    while at < len(data):
        size = chance.randint(1, 7)
        shown, at = shown + screen.feed(data[at : at + size]), at + size
    return shown


@pytest.mark.parametrize("seed", range(10))
def test_drawing_passes_and_the_rest_does_not_however_it_is_split(seed):
    chance = random.Random(seed)
    parts = chance.sample(HARMLESS + HARMFUL, len(HARMLESS + HARMFUL))
    data, wanted = "".join(parts).encode(), "".join(part for part in parts if part in HARMLESS).encode()
    assert EscapeFilter().feed(data) == in_pieces(data, chance) == wanted


def test_no_sequence_can_be_put_together_from_what_is_left():
    chance = random.Random(0)
    atoms = [b"\x1b", b"\x1b", b"]", b"[", b"P", b"52;", b"21", b"t", b"\x00", b"\x07", b"\\", b"\xc2", b"\x9d", b"\n"]
    for _ in range(3000):
        data = b"".join(chance.choices(atoms, k=10))
        shown = in_pieces(data, chance).decode()
        assert not re.search(r"[\x80-\x9f]|\x1b(?!\[[\d;]*P)", shown), data


def test_a_replay_asks_nothing_and_modes_are_put_back():
    screen = EscapeFilter()
    assert screen.feed(b"a\x1b[6n\x1b[?1049;9999;1000h\x1b[?25l\x1b[?1000l", is_replay=True) == (
        b"a\x1b[?1049h\x1b[?1000h\x1b[?25l\x1b[?1000l"
    )
    assert screen.restoring().startswith(b"\x1b[?1049l\x1b[?25h\x1b[m")
    assert screen.feed(b"\x1b]never ended\nnext") == b"\nnext"


@pytest.mark.parametrize(
    ("typed", "meant", "detaches"),
    [([b"ab\x1d", b"dc"], b"ab", True), ([b"\x1d\x1dd"], b"\x1dd", False), ([b"\x1d", b"x"], b"\x1dx", False)],
)
def test_the_keys_that_detach(typed, meant, detaches):
    keys = DetachKeys()
    assert (b"".join(map(keys.feed, typed)), keys.were_typed) == (meant, detaches)
