"""The page to browse and the view of the OpenAPI document. They hold nothing of a run, and load nothing from afar."""

from importlib import resources

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse

from recbole_mm.pages import render

_FILES = {
    "/": ("browse.html", "text/html"),
    "/browse.js": ("browse.js", "text/javascript"),
    "/service.css": ("service.css", "text/css"),
}
PAGE_PATHS = (*_FILES, "/docs", "/openapi.json")


def add_pages(app: FastAPI) -> None:
    for path, (name, media_type) in _FILES.items():
        _add_file(app, path, resources.files("recbole_mm.pages").joinpath(name).read_bytes(), media_type)

    @app.get("/docs", include_in_schema=False)
    def docs() -> HTMLResponse:
        return HTMLResponse(render("openapi.html", api=app.openapi()))


def _add_file(app: FastAPI, path: str, content: bytes, media_type: str) -> None:
    @app.get(path, include_in_schema=False)
    async def file() -> Response:
        return Response(content, media_type=media_type)
