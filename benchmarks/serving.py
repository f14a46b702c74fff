"""`recbole-mm serve` under load: start, speed, agreement with `recommend`, switching runs, and memory. Linux only."""

import argparse
import asyncio
import csv
import json
import math
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import cycle, islice, takewhile
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import psutil

from benchmarks.measure import row
from recbole_mm.runs.folder import RunFolder

HOST = "127.0.0.1"
COMMAND = [sys.executable, "-m", "recbole_mm"]
_LENGTH = re.compile(rb"content-length: (\d+)")


def get(path: str, **query: str) -> bytes:
    return f"GET {path}?{urlencode(query)} HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode()


def post(path: str, **values: object) -> bytes:
    body = json.dumps(values)
    headers = f"Host: {HOST}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode()


@dataclass
class Load:
    latencies: list[float] = field(default_factory=list)
    bodies: dict[bytes, bytes] = field(default_factory=dict)  # the last answer to each request
    failures: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0

    def report(self, name: str) -> None:
        count, (median, tail) = len(self.latencies), 1000 * np.percentile(self.latencies, [50, 99])
        times = f"p50 {median:.1f} ms, p99 {tail:.1f} ms, {1000 * self.cpu_seconds / count:.2f} ms of server CPU each"
        row(name, f"{count / self.seconds:,.0f} a second, {times}; {self.failures} of {count:,} failed")


@dataclass
class Server:
    process: psutil.Process
    port: int

    @property
    def processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children()]

    async def load(self, requests: Iterable[bytes], clients: int, earlier: Load | None = None) -> Load:
        """Each client keeps one connection, and asks again as soon as it is answered. `earlier` is added to."""
        load, queue, cpu, started = earlier or Load(), iter(requests), self._cpu_seconds(), time.perf_counter()
        await asyncio.gather(*(self._client(queue, load) for _ in range(clients)))
        load.seconds += time.perf_counter() - started
        load.cpu_seconds += self._cpu_seconds() - cpu
        return load

    async def _client(self, requests: Iterator[bytes], load: Load) -> None:
        reader, writer = await asyncio.open_connection(HOST, self.port)
        for request in requests:
            started = time.perf_counter()
            try:
                writer.write(request)
                head = await reader.readuntil(b"\r\n\r\n")
                load.bodies[request] = await reader.readexactly(int(_LENGTH.findall(head)[0]))
                load.failures += not head.startswith(b"HTTP/1.1 200")
            except (ConnectionError, asyncio.IncompleteReadError):
                load.failures += 1
                writer.close()
                reader, writer = await asyncio.open_connection(HOST, self.port)
            load.latencies.append(time.perf_counter() - started)
        writer.close()

    async def until(self, metric: str, value: int) -> None:
        request = get("/metrics")
        async with asyncio.timeout(300):
            while (
                f"\nrecbole_mm_{metric} {value:.1f}\n".encode() not in (await self.load([request], 1)).bodies[request]
            ):
                await asyncio.sleep(0.25)

    def _cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.processes)

    def memory(self) -> str:
        """A page that n processes share counts as 1/n in each one's PSS, so the sum is what the machine spends."""
        maps = [region for process in self.processes for region in process.memory_maps()]
        arrays = [region for region in maps if ".safetensors" in region.path]
        sizes = sum(m.anonymous for m in maps), sum(m.rss for m in arrays), sum(m.pss for m in arrays)
        own, mapped, spent = (size / 2**20 for size in sizes)
        return f"{own:,.1f} MB of heap; the workers map {mapped:,.0f} MB of arrays, which take {spent:,.0f} MB"


@asynccontextmanager
async def serving(run: Path, workers: int, first: bytes) -> AsyncIterator[Server]:
    """The server, once it has answered its first request."""
    words = [*COMMAND, "serve", str(run), f"--host={HOST}", "--port=0", f"--workers={workers}"]
    process = await asyncio.create_subprocess_exec(*words, stderr=subprocess.PIPE)
    try:
        assert process.stderr
        line = (await process.stderr.readline()).decode()
        if not (port := re.search(rf"{HOST}:(\d+)", line)):
            raise SystemExit(line)
        server = Server(psutil.Process(process.pid), int(port[1]))
        while not await _answers(server, first):
            await asyncio.sleep(0.01)
        yield server
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        sys.stderr.write((await process.communicate())[1].decode())


async def _answers(server: Server, request: bytes) -> bool:
    with suppress(ConnectionRefusedError):
        return not (await server.load([request], 1)).failures
    return False


def agreement(run: Path, users: list[str], load: Load, scratch: Path) -> str:
    (scratch / "users.txt").write_text("\n".join(users))
    words = [*COMMAND, "recommend", str(run), f"--user=@{scratch / 'users.txt'}"]
    printed = defaultdict(list)
    for line in csv.DictReader(subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()):
        printed[line["user_id"]].append(line["item_id"])
    served = {user: json.loads(load.bodies[get("/recommend", user=user)])["items"] for user in users}
    same = sum(printed[user] == [item["item_id"] for item in items] for user, items in served.items())
    return f"{same:,} of {len(users):,}"


def repoint(link: Path, target: Path) -> None:
    draft = link.with_suffix(".next")
    draft.symlink_to(target)
    draft.replace(link)


def copies(run: Path, scratch: Path) -> tuple[Path, Path]:
    """A sound copy of the run, and one whose scores are cut short."""
    sound, broken = (
        shutil.copytree(run, scratch / name, ignore=shutil.ignore_patterns("last.pt")) for name in ("sound", "broken")
    )
    with RunFolder(broken).scores.open("r+b") as scores:
        scores.truncate(scores.seek(0, 2) // 2)
    return sound, broken


async def switch_runs(server: Server, link: Path, targets: list[Path], broken: Path, workers: int) -> None:
    for count, target in enumerate(targets, 1):
        repoint(link, target)
        await server.until("run_switches_total", count * workers)
    repoint(link, broken)
    await server.until("runs_refused_total", workers)


def lasting(requests: list[bytes], goes_on: Callable[[], bool]) -> Iterator[bytes]:
    return takewhile(lambda _: goes_on(), cycle(requests))


def for_seconds(requests: list[bytes], seconds: float) -> Iterator[bytes]:
    end = time.perf_counter() + seconds
    return lasting(requests, lambda: time.perf_counter() < end)


async def measure(given: argparse.Namespace, scratch: Path) -> None:
    all_users, items = RunFolder.existing(given.run).read_ids()
    chance, link = random.Random(0), scratch / "current"
    users = chance.sample(all_users, min(len(all_users), given.requests, 5000))
    lists = [get("/recommend", user=user) for user in users]
    histories = [post("/recommend", history=chance.sample(items, 5)) for _ in users]
    similar = [get("/similar", item=chance.choice(items)) for _ in users]
    repoint(link, given.run)
    started = time.perf_counter()
    async with serving(link, given.workers, lists[0]) as server:
        row("From the command to the first list", f"{time.perf_counter() - started:.2f} s")
        warming = asyncio.create_task(server.until("workers_ready", given.workers))
        (await server.load(lasting(lists, lambda: not warming.done()), 1)).report("Users, 1 client, during the warm-up")
        await warming
        row("From the command to the end of the warm-up", f"{time.perf_counter() - started:.1f} s")
        (await server.load(for_seconds(lists, given.seconds), 1)).report("Users, 1 client")
        for name, requests in (("Histories of 5 items", histories), ("Similar items", similar)):
            load = await server.load(for_seconds(requests, given.seconds), given.clients)
            load.report(f"{name}, {given.clients} clients")

        whole, stream = Load(), cycle(lists)
        for _ in range(5):
            await server.load(islice(stream, math.ceil(given.requests / 5)), given.clients, whole)
            row(f"Memory after {len(whole.latencies):,} requests", server.memory())
        whole.report(f"Users, {given.clients} clients")
        row("Lists that equal the command line's", agreement(given.run, users, whole, scratch))

        sound, broken = copies(given.run, scratch)
        targets = list(islice(cycle([sound, given.run]), given.switches))
        switching = asyncio.create_task(switch_runs(server, link, targets, broken, given.workers))
        load = await server.load(lasting(lists, lambda: not switching.done()), given.clients)
        await switching
        load.report(f"Users, {given.clients} clients, during {given.switches} switches and a damaged run")
        row("Memory after the switches", server.memory())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=lambda path: Path(path).resolve(), help="a finished run; it is only read")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--requests", type=int, default=100_000, help="users' lists, for speed and memory")
    parser.add_argument("--seconds", type=float, default=5, help="of each other load")
    parser.add_argument("--switches", type=int, default=4)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(measure(given, Path(scratch)))


if __name__ == "__main__":
    main()
