import re

from pinfold.ui.rendering import fold, markdown


def test_markdown_makes_no_link_image_or_attribute():
    html = markdown('[a](/b) ![c](/d) <i>e</i> <http://f>\n\n```x" y\n**g**\n```\n\n|h|\n|-:|\n|\u202e|')
    assert set(re.findall(r"<([^/][^>]*)>", html)) == {
        "p",
        "pre",
        "code",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "mark",
    }


def test_a_long_text_is_folded_and_loses_nothing():
    text = "".join(f"<{n}>" for n in range(10_000))
    start, end = re.findall(r'<p class="prose">(.*?)</p>', markdown(text))
    assert start + end == text.replace("<", "&lt;").replace(">", "&gt;") and len(end) < len(start)


def test_a_long_message_is_folded_after_its_first_paragraph():
    assert fold("Fix it\n\nPlease") == ("Fix it\n\nPlease", "")
    assert fold("Fix it\n\n" + "rules " * 100) == ("Fix it", ("rules " * 100).strip())
