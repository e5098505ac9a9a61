"""Lets a sandbox draw on the user's terminal, and do nothing else with it. No I/O.

Only listed sequences pass. Others can set the clipboard or the title, write files, print, open links, or make the
terminal type text that the sandbox has chosen.
"""

import codecs
import re

_STRING_OPENERS = "]P_^Xk"  # OSC, DCS, APC, PM, SOS, and the title of screen and tmux
_LONGEST = 256  # of a sequence that may pass
_SEQUENCE = re.compile(
    rf"\x1b(?:\[[0-?]{{0,{_LONGEST}}}[ -/]{{0,2}}[@-~]|\]1[01];\?(?:\x07|\x1b\\)|[ -/]{{1,2}}[0-~]|[0-Z\\^-~])"
)
_UNFINISHED = re.compile(
    rf"\x1b(?:\[[0-?]{{0,{_LONGEST}}}[ -/]{{0,2}}|\](?:1(?:[01](?:;(?:\?\x1b?)?)?)?)?|[ -/]{{0,2}})\Z"
)
# A line's end also ends a string, so that printing a binary file cannot silence the terminal for good.
_STRING_END = re.compile("[\x07\x18\x1a\x9c]|(?=[\x1b\n])")
_CONTROLS = re.compile("[\x00-\x06\x10-\x1a\x1c-\x1f\x7f-\x9f]")

_DRAWING = re.compile(
    r"\x1b(?:"
    r"\[[\d;:]*m"  # colours and styles
    r"|\[[\d;]*[@A-MPSTXZ`abdefgrsu]"  # moving, erasing, inserting and scrolling
    r"|\[4[hl]|\[\d? q|\[!p"  # insert mode, the cursor's shape, a soft reset
    r"|[78=>DEHMc]|[()][0AB]"  # the saved cursor, the keypad, scrolling by a line, tabs, a reset, line drawing
    r")"
)
# The answers are numbers that the sandbox cannot choose: the cursor's place, the terminal's kind, size and colours.
_QUESTION = re.compile(r"\x1b(?:\[(?:[56]n|>?0?c|1[468]t)|\]1[01];\?(?:\x07|\x1b\\))")
_MODE_SWITCH = re.compile(r"\x1b\[\?([\d;]+)([hl])")
_MODES_AT_REST = {
    **dict.fromkeys((47, 1047, 1049), "l"),  # the alternate screen
    **dict.fromkeys((1000, 1002, 1003, 1004, 1006), "l"),  # reports of the mouse and the focus
    **dict.fromkeys((1, 12, 2004, 2026), "l"),  # cursor keys, blinking, bracketed paste, synchronized drawing
    **dict.fromkeys((7, 25), "h"),  # wrapping, a visible cursor
}
# Plain style and characters, the usual keypad and cursor, no insert mode, and scrolling of the whole screen.
_PLAIN = "\x1b[m\x0f\x1b(B\x1b>\x1b[0 q\x1b[4l\x1b7\x1b[r\x1b8"


class EscapeFilter:
    """Takes a terminal's output in pieces that may end anywhere. What it gives never ends inside a sequence."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""
        self._in_string = False
        self._modes: dict[int, str] = {}

    def feed(self, data: bytes, *, is_replay: bool = False) -> bytes:
        """A replay's questions are dropped, since nothing waits for their answers any more."""
        text, self._unfinished = self._unfinished + self._decoder.decode(data), ""
        shown, at = [], 0
        while at < len(text):
            if self._in_string:
                if not (end := _STRING_END.search(text, at)):
                    break
                self._in_string, at = False, end.end()
            elif text[at] != "\x1b":
                stop = found if (found := text.find("\x1b", at)) >= 0 else len(text)
                shown.append(_CONTROLS.sub("", text[at:stop]))
                at = stop
            elif _UNFINISHED.match(text, at):
                self._unfinished = text[at:]
                break
            else:
                self._in_string = text[at + 1] in _STRING_OPENERS
                sequence = _SEQUENCE.match(text, at)
                if sequence:
                    self._in_string &= len(sequence[0]) == 2
                    shown.append(self._allowed(sequence[0], is_replay))
                at = sequence.end() if sequence else at + 1
        return "".join(shown).encode()

    def restoring(self) -> bytes:
        """What puts the terminal back as a shell expects it."""
        changed = [mode for mode, state in self._modes.items() if state != _MODES_AT_REST[mode]]
        return ("".join(f"\x1b[?{mode}{_MODES_AT_REST[mode]}" for mode in changed) + _PLAIN).encode()

    def resuming(self) -> bytes:
        """What takes back `restoring`, as far as modes go."""
        changed = {mode: state for mode, state in self._modes.items() if state != _MODES_AT_REST[mode]}
        return "".join(f"\x1b[?{mode}{state}" for mode, state in changed.items()).encode()

    def _allowed(self, sequence: str, is_replay: bool) -> str:
        if _DRAWING.fullmatch(sequence) or (not is_replay and _QUESTION.fullmatch(sequence)):
            return sequence
        if not (switch := _MODE_SWITCH.fullmatch(sequence)):
            return ""
        modes = [int(mode) for mode in switch[1].split(";") if mode and int(mode) in _MODES_AT_REST]
        self._modes |= dict.fromkeys(modes, switch[2])
        return "".join(f"\x1b[?{mode}{switch[2]}" for mode in modes)
