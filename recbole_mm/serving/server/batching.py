"""Does waiting requests together. Reading the item vectors is most of a list's cost, and a batch reads them once."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Generic, TypeVar

from fastapi import HTTPException

from recbole_mm.serving.server import limits
from recbole_mm.serving.server.metrics import Metrics

logger = logging.getLogger(__name__)

Question = TypeVar("Question")
Reply = TypeVar("Reply")
_PATIENCE, _LONGEST_WAIT = 1.0, 0.015  # a share of the last batch's time, and seconds


class Batcher(Generic[Question, Reply]):
    """A bounded queue with a thread of its own. `work` gives each question its reply, or the error to raise for it."""

    def __init__(
        self, name: str, work: Callable[[Sequence[Question]], Sequence[Reply | HTTPException]], metrics: Metrics
    ) -> None:
        self._work, self._sizes = work, metrics.batch_size.labels(name)
        self._thread = ThreadPoolExecutor(1, name)
        self._waiting: list[tuple[Question, asyncio.Future[Reply | HTTPException]]] = []
        self._draining: asyncio.Task[None] | None = None
        self._arrival = asyncio.Event()
        self._expected, self._deadline = 0, 0.0

    async def submit(self, question: Question) -> Reply:
        if len(self._waiting) >= limits.QUEUE:
            raise HTTPException(503, "Too many requests are waiting. Try again shortly.", {"Retry-After": "1"})
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((question, future))
        self._arrival.set()
        self._draining = self._draining or asyncio.create_task(self._drain())
        outcome = await future
        if isinstance(outcome, HTTPException):
            raise outcome
        return outcome

    async def _drain(self) -> None:
        while self._waiting:
            await self._gather()
            batch, self._waiting = self._waiting[: limits.BATCH], self._waiting[limits.BATCH :]
            questions, futures = zip(*batch, strict=True)
            started = time.perf_counter()
            outcomes = await asyncio.get_running_loop().run_in_executor(self._thread, self._outcomes, questions)
            for future, outcome in zip(futures, outcomes, strict=True):
                if not future.cancelled():
                    future.set_result(outcome)
            ended = time.perf_counter()
            self._expected = min(len(batch) + len(self._waiting), limits.BATCH)
            self._deadline = ended + min((ended - started) * _PATIENCE, _LONGEST_WAIT)
            self._sizes.observe(len(batch))
        self._draining = None

    async def _gather(self) -> None:
        """Wait a moment for the clients of the last batch, which tend to ask again at once.

        Otherwise busy clients fall into two groups that take turns, and the vectors are read twice as often. A lone
        client is all that is expected, so it never waits.
        """
        while len(self._waiting) < self._expected and (left := self._deadline - time.perf_counter()) > 0:
            self._arrival.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await self._arrival.wait()

    def _outcomes(self, questions: Sequence[Question]) -> Sequence[Reply | HTTPException]:
        try:
            return self._work(questions)
        except Exception:
            if len(questions) == 1:
                logger.exception("A request failed.")
                return [HTTPException(500, "The server could not answer. Its log has the cause.")]
        return [outcome for question in questions for outcome in self._outcomes([question])]
