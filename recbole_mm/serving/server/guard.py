"""What every request passes before it reaches a route: the token or the Host header, and the limits on size."""

import asyncio
import hmac
import ipaddress
import time
from collections.abc import Collection
from urllib.parse import parse_qsl, urlsplit

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recbole_mm.serving.server import limits
from recbole_mm.serving.server.errors import error_response
from recbole_mm.serving.server.metrics import Metrics

_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


class Guard:
    """`public` paths answer without the token. Their routes can read `request.state.authorised`."""

    def __init__(self, app: ASGIApp, token: str | None, public: Collection[str], metrics: Metrics) -> None:
        self._app, self._token, self._public, self._metrics = app, token, public, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = time.perf_counter()

        async def respond(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
                route = getattr(scope.get("route"), "path", "none")
                self._metrics.requests.labels(route, message["status"]).inc()
                self._metrics.request_seconds.labels(route).observe(time.perf_counter() - started)
            await send(message)

        request = Request(scope, receive)
        try:
            self._check_caller(request)
            _check_query(request)
            unread = [{"type": "http.request", "body": await _read_body(request)}]
        except HTTPException as error:
            refusal = await error_response(request, error)
            await refusal(scope, receive, respond)
            return

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, replay, respond)

    def _check_caller(self, request: Request) -> None:
        if self._token is None:
            # A web page can point a name of its own at 127.0.0.1, and the browser would then let it read our answers.
            if not _is_loopback(request.headers.get("host", "")):
                raise HTTPException(400, "Without a token, the Host header must be localhost or a loopback address.")
            request.state.authorised = True
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        request.state.authorised = (
            hmac.compare_digest(given.strip().encode(), self._token.encode()) and scheme.lower() == "bearer"
        )
        if not request.state.authorised and request.scope["path"] not in self._public:
            raise HTTPException(401, "Send the token as 'Authorization: Bearer TOKEN'.", {"WWW-Authenticate": "Bearer"})


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _check_query(request: Request) -> None:
    """FastAPI would mend invalid text, take the last of a repeated name, and ignore the query of a POST."""
    query = request.scope["query_string"]
    if len(query) > limits.QUERY_BYTES:
        raise HTTPException(414, f"The query is longer than {limits.QUERY_BYTES:,} bytes.")
    if query and request.method == "POST":
        raise HTTPException(400, "A POST takes no query. Put everything in its body.")
    try:
        pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise HTTPException(400, "The query is not UTF-8.") from None
    if len(dict(pairs)) < len(pairs):
        raise HTTPException(400, "The query gives a name twice, and only one would count.")


async def _read_body(request: Request) -> bytes:
    """It is counted as it arrives, since a chunked body states no length."""
    body = bytearray()
    try:
        _check_length(int(request.headers.get("content-length", 0)))
        async with asyncio.timeout(limits.BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                _check_length(len(body))
    except (TimeoutError, ClientDisconnect):
        message = f"The body did not arrive within {limits.BODY_SECONDS} seconds."
        raise HTTPException(408, message, {"Connection": "close"}) from None
    if body and request.method == "GET":
        raise HTTPException(400, "A GET takes no body. Use POST.")
    if body and request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send the body with 'Content-Type: application/json'.")
    return bytes(body)


def _check_length(length: int) -> None:
    if length > limits.BODY_BYTES:
        raise HTTPException(413, f"The body is longer than {limits.BODY_BYTES:,} bytes.")
