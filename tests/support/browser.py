"""Drives a headless browser with real mouse and key events: Chromium by its DevTools pipe, Firefox by Marionette."""

import base64
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

Place = tuple[float, float]
SETTLED = """new Promise(function wait(done) {
    const isBusy = () => document.querySelector("[aria-busy=true]")?.checkVisibility();
    requestAnimationFrame(() => setTimeout(() => (isBusy() ? wait(done) : done())));
})"""


class Browser(ABC):
    """One page. `problems` gathers its exceptions and console errors, and `requests` what it asked for."""

    program: str | None

    def __init__(self) -> None:
        self.problems: list[str] = []
        self.requests: list[str] = []
        self._folder = tempfile.TemporaryDirectory(prefix="truestack-browser-", ignore_cleanup_errors=True)
        self._count = 0

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def evaluate(self, expression: str) -> Any:
        """Its value, once that is no promise."""

    @abstractmethod
    def resize(self, width: int, height: int) -> None: ...

    @abstractmethod
    def navigate(self, address: str) -> None: ...

    @abstractmethod
    def mouse(self, action: str, place: Place) -> None:
        """The action is "move", "down" or "up"."""

    @abstractmethod
    def key(self, key: str) -> None: ...

    @abstractmethod
    def picture(self) -> str:
        """A PNG of the window, in base64."""

    def settle(self) -> None:
        """Waits until what has been asked for is on the screen."""
        self.evaluate(SETTLED)

    def open(self, page: Path, fragment: str = "") -> None:
        self._count += 1  # A new query makes it load again, even if only the fragment differs.
        self.navigate(f"{page.resolve().as_uri()}?{self._count}#{fragment}")
        self.settle()

    def each(self, selector: str, expression: str) -> list[Any]:
        """The value of an expression for each element `e` that matches and is displayed."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return list(self.evaluate(f"{found}.filter(e => e.checkVisibility()).map(e => {expression})"))

    def texts(self, selector: str) -> list[str]:
        return self.each(selector, "e.textContent")

    def place(self, selector: str, across: float = 0.5, down: float | None = None) -> Place:
        """A share of the way across an element, and so many pixels down or its middle."""
        box = self.each(selector, "e.getBoundingClientRect().toJSON()")[0]
        return box["x"] + across * box["width"], box["y"] + (box["height"] / 2 if down is None else down)

    def point(self, selector: str, across: float = 0.5, down: float | None = None) -> Place:
        place = self.place(selector, across, down)
        self.mouse("move", place)
        return place

    def click(self, selector: str, across: float = 0.5, down: float | None = None) -> None:
        place = self.point(selector, across, down)
        self.mouse("down", place)
        self.mouse("up", place)
        self.settle()

    def drag(self, selector: str, start: float, end: float) -> None:
        self.mouse("down", self.point(selector, start))
        self.mouse("up", self.point(selector, end))
        self.settle()

    def press(self, *keys: str) -> None:
        for key in keys:
            self.key(key)
        self.settle()

    def screenshot(self, path: Path) -> None:
        path.write_bytes(base64.b64decode(self.picture()))


class Chromium(Browser):
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    FLAGS = (
        "--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run --disable-sync "
        "--disable-background-networking --disable-component-update --disable-dev-shm-usage --no-proxy-server"
    ).split() + ["--host-resolver-rules=MAP * ~NOTFOUND"]
    MOUSE = {"move": "mouseMoved", "down": "mousePressed", "up": "mouseReleased"}

    def __init__(self) -> None:
        super().__init__()
        flags = [*self.FLAGS, f"--user-data-dir={self._folder.name}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        # Chromium reads commands from descriptor 3 and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", str(self.program), *flags]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._unread = b""
        self._is_down = False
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

    def resize(self, width: int, height: int) -> None:
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def navigate(self, address: str) -> None:
        self.call("Page.navigate", url=address)
        self.evaluate("document.readyState == 'complete' || new Promise(done => addEventListener('load', done))")

    def mouse(self, action: str, place: Place) -> None:
        button = "left" if self._is_down or action != "move" else "none"
        self._is_down = action == "down" or (self._is_down and action == "move")
        self.call("Input.dispatchMouseEvent", type=self.MOUSE[action], x=place[0], y=place[1], button=button,
                  buttons=int(self._is_down), clickCount=int(action != "move"))

    def key(self, key: str) -> None:
        self.call("Input.dispatchKeyEvent", type="keyDown", key=key, text=key if len(key) == 1 else "")
        self.call("Input.dispatchKeyEvent", type="keyUp", key=key)

    def picture(self) -> str:
        return str(self.call("Page.captureScreenshot")["data"])


class Firefox(Browser):
    """Its `problems` are the exceptions since the page loaded, and it has no `requests`."""

    program = shutil.which(os.environ.get("FIREFOX", "firefox-esr"))
    PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0,
                   "dom.ipc.processPrelaunch.enabled": False, "browser.newtab.preload": False,
                   "browser.sessionhistory.max_total_viewers": 0, "extensions.systemAddon.update.enabled": False}
    KEYS = {"Enter": "\ue006", "Escape": "\ue00c", "Home": "\ue011", "ArrowLeft": "\ue012", "ArrowUp": "\ue013",
            "ArrowRight": "\ue014", "ArrowDown": "\ue015"}
    PATIENCE = 120

    def __init__(self) -> None:
        super().__init__()
        folder = Path(self._folder.name)
        lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in self.PREFERENCES.items()]
        (folder / "user.js").write_text("\n".join(lines))
        self._blank = folder / "blank.html"
        self._blank.touch()
        command = [str(self.program), "--headless", "--marionette", "--no-remote", "--profile", str(folder)]
        self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                                         stderr=subprocess.DEVNULL, env={**os.environ, "HOME": str(folder)})
        try:
            self._connect(folder / "MarionetteActivePort")
        except BaseException:
            self._process.kill()
            raise

    def _connect(self, port: Path) -> None:
        deadline = time.monotonic() + self.PATIENCE
        while not (port.exists() and port.read_text()):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("Firefox did not start")
            time.sleep(0.1)
        with socket.create_connection(("127.0.0.1", int(port.read_text())), self.PATIENCE) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._stream = connection.makefile("rwb")
        self._receive()
        self.call("NewSession", timeouts={"script": 1000 * self.PATIENCE})
        self.resize(1440, 900)

    def close(self) -> None:
        self._stream.close()
        self._process.terminate()
        self._process.wait()
        self._folder.cleanup()

    def _receive(self) -> Any:
        """A message is its length, a colon and its JSON."""
        length = b""
        while (digit := self._stream.read(1)) != b":":
            if not digit:
                raise RuntimeError("Firefox has ended")
            length += digit
        return json.loads(self._stream.read(int(length)))

    def call(self, method: str, **parameters: Any) -> Any:
        self._count += 1
        request = json.dumps([0, self._count, f"WebDriver:{method}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(request), request))
        self._stream.flush()
        _, _, error, result = self._receive()
        if error:
            raise RuntimeError(f"{error['message']}, in {method} {parameters}")
        return result and result.get("value")

    def evaluate(self, expression: str) -> Any:
        script = f"return Promise.resolve({expression}).then(value => [value, window.thrown?.splice(0) ?? []])"
        value, thrown = self.call("ExecuteScript", script=script, args=[])
        self.problems += thrown
        return value

    def resize(self, width: int, height: int) -> None:
        """No window is narrower than 500 pixels."""
        around = self.evaluate("[outerWidth - innerWidth, outerHeight - innerHeight]")
        self.call("SetWindowRect", width=width + around[0], height=height + around[1])

    def navigate(self, address: str) -> None:
        self.call("Navigate", url=self._blank.as_uri())  # It would not wait for a page whose path is the last one's.
        self.call("Navigate", url=address)
        self.evaluate("(window.thrown = [], addEventListener('error', event => window.thrown.push(event.message)))")

    def _perform(self, device: str, *actions: dict[str, Any]) -> None:
        self.call("PerformActions", actions=[{"type": device, "id": device, "actions": actions}])

    def mouse(self, action: str, place: Place) -> None:
        detail = {"x": round(place[0]), "y": round(place[1])} if action == "move" else {"button": 0}
        self._perform("pointer", {"type": f"pointer{action.title()}", **detail})

    def key(self, key: str) -> None:
        self._perform("key", *({"type": kind, "value": self.KEYS.get(key, key)} for kind in ("keyDown", "keyUp")))

    def picture(self) -> str:
        return str(self.call("TakeScreenshot", full=False))
