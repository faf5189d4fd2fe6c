"""Drives headless Chromium through its DevTools pipe, with real mouse and key events."""

import base64
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

CHROMIUM = shutil.which(os.environ.get("CHROMIUM", "chromium"))
FLAGS = (
    "--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run --disable-sync "
    "--disable-background-networking --disable-component-update --disable-dev-shm-usage --no-proxy-server"
).split() + ["--host-resolver-rules=MAP * ~NOTFOUND"]


class Browser:
    """One page. `problems` gathers its exceptions and console errors, and `requests` what it asked for."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self.requests: list[str] = []
        self._folder = tempfile.TemporaryDirectory(prefix="truestack-chromium-", ignore_cleanup_errors=True)
        flags = [*FLAGS, f"--user-data-dir={self._folder.name}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        # Chromium reads commands from descriptor 3 and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", str(CHROMIUM), *flags]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._unread = b""
        self._count = 0
        self._session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.resize(1440, 900)

    def close(self) -> None:
        self._process.communicate()  # It ends when its pipe does.
        self._folder.cleanup()

    def _receive(self) -> Any:
        assert self._process.stdout
        while b"\0" not in self._unread:
            more = self._process.stdout.read(1 << 20)
            if not more:
                raise RuntimeError("Chromium has ended")
            self._unread += more
        text, self._unread = self._unread.split(b"\0", 1)
        message = json.loads(text)
        event, detail = message.get("method"), message.get("params")
        if event == "Runtime.exceptionThrown" or (event == "Log.entryAdded" and detail["entry"]["level"] == "error"):
            self.problems.append(json.dumps(detail))
        elif event == "Network.requestWillBeSent":
            self.requests.append(detail["request"]["url"])
        return message

    def call(self, method: str, **parameters: Any) -> Any:
        assert self._process.stdin
        self._count += 1
        request = {"id": self._count, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != self._count:
            pass
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return message["result"]

    def evaluate(self, expression: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        if "exceptionDetails" in answer:
            raise RuntimeError(f"{expression}: {answer['result'].get('description')}")
        return answer["result"].get("value")

    def settle(self) -> None:
        """Waits until what has been asked for is on the screen."""
        self.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def resize(self, width: int, height: int) -> None:
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def open(self, page: Path, fragment: str = "") -> None:
        self._count += 1  # A new query makes it load again, even if only the fragment differs.
        self.call("Page.navigate", url=f"{page.resolve().as_uri()}?{self._count}#{fragment}")
        self.evaluate("document.readyState == 'complete' || new Promise(done => addEventListener('load', done))")
        self.settle()

    def texts(self, selector: str) -> list[str]:
        """The text of each element that matches and is displayed."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return list(self.evaluate(f"{found}.filter(e => e.checkVisibility()).map(e => e.textContent)"))

    def point(self, selector: str, across: float = 0.5, down: float | None = None) -> dict[str, float]:
        """Moves the mouse a share of the way across an element, and so many pixels down or to its middle."""
        box = self.evaluate(f"document.querySelector({json.dumps(selector)}).getBoundingClientRect().toJSON()")
        place = {"x": box["x"] + across * box["width"], "y": box["y"] + (box["height"] / 2 if down is None else down)}
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **place)
        return place

    def click(self, selector: str, across: float = 0.5, down: float | None = None) -> None:
        place = self.point(selector, across, down)
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)
        self.settle()

    def press(self, *keys: str) -> None:
        for key in keys:
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, text=key if len(key) == 1 else "")
            self.call("Input.dispatchKeyEvent", type="keyUp", key=key)
        self.settle()

    def screenshot(self, path: Path) -> None:
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
