"""The HTTP API and the page."""

import asyncio
from itertools import chain
from typing import Annotated, Literal
from urllib.parse import quote

from fastapi import Depends, FastAPI, HTTPException, Path, Query, Request
from fastapi.responses import FileResponse, JSONResponse, Response, StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import Field

from tersefed_core.errors import InputError, TersefedError
from tersefed_core.results import REPORT
from tersefed_dashboard import prometheus
from tersefed_dashboard.assets import mount_assets
from tersefed_dashboard.copies import LAST_ROUND, Window
from tersefed_dashboard.downloads import MEDIA_TYPES, download
from tersefed_dashboard.mirror import Document, Mirror, Topic
from tersefed_dashboard.standalone import STATIC
from tersefed_dashboard.stream import follow

MAX_FOLLOWED = 10
_UNESCAPED = "!'()*"
"""With these, `quote` does as JavaScript's encodeURIComponent."""

Part = Literal["record", "events", "metrics", "curve", "sites", "files"]
RunId = Annotated[int, Path(ge=1, le=LAST_ROUND)]
Round = Annotated[int, Query(ge=1, le=LAST_ROUND)]
EndedRuns = Annotated[int, Query(ge=0, lt=2**31)]
Followed = Annotated[
    tuple[Annotated[int, Field(ge=1, le=LAST_ROUND)], ...], Query(max_length=MAX_FOLLOWED)
]


async def _window(first: Round = 1, last: Round = LAST_ROUND) -> Window:
    if first > last:
        raise HTTPException(422, "first must not be above last.")
    return Window(first, last)


Rounds = Annotated[Window, Depends(_window)]


def make_app(mirror: Mirror) -> FastAPI:
    # FastAPI's own pages load scripts from the internet, and its traces would hold the token.
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    mount_assets(app)

    @app.exception_handler(TersefedError)
    async def explain(_: Request, error: TersefedError) -> Response:
        return JSONResponse({"detail": str(error)}, 404 if isinstance(error, InputError) else 503)

    @app.get("/")
    async def page() -> Response:
        return FileResponse(STATIC / "index.html")

    @app.api_route("/healthz", methods=["GET", "HEAD"])
    async def health() -> Response:
        return JSONResponse({"status": "ok"})

    @app.get("/metrics")
    async def metrics() -> Response:
        try:
            status = (await mirror.status(prometheus.ENDED_RUNS)).content
        except TersefedError:
            status = None
        return Response(prometheus.exposition(status), media_type=CONTENT_TYPE_LATEST)

    @app.get("/api/runs")
    async def runs(ended: EndedRuns = 0) -> Response:
        return _json(Document((await mirror.status(ended)).content["runs"]))

    @app.get("/api/sites")
    async def sites() -> Response:
        return _json(Document((await mirror.status(1)).content["sites"]))

    @app.get("/api/sites/{name:path}")
    async def one_site(name: str) -> Response:
        return _json(await mirror.read(Topic("site", site=name)))

    @app.get("/api/runs/{run}")
    async def record(run: RunId) -> Response:
        return _json(await mirror.read(Topic("record", run)))

    @app.get("/api/runs/{run}/{stem}.{suffix}")
    async def file(run: RunId, stem: str, suffix: str) -> Response:
        if (name := f"{stem}.{suffix}") not in MEDIA_TYPES:
            return _table_file(run, name, await mirror.files(run))
        chunks = download(mirror.source, run, name)
        first = await asyncio.to_thread(next, chunks, b"")  # so that a failure has its status code
        if not first:
            raise HTTPException(404, f"Run {run} has no model, as it ended too soon.")
        return StreamingResponse(chain([first], chunks), 200, _named(run, name), MEDIA_TYPES[name])

    @app.get("/api/runs/{run}/{part}")
    async def document(run: RunId, part: Part, window: Rounds) -> Response:
        return _json(await mirror.read(Topic(part, run, window)))

    @app.get("/api/stream")
    async def stream(
        window: Rounds,
        ended: EndedRuns = 1,
        run: Followed = (),
        part: Annotated[tuple[Part, ...], Query(max_length=6)] = ("record",),
        site: str = "",
    ) -> Response:
        topics = {f"{each}/{name}": Topic(name, each, window) for name in part for each in run}
        if site:
            topics[f"site/{quote(site, _UNESCAPED)}"] = Topic("site", site=site)
        headers = {"X-Accel-Buffering": "no"}  # or nginx holds the events back
        return StreamingResponse(follow(mirror, ended, topics), 200, headers, "text/event-stream")

    return app


def _table_file(run: int, name: str, files: dict[str, bytes]) -> Response:
    if name not in files:
        raise HTTPException(404, f"Run {run} has these files: {', '.join([*MEDIA_TYPES, *files])}.")
    if name != REPORT:
        return Response(files[name], 200, _named(run, name), "text/csv")
    from tersefed_core.tables.page.page import content_policy

    policy = f"{content_policy()}; frame-ancestors 'self'"
    headers = _named(run, name, "inline") | {"Content-Security-Policy": policy}
    return Response(files[name], 200, headers, "text/html")


def _named(run: int, name: str, how: str = "attachment") -> dict[str, str]:
    return {"Content-Disposition": f'{how}; filename="run-{run}-{name}"'}


def _json(document: Document) -> Response:
    return Response(document.json, media_type="application/json")
