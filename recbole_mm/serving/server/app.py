"""Puts one worker's application together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

from recbole_mm import __version__
from recbole_mm.serving.server.browsing import add_browsing_routes
from recbole_mm.serving.server.errors import error_response
from recbole_mm.serving.server.guard import Guard
from recbole_mm.serving.server.lists import add_list_routes
from recbole_mm.serving.server.metrics import Metrics
from recbole_mm.serving.server.pages import PAGE_PATHS, add_pages
from recbole_mm.serving.server.schemas import Health, Refusal
from recbole_mm.serving.server.switching import RunSwitch

_PLAIN_TEXT = {"text/plain": {"schema": {"type": "string"}}}


def create_app(source: Path, token: str | None, model: str | None = None) -> FastAPI:
    """`source` is a run, a link to one, or a folder of runs. Without a token, only local names are answered."""
    metrics = Metrics()
    switch = RunSwitch(source, metrics, model)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with switch.watching():
            yield

    app = FastAPI(
        title="recbole-mm",
        version=__version__,
        description="Lists from a trained run.",
        lifespan=lifespan,
        docs_url=None,  # FastAPI's own views load their scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: error_response, RequestValidationError: error_response},
        responses={
            "4XX": {"model": Refusal, "description": "The request is refused."},
            503: {"model": Refusal, "description": "Too many requests are waiting."},
        },
    )
    app.add_middleware(Guard, token=token, public={"/health", *PAGE_PATHS}, metrics=metrics)
    add_list_routes(app.router, switch, metrics)
    _add_monitoring_routes(app, switch, metrics)
    add_browsing_routes(app.router, switch, metrics)
    add_pages(app)
    if token:
        _declare_token(app)
    return app


def _add_monitoring_routes(app: FastAPI, switch: RunSwitch, metrics: Metrics) -> None:
    @app.get("/health", response_model_exclude_none=True)
    async def health(request: Request) -> Health:
        """Which run this worker serves, and whether a newer one was refused. It needs no token."""
        if not request.state.authorised:
            return Health(status="ok")
        run, problem = switch.current, switch.problem
        return Health(
            status="degraded" if problem else "ok",
            problem=problem,
            run=run.version.path.name,
            model=run.model,
            dataset=run.dataset,
            users=len(run.recommender.user_ids),
            items=len(run.recommender.item_ids),
            ready=run.warmed.is_set(),
        )

    @app.get("/metrics", response_class=Response, responses={200: {"content": _PLAIN_TEXT}})
    def prometheus_metrics() -> Response:
        """The metrics of all workers, in Prometheus's text format."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)


def _declare_token(app: FastAPI) -> None:
    """The guard checks the token before any route, so FastAPI does not know of it."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"token": []}]}

    app.openapi = openapi  # type: ignore[method-assign]
