"""Where the page listens, and who may see it."""

import hmac
import ipaddress
import socket
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import quote, urlsplit

from aiohttp import web

from foveal.errors import FovealError
from foveal.sources.address import redact

DEFAULT_PORT = 8080
MIN_TOKEN_LENGTH = 16

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def parse_address(text: str) -> tuple[str, int]:
    """`PORT`, `HOST` or `HOST:PORT`. With no host, loopback."""
    try:
        parts = urlsplit(f"//:{text}" if text.isdecimal() else f"//{text}")
        if not parts.path and "@" not in text:
            return parts.hostname or "127.0.0.1", DEFAULT_PORT if parts.port is None else parts.port
    except ValueError:
        pass
    raise FovealError(f"{redact(text)!r} is not an address for the page, such as 8080 or 0.0.0.0:8080.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def listen(address: str, token: str | None) -> socket.socket:
    host, port = parse_address(address)
    if len(token or "") < MIN_TOKEN_LENGTH and (token or not is_loopback(host)):
        raise FovealError(
            f"The page on {host} needs a token of {MIN_TOKEN_LENGTH} or more characters. Put one in "
            "FOVEAL_WEB_TOKEN, for example from `openssl rand -hex 16`."
        )
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise FovealError(
            f"Cannot serve the page on {host}:{port}: {error.strerror}. Choose another."
        ) from None


def gate(token: str | None, port: int) -> Any:
    """Middleware that takes the token as a bearer, or as `?token=` once and then from a cookie."""
    cookie = f"foveal-{port}"  # Browsers share cookies between the ports of a host.

    def is_token(offered: str, expected: str) -> bool:
        return hmac.compare_digest(offered.encode(errors="replace"), expected.encode(errors="replace"))

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not token:
            # Another site could point a name of its own at loopback, and read the cameras through it.
            if not is_loopback(request.url.host or ""):
                raise web.HTTPForbidden(text="Open this page as localhost, or give Foveal a token.")
            return await handler(request)
        stored = quote(token, safe="")
        in_query = is_token(request.query.get("token", ""), token)
        if in_query and request.path == "/":
            redirect = web.Response(status=303, headers={"Location": "."})  # Takes it out of the address bar.
            redirect.set_cookie(cookie, stored, httponly=True, samesite="Lax")
            return redirect
        if (
            in_query
            or is_token(request.headers.get("Authorization", ""), f"Bearer {token}")
            or is_token(request.cookies.get(cookie, ""), stored)
        ):
            return await handler(request)
        raise web.HTTPUnauthorized(
            text="Add ?token=YOUR_TOKEN to the address.", headers={"WWW-Authenticate": "Bearer"}
        )

    return check
