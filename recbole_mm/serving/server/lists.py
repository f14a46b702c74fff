"""The routes that give lists."""

from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Body, HTTPException, Query
from fastapi.responses import JSONResponse

from dataset_converters.errors import InputError
from recbole_mm.serving.recommender import Recommender
from recbole_mm.serving.requests import Answer, Recommendation, Request
from recbole_mm.serving.server.batching import Batcher
from recbole_mm.serving.server.metrics import Metrics
from recbole_mm.serving.server.schemas import ListBody, ListQuery, Recommendations, SimilarItems, SimilarQuery
from recbole_mm.serving.server.switching import RunSwitch


def add_list_routes(routes: APIRouter, switch: RunSwitch, metrics: Metrics) -> None:
    # Requests that can be slow have queues of their own. A history waits for the warm-up, and may run the network.
    users, filtered = (
        Batcher[Request, Answer](name, lambda batch: _answers(switch.current.recommender, batch), metrics)
        for name in ("users", "filtered")
    )
    histories = Batcher[Request, Answer]("histories", lambda batch: _answers(switch.current.warm(), batch), metrics)
    similar = Batcher[SimilarQuery, list[Recommendation]](
        "similar", lambda batch: _similar(switch.current.warm(), batch), metrics
    )

    async def respond(request: Request) -> JSONResponse:
        answer = await (histories if request.history else filtered if request.where else users).submit(request)
        metrics.lists.labels(answer.source).inc()
        return _listed(answer.items, source=answer.source, unknown_items=answer.unknown_items)

    @routes.get("/recommend", response_model=Recommendations)
    async def recommend_for_a_user(query: Annotated[ListQuery, Query()]) -> JSONResponse:
        """One user's list. An unknown user, or none, gets the popular items."""
        return await respond(Request(user=query.user, top=query.top))

    @routes.post("/recommend", response_model=Recommendations)
    async def recommend(body: Annotated[ListBody, Body(default_factory=ListBody)]) -> JSONResponse:
        """A list for a user, a history or both, from the items that pass the filters."""
        return await respond(body.as_request())

    @routes.get("/similar", response_model=SimilarItems)
    async def similar_items(query: Annotated[SimilarQuery, Query()]) -> JSONResponse:
        """The items most like one item. An unknown item gets the status 404."""
        return _listed(await similar.submit(query))


def _listed(items: list[Recommendation], **others: Any) -> JSONResponse:
    return JSONResponse({"items": [item._asdict() for item in items], **others})


def _answers(recommender: Recommender, requests: Sequence[Request]) -> list[Answer | HTTPException]:
    refusals = [_refusal(recommender, request) for request in requests]
    sound = [request for request, refusal in zip(requests, refusals, strict=True) if not refusal]
    answers = iter(recommender.answer(sound))
    return [refusal or next(answers) for refusal in refusals]


def _refusal(recommender: Recommender, request: Request) -> HTTPException | None:
    try:
        recommender.check(request)
    except InputError as error:
        return HTTPException(422, str(error))
    return None


def _similar(recommender: Recommender, queries: Sequence[SimilarQuery]) -> list[list[Recommendation] | HTTPException]:
    lists: dict[tuple[str, int], list[Recommendation]] = {}
    for top in {query.top for query in queries}:
        items = [query.item for query in queries if query.top == top]
        lists |= {(item, top): similar for item, similar in recommender.similar_many(items, top)}
    unknown = "The run has no such item, or its model knows nothing of it."
    return [lists.get((query.item, query.top), HTTPException(404, unknown)) for query in queries]
