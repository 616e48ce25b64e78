"""The HTTP server, on a thread of its own."""

import asyncio
import logging
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.resources import files

import cv2
from aiohttp import web

from foveal.outputs.base import PATIENCE, Output
from foveal.outputs.results import Result, RunState, printable
from foveal.outputs.web.access import gate, listen
from foveal.outputs.web.metrics import Metrics

STUCK_AFTER = 10.0
_SIDES = ("480", "720", "960", "1280")  # The page asks for the one that suits its layout.
_PICTURE_INTERVAL = 1 / 15
_FILES = {
    "/": ("page.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

log = logging.getLogger("foveal")


class WebPage(Output):
    """Serves on `PORT` or `HOST:PORT`; port 0 picks a free one, and `url` says which.

    Viewers fetch the newest picture when they are ready for one, so a slow viewer delays only itself.
    A picture is drawn only if someone asks, and once for all viewers.
    """

    def __init__(self, address: str = "", token: str | None = None) -> None:
        super().__init__("the page")
        listener = listen(address, token)
        host, port = listener.getsockname()[:2]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        self._newest: dict[str, Result] = {}
        self._pictures: dict[tuple[str, str], tuple[int, float, asyncio.Future[bytes]]] = {}
        self._metrics = Metrics(self._run)
        self._painter = ThreadPoolExecutor(1, "foveal-paint")
        application = web.Application(middlewares=[gate(token, port)])
        application.on_response_prepare.append(_add_headers)
        application.add_routes(
            [
                *(web.get(path, partial(_file, *details)) for path, details in _FILES.items()),
                web.get("/status", self._status),
                web.get("/healthz", self._health),
                web.get("/metrics", self._prometheus),
                web.get(r"/cameras/{number:\d{1,6}}.jpg", self._picture),
            ]
        )
        # The access log would hold the token.
        self._runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.05)
        self._listener = listener
        self._events = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="foveal-web", daemon=True)
        self._thread.start()
        log.info("The page is at %s%s", self.url, "?token=YOUR_TOKEN" if token else "")

    def _serve(self) -> None:
        async def until_closed() -> None:
            await self._runner.setup()
            await web.SockSite(self._runner, self._listener).start()
            await self._closing.wait()
            await self._runner.cleanup()

        self._events.run_until_complete(until_closed())
        self._events.close()

    def attach(self, run: RunState) -> None:
        super().attach(run)
        self._metrics = Metrics(run)

    def offer(self, result: Result) -> None:
        self._newest[result.camera.name] = result
        self._metrics.observe(result)

    async def _status(self, _: web.Request) -> web.Response:
        figures = ("state", "description", "error", "fps", "latency", "results", "dropped", "reconnects")
        cameras = [
            {
                "name": printable(camera.name),
                **{figure: getattr(camera, figure) for figure in figures},
                "objects": Counter(result.detections.labels if result else ()).most_common(),
            }
            for camera in self._run.cameras
            for result in [self._newest.get(camera.name)]
        ]
        lost = {output.name: output.lost for output in self._run.outputs if output.lost}
        return web.json_response({"cameras": cameras, "lost": lost})

    async def _health(self, _: web.Request) -> web.Response:
        states = {camera.name: camera.state for camera in self._run.cameras}
        if time.monotonic() - self._run.turned > STUCK_AFTER:
            status = "stuck"
        elif "running" not in states.values():
            status = "down"
        else:
            status = "ok" if set(states.values()) <= {"running", "finished"} else "degraded"
        code = 200 if status in ("ok", "degraded") else 503
        return web.json_response({"status": status, "cameras": states}, status=code)

    async def _prometheus(self, _: web.Request) -> web.Response:
        kind = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=self._metrics.text(), headers={"Content-Type": kind})

    async def _picture(self, request: web.Request) -> web.Response:
        """The newest picture, or 204 if there is none but frame `?after=`."""
        number = int(request.match_info["number"])
        if number >= len(self._run.cameras):
            raise web.HTTPNotFound
        name = self._run.cameras[number].name
        if (result := self._newest.get(name)) is None:
            return web.Response(status=204)
        side = request.query.get("side", _SIDES[-1])
        if side not in _SIDES:
            raise web.HTTPBadRequest(text=f"side must be one of {', '.join(_SIDES)}.")
        now, drawn = time.monotonic(), self._pictures.get((name, side))
        if not drawn or (drawn[0] != result.capture.index and now - drawn[1] >= _PICTURE_INTERVAL):
            painting = self._events.run_in_executor(self._painter, _jpeg, result, int(side))
            drawn = self._pictures[name, side] = result.capture.index, now, painting
        if request.query.get("after") == str(drawn[0]):
            return web.Response(status=204)
        picture = await asyncio.shield(drawn[2])
        return web.Response(body=picture, content_type="image/jpeg", headers={"Foveal-Frame": str(drawn[0])})

    def close(self) -> None:
        if self._thread.is_alive():
            self._events.call_soon_threadsafe(self._closing.set)
            self._thread.join(PATIENCE / 2)
        self._painter.shutdown(cancel_futures=True)


def _jpeg(result: Result, longest_side: int) -> bytes:
    return cv2.imencode(".jpg", result.annotated(longest_side), (cv2.IMWRITE_JPEG_QUALITY, 85))[1].tobytes()


async def _file(name: str, kind: str, _: web.Request) -> web.Response:
    return web.Response(
        body=(files("foveal.outputs.web") / name).read_bytes(), content_type=kind, charset="utf-8"
    )


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
