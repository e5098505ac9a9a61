import pytest

from pinfold.client.text import visible


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("rm\u200b -rf\U000e0041", r"rm\u200b -rf\U000e0041"),
        ("a\u200db \u200c", r"a\u200db \u200c"),
        ("\u00e9\u200d.py", "\u00e9" + r"\u200d.py"),
        ("\U0001f469\u200d\U0001f4bb \u06cc\u200c\u062e", "\U0001f469\u200d\U0001f4bb \u06cc\u200c\u062e"),
    ],
)
def test_what_takes_no_room_is_shown_but_for_the_joiners_of_emoji_and_scripts(text, shown):
    assert visible(text) == shown
