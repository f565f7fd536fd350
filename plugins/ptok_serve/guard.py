"""Lets through only what the page itself asks for.

Listening on loopback is not enough, as any site that is open in the browser can reach loopback.
"""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

# Another site can point a name of its own at loopback. Any port will do, for SSH tunnels.
_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
# gradio has many more routes: some fetch from other hosts, and some run programs.
_ROUTE = re.compile(
    r"/|/(config|theme\.css|favicon\.ico)|/(assets|static|svelte)/.+"
    r"|/gradio_api/(info|upload|upload_progress|queue/join|queue/data|heartbeat/\w+"
    r"|file=(?!https?:).+)"
)
_POLICY = "default-src 'self' 'unsafe-inline' data: blob:; frame-ancestors 'none'"


async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    path = request.scope["path"]
    if not _is_own(request):
        return PlainTextResponse("Paste the address that `ptok serve` printed.", 403)
    if not _ROUTE.fullmatch(path):
        return PlainTextResponse("Not found.", 404)
    if path.endswith("/queue/join"):
        try:
            json.loads(await request.body(), object_hook=_require_local)
        except ValueError as error:
            return PlainTextResponse(str(error), 400)
    response = await answer(request)
    response.headers["Content-Security-Policy"] = _POLICY
    if "/file=" in path:  # or a copy would outlive the server, in the browser's cache
        response.headers["Cache-Control"] = "no-store"
    return response


def _is_own(request: Request) -> bool:
    """Is it from the page, or from the address bar? A site cannot forge these headers."""
    host = request.headers.get("host", "")
    return (
        bool(_HOST.fullmatch(host))
        and request.headers.get("origin") in (None, f"http://{host}")
        and request.headers.get("sec-fetch-site") in (None, "none", "same-origin")
    )


def _require_local(fields: dict[str, Any]) -> None:
    """gradio downloads a file whose path is an address."""
    if "://" in str(fields.get("path")):
        raise ValueError("Upload the picture itself, not its address.")
