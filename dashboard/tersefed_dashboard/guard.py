"""What stands before every request: the token, and the headers that confine the page."""

import hmac

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tersefed_dashboard.assets import CONTENT_POLICY
from tersefed_dashboard.standalone import STATIC


class Guard:
    """Middleware that lets a request through only with the token or its cookie."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token
        self._headers = {
            "Content-Security-Policy": CONTENT_POLICY,
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
        }
        # Cookies ignore ports, so two dashboards on one host need two names.
        self._cookie_name, self._cookie = f"tersefed-{self._mac('name')[:8]}", self._mac("value")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        static = scope["path"].startswith("/static/")
        in_query = _same(request.query_params.get("token", ""), self._token)

        async def send_confined(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in self._headers.items():
                    headers.setdefault(name, value)  # a report has a stricter policy of its own
                headers.setdefault("Cache-Control", "no-cache" if static else "no-store")
                if in_query:
                    headers.append("Set-Cookie", self._set_cookie(request))
            await send(message)

        admitted = static or scope["path"] == "/healthz" or in_query or self._knows(request)
        await (self._app if admitted else _refusal(scope["path"]))(scope, receive, send_confined)

    def _knows(self, request: Request) -> bool:
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _same(bearer.strip(), self._token):
            return True
        return _same(request.cookies.get(self._cookie_name, ""), self._cookie)

    def _set_cookie(self, request: Request) -> str:
        secure = "https" in (request.scope["scheme"], request.headers.get("X-Forwarded-Proto"))
        cookie = f"{self._cookie_name}={self._cookie}; Path=/; HttpOnly; SameSite=Lax"
        return f"{cookie}; Secure" if secure else cookie

    def _mac(self, purpose: str) -> str:
        return hmac.new(self._token.encode(), purpose.encode(), "sha256").hexdigest()


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


def _refusal(path: str) -> Response:
    headers = {"WWW-Authenticate": "Bearer"}
    if path == "/":
        return FileResponse(STATIC / "locked.html", 401, headers)
    detail = "Give the dashboard's token, as ?token= or as a bearer header."
    return JSONResponse({"detail": detail}, 401, headers)
