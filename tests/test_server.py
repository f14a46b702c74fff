"""`recbole-mm serve`, over real connections to 127.0.0.1, on the stored synthetic runs."""

import base64
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import psutil
import pytest
import requests
import uvicorn
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from recbole_mm import InputError, Recommender, update
from recbole_mm.cli import main
from recbole_mm.serving.requests import Request
from recbole_mm.serving.server import launch, limits, search, switching
from recbole_mm.serving.server.app import create_app
from recbole_mm.serving.server.served_run import ServedRun

RUN, NEXT, EASE, REFITTED = (Path(__file__).parent / "format-2" / name for name in ("run", "next", "ease", "refitted"))
TOKEN = "a-token-of-the-tests"
JSON = {"Content-Type": "application/json"}


def eventually(condition):
    deadline = time.monotonic() + 90
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


class Client:
    def __init__(self, port):
        self.port = port

    def send(self, method, path, **options):
        return requests.request(method, f"http://127.0.0.1:{self.port}{path}", timeout=90, **options)

    def get(self, path, headers=None, **query):
        return self.send("GET", path, headers=headers, params=query)

    def recommend(self, **body):
        return self.send("POST", "/recommend", json=body)

    def raw(self, data):
        """The status that these bytes get."""
        with socket.create_connection(("127.0.0.1", self.port), 90) as connection:
            connection.sendall(data)
            return int(connection.recv(12)[-3:])

    def health(self):
        return self.get("/health").json()

    def samples(self):
        return [
            sample for family in text_string_to_metric_families(self.get("/metrics").text) for sample in family.samples
        ]

    def metric(self, name, **labels):
        named = (sample for sample in self.samples() if sample.name == f"recbole_mm_{name}")
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())


@contextmanager
def serving(source, token=None):
    server = uvicorn.Server(uvicorn.Config(create_app(Path(source).absolute(), token), http="h11", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        client = Client(listener.getsockname()[1])
        thread.start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def client():
    with serving(RUN) as client:
        yield client


@pytest.fixture(scope="module")
def recommender():
    return Recommender(RUN)


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(switching, "POLL_SECONDS", 0.02)
    monkeypatch.delenv("RECBOLE_MM_TOKEN", raising=False)


def ids(response):
    assert response.status_code == 200, response.text
    return [item["item_id"] for item in response.json()["items"]]


def names(items):
    return [item for item, _ in items]


def publish(run, path):
    """As `update` does: a hidden draft is renamed into place."""
    path = Path(path)
    draft = shutil.copytree(run, path.with_name(f".{path.name}.tmp"), copy_function=shutil.copyfile)
    draft.rename(path)
    return path


def repoint(link, target):
    Path("link.next").symlink_to(Path(target).absolute())
    Path("link.next").replace(link)


def flip_last_byte(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


def test_the_lists_are_those_of_the_command_line(client, recommender, capsys):
    assert main(["recommend", str(RUN), "--all", "--top=5"]) == 0
    printed = [line.split(",")[2] for line in capsys.readouterr().out.splitlines()[1:]]
    with ThreadPoolExecutor(8) as pool:
        served = pool.map(lambda user: ids(client.get("/recommend", user=user, top=5)), recommender.user_ids)
        assert [item for items in served for item in items] == printed


@pytest.mark.parametrize("run", [RUN, NEXT, EASE], ids=lambda run: run.name)
def test_every_part_of_a_request_reaches_the_recommender(run):
    recommender = Recommender(run)
    user, items = recommender.user_ids[0], recommender.item_ids
    bodies = [
        {},
        {"user": "nobody"},
        {"user": user, "top": 3, "include_seen": True},
        {"history": [items[3], "no such item", items[1]]},
        {"user": user, "history": items[:2], "exclude": items[2:5], "candidates": items[:12]},
    ]
    with serving(run) as client:
        for body in bodies:
            [expected], answer = recommender.answer([Request(**body)]), client.recommend(**body).json()
            assert [item["item_id"] for item in answer["items"]] == names(expected.items)
            assert [item["score"] for item in answer["items"]] == pytest.approx([score for _, score in expected.items])
            assert (answer["source"], answer["unknown_items"]) == (expected.source, list(expected.unknown_items))
        assert ids(client.get("/similar", item=items[1], top=4)) == names(recommender.similar(items[1], 4))
        assert client.get("/similar", item="no such item").status_code == 404


def test_where_filters_by_values_and_ranges(train):
    items = pd.DataFrame({"item_id": [f"i{n}" for n in range(20)], "price": range(20), "brand": ["A", "B"] * 10})
    items.assign(title="wool").to_csv("items.csv", index=False)
    log = [(f"u{user}", f"i{(user + step) % 20}") for user in range(20) for step in range(10)]
    pd.DataFrame(log, columns=["user_id", "item_id"]).to_csv("log.csv", index=False)
    assert main(["convert", "table", "--interactions=log.csv", "--items=items.csv", "--out=data/shop"]) == 0
    with serving(train("Pop", Path("data/shop")).folder) as client:
        assert set(ids(client.recommend(where={"brand": "A", "price": {"min": 3, "max": 8}}))) == {"i4", "i6", "i8"}
        assert set(ids(client.recommend(where={"brand": ["A", "B"], "price": [7, {"max": 0.5}]}))) == {"i0", "i7"}
        assert "where.price" in client.recommend(where={"price": {"low": 1}}).json()["error"]
        assert client.recommend(where={"price": 10**400}).status_code == 422


def test_an_integer_id_stands_for_its_text_and_no_body_for_an_empty_one(client):
    assert client.recommend(history=[123456789]).json()["unknown_items"] == ["123456789"]
    assert client.send("POST", "/recommend").json() == client.get("/recommend").json()


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 400),
        (b'{"user": "\xff"}', 400),
        (b"[" * 100_000, 400),
        (b'{"top": ' + b"9" * 5000 + b"}", 400),
        (b'{"where": {"a": ' + b"[" * 300 + b"]" * 300 + b"}}", 422),
        (rb'{"user": "\ud800"}', 422),
        (rb'{"\ud800": 1}', 422),
        (rb'{"where": {"\ud800": "\ud800"}}', 422),
        (b'{"top": NaN}', 422),
        (b'{"where": {"price": {"min": Infinity}}}', 422),
        (b"[]", 422),
        ({"run": "/tmp"}, 422),
        ({"k" * 5000: 1}, 422),
        ({"top": 0}, 422),
        ({"top": "5"}, 422),
        ({"top": limits.TOP + 1}, 422),
        ({"user": True}, 422),
        ({"user": 1.5}, 422),
        ({"user": "u" * (limits.ID_LENGTH + 1)}, 422),
        ({"history": "abc"}, 422),
        ({"history": ["a"] * (limits.HISTORY + 1)}, 422),
        ({"exclude": ["a"] * (limits.ITEMS + 1)}, 422),
        ({"candidates": ["a"] * (limits.ITEMS + 1)}, 422),
        ({"where": {"no such field": "a"}}, 422),
        (b" " * (limits.BODY_BYTES + 1), 413),
        ([b" " * 65536] * (limits.BODY_BYTES // 65536 + 1), 413),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_body_gets_a_short_refusal(client, body, status):
    data = json.dumps(body) if isinstance(body, dict) else iter(body) if isinstance(body, list) else body
    response = client.send("POST", "/recommend", data=data, headers=JSON)
    assert response.status_code == status
    assert 0 < len(response.json()["error"]) < 250


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/recommend?top=x", 422),
        ("GET", f"/recommend?top={limits.TOP + 1}", 422),
        ("GET", "/recommend?run=other", 422),
        ("GET", "/recommend?user=a&user=b", 400),
        ("GET", "/recommend?user=%ff", 400),
        ("GET", f"/recommend?user={'a' * limits.QUERY_BYTES}", 414),
        ("GET", "/similar", 422),
        ("GET", "/settings.yaml", 404),
        ("POST", "/recommend?top=3", 400),
        ("PUT", "/recommend", 405),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_query_gets_a_short_refusal(client, method, path, status):
    response = client.send(method, path)
    assert (response.status_code, list(response.json())) == (status, ["error"])


def test_a_body_must_be_json_and_must_arrive(client, monkeypatch):
    assert client.send("POST", "/recommend", data="{}").status_code == 415
    assert client.send("GET", "/recommend", json={}).status_code == 400
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.05)
    assert client.raw(b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{") == 408


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["min", "max", "a"]), inner),
)


@given(st.dictionaries(st.sampled_from(list(Request.__annotations__)), _VALUES, max_size=2))
def test_no_json_makes_the_server_fail(client, body):
    assert client.send("POST", "/recommend", data=json.dumps(body), headers=JSON).status_code in (200, 422)


def test_without_a_token_only_local_names_are_answered(client):
    hosts = ["localhost:1", "127.0.0.1", "[::1]:80", "shop.example", "127.0.0.1.example", "["]
    assert [client.get("/health", {"Host": host}).status_code for host in hosts] == [200] * 3 + [400] * 3


def test_a_token_guards_all_that_tells_of_the_run():
    bearer = {"Authorization": f"Bearer {TOKEN}", "Host": "shop.example"}
    with serving(RUN, TOKEN) as client:
        for path in ("/recommend", "/metrics", "/browse/users", "/browse/items"):
            for wrong in ("", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN}x", "Bearer é"):
                assert client.get(path, {"Authorization": wrong}).status_code == 401
            assert client.get(path, bearer).status_code == 200
        assert client.health() == {"status": "ok"}
        assert client.get("/health", bearer).json()["run"] == RUN.name
        assert client.get("/").status_code == 200
        assert client.get("/openapi.json").json()["security"] == [{"token": []}]


@pytest.fixture
def held(monkeypatch):
    """Holds the batch of the user `slow` until `release` is set, and fails that of the user `poison`."""

    def answer(self, batch):
        users = [request.user for request in batch]
        answer.batches.append(users)
        if "slow" in users:
            assert answer.release.wait(90)
        if "poison" in users:
            raise RuntimeError("a secret cause")
        return real(self, batch)

    real, answer.batches, answer.release = Recommender.answer, [], threading.Event()
    monkeypatch.setattr(Recommender, "answer", answer)
    yield answer
    answer.release.set()


def test_waiting_requests_share_a_batch_and_fail_alone_and_the_queue_is_bounded(client, held, monkeypatch):
    def check(_, request):
        if request.top == 7:
            raise InputError("Not seven.")

    monkeypatch.setattr(Recommender, "check", check)
    monkeypatch.setattr(limits, "QUEUE", 4)
    bodies = [{"user": "a"}, {"user": "poison"}, {"user": "b", "top": 7}, {"user": "c"}]
    with ThreadPoolExecutor(8) as pool:
        slow = pool.submit(client.recommend, user="slow")
        eventually(lambda: ["slow"] in held.batches)
        # One of these five finds the queue full, and it is the only one that can end now.
        waiting = [pool.submit(client.recommend, **body) for body in [*bodies, bodies[1]]]
        [refused] = eventually(lambda: [future for future in waiting if future.done()])
        assert (refused.result().status_code, refused.result().headers["Retry-After"]) == (503, "1")
        assert client.health()["status"] == "ok"
        assert ids(client.get("/similar", item=Recommender(RUN).item_ids[0]))
        held.release.set()
    expected = [
        503 if future is refused else status for future, status in zip(waiting, [200, 500, 422, 200, 500], strict=True)
    ]
    assert [future.result().status_code for future in [slow, *waiting]] == [200, *expected]
    assert max(map(len, held.batches)) >= 3
    assert not any("secret" in future.result().text for future in waiting)


def test_the_warm_up_holds_up_histories_alone(recommender, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(Recommender, "prepare", lambda _: release.wait(90))
    with serving(RUN) as client, ThreadPoolExecutor(1) as pool:
        history = pool.submit(client.recommend, history=recommender.item_ids[:1])
        assert ids(client.get("/recommend", user=recommender.user_ids[0]))
        assert (client.health()["ready"], history.done()) == (False, False)
        release.set()
        assert history.result().json()["source"] == "history"


def test_a_link_is_followed_without_a_failed_request_and_old_runs_are_released(monkeypatch):
    def remember(self, *given):
        real(self, *given)
        opened.append(weakref.ref(self.recommender.run))

    opened, real, stop = [], ServedRun.__init__, threading.Event()
    monkeypatch.setattr(ServedRun, "__init__", remember)
    repoint("current", RUN)
    with serving("current") as client, ThreadPoolExecutor(2) as pool:
        statuses = [
            pool.submit(lambda body=body: {client.recommend(**body).status_code for _ in iter(stop.is_set, True)})
            for body in ({"user": "a"}, {"history": Recommender(NEXT).item_ids[:2]})
        ]
        try:
            for run in (NEXT, EASE):
                repoint("current", run)
                eventually(lambda run=run: client.health()["run"] == run.name)
        finally:
            stop.set()
        assert [future.result() for future in statuses] == [{200}, {200}]
        user = Recommender(EASE).user_ids[0]
        assert ids(client.get("/recommend", user=user)) == names(Recommender(EASE).recommend(user))
        assert client.metric("run_switches_total") == 2
        eventually(lambda: [bool(run()) for run in opened] == [False, False, True])


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("scores.safetensors", flip_last_byte),
        ("scores.safetensors", Path.unlink),
        ("catalogue.safetensors", flip_last_byte),
        ("catalogue.safetensors", lambda path: os.truncate(path, 100)),
        ("result.json", lambda path: os.truncate(path, 100)),
        ("ids.json", lambda path: path.write_text('{"format_version": 2, "users": ["a"], "items": ["b"]}')),
        ("ids.json", lambda path: path.write_text("[]")),
        ("settings.yaml", Path.unlink),
        ("settings.yaml", lambda path: path.write_text(path.read_text() + "refit: true")),
        ("settings.yaml", lambda path: path.write_text("")),
    ],
)
def test_a_damaged_run_is_refused_once_and_taken_when_it_is_mended(name, damage, caplog):
    publish(EASE, "runs/monday")
    with serving("runs") as client:
        before, draft = ids(client.get("/recommend")), publish(RUN, "draft")
        damage(draft / name)
        draft.rename("runs/tuesday")
        assert "tuesday" in eventually(lambda: client.health().get("problem"))
        time.sleep(3 * switching.POLL_SECONDS)
        assert (client.health()["status"], client.health()["run"]) == ("degraded", "monday")
        assert ids(client.get("/recommend")) == before
        assert (client.metric("run_problem"), client.metric("runs_refused_total")) == (1, 1)
        assert sum("tuesday" in message for message in caplog.messages) == 1
        shutil.copyfile(RUN / name, f"runs/tuesday/{name}")
        eventually(lambda: (client.health()["status"], client.health()["run"]) == ("ok", "tuesday"))
        assert client.metric("run_problem") == 0


def test_a_refitted_run_is_served_and_its_update_takes_over(monkeypatch):
    monkeypatch.setattr("recbole_mm.__version__", "99.0")  # within one release, changed model code is refused
    monday = publish(REFITTED, "runs/monday")
    user = Recommender(monday).user_ids[0]
    with serving("runs") as client:
        assert ids(client.get("/recommend", user=user)) == names(Recommender(monday / "refit").recommend(user))
        update(monday, REFITTED.with_name("orders"), output_dir="runs/tuesday", show_progress=False)
        eventually(lambda: client.health()["run"] == "tuesday")
        assert ids(client.get("/recommend", user=user)) == names(Recommender("runs/tuesday").recommend(user))
        assert client.metric("runs_refused_total") == 0


def test_damage_that_the_warm_up_finds_in_the_first_run_is_reported():
    flip_last_byte(publish(RUN, "run") / "catalogue.safetensors")
    with serving("run") as client:
        assert "wrong checksum" in eventually(lambda: client.health().get("problem"))
        assert ids(client.get("/recommend"))
        Path("run").rename("damaged")
        publish(RUN, "run")
        eventually(lambda: client.health()["status"] == "ok")


def test_a_folder_of_runs_serves_its_newest_sound_and_finished_one():
    for moment, name in enumerate(["oldest", "sound", "damaged", "unfinished", ".draft"]):
        os.utime(publish(RUN, f"runs/{name}") / "result.json", (moment, moment))
    Path("runs/damaged/scores.safetensors").write_bytes(b"")
    Path("runs/unfinished/result.json").unlink()
    with serving("runs") as client:
        assert client.health()["run"] == "sound"
        assert "damaged" in client.health()["problem"]
        Path("runs/sound").rename("withdrawn")
        eventually(lambda: client.health()["run"] == "oldest")
        shutil.rmtree("runs")
        eventually(lambda: "no finished run" in client.health().get("problem", ""))
        assert ids(client.get("/recommend"))
        assert client.get("/browse/items").json()


def test_metrics_count_requests_under_a_fixed_set_of_labels():
    with serving(RUN) as client:
        for number in range(3):
            client.get(f"/stray-{number}")
            client.get("/recommend", user=f"stray-{number}")
        assert client.metric("requests_total", route="/recommend", status="200") == 3
        assert client.metric("requests_total", route="none", status="404") == 3
        assert client.metric("lists_total", source="popular") == 3
        assert "stray" not in client.get("/metrics").text


def test_the_pages_load_nothing_from_afar_and_write_no_markup(client):
    for path in ("/", "/docs", "/browse.js", "/service.css"):
        response = client.get(path)
        assert response.status_code == 200
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        assert not re.search(r"https?:|[\"'(]//|innerHTML|outerHTML|insertAdjacentHTML", response.text)
    assert set(client.get("/openapi.json").json()["paths"]) == {"/recommend", "/similar", "/health", "/metrics"}
    assert all(name in client.get("/docs").text for name in Request.__annotations__)


def test_the_page_can_search_users_and_items(client, recommender, monkeypatch):
    monkeypatch.setattr(search, "_BLOCK", 7)
    user, card = recommender.user_ids[1], recommender.card(recommender.item_ids[-1])
    assert client.get("/browse/users", text=user).json()[0] == user
    assert client.get("/browse/users", text="no such user").json() == []
    assert client.get("/browse/history", user=user).json()["count"] == len(recommender.history(user))
    words = card.title.upper().split()[:2]
    titled = [
        item for item in recommender.item_ids if all(word in recommender.card(item).title.upper() for word in words)
    ]
    found = [entry["item_id"] for entry in client.get("/browse/items", text=" ".join(words[::-1])).json()]
    assert found and found == titled[: len(found)]
    [sent] = client.send("POST", "/browse/cards", json={"items": [card.item_id, "no such item"]}).json()
    assert (sent["item_id"], sent["title"], base64.b64decode(sent["photo"])) == card


@pytest.mark.parametrize(
    ("words", "token", "message"),
    [
        (["--host=0.0.0.0"], None, "set RECBOLE_MM_TOKEN"),
        (["--host=::"], None, "set RECBOLE_MM_TOKEN"),
        (["--host=shop"], None, "must be an IP address"),
        (["--port=70000"], None, "from 0 to 65535"),
        (["--workers=0"], None, "at least 1"),
        ([], "", "16 or more"),
        ([], "short", "16 or more"),
        (["--port=0"], None, "holds no finished run"),
        (["--port=0", "--workers=2"], None, "holds no finished run"),
    ],
)
def test_a_mistake_in_the_command_gives_one_line(words, token, message, monkeypatch, capsys):
    monkeypatch.setattr(os, "environ", os.environ | ({} if token is None else {"RECBOLE_MM_TOKEN": token}))
    monkeypatch.setattr(sys, "setswitchinterval", lambda _: None)
    assert main(["serve", "missing", *words]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_port_in_use_and_a_missing_extra_are_named(client, monkeypatch):
    with pytest.raises(InputError, match=f"Cannot listen on 127.0.0.1:{client.port}.*another --port"):
        launch.serve(RUN, "127.0.0.1", client.port, 1)
    monkeypatch.setitem(sys.modules, "fastapi", None)
    with pytest.raises(InputError, match=re.escape('pip install ".[serve]"')):
        launch.serve(RUN, "127.0.0.1", 0, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the workers' memory maps")
def test_workers_map_one_file_without_torch_and_add_up_their_metrics(recommender):
    words = [sys.executable, "-m", "recbole_mm", "serve", str(RUN), "--port=0", "--workers=2"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            client = Client(int(re.search(r"127\.0\.0\.1:(\d+)", process.stderr.readline())[1]))
            eventually(lambda: listens(client.port) and client.metric("workers_ready") == 2)
            with ThreadPoolExecutor(8) as pool:
                assert all(pool.map(lambda _: ids(client.get("/recommend", user=recommender.user_ids[0])), range(40)))
            assert {client.metric("lists_total", source="user") for _ in range(4)} == {40}
            maps = {
                child: str([m.path for m in child.memory_maps()]) for child in psutil.Process(process.pid).children()
            }
            workers = [child for child, paths in maps.items() if str(RUN / "scores.safetensors") in paths]
            assert len(workers) == 2
            assert "libtorch" not in "".join(maps.values())
            assert client.raw(b"GET / HTTP/1.1\r\nHost: localhost\r\nLong: " + b"a" * 70_000) in (400, 431)
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 0


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
