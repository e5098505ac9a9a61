"""A headless Chromium, driven through its DevTools pipe."""

import base64
import itertools
import json
import os
import shutil
import subprocess
import time
from contextlib import suppress

from support.rpc import PATIENCE, eventually

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "/snap/bin/chromium")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


LOADED = "document.readyState === 'complete'"  # Before that, a page's scripts may not be listening.
KEY_CODES = {"Enter": 13, "Escape": 27, "Tab": 9, "ArrowDown": 40, "ArrowUp": 38}
# The middle of an element, once a click there would reach it. A live page may move the element before the click comes;
# that click is then stopped, and noted in `hasMissed`.
TARGET = """(e => {
    window.hasMissed = false;
    window.aim?.abort();
    window.aim = new AbortController();
    const watch = event => {
        window.hasMissed ||= !e?.contains(event.target);
        if (window.hasMissed) event.preventDefault(), event.stopImmediatePropagation();
    };
    for (const kind of ["mousedown", "mouseup", "click"])
        addEventListener(kind, watch, {capture: true, once: true, signal: window.aim.signal});
    e?.scrollIntoView({block: "nearest"});
    const box = e?.getBoundingClientRect(), x = box && box.x + box.width / 2, y = box && box.y + box.height / 2;
    return box?.width && e.contains(document.elementFromPoint(x, y)) && {x, y};
})"""


class BrowserError(AssertionError):
    pass


class Browser:
    def __init__(self, profile, stderr=None):
        program = next(filter(None, map(shutil.which, NAMES)), None)
        assert program, "there is no Chromium; `make test` installs one"
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >&2', "sh", program, *FLAGS, f"--user-data-dir={profile}"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr)
        self._ids, self._unread, self._session = itertools.count(1), b"", {}
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def emulate(self, scheme="light", width=1200, height=900):
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def go(self, address):
        loader = self.call("Page.navigate", url=address)["loaderId"]
        frames = (event["params"]["frame"] for event in self.events if event["method"] == "Page.frameNavigated")
        is_there = any(frame["loaderId"] == loader for frame in frames)
        while not is_there:
            is_there = self._receive().get("params", {}).get("frame", {}).get("loaderId") == loader
        self.until(LOADED)

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        if "exceptionDetails" in answer:
            raise BrowserError(answer)
        return answer["result"].get("value")

    def each(self, selector, expression="e.textContent"):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

    def until(self, expression):
        """Its first true value. The page may be replaced meanwhile."""
        give_up, trouble = time.monotonic() + PATIENCE, None
        while time.monotonic() < give_up:
            try:
                if value := self.evaluate(expression):
                    return value
            except BrowserError as error:
                trouble = error
            time.sleep(0.02)
        shown = self.evaluate("document.body.innerText")[-600:].replace("\n", " | ")
        raise AssertionError(f"never true: {expression}\n{trouble or ''}\n{self.faults()}\n{shown}")

    def see(self, selector, text=""):
        """Waits for a visible element that has the text, and returns all of its text."""
        return self.until(f"{LOADED} && (e => e && [e.innerText])({_find(selector, text)})")[0]

    def see_no(self, selector, text=""):
        self.until(f"{LOADED} && !{_find(selector, text)}")

    def click(self, selector, text=""):
        def hits():
            place = self.until(f"{LOADED} && {TARGET}({_find(selector, text)})")
            for kind in ("mousePressed", "mouseReleased"):
                self._input("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)
            return self.until("[window.aim?.abort(), !window.hasMissed]")[1]

        eventually(hits)

    def fill(self, selector, text):
        self.click(selector)
        self.evaluate("document.activeElement.select()")
        self.type(text)

    def type(self, text):
        self.call("Input.insertText", text=text)

    def press(self, key, *, ctrl=False):
        text = "" if ctrl else "\r" if key == "Enter" else key if len(key) == 1 else ""
        about = {"key": key, "windowsVirtualKeyCode": KEY_CODES.get(key, 0), "modifiers": 2 * ctrl}
        self._input("Input.dispatchKeyEvent", type="keyDown", text=text, **about)
        self._input("Input.dispatchKeyEvent", type="keyUp", **about)

    def faults(self):
        """Takes the exceptions and the breaches of a security policy that pages have had so far."""
        found = [
            event["params"]
            for event in self.events
            if event["method"] == "Runtime.exceptionThrown"
            or (event["method"] == "Log.entryAdded" and event["params"]["entry"]["source"] == "security")
        ]
        self.events = []
        return found

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def close(self):
        self.process.terminate()
        self.process.communicate()

    def call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self._receive()).get("id") != request["id"]:
            pass
        if "result" not in message:
            raise BrowserError(message)
        return message["result"]

    def _input(self, method, **params):
        with suppress(BrowserError):  # An input that leaves the page may lose its answer.
            self.call(method, **params)

    def _receive(self):
        while b"\0" not in self._unread:
            self._unread += (chunk := self.process.stdout.read1())
            assert chunk, "the browser has exited"
        text, _, self._unread = self._unread.partition(b"\0")
        if "method" in (message := json.loads(text)):
            self.events.append(message)
        return message


def _find(selector, text):
    fits = f"e.checkVisibility() && e.textContent.includes({json.dumps(text)})"
    return f"[...document.querySelectorAll({json.dumps(selector)})].find(e => {fits})"
