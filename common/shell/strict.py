"""Rewrites a check so that a failure anywhere in a pipeline or a list fails it, under any POSIX shell.

`set -e` misses `a && b` and `! a`, and dash has no `pipefail`. Nor would `pipefail` do: under it a reader such as
`head` kills the writer, which is then either a false failure or a test run with no result. So each pipe gets a relay
that reads on after its reader has gone. Text is only inserted within lines, so here-documents and line numbers hold.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from pinfold.common.shell.syntax import Block, Chain, Pipeline, ShellSyntaxError, parse

_DRAINED_BYTES = 8_000_000  # a writer that has more for a closed pipe is taken to be endless

# Descriptor 7 carries each command's place in its pipeline and its exit code, and 8 is the pipeline's own stdout.
_PRELUDE = " ".join(
    f"""
    exec 2>&1; _pinfold_copy=${{1:-/dev/null}}; set --;
    _pinfold_relay() {{
        cat 2>/dev/null || [ $(head -c {_DRAINED_BYTES} | wc -c) -lt {_DRAINED_BYTES} ] || echo $1 0 >&7;
    }};
    _pinfold_status() {{
        while read -r place code; do
            eval "[ \\"\\${{_pinfold_$place-}}\\" = 0 ] || _pinfold_$place=$code";
        done;
        for place; do eval "code=\\${{_pinfold_$place-1}}"; [ $code = 0 ] || return $code; done;
    }};
    set -e;
    """.split()
)
_ENDLESS = re.compile(r"yes\b|while\s+(true|:|sleep)|until\s+false|tail\s.*-\w*[fF]\b|.*\s--follow\b|.*\blogs\s+-f\b")
_JUMPS = {"exit", "return", "break", "continue"}
_QUESTIONS = {"[", "test", "command"}
_PREPARATIONS = re.compile(r"\.|source|export|unset|cd|rm|mkdir|cp|ln|\w+=.*", re.S)

_Insertion = tuple[int, str]


def strict_script(command: str) -> str:
    """Its one argument may name a file, which gets a copy of what the first command of each pipeline writes."""
    pieces, done = [_PRELUDE, " "], 0
    with suppress(ShellSyntaxError):  # the shell will say what is wrong
        for at, text in sorted(_in_block(parse(command), command), key=lambda insertion: insertion[0]):
            pieces += [command[done:at], text]
            done = at
    return "".join(pieces) + command[done:]


def _in_block(block: Block, text: str) -> Iterator[_Insertion]:
    """In the order of the text, which settles the order of insertions at one place."""
    if block.role == "captured" and block.chains:
        yield _start_of(block.chains[0], text), "set +e; "  # its output matters, whatever fails
    for number, chain in enumerate(block.chains):
        is_question = block.role == "condition" or _is_guard(chain)
        for pipeline in chain.pipelines:
            yield from _in_pipeline(pipeline, text, is_question)
        if chain.is_background or block.role in ("condition", "captured"):
            continue
        if any(_reads_status(following, block, text) for following in block.chains[number + 1 : number + 2]):
            yield chain.end, " && :"
        elif not is_question and ("&&" in chain.operators or chain.pipelines[-1].is_negated):
            yield chain.end, "; (exit $?)"


def _in_pipeline(pipeline: Pipeline, text: str, is_question: bool) -> Iterator[_Insertion]:
    commands = pipeline.commands
    # In `! app | grep Traceback` the failure of `app` must not turn into a pass.
    is_left = len(commands) == 1 or pipeline.is_negated or (is_question and commands[-1].words[:1] == ["grep"])
    is_endless = any(_ENDLESS.match(text, command.start, command.end) for command in commands[:-1])
    for place, command in enumerate(commands):
        is_last = place == len(commands) - 1
        if not is_left:
            code = "$(($? == 141 ? 0 : $?))" if is_endless and not is_last else "$?"
            # BusyBox undoes any redirection but that of `exec` before it runs a trap.
            opening, stdout = "{ (exec 7>&1; " if place == 0 else "", ">&8 " if is_last else ""
            yield command.start, f"{opening}(trap 'echo {place} {code} >&7' EXIT; (exec {stdout}7>&- 8>&-; "
        for block in command.blocks:
            yield from _in_block(block, text)
        if is_left:
            continue
        if is_last:
            places = " ".join(map(str, range(len(commands))))
            yield command.end, f" )) ) | _pinfold_status {places}; }} 8>&1"
        else:
            copy = ' | tee -a "$_pinfold_copy"' if place == 0 else ""
            yield command.end, " ))" + ("" if is_endless else f"{copy} | _pinfold_relay {place}")


def _start_of(chain: Chain, text: str) -> int:
    return text.rindex("!", 0, chain.start) if chain.pipelines[0].is_negated else chain.start


def _is_guard(chain: Chain) -> bool:
    """Whether it is a short `if`, as `[ -f .env ] && . ./.env` and `grep -q bad out && exit 1` are."""
    first, last = ("".join(each.commands[0].words[:1]) for each in (chain.pipelines[0], chain.pipelines[-1]))
    if chain.operators[-1:] != ["&&"]:
        return False
    ending = chain.pipelines[-1].commands[0]
    jumps = last in _JUMPS or any(each.words[:1] == ["exit"] for block in ending.blocks for each in block.commands())
    return jumps or (first in _QUESTIONS and bool(_PREPARATIONS.fullmatch(last)))


def _reads_status(chain: Chain, block: Block, text: str) -> bool:
    """Whether it deals with the exit code of the command before it. To print that code is not to deal with it."""
    first = chain.pipelines[0].commands[0]
    if block.role == "script" and first.words[:1] in (["echo"], ["printf"]) and not first.writes_to_file:
        return len(chain.pipelines[0].commands) > 1 and "$?" in text[first.start : first.end]
    return "$?" in re.split(r"[;\n]", text[first.start : first.end])[0]
