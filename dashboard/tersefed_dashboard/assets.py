"""The page's files, and the policy that keeps it from loading or running anything else."""

import gzip
import mimetypes
import re
from base64 import b64encode
from hashlib import sha256
from importlib.metadata import distribution
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

STATIC = Path(__file__).with_name("static")
_PLOTLY = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))


def mount_assets(app: FastAPI) -> None:
    mimetypes.add_type("text/javascript", ".js")  # Windows often has it wrong
    # The comment makes Chromium compile it once and off the main thread, which saves much time.
    packed = gzip.compress(b"//# allFunctionsCalledOnLoad\n" + _PLOTLY.read_bytes(), 1)

    @app.get("/static/plotly.min.js")
    async def plotly(request: Request) -> Response:
        headers = {"Cache-Control": "max-age=86400", "Vary": "Accept-Encoding"}
        if "gzip" not in request.headers.get("Accept-Encoding", ""):
            return FileResponse(_PLOTLY, headers=headers)
        return Response(packed, 200, headers | {"Content-Encoding": "gzip"}, "text/javascript")

    app.mount("/static", StaticFiles(directory=STATIC))


def content_policy() -> str:
    # plotly adds <style> elements: empty ones that it fills through the DOM, and one for its maps.
    styles = [b"", *re.findall(rb"textContent=`(\.map[^`]*)`", _PLOTLY.read_bytes())]
    hashes = " ".join(f"'sha256-{b64encode(sha256(each).digest()).decode()}'" for each in styles)
    return (
        f"default-src 'none'; script-src 'self'; style-src 'self' {hashes}; img-src 'self'; "
        "connect-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    )
