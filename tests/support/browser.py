"""Headless Chromium, driven through its DevTools socket."""

import asyncio
import os

import aiohttp

from support.servers import HOST, PATIENCE, Program, require, wait_until

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync "
    "--disable-component-update --disable-dev-shm-usage --hide-scrollbars --remote-debugging-port=0 "
    "--window-size=1320,900"
)


class Browser(Program):
    def start(self):
        flags = [*_FLAGS.split(), f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        program = require("chromium", "chromium-browser", "google-chrome")
        self.launch(program, *flags, f"--user-data-dir={self.folder / 'profile'}", "about:blank")
        announcement = self.folder / "profile" / "DevToolsActivePort"
        port = self.wait_for(
            lambda: announcement.exists() and announcement.read_text().split(), "it listened"
        )[0]
        self._page = wait_until(lambda: asyncio.run(_first_page(port)), "a page")

    def call(self, method, **parameters):
        return asyncio.run(asyncio.wait_for(_call(self._page, method, parameters), PATIENCE))

    def open(self, url):
        self.call("Page.navigate", url=url)

    def evaluate(self, script):
        """None if the script throws, as it does while the page loads."""
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        return answer.get("result", {}).get("value")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll('{selector}')].map(node => node.textContent)")

    def kill(self):
        if self.process:
            self.process.terminate()  # It then ends its own children.
            self.process.wait(PATIENCE)
        super().kill()


async def _first_page(port):
    async with aiohttp.request("GET", f"http://{HOST}:{port}/json") as response:
        return next(
            (tab["webSocketDebuggerUrl"] for tab in await response.json() if tab["type"] == "page"), None
        )


async def _call(page, method, parameters):
    async with aiohttp.ClientSession() as client, client.ws_connect(page, max_msg_size=0) as socket:
        await socket.send_json({"id": 1, "method": method, "params": parameters})
        while (message := await socket.receive_json()).get("id") != 1:
            pass
        return message.get("result", {})
