"""How and from where to download, and HTTP sessions that keep to that."""

import ipaddress
import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

from dataset_converters.errors import InputError
from dataset_converters.files import cache_folder

TIMEOUT_SECONDS = (10, 30)  # to connect, and between two reads
MAX_RETRY_AFTER_SECONDS = 120
# Pages that carry an IPv4 address in their last four bytes.
_TRANSLATED = [ipaddress.ip_network(network) for network in ("::ffff:0:0/96", "64:ff9b::/96", "::/96")]
# No spelling of an IP address ends in a label that starts with a letter.
_DOMAIN_NAME = re.compile(r"(?:[\w-]+\.)+([a-z][\w-]*)\.?", re.ASCII)
_PRIVATE_DOMAINS = ("arpa", "corp", "home", "internal", "intranet", "lan", "local", "localdomain", "localhost")


@dataclass(frozen=True)
class Web:
    """How files and photos are downloaded.

    Attributes:
        base_url: A mirror to use in place of the publisher's address.
        photo_base_url: A mirror to use in place of Amazon's photo host.
        download_photos: Whether to fetch photos at all.
        allow_private_addresses: Whether photos may come from private and loopback addresses.
        cache_dir: The cache folder. The default is `$RECBOLE_MM_CACHE`, or else the platform's cache folder.
    """

    base_url: str = ""
    photo_base_url: str = ""
    download_photos: bool = True
    allow_private_addresses: bool = False
    cache_dir: str = ""

    @property
    def folder(self) -> Path:
        return cache_folder(self.cache_dir) / "downloads"


class ForbiddenAddress(requests.RequestException):
    """A photo's address leads into a private network."""


class CutShort(requests.RequestException):
    """A reply ended before the file did, with no error from the connection."""


class _UnknownHost(requests.ConnectionError):
    """This machine cannot resolve the name."""


def public_address(host: str) -> str:
    """One IP address of the host, if all that it has are public."""
    addresses = sorted(map(ipaddress.ip_address, _addresses(host)), key=lambda address: address.version)
    for address in addresses:
        if any(address in network for network in _TRANSLATED):
            address = ipaddress.ip_address(address.packed[-4:])
        if not address.is_global or address.is_multicast:
            raise ForbiddenAddress(host)
    return str(addresses[0])


def _addresses(host: str) -> list[str]:
    with suppress(ValueError):
        return [str(ipaddress.ip_address(host))]
    try:
        return [str(entry[4][0]) for entry in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError) as error:
        raise _UnknownHost(error) from None


class _PublicOnly(HTTPAdapter):
    """Every request passes here, also after a redirect."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._left_to_proxy: set[str] = set()  # a look-up that fails can take seconds, so it is not repeated

    def _check_for_proxy(self, host: str) -> None:
        """On some networks only the proxy resolves names. Then the name itself is all that can be checked."""
        if host in self._left_to_proxy:
            return
        try:
            public_address(host)
        except _UnknownHost:
            domain = _DOMAIN_NAME.fullmatch(host)
            if not domain or domain[1] in _PRIVATE_DOMAINS:
                raise ForbiddenAddress(host) from None
            self._left_to_proxy.add(host)

    def get_connection_with_tls_context(self, request: Any, verify: Any, proxies: Any = None, cert: Any = None) -> Any:
        parts = urlsplit(request.url)
        request.headers["Host"] = parts.netloc.rpartition("@")[2]
        if requests.utils.select_proxy(request.url, proxies):
            self._check_for_proxy(parts.hostname or "")
            return super().get_connection_with_tls_context(request, verify, proxies, cert)
        address = public_address(parts.hostname or "")
        # Connect to the address that was checked: a second look-up could give another.
        host, settings = self.build_connection_pool_key_attributes(request, verify, cert)
        pool: dict[str, Any] = dict(settings) | ({"server_hostname": host["host"]} if host["scheme"] == "https" else {})
        return self.poolmanager.connection_from_host(address, host["port"], host["scheme"], pool)


class _Patient(urllib3.Retry):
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


def is_delimited(response: requests.Response) -> bool:
    """Whether the reply marks its own end, so that urllib3 notices if it breaks off."""
    return response.raw.length_remaining is not None or response.raw.chunked


def cause_of(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code}"
    causes = {
        ForbiddenAddress: "private address",
        CutShort: "cut short",
        requests.exceptions.ContentDecodingError: "unreadable content encoding",
        urllib3.exceptions.DecodeError: "unreadable content encoding",
        requests.exceptions.InvalidSchema: "not http or https",
        requests.exceptions.SSLError: "bad certificate",
        requests.TooManyRedirects: "too many redirects",
        ValueError: "bad address",
    }
    return next((cause for kind, cause in causes.items() if isinstance(error, kind)), "no connection")
