"""A headless Chromium, which a test drives through a pipe."""

import base64
import contextlib
import itertools
import json
import os
import shutil
import subprocess
import tempfile

PROGRAM = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
_FLAGS = [
    "--headless",
    "--no-sandbox",  # which cannot run as root
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
]


class Tab:
    def __init__(self, process):
        self._process, self._numbers, self._session = process, itertools.count(1), {}
        self._unread = b""
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)

    def call(self, method, **params):
        number = next(self._numbers)
        request = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while True:
            while b"\0" not in self._unread:
                more = self._process.stdout.read(2**16)
                assert more, "the browser has ended"
                self._unread += more
            message, _, self._unread = self._unread.partition(b"\0")
            if (reply := json.loads(message)).get("id") == number:
                assert "error" not in reply, reply
                return reply["result"]

    def visit(self, url):
        self.call("Page.navigate", url=url)

    def value(self, script):
        """Return what a script gives, or None if it fails."""
        reply = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        return None if "exceptionDetails" in reply else reply["result"].get("value")

    def texts(self, selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.value(f"{found}.map(each => each.textContent)") or []

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


@contextlib.contextmanager
def tab():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # Chromium reads commands from descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", PROGRAM]
        with subprocess.Popen(
            [*command, *_FLAGS, f"--user-data-dir={profile}", "--window-size=1400,1000"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        ) as process:
            try:
                yield Tab(process)
            finally:
                os.killpg(process.pid, 9)
