import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pinfold.client.report import summary_markdown
from pinfold.common.job_results import refusal
from pinfold.contract.errors import InvalidParams
from support.reports import HOSTILE, obeyed_lines, result_of

PIECES = [*"`|\\\n\r\t <>*_$#:[]\x85\u2028\u3000a", "```", "::", "##[", "/close", "@a", "</details>", "    "]


def tokens(summary):
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(summary)
    return [token for block in blocks for token in block.children or [block]]


def all_but_code(summary):
    return [(token.type, None if token.type.startswith("code_") else token.content) for token in tokens(summary)]


def test_it_has_the_verdict_cost_files_attempts_and_the_folded_output():
    summary = summary_markdown(result_of("x"))
    assert summary.startswith("### ✅ Pinfold: Fixed\n")
    for expected in (
        "**Cost:** $0.0250 for 2 attempts · 2,000 tokens in, 40 out",
        "**Check:** exit 1 before, exit 0 after",
        "**Tests or CI files changed:** `tests/0x`, `tests/1x`",
        "| `x` → `tests/0x` | renamed, **test or CI** | +1 \N{MINUS SIGN}2 |",
        "| 1, **winner** | `x` `x` | Fixed | $0.0125 | 1 min 15 s | 2 files, ",
        "| 2 | `x` `x` | Protected file changed |",
        "<details><summary>The check's output</summary>\n\n    x\n\n</details>",
    ):
        assert expected in summary


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map(lambda pieces: "".join(pieces) + "z"))
@example(HOSTILE)
@example("`" * 300 + "\n@a\n")
def test_foreign_text_changes_nothing_but_the_content_of_code(text):
    summary = summary_markdown(result_of(text))
    assert all_but_code(summary) == all_but_code(summary_markdown(result_of("x")))
    assert obeyed_lines(summary) == []
    assert not [line for line in summary.splitlines() if line.startswith("/")]
    summary.encode()


def test_output_is_kept_as_written_and_hidden_characters_are_spelled_out():
    summary = summary_markdown(result_of("a | `b`\r\n  std::vector <c>\u202e\x1b"))
    assert tokens(summary)[-2].content == "a | `b`\n  std::vector <c>\\u202e\\x1b\n"


@pytest.mark.parametrize("piece", ["x", "\U000e0041", "a\n", "\n::", "##[", "`"])
def test_it_fits_a_comment_and_says_what_it_left_out(piece):
    result = result_of(piece * 8000 + "END", attempts=20, files=35)
    result.check.protected_files = result.sensitive_files
    summary = summary_markdown(result)
    assert len(summary) <= 32_000
    for expected in ("Left out: 5 more files", "Left out: 4 more attempts", "characters left out", "END\n\n</details>"):
        assert expected in summary


@pytest.mark.parametrize(
    ("change", "heading"),
    [
        ({"reason": "budget"}, "⚠️ Pinfold: Out of budget"),
        ({"reason": "a later daemon's reason"}, "❌ Pinfold: Failed"),
        ({"error_type": "conflict"}, "❌ Pinfold: Not delivered"),
        ({"check": None}, "⚠️ Pinfold: Done, not checked"),
        ({"check": None, "error_type": "conflict"}, "❌ Pinfold: Not delivered"),
    ],
)
def test_the_heading_claims_no_more_than_happened(change, heading):
    assert summary_markdown(result_of("x").model_copy(update=change)).startswith(f"### {heading}\n")


def test_a_refused_job_shows_its_error():
    summary = summary_markdown(refusal(InvalidParams("the prompt is empty")))
    assert "Not started" in summary and "\n    the prompt is empty\n" in summary
