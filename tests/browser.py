"""Drives one Chromium without a network, through its debugging protocol on a pair of pipes."""

import json
import os
import select
import signal
import subprocess
import time
from contextlib import contextmanager

_PATIENCE = 120  # seconds
_FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--no-first-run",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
    "--window-size=1360,900",
]


@contextmanager
def chromium(folder):
    """Yields a tab. The browser keeps its profile and downloads in `folder`."""
    # Chromium reads from descriptor 3 and writes to 4.
    command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", *_FLAGS]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(
        [*command, f"--user-data-dir={folder}/profile"], start_new_session=True, **pipes
    ) as process:
        try:
            yield Tab(process, folder / "downloads")
        finally:
            os.killpg(process.pid, signal.SIGKILL)


class Tab:
    def __init__(self, process, downloads):
        self._process, self._downloads = process, downloads
        self._unread, self._number, self._session = b"", 0, {}
        self.events = []
        self.call(
            "Browser.setDownloadBehavior", behavior="allow", downloadPath=str(downloads), eventsEnabled=True
        )
        self._attach()

    def _attach(self):
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log"):
            self.call(f"{domain}.enable")

    def _receive(self):
        deadline = time.monotonic() + _PATIENCE
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], max(0, deadline - time.monotonic()))[0]
            chunk = self._process.stdout.read(2**20)
            assert chunk, "the browser has ended"
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **parameters):
        self._number += 1
        message = {"id": self._number, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (reply := self._receive()).get("id") != self._number:
            pass
        assert "result" in reply, reply
        return reply["result"]

    def _wait_for(self, since, method, **wanted):
        while True:
            for event in self.events[since:]:
                if event["method"] == method and wanted.items() <= event["params"].items():
                    return event["params"]
            self._receive()

    def open(self, file):
        since = len(self.events)
        self.call("Page.navigate", url=file.as_uri())
        self._wait_for(since, "Page.loadEventFired")

    def follow(self, link):
        since = len(self.events)
        self.value(f"document.querySelector({json.dumps(link)}).click()")
        self._wait_for(since, "Page.loadEventFired")

    def value(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def text(self, selector):
        return self.value(f"document.querySelector({json.dumps(selector)}).innerText")

    def press(self, *keys):
        for key in keys:
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, text=key if len(key) == 1 else "")

    def hold(self, key, repeats=20):
        text = "\r" if key == "Enter" else key
        for number in range(repeats):
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, text=text, autoRepeat=number > 0)

    def middle(self, selector):
        box = self.value(f"document.querySelector({json.dumps(selector)}).getBoundingClientRect().toJSON()")
        return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}

    def click(self, point, times=1):
        """Clicks as a mouse does. Twice is a double click."""
        for count in range(1, times + 1):
            for kind in ("mousePressed", "mouseReleased"):
                self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=count, **point)

    @contextmanager
    def beside(self):
        """Drives a second tab of this browser for a while, and then closes it."""
        first, self._session = self._session, {}
        self._attach()
        yield
        self.call("Page.close")
        self._session = first

    def choose(self, menu, value):
        self.value(
            f"{{const menu = document.getElementById('{menu}'); menu.value = '{value}'; menu.onchange()}}"
        )

    def download(self, selector):
        """Clicks a button, and returns the file that the browser saves."""
        since = len(self.events)
        self.call(
            "Runtime.evaluate", expression=f"document.querySelector('{selector}').click()", userGesture=True
        )
        name = self._wait_for(since, "Browser.downloadWillBegin")["suggestedFilename"]
        self._wait_for(since, "Browser.downloadProgress", state="completed")
        return self._downloads / name

    def errors(self):
        """Returns the page's exceptions, failed requests and breaches of its security policy."""
        return [
            each for each in self.events if each["method"] in ("Runtime.exceptionThrown", "Log.entryAdded")
        ]
