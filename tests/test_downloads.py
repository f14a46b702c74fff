"""Downloads and photos, against a server of our own. Other hosts are only ever names given to a stubbed resolver."""

import gzip
import io
import socket
import time
import zipfile

import pytest
import requests
from PIL import Image

from dataset_converters.downloads import photos, publishers, transfer, web
from dataset_converters.downloads.web import Web
from dataset_converters.errors import InputError
from dataset_converters.table import convert_table

BODY = bytes(range(256)) * 40


def picture(side=16, kind="JPEG"):
    stream = io.BytesIO()
    Image.new("RGB", (side, side), "red").save(stream, kind)
    return stream.getvalue()


@pytest.fixture
def get(server, tmp_path):
    server.files["/a.bin"] = BODY
    return lambda **more: publishers.fetch("x", server.url, ["a.bin"], Web(cache_dir=str(tmp_path)), **more)[0]


def test_a_download_is_announced_and_made_once(server, get, capsys):
    assert get().read_bytes() == BODY
    assert f"{server.url}/a.bin (10.2kB)" in capsys.readouterr().err
    server.requests.clear()
    assert get().read_bytes() == BODY
    assert not server.requests


def test_a_broken_download_goes_on_where_it_broke(server, get):
    server.cut = 3000
    assert get().read_bytes() == BODY
    assert [headers["Range"] for _, headers in server.requests[2:]] == ["bytes=3000-", "bytes=6000-", "bytes=9000-"]


def test_a_part_has_no_final_name_and_is_not_joined_to_a_changed_file(server, get, tmp_path):
    server.cut, server.ranges = 3000, False
    with pytest.raises(InputError, match=r"(?s)put these files in .*downloads/x:.*/a.bin"):
        get()
    assert not (tmp_path / "downloads/x/a.bin").exists()
    server.cut, server.ranges, server.files["/a.bin"] = None, True, BODY[::-1]
    assert get().read_bytes() == BODY[::-1]


def test_retry_after_is_honoured_unless_it_is_too_long(server, get):
    server.replies["/a.bin"] = [(429, {"Retry-After": "9999"})]
    with pytest.raises(InputError, match="asks to wait 9999 s"):
        get()
    server.replies["/a.bin"], started = [(503, {"Retry-After": "1"})], time.monotonic()
    assert get().read_bytes() == BODY
    assert time.monotonic() - started > 1


def test_a_wrong_or_oversized_file_is_refused(get, monkeypatch):
    with pytest.raises(InputError, match="checksum"):
        get(md5={"a.bin": "0" * 32})
    monkeypatch.setattr(transfer, "MAX_FILE_BYTES", 100)
    with pytest.raises(InputError, match="is over"):
        get()


CSV = "".join(f"user{n},item{n * n},5.0\n" for n in range(900)).encode()


def zipped(body):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo("a.csv"), body)
    return stream.getvalue()


FILES = {"a.csv": CSV, "a.csv.gz": gzip.compress(CSV), "a.zip": zipped(CSV), "a.bin": BODY}


def fetched(server, name):
    return publishers.fetch("x", server.url, [name], Web(cache_dir="cache"))[0].read_bytes()


@pytest.mark.parametrize("cut", [None, 1000])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_a_gzip_encoded_reply_is_decoded(server, name, cut):
    server.files[f"/{name}"], server.headers, server.cut = gzip.compress(FILES[name]), {"Content-Encoding": "gzip"}, cut
    assert fetched(server, name) == FILES[name]


def test_a_gz_file_that_is_labelled_as_encoded_stays_packed(server):
    server.files["/a.csv.gz"], server.headers = FILES["a.csv.gz"], {"Content-Encoding": "gzip"}
    assert fetched(server, "a.csv.gz") == FILES["a.csv.gz"]


@pytest.mark.parametrize("encoding", ["br", "gzip"])
def test_a_reply_that_cannot_be_decoded_is_not_kept(server, encoding):
    server.files["/a.csv"], server.headers = BODY, {"Content-Encoding": encoding}
    with pytest.raises(InputError, match="unreadable content encoding"):
        fetched(server, "a.csv")
    server.files["/a.csv"], server.headers = CSV, {}
    assert fetched(server, "a.csv") == CSV


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.zip"])
def test_a_reply_with_no_length_is_kept_only_when_whole(server, name):
    server.files[f"/{name}"], server.lengths, server.ranges, server.cut = FILES[name], False, False, 1001
    with pytest.raises(InputError, match="cut short"):
        fetched(server, name)
    server.cut = None
    assert fetched(server, name) == FILES[name]


@pytest.mark.parametrize("cut", [None, CSV.index(b"\n", 1000) + 1])
@pytest.mark.parametrize("name", FILES)
def test_a_reply_with_no_length_is_completed_by_ranges(server, name, cut):
    server.files[f"/{name}"], server.lengths, server.cut = FILES[name], False, cut
    assert fetched(server, name) == FILES[name]


def test_a_photo_is_decoded_and_kept_only_when_whole(server):
    whole, settings = picture(200), Web(allow_private_addresses=True, cache_dir="cache")
    server.files["/a"], server.lengths, server.cut = whole, False, len(whole) - 200
    with pytest.raises(InputError, match="1 cut short"):
        photos.fetch_photos({"a": f"{server.url}/a"}, settings)
    server.files["/a"], server.headers, server.cut = gzip.compress(whole), {"Content-Encoding": "gzip"}, None
    assert photos.fetch_photos({"a": f"{server.url}/a"}, settings)["a"].read_bytes() == whole


@pytest.fixture
def proxy(server, monkeypatch):
    """Our server as the proxy, on a network where only `inner.test` resolves."""
    unknown = socket.getaddrinfo

    def resolve(host, *args, **kwargs):
        return [(0, 0, 0, "", ("10.1.2.3", 0))] if host == "inner.test" else unknown(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "elsewhere.test")
    return server


def test_photos_come_through_a_proxy_that_alone_resolves_names(proxy):
    proxy.files["http://shop.test/a.jpg"] = picture()
    found = photos.fetch_photos({"a": "http://shop.test/a.jpg"}, Web(cache_dir="cache"))
    assert found["a"].read_bytes() == picture()


@pytest.mark.parametrize(
    "host", ["inner.test", "10.1.2.3", "10.1.2.3.", "0xa.1", "167838211", "[fd00::1]", "localhost", "nas.Local."]
)
def test_a_private_host_is_not_asked_of_the_proxy_also_after_a_redirect(proxy, host):
    proxy.replies["http://shop.test/away"] = [(302, {"Location": f"http://{host}/a"})]
    with pytest.raises(InputError, match="2 private address"):
        photos.fetch_photos({"a": f"http://{host}/a", "b": "http://shop.test/away"}, Web(cache_dir="cache"))
    assert [path for path, _ in proxy.requests] == ["http://shop.test/away"]


@pytest.fixture
def resolver(monkeypatch):
    """Names resolve as the test says, and nothing is connected to."""
    names, connections = {}, []

    def resolve(host, *args, **kwargs):
        return [(0, 0, 0, "", (address, 0)) for address in names.get(host, [host])]

    def answer(pool, method, url, **kwargs):
        connections.append((pool.host, kwargs["headers"]["Host"]))
        redirect = (
            {"status": 302, "headers": {"Location": "http://inner.test/a"}} if url == "/away" else {"status": 200}
        )
        return requests.urllib3.HTTPResponse(io.BytesIO(), preload_content=False, **redirect)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(requests.urllib3.HTTPConnectionPool, "urlopen", answer)
    return names, connections


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "10.1.2.3",
        "169.254.0.9",
        "100.64.0.1",
        "0.0.0.0",
        "::1",
        "fd00::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
    ],
)
def test_a_private_address_is_refused_also_after_a_redirect(resolver, address):
    names, connections = resolver
    names |= {"shop.test": ["93.184.216.34"], "inner.test": ["93.184.216.34", address]}
    with web.session(public_only=True) as http:
        http.trust_env = False
        for url in ("http://inner.test/a", "https://shop.test/away"):
            with pytest.raises(web.ForbiddenAddress):
                http.get(url)
    assert connections == [("93.184.216.34", "shop.test")]


def test_photos_that_fail_count_as_missing_and_only_they_are_fetched_again(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(photos, "MAX_PHOTO_BYTES", 5000)
    server.files |= {f"/images/I/{n}.jpg": picture() for n in range(7)}
    server.files |= {"/dot.gif": picture(1, "GIF"), "/page": b"<html>", "/big": picture() + BODY}
    server.replies["/moved"] = [(302, {"Location": "/images/I/0.jpg"})]
    addresses = {f"old{n}": f"http://ecx.images-amazon.com/images/I/{n}.jpg" for n in range(7)}
    addresses |= {name: f"{server.url}/{name}" for name in ("moved", "dot.gif", "page", "big", "dead", "no-img-sm.gif")}
    addresses |= {"file": f"file://{tmp_path}/a.jpg", "none": ""}
    settings = Web(photo_base_url=server.url, allow_private_addresses=True, cache_dir=str(tmp_path))
    assert set(photos.fetch_photos(addresses, settings)) == {"moved", *(f"old{n}" for n in range(7))}
    assert "5 of 13 photos failed" in capsys.readouterr().err
    server.requests.clear()
    server.files["/dead"] = picture()
    assert len(photos.fetch_photos(addresses, settings)) == 9
    assert sorted(path for path, _ in server.requests) == ["/big", "/dead", "/dot.gif", "/page"]


def test_a_table_of_addresses_stops_when_most_fail(server, tmp_path):
    (tmp_path / "log.csv").write_text("user,item\nu,0\n")
    (tmp_path / "items.csv").write_text("item,Image URL\n" + "".join(f"{n},{server.url}/{n}\n" for n in range(500)))
    with pytest.raises(InputError, match=r"(?s)200 of 200 photos failed \(200 private address.*--allow_private"):
        convert_table("log.csv", "shop", items="items.csv")
    assert not server.requests
    server.files |= {f"/{n}": picture() for n in range(200)}
    trusting = Web(allow_private_addresses=True)
    with pytest.raises(InputError, match=r"300 of 500 photos failed \(300 HTTP 404"):
        convert_table("log.csv", "shop", items="items.csv", web=trusting)
    assert not (tmp_path / "shop").exists()
    server.files |= {f"/{n}": picture() for n in range(400)}
    assert convert_table("log.csv", "shop", items="items.csv", web=trusting)["items with an image"] == 400
