import anyio
import pytest

import pinfold
from pinfold.client.jobs.result import read_session
from pinfold.client.report import report_html
from pinfold.common.job_results import refusal
from pinfold.contract.errors import InvalidParams
from pinfold.contract.files import ChangedFile
from support.reports import HOSTILE, events_of, obeyed_lines, result_of
from support.repos import make_repo

OPEN_ALL = "document.querySelectorAll('details').forEach(e => e.open = true)"
SKELETON = "[e.tagName, e.getAttributeNames(), e.getAttribute('class')]"
# Of an element's text against the nearest painted background, as WCAG defines it.
CONTRAST = """{
    const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(v => ((v / 255 + .055) / 1.055) ** 2.4)
        .reduce((sum, v, i) => sum + v * [.2126, .7152, .0722][i], .05);
    let behind = e;
    while (getComputedStyle(behind).backgroundColor == 'rgba(0, 0, 0, 0)') behind = behind.parentElement;
    return light(getComputedStyle(e).color) / light(getComputedStyle(behind).backgroundColor);
}"""


def page_of(text):
    result = result_of(text)
    result.files.append(ChangedFile(path="a", status="modified", added=1, removed=1))
    line = text.replace("\n", " ").encode(errors="replace")
    result.patch = b"diff --git a/a b/a\n@@ -1 +1 @@ %s\n-%s\n+%s\n" % (line, line, line)
    return report_html(result, {"s0": events_of(text), "s1": events_of(text)})


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_hostile_text_stays_readable_text(browser, scheme):
    browser.open(page_of("x"), scheme)
    harmless = browser.each("*:not(mark)", SKELETON)
    browser.open(page := page_of(HOSTILE), scheme)

    assert browser.each("*:not(mark)", SKELETON) == harmless
    assert browser.each("script, a, img, link, iframe, form, [style]") == []
    shown = HOSTILE.replace("\r", "\\r").replace(
        "\x1b[2J\x00\u202egnp\u200b\ud800", r"\x1b[2J\x00\u202egnp\u200b\ud800"
    )
    assert browser.each("#task p, blockquote, #error pre, .fold pre") == [shown] * 6
    assert browser.each("#task mark") == [r"\r", r"\x1b", r"\x00\u202e", r"\u200b\ud800"]
    assert browser.evaluate("/[\\0-\\b\\v-\\x1f\\u200b\\u202e]/.test(document.body.textContent)") is False
    assert obeyed_lines(page) == []
    assert browser.server.requests == ["/report.html"]

    assert min(max(ratio, 1 / ratio) for ratio in browser.each("body *:not(svg, rect)", CONTRAST)) >= 4.5
    assert (browser.each("body", CONTRAST)[0] > 1) == (scheme == "dark")


def test_the_policy_stops_what_escaping_might_miss(browser):
    slipped = "<script>document.title = 'ran'</script><img src=/x><style>h1 {display: none}</style></body>"
    browser.open(page_of("x").replace("</body>", slipped))
    assert browser.evaluate("document.title") == "Fixed · Pinfold"
    assert browser.each("h1", "getComputedStyle(e).display") == ["block"]
    assert browser.server.requests == ["/report.html"]


@pytest.mark.parametrize(("width", "side_by_side"), [(1200, True), (340, False)])
def test_attempts_stand_side_by_side_where_they_fit(browser, width, side_by_side):
    browser.open(page_of("w" * 700), width=width)
    browser.evaluate(OPEN_ALL)
    first, second = browser.each(".card", "e.offsetTop")
    assert (first == second) == side_by_side
    assert max(browser.each("body *", "e.getBoundingClientRect().right")) <= width
    assert set(browser.each(".file summary", "e.scrollHeight - e.clientHeight")) == {0}
    assert browser.each(".card .top .pill") == ["Fixed · winner", "Protected file changed"]
    assert browser.each("#cost") == ["$0.0250"]


def test_a_real_session_shows_its_calls_blocked_hosts_and_every_kind_of_change(browser, daemon, tmp_path):
    kept = "".join(f"line {n}\n" for n in range(9))
    repo = make_repo(
        tmp_path / "repo", {"a b.txt": "one\n-- two\nthree\n", "old": kept, "link": "file\n", "run": "x\n"}
    )
    edit = (
        "sed -i 's/-- two/++ 2/' 'a b.txt'; mv old 'né w'; ln -sf run link; chmod +x run; printf '\\0\\1' > blob;"
        "echo 'diff --git a/run b/run' > 'test_\"q\".py'; echo odd > \"$(printf 'z\\377')\""
    )
    script = [[{"run": edit}, {"run": "curl -fsS http://blocked.invalid/"}, {"say": "Done."}]]

    async def work():
        async with pinfold.Client(daemon.socket) as client:
            settings = {"sandbox": {"backend": "bubblewrap"}, "options": {"script": script}}
            session = await client.create_session("mock", cwd=repo, prompt="Go", **settings)
            async for _ in client.stream_events(session.session_id):
                pass
            return await read_session(client, session.session_id)

    browser.open(report_html(*anyio.run(work)))

    assert browser.each(".steps li", "[e.className, e.querySelector('code').textContent]") == [
        ["call", edit],
        ["failed", "curl -fsS http://blocked.invalid/"],
        ["blocked", "blocked.invalid:80"],
    ]
    assert browser.each("#hosts code, #sensitive code") == ['test_"q".py', "blocked.invalid:80"]
    lines = "[...e.querySelectorAll('.line')].map(l => [...l.children].map(c => c.textContent).join('|'))"
    diffs = dict(browser.each(".file", f"[e.querySelector('.path').textContent, {lines}]"))
    assert diffs.pop('test_"q".py') == ["||@@ -0,0 +1 @@", "|1|diff --git a/run b/run"]
    assert diffs.pop("a b.txt") == ["||@@ -1,3 +1,3 @@", "1|1|one", "2||-- two", "|2|++ 2", "3|3|three"]
    assert diffs.pop("old → né w") == []
    assert diffs.pop("blob") == ["||Binary content is not shown."]
    assert diffs.pop("run") == ["||old mode 100644", "||new mode 100755"]
    assert {"1||file", "||new file mode 120000", "|1|run"} <= set(diffs.pop("link"))
    assert list(diffs.values()) == [["||@@ -0,0 +1 @@", "|1|odd"]]
    assert browser.each(".left-out") == []


def test_a_huge_job_makes_a_bounded_page_that_says_what_it_left_out(browser):
    result = result_of("log line\n" * 100_000, attempts=1, files=0)
    paths = [*(f"f{n}" for n in range(300)), "tests/last"]
    result.files = [ChangedFile(path=path, status="added", added=2000, removed=0) for path in paths]
    hunk = "@@ -0,0 +1,2000 @@\n+" + "w" * 5000 + "\n" + "+line\n" * 1999
    result.patch = "".join(f"diff --git a/{path} b/{path}\n{hunk}" for path in paths).encode()
    page = report_html(result, {"s0": events_of("x") * 1000})
    assert len(page) < 1_500_000

    browser.open(page)
    assert browser.each(".path")[0] == "tests/last"
    notes = browser.each(".left-out")
    assert (notes[0], notes[-1]) == ("Left out: 1,201 more lines of this file's patch.", "Left out: 101 more files.")
    assert browser.each(".gap b") == ["Left out: 5,519 steps"]
    assert "characters left out" in browser.each(".fold pre")[0]
    assert browser.each(".add code")[0].endswith("the rest of the line is left out]")


def test_a_refused_job_shows_its_error(browser):
    browser.open(report_html(refusal(InvalidParams("the prompt is empty")), {}))
    assert browser.each("h1, #error pre") == ["Not started", "the prompt is empty"]
