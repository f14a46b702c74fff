"""How and from where to download, and HTTP sessions that keep to that."""

import ipaddress
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from dataset_converters.errors import InputError
from dataset_converters.files import cache_folder

TIMEOUT_SECONDS = (10, 30)  # to connect, and between two reads
MAX_RETRY_AFTER_SECONDS = 120
# Pages that carry an IPv4 address in their last four bytes.
_TRANSLATED = [ipaddress.ip_network(network) for network in ("::ffff:0:0/96", "64:ff9b::/96", "::/96")]


@dataclass(frozen=True)
class Web:
    base_url: str = ""  # a mirror, in place of the publisher's address
    photo_base_url: str = ""  # a mirror, in place of Amazon's photo host
    download_photos: bool = True
    allow_private_addresses: bool = False  # for photos
    cache_dir: str = ""

    @property
    def folder(self) -> Path:
        return cache_folder(self.cache_dir) / "downloads"


class ForbiddenAddress(requests.RequestException):
    """A photo's address leads into a private network."""


def public_address(url: str) -> str:
    """One IP address of the host, if all that it has are public."""
    try:
        found = socket.getaddrinfo(urlsplit(url).hostname, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise requests.ConnectionError(error) from None
    addresses = sorted((ipaddress.ip_address(entry[4][0]) for entry in found), key=lambda address: address.version)
    for address in addresses:
        if any(address in network for network in _TRANSLATED):
            address = ipaddress.ip_address(address.packed[-4:])
        if not address.is_global or address.is_multicast:
            raise ForbiddenAddress(url)
    return str(addresses[0])


class _PublicOnly(HTTPAdapter):
    """Every request passes here, also after a redirect."""

    def get_connection_with_tls_context(self, request: Any, verify: Any, proxies: Any = None, cert: Any = None) -> Any:
        address = public_address(request.url)
        request.headers["Host"] = urlsplit(request.url).netloc.rpartition("@")[2]
        if requests.utils.select_proxy(request.url, proxies):
            return super().get_connection_with_tls_context(request, verify, proxies, cert)
        # Connect to the address that was checked: a second look-up could give another.
        host, settings = self.build_connection_pool_key_attributes(request, verify, cert)
        pool: dict[str, Any] = dict(settings) | ({"server_hostname": host["host"]} if host["scheme"] == "https" else {})
        return self.poolmanager.connection_from_host(address, host["port"], host["scheme"], pool)


class _Patient(Retry):
    def get_retry_after(self, response: Any) -> float | None:
        seconds = super().get_retry_after(response)
        if seconds and seconds > MAX_RETRY_AFTER_SECONDS:
            raise InputError(f"The server asks to wait {seconds:.0f} s. Run this again then; what was fetched is kept.")
        return seconds


def session(*, public_only: bool = False, connections: int = 1) -> requests.Session:
    retry = _Patient(
        4, connect=1, read=1, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504), raise_on_status=False
    )
    made = requests.Session()
    for scheme in ("http://", "https://"):
        made.mount(scheme, (_PublicOnly if public_only else HTTPAdapter)(max_retries=retry, pool_maxsize=connections))
    # MicroLens refuses Python's own name. Sizes and ranges count bytes as stored.
    made.headers.update({"User-Agent": "recbole-mm", "Accept-Encoding": "identity"})
    made.max_redirects = 5
    made.hooks["response"].append(_skip_redirect_body)
    return made


def _skip_redirect_body(response: requests.Response, **_: Any) -> None:
    """requests would read it, however long it is."""
    if response.is_redirect:
        response.raw.close()


def cause_of(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code}"
    causes = {
        ForbiddenAddress: "private address",
        requests.exceptions.InvalidSchema: "not http or https",
        requests.exceptions.SSLError: "bad certificate",
        requests.TooManyRedirects: "too many redirects",
        ValueError: "bad address",
    }
    return next((cause for kind, cause in causes.items() if isinstance(error, kind)), "no connection")
