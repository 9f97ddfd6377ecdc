"""Who may talk to our servers, and how they listen."""

import ipaddress
import secrets
import socket
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException as Refusal
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from fairseq_fsic.common.errors import InputError, printable

_KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
HEADERS, LAST_BATCH = 30, 120  # seconds for a request's headers, and for the work at a stop
Authorised = Callable[[Request], bool]


def guarded_app(
    host: str, authorised: Authorised, most_bytes: int, origins: Sequence[str] = ()
) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_middleware(
        _Guard, local=is_loopback(host), authorised=authorised, most=most_bytes, origins=origins
    )
    app.state.stopping = False

    @app.exception_handler(Refusal)
    async def refused(_: Request, error: Refusal) -> JSONResponse:
        return failure(error.status_code, error.detail)

    @app.exception_handler(InputError)
    async def bad_input(_: Request, error: InputError) -> JSONResponse:
        return failure(400, str(error))

    @app.exception_handler(ClientDisconnect)
    async def gone(_: Request, error: ClientDisconnect) -> JSONResponse:
        return failure(400, "the client has gone")

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        return failure(400, f"{'.'.join(map(str, first['loc']))}: {first['msg']}")

    @app.exception_handler(Exception)
    async def crashed(_: Request, error: Exception) -> JSONResponse:
        return failure(500, "the server failed. Its terminal has the cause")

    return app


def failure(status: int, message: str) -> JSONResponse:
    """In the shape of OpenAI's errors."""
    kind = _KINDS.get(status, "server_error" if status >= 500 else "invalid_request_error")
    error = {"message": printable(message), "type": kind, "param": None, "code": None}
    return JSONResponse({"error": error}, status, {"Retry-After": "2"} if status == 429 else None)


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def same_token(given: str, token: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), token.encode())


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """The socket, and its address for a browser. Port 0 is any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    # asyncio does this only for its own sockets. Without it, a body waits 40 ms after its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener, f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def run(app: FastAPI, listener: socket.socket) -> None:
    """Until it is interrupted."""
    server_of(app).run([listener])


def server_of(app: FastAPI) -> uvicorn.Server:
    """Nothing is logged of requests, whose paths may hold the token."""

    class Server(uvicorn.Server):
        def handle_exit(self, *signal: object) -> None:
            """The batch at work is finished, and those that wait are told. Twice ends it now."""
            self.force_exit, self.should_exit = self.should_exit, True
            app.state.stopping = True

    options: dict[str, Any] = {"access_log": False, "timeout_graceful_shutdown": LAST_BATCH}
    return Server(uvicorn.Config(app, log_level="warning", http=_Impatient, **options))


class _Impatient(H11Protocol):
    """uvicorn waits for ever for a first request's headers."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.loop.call_later(HEADERS, lambda: self.cycle or transport.close())


class _Guard:
    def __init__(
        self, app: ASGIApp, local: bool, authorised: Authorised, most: int, origins: Sequence[str]
    ) -> None:
        self.origins = origins
        self.app, self.local, self.authorised, self.most = app, local, authorised, most
        self.too_large = f"a request may have at most {most // 2**20} MB"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (refusal := self._refusal(Request(scope))):
            return await failure(*refusal)(scope, receive, send)
        size = 0

        async def counted() -> Message:  # a chunked body states no length
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > self.most:
                raise HTTPException(413, self.too_large)
            return message

        await self.app(scope, counted, send)

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        # Another site can point its own name at this machine. Elsewhere, the token stops it.
        if self.local and not is_loopback(_part(f"//{host}", "hostname")):
            return 403, "this server answers only under the name localhost. See --host"
        allowed = origin in self.origins or "*" in self.origins
        if origin is not None and _part(origin, "netloc") != host and not allowed:
            return 403, "pages of other sites may not call this server. See --allow-origin"
        if not self.authorised(request):
            return 401, "the token is missing or wrong. The server printed it as it started"
        if int(request.headers.get("content-length", 0)) > self.most:
            return 413, self.too_large
        return None


def _part(url: str, name: str) -> Any:
    try:
        return getattr(urlsplit(url), name)
    except ValueError:
        return None
