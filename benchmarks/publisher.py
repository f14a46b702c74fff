"""A stand-in publisher on 127.0.0.1, and synthetic files in Amazon's formats. The tests use it too.

It also acts as a proxy that forwards nothing: such a request's path is the whole address.
"""

import gzip
import json
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


class Publisher(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files: dict[str, bytes] = {}
        self.replies: dict[str, list[tuple[int, dict[str, str]]]] = {}  # given first, each once
        self.requests: list[tuple[str, Any]] = []
        self.cut: int | None = None  # bytes after which each answer breaks off
        self.ranges = True
        self.lengths = True  # whether answers state their length
        self.headers: dict[str, str] = {}  # sent with every file


class _Handler(BaseHTTPRequestHandler):
    server: Publisher

    def do_GET(self) -> None:
        self.server.requests.append((self.path, self.headers))
        body = self.server.files.get(self.path, b"")
        status, headers = 200 if body else 404, {"ETag": f'"{zlib.crc32(body)}"'} | self.server.headers
        if self.server.replies.get(self.path):
            (status, headers), body = self.server.replies[self.path].pop(0), b""
        elif self.server.ranges and self.headers["If-Range"] == headers["ETag"]:
            start, size = int(self.headers["Range"].strip("bytes=-")), len(body)
            status, span = (206, f"{start}-{size - 1}") if start < size else (416, "*")
            headers["Content-Range"], body = f"bytes {span}/{size}", body[start:]
        if self.server.lengths:
            headers = headers | {"Content-Length": str(len(body))}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body[: self.server.cut])

    def log_message(self, *args: Any) -> None:
        pass


@contextmanager
def publishing() -> Iterator[Publisher]:
    with Publisher() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def packed(lines: Iterable[str]) -> bytes:
    return gzip.compress("".join(f"{line}\n" for line in lines).encode(), compresslevel=1)


def asin(item: int) -> str:
    return f"{item:010}"


def reviews_2014(pairs: Iterable[tuple[int, int]]) -> Iterator[str]:
    for user, item in pairs:
        review = {"reviewerID": f"A{user:013}", "asin": asin(item), "helpful": [0, 0], "reviewText": "Fine. " * 70}
        yield json.dumps(review | {"overall": 5.0, "unixReviewTime": 1_300_000_000 + (user + item) % 999 * 86400})


def meta_2014(n_items: int, photo_host: str) -> Iterator[str]:
    for item in range(n_items):
        product = {
            "asin": asin(item),
            "related": {"also_bought": [asin((item * 7 + step) % n_items) for step in range(50)]},
            "title": f'Kid\'s "No. {item}" ball &amp; bat',
            "price": 5.0 + item % 90,
            "imUrl": f"{photo_host}/images/I/{item}._SY300_.jpg",
            "categories": [["Sports", f"Game {item % 40}"]],
            "description": f"Model {item % 997}.\n" + "Light and <b>strong</b>, for all ages. " * 10,
        }
        yield repr(product)
