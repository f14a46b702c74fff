"""What the page at `/` asks for, besides lists. These routes serve the page, and are no stable interface."""

import base64
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import JSONResponse

from dataset_converters.errors import InputError
from recbole_mm.serving.server import limits
from recbole_mm.serving.server.batching import Batcher
from recbole_mm.serving.server.metrics import Metrics
from recbole_mm.serving.server.schemas import CardsBody, SearchQuery, UserQuery
from recbole_mm.serving.server.served_run import ServedRun
from recbole_mm.serving.server.switching import RunSwitch

_USERS_SHOWN, _ITEMS_SHOWN = 12, 18
LookUp = Callable[[ServedRun], Any]


def add_browsing_routes(routes: APIRouter, switch: RunSwitch, metrics: Metrics) -> None:
    def look_up(batch: Sequence[LookUp]) -> list[JSONResponse | HTTPException]:
        return [JSONResponse(ask(switch.current)) for ask in batch]

    queue = Batcher[LookUp, JSONResponse]("browsing", look_up, metrics)

    @routes.get("/browse/users", include_in_schema=False)
    async def users(query: Annotated[SearchQuery, Query()]) -> JSONResponse:
        return await queue.submit(lambda run: run.search.users(query.text, _USERS_SHOWN))

    @routes.get("/browse/items", include_in_schema=False)
    async def items(query: Annotated[SearchQuery, Query()]) -> JSONResponse:
        return await queue.submit(lambda run: _cards(run, run.search.items(query.text, _ITEMS_SHOWN)))

    @routes.get("/browse/history", include_in_schema=False)
    async def history(query: Annotated[UserQuery, Query()]) -> JSONResponse:
        return await queue.submit(lambda run: _history(run, query.user))

    @routes.post("/browse/cards", include_in_schema=False)
    async def cards(body: CardsBody) -> JSONResponse:
        return await queue.submit(lambda run: _cards(run, body.items))


def _history(run: ServedRun, user: str) -> dict[str, Any]:
    try:
        items = run.recommender.history(user)
    except InputError:  # the run may have been switched since the page found this user
        items = []
    return {"count": len(items), "cards": _cards(run, items[: limits.CARDS])}


def _cards(run: ServedRun, items: list[str]) -> list[dict[str, str]]:
    """Photos travel inside the JSON, because an <img> cannot send the token. Unknown items are left out."""
    cards = []
    for item in items:
        with suppress(InputError):
            card = run.recommender.card(item)
            cards.append(card._asdict() | {"photo": base64.b64encode(card.photo).decode()})
    return cards
