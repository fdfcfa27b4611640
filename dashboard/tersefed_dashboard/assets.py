"""The page's files, and the policy that keeps it from loading or running anything else."""

import mimetypes

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from tersefed_dashboard.standalone import STATIC

CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'"
)


def mount_assets(app: FastAPI) -> None:
    mimetypes.add_type("text/javascript", ".js")  # Windows often has it wrong
    app.mount("/static", StaticFiles(directory=STATIC))
